"""What forests learn from categorical columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import export_text

import bagkit


def levels(codes):
    return pd.Series(codes).map("level {}".format)


@pytest.mark.parametrize("forest", [bagkit.RandomForestClassifier, bagkit.ExtraTreesClassifier])
@pytest.mark.parametrize("rows_per_level", [1, 2, 5])
def test_identifiers_cost_nothing_and_do_not_inflate_the_score(forest, rows_per_level, rng):
    x = rng.normal(size=3000)
    y = x + rng.normal(size=3000) > 0
    X = pd.DataFrame({"x": x, "id": levels(rng.permutation(3000) // rows_per_level)})
    settings = {"bootstrap": True, "oob_score": True, "min_samples_leaf": 5, "random_state": 0}
    with_id = forest(**settings).fit(X[:2000], y[:2000])
    without = forest(**settings).fit(X[:2000][["x"]], y[:2000])
    assert with_id.score(X[2000:], y[2000:]) > without.score(X[2000:][["x"]], y[2000:]) - 0.015
    assert with_id.oob_score_ < 0.77  # the best possible is 0.75


@pytest.mark.parametrize(("n_levels", "n_rows"), [(5, 100), (60, 900), (2000, 20_000)])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_levels_that_decide_the_class_are_learnt(n_levels, n_rows, n_classes, rng):
    codes = rng.integers(n_levels, size=n_rows)
    X, y = pd.DataFrame({"c": levels(codes), "noise": rng.normal(size=n_rows)}), codes % n_classes
    model = bagkit.RandomForestClassifier(30, random_state=0).fit(X, y)
    assert model.score(X.assign(noise=rng.normal(size=n_rows)), y) > 0.98


def test_levels_that_matter_only_together(rng):
    a, b = rng.integers(6, size=(2, 1500))
    X, y = pd.DataFrame({"a": levels(a), "b": levels(b)}), (a + b) % 2
    assert (
        bagkit.RandomForestClassifier(10, oob_score=True, random_state=0).fit(X, y).oob_score_
        > 0.99
    )


def test_a_hundred_thousand_levels(rng):
    codes = np.tile(np.arange(100_000), 3)
    X, y = pd.DataFrame({"c": levels(codes)}), rng.normal(size=100_000)[codes]
    assert bagkit.ExtraTreesRegressor(2, random_state=0).fit(X, y).score(X, y) > 0.95


def test_a_tree_with_category_splits_predicts_but_has_no_scikit_learn_form(rng):
    X = pd.DataFrame({"c": levels(rng.integers(5, size=100)), "x": rng.normal(size=100)})
    y = (X.c == "level 2") + X.x
    model = bagkit.RandomForestRegressor(4, random_state=0).fit(X, y)
    assert_allclose(np.mean([tree.predict(X) for tree in model], axis=0), model.predict(X))
    assert_array_equal(model.is_categorical_, [True, False])
    assert_array_equal(model[1].apply(X), model.apply(X)[:, 1])
    with pytest.raises(AttributeError, match="categories of column 'c'"):
        export_text(model[0])


def test_bagged_trees_take_the_columns_of_their_bag(rng):
    X = pd.DataFrame({name: levels(rng.integers(4, size=200)) for name in "ab"}).assign(
        x=range(200)
    )
    y = (X.a == "level 1") + 2.0 * (X.b == "level 3") + X.x / 100
    model = bagkit.BaggingRegressor(max_features=2, bootstrap_features=True, random_state=0).fit(
        X, y
    )
    for tree, columns, expected in zip(
        model, model.estimators_features_, model.predict_members(X), strict=True
    ):
        assert_array_equal(tree.predict(X.to_numpy()[:, columns]), expected)


def test_a_warm_start_may_bring_new_levels():
    first, second = pd.DataFrame({"c": [*"bd"] * 5}), pd.DataFrame({"c": [*"ad"] * 5})
    model = bagkit.ExtraTreesRegressor(1, warm_start=True).fit(first, [0, 1] * 5)
    model.set_params(n_estimators=2).fit(second, [2, 3] * 5)
    assert_array_equal(model.predict_members(first[:2])[0], [0, 1])
    assert_array_equal(model.predict_members(second[:2])[1], [2, 3])
