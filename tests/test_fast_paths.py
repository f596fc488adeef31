"""Whole ensembles of neighbour and linear members, held to the plain path."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from bagkit import BaggingClassifier, BaggingRegressor
from bagkit._members.choose import plain_path

MODELS = [KNeighborsClassifier(), KNeighborsRegressor(), LinearRegression(), Ridge()]


def make(model, n_rows=400, n_columns=5, **params):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_columns)).round(1)).add_prefix("x")
    y = X["x0"].to_numpy() + rng.normal(size=n_rows)
    if is_classifier(model):
        return BaggingClassifier(model, 30, random_state=0, **params), X, np.where(y > 0, "a", "b")
    return BaggingRegressor(model, 30, random_state=0, **params), X, y


def outputs(ensemble, X):
    return ensemble.predict_proba(X) if is_classifier(ensemble) else ensemble.predict(X)


def out_of_bag(ensemble):
    return ensemble.oob_decision_function_ if is_classifier(ensemble) else ensemble.oob_prediction_


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "params", [{}, {"bootstrap": False, "max_samples": 0.4}, {"max_features": 3}], ids=str
)
def test_the_same_ensemble_as_on_the_plain_path(model, weighted, params):
    fast, X, y = make(model, oob_score=True, **params)
    weights = np.random.default_rng(1).choice([0, 0.5, 1, 3], len(y)) if weighted else None
    fast.fit(X, y, weights)
    with plain_path():
        plain = clone(fast).fit(X, y, weights)
    assert_allclose(outputs(fast, X), outputs(plain, X), atol=1e-10)
    assert_allclose(out_of_bag(fast), out_of_bag(plain), atol=1e-10)
    assert_array_equal(
        fast.estimators_[3].feature_names_in_, plain.estimators_[3].feature_names_in_
    )

    saved = pickle.dumps(fast)
    assert_array_equal(outputs(pickle.loads(saved), X), outputs(fast, X))
    is_plain = "max_features" in params and hasattr(model, "n_neighbors")
    assert (b"_fit_X" in saved or b"coef_" in saved) == is_plain


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_results_do_not_depend_on_the_number_of_jobs(model):
    ensemble, X, y = make(model, n_rows=2500, n_columns=40, oob_score=True)
    one, two = (clone(ensemble).set_params(n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(outputs(one, X), outputs(two, X))
    assert_array_equal(out_of_bag(one), out_of_bag(two))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_warm_start_equals_one_fit(model):
    whole, X, y = make(model)
    grown = clone(whole).set_params(n_estimators=12, warm_start=True).fit(X, y)
    grown.set_params(n_estimators=30).fit(X, y)
    assert_array_equal(outputs(grown, X), outputs(whole.fit(X, y), X))


def test_a_warm_start_keeps_each_members_own_settings():
    grown, X, y = make(Ridge(1.0), warm_start=True)
    grown.fit(X, y).set_params(n_estimators=31, estimator=Ridge(50.0)).fit(X, y)
    assert [grown[0].alpha, grown[30].alpha] == [1.0, 50.0]
