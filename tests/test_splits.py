"""Every split of a tree against a brute-force search, on every route through the split code."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import xlogy

import bagkit

# Each kind of column takes its own route: one cut, pairs, a cell per rank, buckets, buckets within
# buckets, and a list of the rows that lack the common value.
COLUMNS = {
    "binary": lambda rng, n: rng.integers(2, size=n),
    "few": lambda rng, n: rng.integers(7, size=n),
    "tied": lambda rng, n: rng.integers(n // 3 + 2, size=n),
    "continuous": lambda rng, n: rng.normal(size=n),
    "one_heavy_value": lambda rng, n: np.where(rng.random(n) < 0.6, 0.1, rng.normal(size=n)),
    "mostly_zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.1),
    "infinite": lambda rng, n: rng.choice([-np.inf, -1.0, 0.0, 2.0, np.inf], size=n),
}
# (criterion, classes or 0 for values, targets)
TASKS = [
    ("gini", 2, 1),
    ("gini", 3, 1),
    ("gini", 12, 1),
    ("gini", 3, 2),
    ("entropy", 2, 1),
    ("entropy", 6, 1),
    ("entropy", 2, 3),
    ("squared_error", 0, 1),
    ("squared_error", 0, 6),
    ("poisson", 0, 1),
    ("poisson", 0, 2),
    ("absolute_error", 0, 1),
    ("absolute_error", 0, 2),
]


def make_data(rng, n, n_classes, n_targets, *, missing):
    X = np.column_stack([make(rng, n) for make in COLUMNS.values()]).astype(float)
    signal = np.tanh(X) @ rng.normal(size=(X.shape[1], n_targets)) * rng.choice([0, 0.3, 2])
    y = signal + rng.standard_t(3, size=signal.shape)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.sort(rng.random(n_classes - 1))))
    else:
        y = np.maximum(y + 1, 0).round(rng.choice([0, 6]))
        y[0] += 1
    if missing:
        X[rng.random(X.shape) < rng.choice([0, 0.05, 0.5], size=X.shape[1])] = np.nan
    return X, y


def costs(criterion, y, sides):
    """Return the weighted impurity of each row of `sides`, which holds a weight per row of y."""
    weight = sides.sum(axis=1)
    if criterion == "absolute_error":  # some row's own value is a median
        return sum((sides @ np.abs(v[:, None] - v)).min(axis=1) for v in y.T)
    if criterion in ("gini", "entropy"):
        y = np.hstack([v[:, None] == np.unique(v) for v in y.T]).astype(float)
    sums = sides @ y
    means = sums / weight[:, None]
    if criterion in ("gini", "squared_error"):
        return (sides @ y**2 - sums * means).sum(axis=1)
    cost = (sides @ xlogy(y, y) - xlogy(sums, means)).sum(axis=1)
    return np.where((criterion == "poisson") & (sums == 0).any(axis=1), np.inf, cost)


def lowest_cost(criterion, X, y, weights, min_rows, min_weight):
    lowest = np.inf
    for x in X.T:
        below = x <= np.unique(x[~np.isnan(x)])[:, None]
        left = np.vstack([below, below | np.isnan(x)]) if np.isnan(x).any() else below
        for side in (1, 0):
            left = left[(left == side).sum(axis=1) >= min_rows]
            left = left[(left == side) @ weights >= min_weight]
        both = costs(criterion, y, left * weights) + costs(criterion, y, ~left * weights)
        lowest = min(lowest, both.min(initial=np.inf))
    return lowest


def check_tree(X, y, weights, criterion, container=np.asarray, **params):
    classifies = criterion in ("gini", "entropy")
    forest = bagkit.RandomForestClassifier if classifies else bagkit.RandomForestRegressor
    model = forest(1, criterion=criterion, bootstrap=False, max_features=None, **params)
    model.fit(container(X), y if y.shape[1] > 1 else y[:, 0], weights)
    tree, passes = model.estimators_[0].tree_, model.decision_path(container(X))[0].T.toarray() > 0
    limits = model.min_samples_leaf, model.min_weight_fraction_leaf * weights.sum()
    depths = tree.compute_node_depths() - 1
    np.testing.assert_array_equal(passes.sum(axis=1), tree.n_node_samples)
    for node, rows in enumerate(passes):
        if depths[node] == model.max_depth or rows.sum() == 1:
            continue
        lowest = lowest_cost(criterion, X[rows], y[rows], weights[rows], *limits)
        if tree.children_left[node] < 0:
            assert lowest == np.inf or (y[rows] == y[rows][0]).all()
            continue
        sides = passes[[tree.children_left[node], tree.children_right[node]]][:, rows]
        found = costs(criterion, y[rows], sides * weights[rows]).sum()
        assert found == pytest.approx(lowest, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("criterion", "n_classes", "n_targets"), TASKS)
def test_every_split_is_the_best(criterion, n_classes, n_targets, seed):
    rng = np.random.default_rng([seed, n_classes, n_targets])
    n, max_depth = [(9, None), (40, None), (120, 6), (500, 3)][seed % 4]
    X, y = make_data(rng, n, n_classes, n_targets, missing=seed >= 4)
    weights = [np.ones(n), rng.integers(1, 5, n) * 1.0, rng.lognormal(0, 2, n)][seed % 3]
    limits = [{}, {}, {"min_samples_leaf": 4}, {"min_weight_fraction_leaf": 0.07}][rng.integers(4)]
    container = [np.asarray, sparse.csc_array][rng.integers(2)]
    check_tree(
        X, y, weights, criterion, container, max_depth=max_depth, random_state=seed, **limits
    )


@pytest.mark.parametrize(("criterion", "n_classes", "n_targets"), TASKS[:-2])
def test_buckets_hide_no_better_cut(criterion, n_classes, n_targets):
    """In noise the best cut lies anywhere, and clumped ranks need buckets within buckets."""
    rng = np.random.default_rng(n_classes + n_targets)
    for n in rng.integers(33, 400, 25):
        _, y = make_data(rng, n, n_classes, n_targets, missing=False)
        x = rng.normal(size=n) + 100 * (rng.random(n) < 0.5)
        # Rows of no weight take up ranks, so that the others fall into two narrow clumps.
        filler = np.linspace(40, 60, 3000)
        model_X, model_y = np.r_[x, filler][:, None], np.vstack([y, np.tile(y[0], (3000, 1))])
        weights = np.r_[rng.lognormal(0, 1, n), np.zeros(3000)]
        forest = bagkit.RandomForestClassifier if n_classes else bagkit.RandomForestRegressor
        model = forest(1, criterion=criterion, bootstrap=False, max_depth=1)
        model.fit(model_X, model_y if n_targets > 1 else model_y[:, 0], weights)
        leaves = model.apply(x[:, None])[:, 0]
        found = costs(criterion, y, (leaves == np.unique(leaves)[:, None]) * weights[:n]).sum()
        lowest = lowest_cost(criterion, x[:, None], y, weights[:n], 1, 0)
        assert found == pytest.approx(lowest, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("n_values", [200, 300, 70_000])
def test_ranks_of_every_width(n_values):
    rng = np.random.default_rng(n_values)
    x = rng.permutation(np.tile(np.arange(n_values), 2))
    y = rng.normal(size=len(x)) + 0.02 * (x > n_values // 3)
    order = np.argsort(x)
    sums, sizes = np.cumsum(y[order] - y.mean())[1:-1:2], np.arange(2, len(x), 2)
    best = (sums**2 / (sizes * (len(x) - sizes))).argmax()
    model = bagkit.RandomForestRegressor(1, bootstrap=False, max_depth=1).fit(x[:, None], y)
    assert model.estimators_[0].tree_.threshold[0] == pytest.approx(best + 0.5, rel=1e-6)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
def test_a_category_split_is_the_best_of_all_partitions(criterion, seed):
    rng = np.random.default_rng(seed)
    codes, weights = rng.integers(7, size=150), rng.lognormal(size=150)
    y = (rng.random(150) < rng.uniform(0.2, 0.8, 7)[codes])[:, None] * 1.0
    classifies = criterion in ("gini", "entropy")
    y = y if classifies else y + rng.random((150, 1))
    X = pd.DataFrame({"level": np.array([*"abcdef", None])[codes]})
    forest = bagkit.RandomForestClassifier if classifies else bagkit.RandomForestRegressor
    model = forest(1, criterion=criterion, bootstrap=False, max_depth=1, random_state=seed)
    leaves = model.fit(X, y[:, 0], weights).apply(X)[:, 0]
    found = costs(criterion, y, (leaves == np.unique(leaves)[:, None]) * weights).sum()
    left = np.array(list(itertools.product([False, True], repeat=7)))[1:-1][:, codes]
    lowest = (costs(criterion, y, left * weights) + costs(criterion, y, ~left * weights)).min()
    assert found == pytest.approx(lowest, rel=1e-9)


@pytest.mark.parametrize("n", [6, 100, 1000])
@pytest.mark.parametrize("n_classes", [0, 2, 9])
def test_extra_trees_take_the_best_of_their_random_cuts(n, n_classes):
    """A column of two values has one cut, so random cuts must do as well as exact ones."""
    rng = np.random.default_rng(n)
    X = (rng.random((n, 12)) < rng.uniform(0.05, 0.6, 12)) * rng.normal(size=12)
    y, weights = rng.integers(n_classes or 1000, size=(n, 1)), rng.lognormal(size=n)
    forest = bagkit.ExtraTreesClassifier if n_classes else bagkit.ExtraTreesRegressor
    model = forest(1, max_depth=1, max_features=None).fit(X, y[:, 0], weights)
    leaves = model.apply(X)[:, 0]
    found = costs(model.criterion, y, (leaves == np.unique(leaves)[:, None]) * weights).sum()
    assert found == pytest.approx(lowest_cost(model.criterion, X, y, weights, 1, 0), rel=1e-9)


@pytest.mark.parametrize("n", [50, 2000])
def test_random_cuts_are_uniform_in_value_and_keep_the_leaf_size(n):
    x = np.linspace(0, 1, n)[:, None] ** 4
    model = bagkit.ExtraTreesRegressor(400, max_depth=1, random_state=0).fit(x, x[:, 0])
    thresholds = np.sort([tree.tree_.threshold[0] for tree in model])
    assert np.abs(thresholds - np.linspace(0, 1, 400)).max() < 0.08

    model = bagkit.ExtraTreesRegressor(20, min_samples_leaf=5, random_state=0).fit(x, x[:, 0])
    for tree, leaves in zip(model, model.apply(x).T, strict=True):
        reached, sizes = np.unique(leaves, return_counts=True)
        np.testing.assert_array_equal(sizes, tree.tree_.n_node_samples[reached])
        assert sizes.min() >= 5
