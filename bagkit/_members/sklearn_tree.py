"""Fill scikit-learn's `Tree`. It has no public way to be built, so only this module touches it."""

from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED, Tree

from bagkit._engine.nodes import Nodes
from bagkit._members.base import Outputs

HAS_CATEGORIES = "categorical_features" in DecisionTreeRegressor().get_params()


def sklearn_tree(nodes: Nodes, n_columns: int, outputs: Outputs) -> Any:
    """Return one tree's nodes as a `Tree`, under the same numbers."""
    is_split = nodes.left > 0
    filled = np.zeros(len(is_split), NODE_DTYPE)  # by name, because its layout keeps changing
    filled["left_child"] = np.where(is_split, nodes.left, TREE_LEAF)
    filled["right_child"] = np.where(is_split, nodes.left + 1, TREE_LEAF)
    filled["feature"] = np.where(is_split, nodes.columns, TREE_UNDEFINED)
    filled["threshold"] = np.where(is_split, nodes.thresholds, TREE_UNDEFINED)
    filled["missing_go_to_left"] = nodes.missing_left
    filled["impurity"] = nodes.impurities
    filled["n_node_samples"] = nodes.n_rows
    filled["weighted_n_node_samples"] = nodes.weights

    spans = outputs.spans()
    sizes = np.array([span.stop - span.start for span in spans], dtype=np.intp)
    values = np.zeros((len(filled), len(spans), sizes.max()))
    for target, span in enumerate(spans):
        values[:, target, : sizes[target]] = nodes.values[:, span]
    # From 1.10 it also takes each column's number of categories, which is -1 for numbers.
    levels = [np.full(n_columns, -1, np.intp)] if HAS_CATEGORIES else []
    tree = Tree(n_columns, sizes, len(spans), *levels)
    depth = int(nodes.depths.max())
    tree.__setstate__(
        {"max_depth": depth, "node_count": len(filled), "nodes": filled, "values": values}
    )
    return tree
