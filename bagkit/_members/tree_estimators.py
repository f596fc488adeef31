"""Our trees as fitted scikit-learn trees."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import tree as stock

from bagkit._data.names import align_columns, column_names
from bagkit._engine.trees import renumber_columns, survive_float32
from bagkit._members.base import Outputs
from bagkit._members.sklearn_tree import HAS_CATEGORIES, sklearn_tree
from bagkit._members.tree_params import columns_tried
from bagkit._members.trees import TreeMembers
from bagkit._typing import Array, Container, Estimator, Floats, Ints


class _OnEngine:
    """Predicts through our engine, for trees that read more than float32 numbers.

    Such a tree takes dates, categories and wide numbers as its ensemble does.
    """

    _member: TreeMembers

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_member": (self._member.to_state(), vars(self._member.outputs))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        member, outputs = state["_member"]
        vars(self).update(state, _member=TreeMembers.from_state(member, Outputs(**outputs)))

    def fit(self, *args: Any, **kwargs: Any) -> Estimator:
        """Turn into the plain scikit-learn tree with these parameters, and fit that."""
        vars(self).pop("_member", None)
        self.__class__ = type(self).__bases__[1]
        return self.fit(*args, **kwargs)

    @cached_property
    def tree_(self) -> Any:
        nodes, schema = self._member.nodes(), self._member.schema
        for column in np.unique(nodes.columns[nodes.left > 0]).tolist():
            if schema.n_levels[column]:
                raise AttributeError(
                    f"This tree splits on the categories of {schema.label(column)}, which "
                    "scikit-learn's trees cannot express. Encode the column as numbers and refit."
                )
        return sklearn_tree(nodes, schema.n_columns, self._member.outputs)

    @property
    def feature_importances_(self) -> Floats:
        return self._member.importances(np.ones(1))

    def get_depth(self) -> int:
        """Return the number of splits on the longest path."""
        return int(self._member.nodes().depths.max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return len(self._member.trees.leaf_rows)

    def apply(self, X: Container, check_input: bool = True) -> Ints:
        """Return the node at which each row ends."""
        return next(self._member.leaves_each(self._read(X), range(1)))

    def decision_path(self, X: Container, check_input: bool = True) -> Any:
        """Return a sparse matrix that marks the nodes each row passes."""
        return self._member.paths(self._read(X))

    def predict(self, X: Container, check_input: bool = True) -> Array:
        """Return each row's value or likeliest class."""
        per_target, classes = self._per_target(X), self._member.outputs.classes
        if classes is None:
            predicted = [values[:, 0] for values in per_target]
        else:
            predicted = [
                c[shares.argmax(axis=1)] for c, shares in zip(classes, per_target, strict=True)
            ]
        return predicted[0] if len(predicted) == 1 else np.column_stack(predicted)

    def _per_target(self, X: Container) -> list[Floats]:
        outputs = next(self._member.predict_each(self._read(X), range(1)))
        return [outputs[:, span] for span in self._member.outputs.spans()]

    def _read(self, X: Container) -> Container:
        schema = self._member.schema
        named = schema.names is not None and column_names(X) is not None
        if named and len(set(schema.names or ())) == schema.n_columns:
            X = align_columns(X, np.array(schema.names, object), schema.n_columns, "This tree")
        return self._member.read(X)


class _ClassifierOnEngine(_OnEngine):
    def predict_proba(self, X: Container, check_input: bool = True) -> Floats | list[Floats]:
        """Return each row's class shares; for several targets, a list of them."""
        per_target = self._per_target(X)
        return per_target[0] if len(per_target) == 1 else per_target


class DecisionTreeClassifier(_ClassifierOnEngine, stock.DecisionTreeClassifier):
    pass


class DecisionTreeRegressor(_OnEngine, stock.DecisionTreeRegressor):
    pass


class ExtraTreeClassifier(_ClassifierOnEngine, stock.ExtraTreeClassifier):
    pass


class ExtraTreeRegressor(_OnEngine, stock.ExtraTreeRegressor):
    pass


def tree_estimator(member: TreeMembers, *, always_stock: bool = False) -> Estimator:
    """Return a single member as a fitted tree over the columns of its bag.

    It is scikit-learn's own class wherever that predicts the same.
    """
    params = {**member.params, "random_state": int(member.seeds[0])}
    name = params.pop("class")
    if member.columns is not None:
        drawn = member.columns[0]
        trees = renumber_columns(member.trees, member.schema.n_levels, drawn)
        member = replace(member, trees=trees, schema=member.schema.take(drawn), columns=None)
        if params["monotonic_cst"] is not None:
            params["monotonic_cst"] = np.take(params["monotonic_cst"], drawn).tolist()

    schema, outputs = member.schema, member.outputs
    nodes = member.nodes() if always_stock or schema.is_numeric else None
    if nodes and (always_stock or survive_float32(nodes.thresholds[nodes.left > 0]).all()):
        tree = getattr(stock, name)(**params)
        tree.tree_ = sklearn_tree(nodes, schema.n_columns, outputs)
    else:
        tree = globals()[name](**params)
        tree._member = member

    tree.n_features_in_, tree.n_outputs_ = schema.n_columns, outputs.n_targets
    if HAS_CATEGORIES:
        tree.is_categorical_ = schema.n_levels > 0 if schema.n_levels.any() else None
    tree.max_features_ = columns_tried(params["max_features"], schema.n_columns)
    if schema.names and not member.in_forest and len(set(schema.names)) == schema.n_columns:
        tree.feature_names_in_ = np.array(schema.names, dtype=object)
    if outputs.classes is not None:
        sizes = np.array([len(labels) for labels in outputs.classes], dtype=np.intp)
        tree.classes_ = outputs.classes[0] if len(sizes) == 1 else list(outputs.classes)
        tree.n_classes_ = sizes[0] if len(sizes) == 1 else sizes
    return tree
