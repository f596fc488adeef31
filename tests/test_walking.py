"""Every way of reading rows must lead to the leaves that a plain descent finds."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import bagkit

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "strided": lambda X: X.repeat(2, axis=0)[::2],
    "csr": sparse.csr_array,
    "csc float32": lambda X: sparse.csc_array(X.astype(np.float32)),
}


def descend(tree, X, columns_apart=1):
    nodes = np.zeros(len(X), int)
    while (at_split := tree.children_left[nodes] >= 0).any():
        x = X[np.arange(len(X)), tree.feature[nodes].clip(0) // columns_apart]
        left = np.where(np.isnan(x), tree.missing_go_to_left[nodes], x <= tree.threshold[nodes])
        children = np.where(left, tree.children_left[nodes], tree.children_right[nodes])
        nodes = np.where(at_split, children, nodes)
    return nodes


# Narrow rows are turned into keys; wide ones are read where a tree asks.
@pytest.mark.parametrize("n_columns", [1, 7, 8, 600])
@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reaches_the_same_leaves(layout, missing, n_columns, rng):
    shape = (601, n_columns)
    X = rng.integers(-40, 40, shape) / 8 * (rng.random(shape) < 0.3)
    X[rng.random(shape) < missing] = np.nan
    model = bagkit.RandomForestRegressor(5, max_features=0.3, random_state=0)
    model.fit(X[:300], rng.normal(size=300))
    for rows in (X[300:], X[:1]):
        expected = np.column_stack([descend(tree.tree_, rows) for tree in model])
        assert_array_equal(model.apply(LAYOUTS[layout](rows)), expected)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
@pytest.mark.parametrize("categorical", [None, [0]])
def test_sparse_counts_predict_like_dense_ones(dtype, categorical, rng):
    X, y = rng.poisson(0.2, (500, 30)).astype(dtype), rng.integers(3, size=500)
    X[::7] = 0
    model = bagkit.RandomForestClassifier(
        300, oob_score=True, categorical_features=categorical, n_jobs=2, random_state=0
    )
    dense = model.fit(X, y).oob_decision_function_
    assert_array_equal(model.predict_proba(sparse.csr_array(X)), model.predict_proba(X))
    assert_array_equal(model.predict(sparse.csr_array(X[:1])), model.predict(X[:1]))
    assert_array_equal(model.fit(sparse.csr_array(X), y).oob_decision_function_, dense)


def test_very_wide_sparse_rows_go_in_short_blocks(rng):
    narrow, y = rng.poisson(0.5, (400, 20)) * 1.0, rng.normal(size=400)
    columns, stored = np.arange(20) * 10_000, sparse.coo_array(narrow)
    X = sparse.csr_array((stored.data, (stored.row, columns[stored.col])), shape=(400, 200_000))
    model = bagkit.RandomForestRegressor(1, bootstrap=False, random_state=0).fit(X[:40], y[:40])
    assert_array_equal(model.apply(X)[:, 0], descend(model[0].tree_, narrow, 10_000))
