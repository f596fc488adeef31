"""Further arguments of a prediction reach the members that request them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from bagkit import BaggingClassifier, BaggingRegressor, RandomForestRegressor


class Offset(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.is_fitted_ = True
        return self

    def predict(self, X, offset=0.0):
        return np.zeros(len(X)) + offset


class Told(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X, answer=0):
        return np.eye(3)[np.full(len(X), answer)]

    def predict(self, X, answer=0):
        return np.full(len(X), answer)


@pytest.fixture(autouse=True)
def routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("aggregation", ["mean", "median"])
def test_an_entry_per_row_under_an_alias(regression, monkeypatch, aggregation):
    monkeypatch.setattr("bagkit._ensemble.base.CELLS_AT_ONCE", 100)
    X, y = regression
    base = make_pipeline(Offset().set_predict_request(offset="shift"))
    model = BaggingRegressor(base, 3, aggregation=aggregation).fit(X, y)
    assert_allclose(model.predict(X, shift=y), y)
    assert not pickle.loads(pickle.dumps(model)).predict(X).any()


def test_only_members_that_request_it(regression):
    X, y = regression
    models = [("a", Offset().set_predict_request(offset=True)), ("b", Ridge())]
    model = BaggingRegressor(models, 4).fit(X, y)
    assert_allclose(model.predict(X, offset=2.0) - model.predict(X), 1.0)


@pytest.mark.parametrize(("voting", "method"), [("soft", "predict_proba"), ("hard", "predict")])
def test_the_method_that_votes_gets_it(classification, voting, method):
    X, y = classification
    base = getattr(Told(), f"set_{method}_request")(answer=True)
    model = BaggingClassifier(base, 3, voting=voting).fit(X, y)
    assert_array_equal(model.predict(X, answer=2), 2)
    assert_array_equal(model.predict_log_proba(X, answer=1)[:, 1], 0)


def test_it_is_never_ignored(regression):
    X, y = regression
    for model in (BaggingRegressor(Ridge()), RandomForestRegressor(2)):
        with pytest.raises(TypeError, match="offset"):
            model.fit(X, y).predict(X, offset=1)
    model = BaggingRegressor(Offset()).fit(X, y)
    with pytest.raises(ValueError, match="not explicitly set"):
        model.predict(X, offset=1)
    with config_context(enable_metadata_routing=False), pytest.raises(ValueError, match="routing"):
        model.predict(X, offset=1)
