import itertools
import math

import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from bagkit import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    to_sklearn,
)


def brute_force(forest, X):
    """Shapley values from the definition. Rows are routed by the forest's own decision_path."""
    members = forest._fitted.members
    nodes, n_columns = members.nodes(), X.shape[1]
    passed = forest.decision_path(X)[0].toarray()
    values = nodes.values
    if getattr(forest, "voting", None) == "hard":
        values = members.outputs.votes(values)
    table, n_levels = members.read(X), members.schema.n_levels
    level_starts = np.cumsum(np.where(n_levels, n_levels + 1, 0)) - n_levels - 1

    def goes_left(tree, node):
        column = nodes.columns[node]
        x = table[:, column]
        if n_levels[column]:
            places = members.take(tree, tree + 1).trees.places[level_starts[column] :]
            x = places[np.nan_to_num(x + 1).astype(int)].astype(float)
            x[x == 0] = np.nan
        left = np.where(np.isnan(x), nodes.missing_left[node], x <= nodes.thresholds[node])
        assert_array_equal(left * passed[:, node], passed[:, nodes.left[node]])
        return left

    sides = {
        node: goes_left(np.searchsorted(members.node_starts, node, "right") - 1, node)[:, None]
        for node in np.flatnonzero(nodes.left > 0)
    }

    def expected(node, known):
        left = nodes.left[node]
        if left < 0:
            return np.tile(values[node], (len(table), 1))
        is_known = nodes.columns[node] in known
        share = sides[node] if is_known else nodes.weights[left] / nodes.weights[node]
        return share * expected(left, known) + (1 - share) * expected(left + 1, known)

    trees = list(zip(forest.estimator_weights_, members.node_starts, strict=False))
    worth = {
        frozenset(known): sum(say * expected(root, known) for say, root in trees)
        for size in range(n_columns + 1)
        for known in itertools.combinations(range(n_columns), size)
    }
    phi = np.zeros((len(table), n_columns + 1, values.shape[1]))
    phi[:, -1] = worth[frozenset()]
    for known, without in worth.items():
        for column in set(range(n_columns)) - known:
            weight = 1 / n_columns / math.comb(n_columns - 1, len(known))
            phi[:, column] += weight * (worth[known | {column}] - without)
    return phi


def messy(rng, n_rows, levels="abcdef"):
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(1), columns=["u", "v", "w"])
    X.insert(1, "kind", rng.choice(list(levels), n_rows))
    X["town"] = rng.choice(["north", "south", "east"], n_rows)
    signal = X.u * X.v + 2 * X.kind.isin(["a", "d"]) + (X.town == "east") * X.w
    return X.mask(rng.random(X.shape) < 0.1), signal.to_numpy()


TARGETS = {
    "value": lambda s: s,
    "values": lambda s: np.column_stack([s, s > 1, -(s**2)]),
    "two classes": lambda s: np.where(s > 0.5, "yes", "no"),
    "many classes": lambda s: s.argsort().argsort() % 12,
    "labels": lambda s: np.column_stack([s > 0.5, np.digitize(s, [0, 1])]),
}


@pytest.mark.parametrize(
    ("forest", "target"),
    [
        (RandomForestRegressor(3), "value"),
        (RandomForestRegressor(3, criterion="absolute_error", max_depth=4), "value"),
        (ExtraTreesRegressor(3, estimator_weights=[1, 0, 5]), "values"),
        (RandomForestClassifier(3, min_samples_leaf=4), "two classes"),
        (RandomForestClassifier(3, min_samples_leaf=4, voting="hard"), "two classes"),
        (ExtraTreesClassifier(3, min_samples_leaf=2), "many classes"),
        (RandomForestClassifier(3, max_depth=5, voting="hard", estimator_weights="oob"), "labels"),
    ],
)
def test_equal_shapley_values_by_brute_force(forest, target, rng):
    X, signal = messy(rng, 150)
    forest.set_params(random_state=0)
    forest.fit(X, TARGETS[target](signal), sample_weight=rng.uniform(0.5, 2, len(X)))
    rows = messy(rng, 19, levels="abcdefg")[0]
    found = forest.predict_contributions(rows)
    predicted = getattr(forest, "predict_proba", forest.predict)(rows)
    if target == "labels":
        assert [each.shape for each in found] == [(19, 6, 2), (19, 6, 3)]
        found, predicted = np.concatenate(found, axis=2), np.hstack(predicted)
    assert found.shape == (19, 6, *predicted.shape[1:])
    assert_allclose(found.sum(axis=1), predicted, atol=1e-12)
    assert_allclose(np.atleast_3d(found), brute_force(forest, rows), atol=1e-12)


@pytest.mark.parametrize(
    ("forest", "target"),
    [
        (RandomForestRegressor(5), "value"),
        (ExtraTreesRegressor(3, estimator_weights=[1, 2, 5]), "values"),
        (RandomForestClassifier(3, estimator_weights=[1, 2, 5]), "two classes"),
        (ExtraTreesClassifier(5, max_depth=9, voting="hard"), "many classes"),
    ],
)
def test_equal_shap(forest, target, rng):
    X = rng.normal(size=(400, 15))
    y = TARGETS[target](X[:, 0] * X[:, 1] + X[:, 2:].mean(axis=1))
    X[rng.random(X.shape) < 0.05] = np.nan
    found = forest.set_params(random_state=0).fit(X, y).predict_contributions(X[:30])
    explainer = shap.TreeExplainer(to_sklearn(forest))
    assert_allclose(found[:, :-1], explainer.shap_values(X[:30]), atol=1e-10)
    assert_allclose(found[0, -1], explainer.expected_value, atol=1e-10)


def test_hundreds_of_columns_on_one_path():
    X, y = sparse.identity(300, format="csr"), 1.03 ** np.arange(300)
    forest = RandomForestRegressor(1, bootstrap=False).fit(X, y)
    assert forest[0].get_depth() > 250
    assert_allclose(forest.predict_contributions(X[::13]).sum(axis=1), y[::13], rtol=1e-9)


def test_one_column_hundreds_of_times_on_one_path():
    X, y = np.arange(900.0)[:, None], np.arange(900) % 2
    forest = RandomForestClassifier(1, bootstrap=False).fit(X, y)
    assert forest[0].get_depth() > 250
    assert_allclose(forest.predict_contributions(X)[:, 0, 1], y - 0.5, atol=1e-12)


def test_same_bits_for_any_threads_batch_or_container(rng):
    X = rng.normal(size=(300, 8)) * (rng.random((300, 8)) < 0.4)
    X[::7, 0], X[::11, 1] = np.nan, np.inf
    forest = RandomForestClassifier(10, random_state=0).fit(X, rng.integers(3, size=300))
    whole = forest.predict_contributions(X)
    assert_array_equal(forest.predict_contributions(X[5:6]), whole[5:6])
    assert_array_equal(forest.predict_contributions(sparse.csc_array(X)), whole)
    assert_array_equal(forest.set_params(n_jobs=3).predict_contributions(X), whole)


def test_trees_without_splits_give_only_the_base_value():
    forest = RandomForestRegressor(2).fit(np.ones((5, 2)), np.full(5, 3.0))
    assert_array_equal(forest.predict_contributions([[0, 9]]), [[0, 0, 3]])


@pytest.mark.parametrize("rule", ["median", "mode"])
def test_order_statistics_are_refused(rule, regression):
    forest = RandomForestRegressor(3, aggregation=rule).fit(*regression)
    with pytest.raises(ValueError, match=f"aggregation='{rule}'"):
        forest.predict_contributions(regression[0])
