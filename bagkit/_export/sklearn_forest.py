"""A forest as scikit-learn's own class."""

from copy import deepcopy

import numpy as np
from sklearn import ensemble

from bagkit._export.exportable import exportable
from bagkit._export.float32 import unresolved_columns
from bagkit._members.base import Outputs
from bagkit._typing import Estimator, Floats

_FORESTS = {
    "DecisionTreeClassifier": ensemble.RandomForestClassifier,
    "DecisionTreeRegressor": ensemble.RandomForestRegressor,
    "ExtraTreeClassifier": ensemble.ExtraTreesClassifier,
    "ExtraTreeRegressor": ensemble.ExtraTreesRegressor,
}
_ATTRIBUTES = (
    "classes_",
    "estimator_",
    "feature_names_in_",
    "n_classes_",
    "n_features_in_",
    "n_outputs_",
    "oob_decision_function_",
    "oob_prediction_",
    "oob_score_",
)


def to_sklearn(forest: Estimator) -> Estimator:
    """Return a stock scikit-learn forest with the same predictions.

    It is what shap, treelite and other readers of scikit-learn's trees expect, and it loads
    without bagkit. Member weights and hard votes are written into the leaves.

    Parameters
    ----------
    forest : estimator
        A fitted random forest or extra-trees model from bagkit.

    Returns
    -------
    estimator
        Its fitted namesake from `sklearn.ensemble`.

    Raises
    ------
    ValueError
        If the predictions would differ: for columns of categories, dates or durations, a median or
        mode, calibration, or a column that float32 cannot resolve, such as epoch seconds.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from bagkit import RandomForestClassifier, to_sklearn
    >>> X, y = load_wine(return_X_y=True)
    >>> to_sklearn(RandomForestClassifier(random_state=0).fit(X, y)).score(X, y)
    1.0
    """
    from bagkit._members.sklearn_tree import HAS_CATEGORIES
    from bagkit._members.tree_estimators import tree_estimator

    members, combiner = exportable(forest, "scikit-learn")
    for column, threshold in unresolved_columns(members).items():
        raise ValueError(
            "Cannot export this forest to scikit-learn, which rounds X to float32: that would "
            f"merge values of {members.schema.label(column)} which the trees tell apart, such as "
            f"those around {threshold!r}. Subtract an offset from the column, rescale it or round "
            "it, and refit; or use to_onnx, which keeps float64."
        )

    stock = _FORESTS[members.params["class"]]()
    given = {**vars(forest), **members.params, "n_estimators": len(members), "warm_start": False}
    if not forest.bootstrap:  # scikit-learn has no pasting in forests
        given |= {"max_samples": None, "oob_score": False}
    given["oob_score"] = bool(given["oob_score"])
    stock.set_params(**deepcopy({name: given[name] for name in given.keys() & stock.get_params()}))
    for name in _ATTRIBUTES:
        if hasattr(forest, name):
            setattr(stock, name, deepcopy(getattr(forest, name)))

    if HAS_CATEGORIES:
        stock.is_categorical_ = None
    stock.estimators_ = []
    for member, scale in enumerate(_scales(combiner.say)):
        tree = tree_estimator(members.take(member, member + 1), always_stock=True)
        tree.monotonic_cst = None  # it binds only in fit, yet makes some versions refuse NaN
        if members.outputs.classes is not None:  # trees in its forests predict places in classes_
            places = [np.arange(float(len(labels))) for labels in members.outputs.classes]
            tree.classes_ = places[0] if len(places) == 1 else places
        _rewrite_values(tree, members.outputs, scale, hard=combiner.rule == "hard")
        stock.estimators_.append(tree)
    return stock


def _scales(say: Floats) -> Floats:
    """Return weights with a mean of exactly 1, on a grid on which their sums don't round."""
    grid = 2.0 ** (len(say).bit_length() - 50)
    scales: Floats = np.rint(say * len(say) / say.sum() / grid) * grid
    scales[scales.argmax()] += len(say) - scales.sum()
    return scales


def _rewrite_values(tree: Estimator, outputs: Outputs, scale: float, *, hard: bool) -> None:
    """Change a tree so that a plain mean gives it its vote and its weight."""
    values = tree.tree_.value  # a view: (n_nodes, n_targets, most classes)
    if hard:
        leaves = tree.tree_.children_left < 0
        values[leaves] = values[leaves].argmax(axis=2)[..., None] == np.arange(values.shape[2])
    if scale != 1:
        values *= scale
        if outputs.classes is not None:
            # shap and treelite divide a leaf by its sum, which would undo the weight. These
            # amounts keep each sum at 1, and cancel over the forest.
            values[..., 0] += 1 - scale
