"""The public search."""

from collections.abc import Callable
from numbers import Integral
from time import perf_counter
from typing import Any, ClassVar, Self

from sklearn import clone, config_context, get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from bagkit._data.containers import as_container, shape_of
from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.fitted import load_attributes, save_attributes
from bagkit._ensemble.parameters import RULES, require
from bagkit._plotting import Axes
from bagkit._search.default import search_default
from bagkit._search.fitter import Fitter
from bagkit._search.grid import search_grid
from bagkit._search.plot import plot_results
from bagkit._search.scorers import read_scoring
from bagkit._shipping import arrays_stay_on_workers
from bagkit._typing import Container, Estimator, State


def _best_has(name: str) -> Callable[["OOBSearch"], bool]:
    def check(search: "OOBSearch") -> bool:
        if not search.refit:
            raise AttributeError(f"{name} needs a best estimator. Set refit=True, and fit again.")
        getattr(getattr(search, "best_estimator_", search.estimator), name)
        return True

    return check


def _delegated(name: str) -> Any:
    def method(self: "OOBSearch", X: Container, *args: Any, **kwargs: Any) -> Any:
        check_is_fitted(self, "best_estimator_")
        return getattr(self.best_estimator_, name)(X, *args, **kwargs)

    method.__name__, method.__qualname__ = name, f"OOBSearch.{name}"
    method.__doc__ = f"Call `best_estimator_.{name}` with the same arguments."
    return available_if(_best_has(name))(method)


