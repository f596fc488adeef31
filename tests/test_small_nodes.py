"""Nodes that share a vector's lanes must come out as they would by themselves."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bagkit
from bagkit._engine.jit import kernel_as_written
from bagkit._engine.layout import SMALL_NODE, WIDTH
from bagkit._engine.memory import raw
from bagkit._engine.sorting import sort_lanes

# (forest, classes or 0 for values, targets, parameters)
CASES = [
    (bagkit.RandomForestClassifier, 2, 1, {}),
    (bagkit.RandomForestClassifier, 5, 1, {"min_samples_leaf": 3}),
    (bagkit.RandomForestClassifier, 5, 1, {"max_features": 1}),
    (bagkit.RandomForestClassifier, 150, 1, {"criterion": "entropy"}),
    (bagkit.RandomForestClassifier, 3, 2, {"criterion": "entropy", "ccp_alpha": 1e-3}),
    (bagkit.ExtraTreesClassifier, 2, 1, {"min_weight_fraction_leaf": 0.004}),
    (bagkit.ExtraTreesClassifier, 9, 1, {"min_samples_leaf": 2}),
    (bagkit.RandomForestRegressor, 0, 1, {}),
    (bagkit.RandomForestRegressor, 0, 3, {"min_impurity_decrease": 1e-4}),
    (bagkit.RandomForestRegressor, 0, 2, {"criterion": "poisson", "max_depth": 7}),
    (bagkit.ExtraTreesRegressor, 0, 1, {"min_samples_split": 5}),
]


def make_data(n_classes, n_targets):
    rng = np.random.default_rng([n_classes, n_targets])
    X = rng.normal(size=(900, 7))
    X[:, :4] = rng.integers([6, 2, 3, 40], size=(900, 4))
    y = np.abs(X @ rng.normal(size=(7, n_targets)) + rng.normal(size=(900, n_targets)))
    y = y.argsort(axis=0).argsort(axis=0) * n_classes // 900 if n_classes else y.round(1)
    X[rng.random(X.shape) < [0.1, 0, 0.5, 0, 0, 0.02, 0.3]] = np.nan
    return X, y.squeeze(), rng.lognormal(size=900)


def grow(forest, params, X, y, weights):
    model = forest(6, categorical_features=[0], random_state=0, **params).fit(X, y, weights)
    return model._fitted.members.trees


@pytest.mark.parametrize("most_small", [0, 2, 3, 50])
@pytest.mark.parametrize(("forest", "n_classes", "n_targets", "params"), CASES)
def test_it_is_the_same_tree_at_any_size_of_small_node(
    forest, n_classes, n_targets, params, most_small, monkeypatch
):
    data = make_data(n_classes, n_targets)
    expected = grow(forest, params, *data)
    monkeypatch.setattr("bagkit._engine.work._most_small", lambda *_: most_small)
    found = grow(forest, params, *data)
    for name in ("links", "tests", "shares", "leaf_rows"):
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert_allclose(found.gains, expected.gains, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize(("forest", "n_classes", "n_targets", "params"), CASES)
def test_no_bit_depends_on_the_other_trees_of_a_batch(
    forest, n_classes, n_targets, params, monkeypatch
):
    data = make_data(n_classes, n_targets)
    expected = grow(forest, params, *data)
    monkeypatch.setattr("bagkit._members.tree_trainer._ROWS_PER_BATCH", 1)
    for found, together in zip(grow(forest, params, *data), expected, strict=True):
        assert_array_equal(found, together)


@pytest.mark.parametrize("forest", [bagkit.ExtraTreesClassifier, bagkit.RandomForestClassifier])
def test_near_ties_are_settled_alike_in_any_batch(forest, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 20)).round(1), rng.integers(4, size=600)
    weights = 10 ** rng.uniform(-15, 15, 600)  # so gains differ by about the tolerance
    model = forest(60, max_features=None, random_state=0)
    expected = model.fit(X, y, weights).apply(X)
    monkeypatch.setattr("bagkit._members.tree_trainer._ROWS_PER_BATCH", 1)
    assert_array_equal(model.fit(X, y, weights).apply(X), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_no_bit_of_a_tiny_bag_depends_on_the_rows_ranked_with_it(weighted, rng):
    X = rng.normal(size=(20_000, 3)) * (rng.random((20_000, 3)) < 0.2)
    y = X.sum(axis=1) + rng.normal(size=20_000)
    weights = 10 ** rng.uniform(0, 13, 20_000) if weighted else None
    model = bagkit.RandomForestRegressor(20, max_samples=100, random_state=0)
    one, three = (model.set_params(n_jobs=n).fit(X, y, weights)._fitted.members for n in (1, 3))
    for found, expected in zip(three.trees, one.trees, strict=True):
        assert_array_equal(found, expected)


@kernel_as_written
def sort_each_lane(items, n):
    sort_lanes(raw(items), n)


def test_each_lane_is_sorted_at_every_length(rng):
    for n in range(1, SMALL_NODE + 1):
        items = rng.integers(rng.choice([2, 2**31]), size=(n + 8, WIDTH), dtype=np.int32)
        expected = np.sort(items[:n], axis=0)
        sort_each_lane(items.ravel(), n * WIDTH)
        assert_array_equal(items[:n], expected)


def test_many_tiny_bags_take_little_memory(rng):
    X, y = rng.normal(size=(100_000, 2)), rng.normal(size=100_000)
    model = bagkit.RandomForestRegressor(1000, max_samples=50)
    model.fit(X[:60], y[:60])  # the compiler's memory is not the forest's
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # a weight for each tree and each row of all bags would take 300 MB
