"""Bagging around any scikit-learn model."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import clone, get_config
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import Tags, assert_all_finite, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if

from bagkit._bags import Draw
from bagkit._checks import count_of, is_flag
from bagkit._data.training import Training
from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.base_models import Named, as_named, check_base_models, follow_tags, route
from bagkit._ensemble.docstrings import documented
from bagkit._ensemble.fitted import Fitted
from bagkit._ensemble.growing import Job
from bagkit._ensemble.out_of_bag import OutOfBag
from bagkit._ensemble.parameters import require
from bagkit._ensemble.scoring import as_margins
from bagkit._ensemble.tasks import EnsembleClassifier, EnsembleRegressor
from bagkit._members.any_estimator import AnyTrainer
from bagkit._members.base import Members, Trainer
from bagkit._members.chain import ChainMembers
from bagkit._members.choose import fast_trainer
from bagkit._members.column_settings import check_columns_can_be_sampled
from bagkit._members.one_thread import one_blas_thread
from bagkit._members.recipe import Recipe, uses_its_seed
from bagkit._typing import Container, Estimator, Floats, Ints

_PARAMETERS = """
    estimator : estimator or list of (str, estimator), default=None
        The base model; None is a decision tree. Members get X in the caller's own container.
        Several named models are dealt to the members in turn, and are tuned as
        `estimator__name__parameter`.
    n_estimators : int or "auto", default=10
        {n_estimators}
    {max_samples}
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        The columns drawn for each member: a count, a fraction, a function of their number, or
        None for all.
    bootstrap : bool, default=True
        Draw rows with replacement. False, with a lower `max_samples`, is pasting.
    bootstrap_features : bool, default=False
        Draw columns with replacement.
    {oob_score}
    {warm_start}
    {n_jobs}
    {random_state}
    {verbose}"""
_ATTRIBUTES = """
    {attributes}
    estimators_features_ : list of ndarray
        The columns drawn for each member."""


class _Bagging(Ensemble):
    __metadata_request__fit: ClassVar = {"sample_weight": True}
    _takes_sequences = True
    estimator: Any

    def _base_models(self) -> Named:
        if self.estimator is None:
            tree = DecisionTreeClassifier() if self._classifies else DecisionTreeRegressor()
            return [("estimator", tree)]
        return as_named(self.estimator) or [("estimator", self.estimator)]

    def _template(self) -> Estimator:
        models = self._base_models()
        if self.estimator is None:
            return models[0][1]
        return [(n, clone(m)) for n, m in as_named(self.estimator)] or clone(self.estimator)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require(self, "bootstrap_features", is_flag, "True or False")
        if self.estimator is not None:
            check_base_models(self._base_models(), classify=self._classifies)

    def _plan_columns(self, draw: Draw) -> Draw:
        with_repeats = bool(self.bootstrap_features)
        if draw.n_columns is None:
            reason = "when X has no columns to draw, as with a list of texts"
            require(self, "max_features", lambda v: v is None or v == 1, f"1.0 {reason}")
            require(self, "bootstrap_features", lambda v: not v, f"False {reason}")
            return draw
        count = count_of(self.max_features, draw.n_columns)
        if count > draw.n_columns and not with_repeats:
            raise ValueError(
                f"max_features={count} is more than X has (n_features={draw.n_columns}). Lower it, "
                "or give a fraction."
            )
        if count == draw.n_columns and not with_repeats:
            return draw
        return replace(draw, columns_per_bag=count, replace_columns=with_repeats)

    def _members_vary(self) -> bool:
        models = self._base_models()
        return len(models) > 1 or uses_its_seed(models[0][1])

    def _make_trainer(
        self, data: Training, weights: Floats | None, draw: Draw, fit_params: dict[str, Any]
    ) -> Trainer:
        models = self._base_models()
        shares = route(self, models, fit_params, data.groups)
        if len(models) == 1 and not shares[0] and data.n_columns is not None:
            model, n_columns = models[0][1], draw.columns_per_bag
            fast = fast_trainer(
                model, data.X, data.target, weights, draw.bag_size, self.n_jobs, n_columns
            )
            if fast is not None:
                return fast
        recipes = [Recipe(model, share) for (_, model), share in zip(models, shares, strict=True)]
        if any(recipe.pairwise for recipe in recipes):
            _check_pairwise(recipes, data, draw)
        for recipe in recipes if draw.columns_per_bag else ():
            check_columns_can_be_sampled(recipe.model, recipe.fit_params)
        return AnyTrainer(recipes, data.X, data.target, weights)

    def _grow(self, job: Job) -> OutOfBag:
        with one_blas_thread():  # other threads cannot change a limit that this one has set
            return super()._grow(job)

    def _extend(self, old: Members, new: Members) -> Members:
        return type(old).join([old, new]) if old.can_join(new) else ChainMembers([old, new])

    def _check_metadata(self, params: dict[str, Any]) -> None:
        if not get_config()["enable_metadata_routing"]:
            raise ValueError(
                f"Passing {min(params)!r} to a prediction is only supported if "
                "enable_metadata_routing=True. Set that with sklearn.set_config."
            )
        self.get_metadata_routing().validate_metadata(method="predict", params=params)

    def _align(self, fitted: Fitted, X: Container) -> tuple[Container, int]:
        try:
            return super()._align(fitted, X)
        except ValueError:
            if get_tags(self).input_tags.pairwise:
                assert_all_finite(X, input_name="X")  # scikit-learn reports this fault first
            raise

    @property
    def estimators_features_(self) -> list[Ints]:
        """The columns drawn for each member."""
        fitted = self._require_fitted()
        drawn = (draw.columns(member) for draw, member in fitted.bags)
        return [np.arange(fitted.n_columns or 0) if c is None else c for c in drawn]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of named base models as `estimator__name__...`."""
        params: dict[str, Any] = super().get_params(deep)
        for name, model in as_named(self.estimator) if deep else ():
            params[f"estimator__{name}"] = model
            if hasattr(model, "get_params") and not isinstance(model, type):
                params |= {f"estimator__{name}__{k}": v for k, v in model.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `estimator__name` replaces one of several named base models."""
        self.estimator = params.pop("estimator", self.estimator)
        for place, (name, model) in enumerate(as_named(self.estimator)):
            key = f"estimator__{name}"
            if key in params:
                model = params.pop(key)
                self.estimator = as_named(self.estimator)  # a copy: the list is the caller's
                self.estimator[place] = (name, model)
            own = [k for k in params if k.startswith(f"{key}__")]
            if own:
                model.set_params(**{k.removeprefix(f"{key}__"): params.pop(k) for k in own})
        strange = [key for key in params if key.startswith("estimator__")]
        if strange and not hasattr(self.estimator, "set_params"):
            raise ValueError(
                f"Invalid parameter {strange[0]!r}: it names no model in estimator="
                f"{self.estimator!r}. Pass the base model that it is meant for."
            )
        super().set_params(**params)
        return self

    def get_metadata_routing(self) -> Any:
        """Return the routing: weights and groups stay here, the rest goes to the base models."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        callers = ["predict"]
        if self._classifies:
            callers += ["predict_proba", "predict_log_proba", "decision_function"]
        for name, model in self._base_models():
            is_soft = self._classifies and self.voting != "hard" and hasattr(model, "predict_proba")
            mapping = MethodMapping().add(caller="fit", callee="fit")
            for caller in callers:
                mapping.add(caller=caller, callee="predict_proba" if is_soft else "predict")
            router.add(method_mapping=mapping, **{name: model})
        return router

    def __sklearn_tags__(self) -> Tags:
        return follow_tags(super().__sklearn_tags__(), self._base_models())


def _check_pairwise(recipes: list[Recipe], data: Training, draw: Draw) -> None:
    if not all(recipe.pairwise for recipe in recipes):
        raise ValueError("Either all models in estimator take a precomputed X, or none does.")
    if data.n_columns != data.n_rows:
        assert_all_finite(data.X, input_name="X")  # scikit-learn reports this fault first
        raise ValueError(
            "A precomputed kernel or distance matrix must be square, but X has "
            f"{data.n_rows} rows and {data.n_columns} columns."
        )
    if draw.columns_per_bag:
        raise ValueError(
            "The columns of a precomputed X stand for rows, so they cannot be sampled. Set "
            "max_features=1.0 and bootstrap_features=False, and use max_samples."
        )


def _has_margins(ensemble: _Bagging) -> bool:
    if get_tags(ensemble).input_tags.pairwise:
        return False  # scikit-learn's check of this method cannot handle a precomputed X
    models = getattr(ensemble, "estimator_", ensemble.estimator)
    return all(hasattr(m, "decision_function") for _, m in as_named(models) or [("", models)])


@documented(parameters=_PARAMETERS, bagging_attributes=_ATTRIBUTES)
class BaggingClassifier(EnsembleClassifier, _Bagging):
    """Fit copies of a classifier on random rows and columns, and let them vote.

    Parameters
    ----------
    {parameters}
    {voting}
    {estimator_weights}
    {classifier_sampler}
    {calibration}

    Attributes
    ----------
    {bagging_attributes}
    {classifier_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> from bagkit import BaggingClassifier
    >>> model = BaggingClassifier(SVC(), 25, oob_score=True, random_state=0)
    >>> model.fit(*load_iris(return_X_y=True)).oob_score_ > 0.9
    True
    """

    def __init__(
        self,
        estimator: Estimator = None,
        n_estimators: int | str = 10,
        *,
        max_samples: float | None = None,
        max_features: float | str | None = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: Any = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        voting: str = "soft",
        estimator_weights: Any = None,
        sampler: Any = None,
        calibration: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.bootstrap_features = bootstrap_features
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.voting = voting
        self.calibration = calibration
        self.estimator_weights = estimator_weights
        self.sampler = sampler

    @available_if(_has_margins)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Container, **params: Any) -> Any:
        """Return scores that agree with `predict`, if the base model has this method.

        They come from `predict_proba`, since the mean of the members' own margins can favour
        another class than their vote does.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of shape (n_rows, n_features)
            Rows with the columns used in `fit`.
        **params : dict
            Metadata that a bagged base model requests for predicting. This needs routing on.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            For two classes, the second one's share minus the first one's. Otherwise the shares.
        """
        fitted = self._fitted_given(params)
        return as_margins(fitted.members.outputs, self._outputs(fitted, X))


@documented(parameters=_PARAMETERS, bagging_attributes=_ATTRIBUTES)
class BaggingRegressor(EnsembleRegressor, _Bagging):
    """Fit copies of a regressor on random rows and columns, and combine their predictions.

    Parameters
    ----------
    {parameters}
    {aggregation}
    {estimator_weights}
    {regressor_sampler}

    Attributes
    ----------
    {bagging_attributes}
    {regressor_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from bagkit import BaggingRegressor
    >>> model = BaggingRegressor(n_estimators=50, oob_score=True, random_state=0)
    >>> model.fit(*load_diabetes(return_X_y=True)).oob_score_ > 0.3
    True
    """

    def __init__(
        self,
        estimator: Estimator = None,
        n_estimators: int | str = 10,
        *,
        max_samples: float | None = None,
        max_features: float | str | None = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: Any = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        aggregation: str = "mean",
        estimator_weights: Any = None,
        sampler: Any = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.bootstrap_features = bootstrap_features
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.aggregation = aggregation
        self.estimator_weights = estimator_weights
        self.sampler = sampler