class OOBSearch(MetaEstimatorMixin, BaseEstimator):
    """Tune an ensemble on the rows that its members leave out, with no cross-validation.

    One fit scores every `n_estimators` and, for bagkit's trees, every `max_depth`. All candidates
    share one seed, and each gets the score that it would get if fitted alone.

    Parameters
    ----------
    estimator : bagkit ensemble
        A forest, or bagging around any model.
    param_grid : dict, list of dicts or None, default=None
        The values to try for each parameter, as in `GridSearchCV`. None searches the columns per
        split, the leaf size, the criterion and the size of the bags, except where `estimator`
        sets them, and then chooses the number of members.
    scoring : str, scorer, list, dict or None, default=None
        As in `GridSearchCV`. None reports accuracy or R², and ranks a grid by it; without a grid,
        it ranks by Brier score or squared error.
    refit : bool, str or callable, default=True
        Whether to keep the best candidate as `best_estimator_`. With several scorers, the name of
        the one that decides. A function is given `cv_results_` and returns the place of the best.
    n_jobs : int, default=None
        The members to fit at once during the search. None leaves that to `estimator`.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    best_estimator_ : estimator
        The best candidate, fitted with `oob_score`. Its `random_state` is the search's seed.
    best_params_ : dict
        Its parameters.
    best_score_ : float
        Its out-of-bag score.
    best_index_ : int
        Its place in `cv_results_`.
    cv_results_ : dict
        Columns for a DataFrame, with a row for each candidate. `mean_test_score` is its own
        score. A grid is ranked by `paired_test_score`, which compares on the same rows.
    scorer_ : scorer or dict of scorers
        What `score` uses.
    multimetric_ : bool
        Whether there are several scorers.
    refit_time_ : float
        The seconds spent on `best_estimator_` after the search.
    classes_, n_features_in_, feature_names_in_
        Those of `best_estimator_`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from bagkit import OOBSearch, RandomForestClassifier
    >>> search = OOBSearch(RandomForestClassifier(random_state=0), {"max_depth": [1, None]})
    >>> search.fit(*load_wine(return_X_y=True)).best_params_
    {'max_depth': None}
    """

    # These are the ensemble's to request.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED, "groups": UNUSED}

    best_estimator_: Estimator
    best_index_: int
    cv_results_: dict[str, Any]
    multimetric_: bool
    _searched: dict[str, Any]

    def __init__(
        self,
        estimator: Estimator,
        param_grid: Any = None,
        *,
        scoring: Any = None,
        refit: Any = True,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.refit = refit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Container,
        y: Container,
        sample_weight: Container = None,
        *,
        groups: Container = None,
        **fit_params: Any,
    ) -> Self:
        """Score the candidates. If this fails or is interrupted, the search stays as it was.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Their labels or values.
        sample_weight : array-like of shape (n_rows,), default=None
            Weighs the rows, in fitting and in scoring.
        groups : array-like of shape (n_rows,), default=None
            Rows with the same label are drawn together and left out together.
        **fit_params : dict
            For the ensemble's `fit`.

        Returns
        -------
        self
            The fitted search.
        """
        self._check_parameters()
        scorers, decider = read_scoring(self.scoring, self.refit)
        fit_params |= {"sample_weight": sample_weight, "groups": groups}
        if get_config()["enable_metadata_routing"]:
            given = {name: value for name, value in fit_params.items() if value is not None}
            fit_params = dict(process_routing(self, "fit", **given)["estimator"]["fit"])
        X = as_container(X)
        per_row = fit_params.pop("sample_weight", None), fit_params.pop("groups", None)
        fitter = Fitter(self.estimator, (X, y, *per_row, fit_params), self.n_jobs)
        if self.param_grid is not None and not (grid := list(ParameterGrid(self.param_grid))):
            raise ValueError("param_grid holds no candidate. For the default search, pass None.")
        with arrays_stay_on_workers():
            if self.param_grid is None:
                found = search_default(fitter, shape_of(X)[0], scorers, decider, self.verbose)
            else:
                found = search_grid(fitter, grid, scorers, decider, self.verbose)

        table, best, trial = found
        start = perf_counter()
        if callable(self.refit) and (chosen := self._choose(table)) != best:
            best = chosen
            trial = fitter.fit_one(table["params"][best])
        attributes = {
            "cv_results_": table,
            "best_index_": best,
            "best_params_": table["params"][best],
            "best_score_": float(table[f"mean_test_{decider}"][best]),
            "multimetric_": isinstance(self.scoring, list | tuple | set | dict),
            "_searched": {
                "scorers": scorers,
                "decider": decider,
                "grid": self.param_grid is not None,
            },
        }
        if self.refit:
            model = trial.fitted_model()
            attributes |= {"best_estimator_": model, "refit_time_": perf_counter() - start}
            for name in ("classes_", "n_features_in_", "feature_names_in_"):
                attributes |= {name: getattr(model, name)} if hasattr(model, name) else {}
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | attributes  # a single step, which Ctrl-C cannot split
        return self

    def _check_parameters(self) -> None:
        if not isinstance(self.estimator, Ensemble):
            raise TypeError(
                f"The 'estimator' of OOBSearch must be a bagkit ensemble. Got {self.estimator!r}. "
                "Wrap another model in BaggingClassifier or BaggingRegressor; with a pipeline, "
                "make the search its last step."
            )
        for name in ("n_jobs", "verbose"):
            require(self, name, *RULES[name])

    def _choose(self, table: dict[str, Any]) -> int:
        place, count = self.refit(table), len(table["params"])
        if not isinstance(place, Integral) or not 0 <= int(place) < count:
            raise ValueError(f"refit must return a place from 0 to {count - 1}. Got {place!r}.")
        return int(place)

    @property
    def scorer_(self) -> Any:
        """The scorer, or a dict of them. It is built on access, so that none is saved."""
        check_is_fitted(self)
        model = clone(self.estimator)
        scorers = {name: check_scoring(model, s) for name, s in self._searched["scorers"].items()}
        return scorers if self.multimetric_ else scorers["score"]

    @available_if(_best_has("score"))  # type: ignore[untyped-decorator]
    def score(self, X: Container, y: Container, sample_weight: Container = None) -> float:
        """Score `best_estimator_` on other rows, by `scoring`.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Their labels or values.
        sample_weight : array-like of shape (n_rows,), default=None
            Their weights.

        Returns
        -------
        float
            Greater is better.
        """
        check_is_fitted(self, "best_estimator_")
        scorer = self.scorer_[self._searched["decider"]] if self.multimetric_ else self.scorer_
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        with config_context(enable_metadata_routing=False):  # the weights have arrived
            return float(scorer(self.best_estimator_, X, y, **weights))

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")
    decision_function = _delegated("decision_function")
    predict_members = _delegated("predict_members")
    predict_interval = _delegated("predict_interval")
    predict_set = _delegated("predict_set")
    predict_quantiles = _delegated("predict_quantiles")
    predict_contributions = _delegated("predict_contributions")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the candidates' scores with error bars, and mark the best.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        matplotlib Axes
            The axes drawn on.
        """
        check_is_fitted(self)
        name = self._searched["decider"]
        label = self._searched["scorers"][name] or ("accuracy" if is_classifier(self) else "R²")
        label = label if isinstance(label, str) else name
        is_grid = self._searched["grid"]
        return plot_results(self.cv_results_, name, label, self.best_index_, is_grid, ax)

    def get_metadata_routing(self) -> Any:
        """Return the routing: all that `fit` gets goes to the ensemble."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        if isinstance(self.estimator, Ensemble):
            return get_tags(self.estimator)
        return super().__sklearn_tags__()

    def __getstate__(self) -> State:
        return save_attributes(vars(self))

    def __setstate__(self, state: State) -> None:
        self.__dict__.update(load_attributes(state, type(self).__name__))
