"""From 1.10, scikit-learn's own trees take categories, and their nodes and attributes change."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.inspection import partial_dependence
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor, export_text

from bagkit import BaggingRegressor, RandomForestRegressor, to_sklearn
from bagkit._members.choose import plain_path
from bagkit._members.sklearn_tree import HAS_CATEGORIES

pytestmark = pytest.mark.skipif(not HAS_CATEGORIES, reason="needs scikit-learn 1.10")


@pytest.fixture
def table(rng):
    X = pd.DataFrame({"a": rng.random(200), "code": rng.integers(6, size=200)})
    return X.assign(b=rng.random(200)), X["code"] % 2 + 0.01 * X["a"]


@pytest.mark.parametrize("max_features", [1.0, 2])
@pytest.mark.parametrize("kind", [DecisionTreeRegressor, ExtraTreeRegressor])
@pytest.mark.parametrize(
    ("named", "form"),
    [
        ([1], lambda X: X.to_numpy()),
        ([1], lambda X: X.astype({"code": str}).to_numpy()),
        ([False, True, False], lambda X: X),
        (["code"], lambda X: X.astype({"code": str})),
        ("from_dtype", lambda X: X.astype({"code": "category"})),
    ],
)
def test_bagging_honours_a_trees_categories(table, named, form, kind, max_features):
    X, y = form(table[0]), table[1]
    tree = kind(max_depth=1, categorical_features=named)
    model = BaggingRegressor(tree, 6, max_features=max_features, random_state=0).fit(X, y)
    with plain_path():
        assert_array_equal(model.predict(X), clone(model).fit(X, y).predict(X))
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        assert_array_equal(member.is_categorical_, columns == 1 if 1 in columns else None)


def test_exported_forest_is_whole(table):
    X, y = table
    X = X.astype(float).assign(a=X["a"].mask(X["b"] < 0.1))
    forest = RandomForestRegressor(5, random_state=0).fit(X, y)
    stock = pickle.loads(pickle.dumps(to_sklearn(forest)))
    assert_allclose(stock.predict(X), forest.predict(X))
    assert_array_equal(stock.apply(X), forest.apply(X))
    assert stock.is_categorical_ is None
    assert clone(stock).fit(X, y).score(X, y) > 0.9
    for tree, ours in zip(stock.estimators_, forest.estimators_, strict=True):
        assert tree.is_categorical_ is None
        assert_allclose(tree.predict(X.to_numpy()), ours.predict(X.to_numpy()))
        assert "feature_1 <=" in export_text(tree)
    effect = partial_dependence(stock, X.fillna(0), ["code"], method="recursion")["average"][0]
    assert_allclose(effect, np.arange(6) % 2, atol=0.05)


def test_members_name_their_categorical_columns(table):
    X, y = table[0].astype({"code": "category"}), table[1]
    forest = RandomForestRegressor(2, random_state=0).fit(X, y)
    tree = forest.estimators_[0]
    assert_array_equal(tree.is_categorical_, [False, True, False])
    assert_allclose(tree.predict(X), forest.predict_members(X)[0])
