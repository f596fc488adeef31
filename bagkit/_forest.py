"""Random forests and extra-trees: bagging with members on our own tree engine."""

from typing import Any, ClassVar

import numpy as np
import sklearn.tree
from sklearn.utils import Tags

from bagkit._bags import Draw
from bagkit._data.training import Training
from bagkit._engine.layout import check_shape
from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.docstrings import documented
from bagkit._ensemble.fitted import Fitted, save_attributes
from bagkit._ensemble.growing import Job
from bagkit._ensemble.tasks import EnsembleClassifier
from bagkit._forest_docstrings import FOREST
from bagkit._forest_quantiles import QuantileForest
from bagkit._members.tree_params import tree_params
from bagkit._members.tree_trainer import TreeTrainer
from bagkit._members.trees import TreeMembers
from bagkit._typing import Container, Estimator, Floats, Ints, Mask, State, Table


def _trees_of(fitted: Fitted) -> TreeMembers:
    assert isinstance(fitted.members, TreeMembers)
    return fitted.members


def _unfitted_tree(params: dict[str, Any]) -> Estimator:
    params = dict(params)
    return getattr(sklearn.tree, params.pop("class"))(**params)


class Forest(Ensemble):
    """The base of the four forests."""

    _tree_class: ClassVar[str]  # the scikit-learn tree that a member stands for
    _splitter: ClassVar[str]

    @property
    def estimator_params(self) -> tuple[str, ...]:
        """The parameters that a forest shares with scikit-learn's trees."""
        names = self.estimator.get_params()
        return tuple(name for name in names if name not in ("splitter", "class_weight"))

    @property
    def estimator(self) -> Estimator:
        """The scikit-learn tree that the members stand for, with its default parameters."""
        return _unfitted_tree({"class": self._tree_class})

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments, given its `locals()`."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _tree_params(self) -> dict[str, Any]:
        return tree_params(self._tree_class, vars(self) | {"splitter": self._splitter})

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._tree_params()

    def _prepare(self, X: Container, *rest: Any) -> Job:
        check_shape(getattr(X, "shape", ()))  # before any time is spent on y
        return super()._prepare(X, *rest)

    def _template(self) -> Estimator:
        return _unfitted_tree(self._tree_params())

    def __getstate__(self) -> State:
        # `estimator_` is a scikit-learn object, which would tie the file to one version of it.
        return save_attributes({k: v for k, v in vars(self).items() if k != "estimator_"})

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self.estimator_ = _unfitted_tree(_trees_of(self._fitted).params)

    def _make_trainer(
        self, data: Training, weights: Floats | None, draw: Draw, fit_params: dict[str, Any]
    ) -> TreeTrainer:
        if fit_params:
            raise TypeError(
                f"{type(self).__name__}.fit got the unexpected parameter {min(fit_params)!r}. "
                "It takes only sample_weight and groups."
            )
        return TreeTrainer(
            self._tree_params(),
            data.X,
            data.target,
            weights,
            draw.bag_size,
            self.n_jobs,
            categorical_features=self.categorical_features,
            n_kept=None if draw.kept is None else len(draw.kept),
            rows_are_drawn=draw.draws_rows,
            in_forest=True,
        )

    def _read(self, X: Container) -> tuple[TreeMembers, Table]:
        """Return the fitted trees, and X as they take it."""
        fitted = self._require_fitted()
        members = _trees_of(fitted)
        return members, members.read(self._align(fitted, X)[0])

    @property
    def is_categorical_(self) -> Mask | None:
        """Which columns were read as categories, or None if none was."""
        schema = _trees_of(self._require_fitted()).schema
        return schema.n_levels > 0 if schema.levels else None

    def apply(self, X: Container) -> Ints:
        """Return the leaf at which each row ends in each tree.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            Rows with the columns used in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_estimators)
            Node numbers, as in `estimators_[i].tree_`.
        """
        members, table = self._read(X)
        return members.leaves(table, self.n_jobs)

    def decision_path(self, X: Container) -> tuple[Any, Ints]:
        """Return the nodes that each row passes in each tree.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            Rows with the columns used in `fit`.

        Returns
        -------
        indicator : CSR matrix of shape (n_rows, n_nodes)
            1 where a row passes a node.
        n_nodes_ptr : ndarray of shape (n_estimators + 1,)
            Tree `i` has the columns from `n_nodes_ptr[i]` up to `n_nodes_ptr[i + 1]`.
        """
        members, table = self._read(X)
        return members.paths(table, self.n_jobs), np.array(members.node_starts)

    def predict_contributions(self, X: Container) -> Any:
        """Return how much each column adds to each row's prediction.

        These are the exact path-dependent SHAP values of Lundberg et al. (2020). With the base
        value they add up to `predict`, or to `predict_proba` before any `calibration`.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            Rows with the columns used in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_features + 1), with a third axis for classes or targets
            Each column's contribution and, last, the base value. A classifier of several targets
            gives a list, with one for each.
        """
        from bagkit._contributions import contributions

        return contributions(self._require_fitted(), self._read(X)[1], self.n_jobs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


class _ForestClassifier(EnsembleClassifier, Forest):
    def _class_weight(self) -> Any:
        return self.class_weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class _ForestRegressor(QuantileForest, Forest):
    class_weight = None  # as in scikit-learn, where it is no parameter either


@documented(**FOREST)
class RandomForestClassifier(_ForestClassifier):
    """A random forest for classes: trees on bootstrap samples, with the best of exact splits.

    {about_random_forests}

    Parameters
    ----------
    {classifier_start}
    bootstrap : bool, default=True
        {bootstrap}
    {classifier_rest}

    Attributes
    ----------
    {attributes}
    {classifier_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from bagkit import RandomForestClassifier
    >>> model = RandomForestClassifier(oob_score=True, random_state=0)
    >>> model.fit(*load_wine(return_X_y=True)).oob_score_ > 0.9
    True
    """

    _tree_class, _splitter = "DecisionTreeClassifier", "best"

    def __init__(
        self,
        n_estimators: int | str = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        voting: str = "soft",
        estimator_weights: Any = None,
        sampler: Any = None,
        calibration: str | None = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self._store(locals())


@documented(**FOREST)
class RandomForestRegressor(_ForestRegressor):
    """A random forest for values: trees on bootstrap samples, with the best of exact splits.

    {about_random_forests}

    Parameters
    ----------
    {regressor_start}
    bootstrap : bool, default=True
        {bootstrap}
    {regressor_rest}

    Attributes
    ----------
    {attributes}
    {regressor_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from bagkit import RandomForestRegressor
    >>> model = RandomForestRegressor(oob_score=True, random_state=0)
    >>> model.fit(*load_diabetes(return_X_y=True)).oob_score_ > 0.35
    True
    """

    _tree_class, _splitter = "DecisionTreeRegressor", "best"

    def __init__(
        self,
        n_estimators: int | str = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        aggregation: str = "mean",
        estimator_weights: Any = None,
        sampler: Any = None,
        categorical_features: Any = "from_dtype",
        keep_targets: bool = False,
    ) -> None:
        self._store(locals())


@documented(**FOREST)
class ExtraTreesClassifier(_ForestClassifier):
    """Extra-trees for classes: each split is the best of one random cut in each drawn column.

    {about_extra_trees}

    Parameters
    ----------
    {classifier_start}
    bootstrap : bool, default=False
        {bootstrap}
    {classifier_rest}

    Attributes
    ----------
    {attributes}
    {classifier_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from bagkit import ExtraTreesClassifier
    >>> model = ExtraTreesClassifier(max_samples=0.5, oob_score=True, random_state=0)
    >>> model.fit(*load_wine(return_X_y=True)).oob_score_ > 0.9
    True
    """

    _tree_class, _splitter = "ExtraTreeClassifier", "random"

    def __init__(
        self,
        n_estimators: int | str = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        voting: str = "soft",
        estimator_weights: Any = None,
        sampler: Any = None,
        calibration: str | None = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self._store(locals())


@documented(**FOREST)
class ExtraTreesRegressor(_ForestRegressor):
    """Extra-trees for values: each split is the best of one random cut in each drawn column.

    {about_extra_trees}

    Parameters
    ----------
    {regressor_start}
    bootstrap : bool, default=False
        {bootstrap}
    {regressor_rest}

    Attributes
    ----------
    {attributes}
    {regressor_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from bagkit import ExtraTreesRegressor
    >>> model = ExtraTreesRegressor(max_samples=0.5, oob_score=True, random_state=0)
    >>> model.fit(*load_diabetes(return_X_y=True)).oob_score_ > 0.35
    True
    """

    _tree_class, _splitter = "ExtraTreeRegressor", "random"

    def __init__(
        self,
        n_estimators: int | str = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        aggregation: str = "mean",
        estimator_weights: Any = None,
        sampler: Any = None,
        categorical_features: Any = "from_dtype",
        keep_targets: bool = False,
    ) -> None:
        self._store(locals())
