from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

from bagkit import BaggingClassifier, BaggingRegressor


def left_out(model, n_rows):
    return np.array([~np.isin(np.arange(n_rows), rows) for rows in model.estimators_samples_])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{}, {"bootstrap": False, "max_samples": 0.7}])
@pytest.mark.parametrize("say", [None, [1, 2, 3, 4, 5]])
def test_rows_never_left_out_are_not_scored(regression, monkeypatch, settings, say):
    monkeypatch.setattr("bagkit._ensemble.out_of_bag._MASK_BYTES", 500)
    X, y = regression[0], regression[1] + 1e4
    model = BaggingRegressor(Ridge(), 5, oob_score=True, estimator_weights=say, **settings)
    out = left_out(model.fit(X, y), 240)
    seen, weights = out.any(axis=0), out * model.estimator_weights_[:, None]
    expected = np.average(model.predict_members(X)[:, seen], axis=0, weights=weights[:, seen])
    assert_array_equal(model.oob_counts_, out.sum(axis=0))
    assert_array_equal(np.isnan(model.oob_prediction_), ~seen)
    assert_allclose(model.oob_prediction_[seen], expected)
    assert model.oob_score_ == pytest.approx(metrics.r2_score(y[seen], expected))


def test_scorers_and_metrics_get_labels_probabilities_and_weights(classification, rng):
    X, y = classification[0], np.where(classification[1] == 0, "yes", "no")
    weights = rng.random(240)

    def fit(scoring):
        model = BaggingClassifier(LogisticRegression(), 20, oob_score=scoring, random_state=0)
        return model.fit(X, y, weights)

    chance = fit(True).oob_decision_function_[:, 1]
    labels = np.where(chance > 0.5, "yes", "no")
    auc = metrics.roc_auc_score(y, chance, sample_weight=weights)
    f1 = partial(metrics.f1_score, pos_label="yes")
    for scoring, expected in [
        (True, metrics.accuracy_score(y, labels, sample_weight=weights)),
        ("roc_auc", auc),
        (metrics.roc_auc_score, auc),
        (f1, f1(y, labels, sample_weight=weights)),
        (metrics.make_scorer(f1, pos_label="yes"), f1(y, labels, sample_weight=weights)),
    ]:
        assert fit(scoring).oob_score_ == pytest.approx(expected)
    with pytest.warns(UserWarning, match="not weighted"):
        assert fit(lambda truth, guess: (truth == guess).mean()).oob_score_ == (y == labels).mean()


@pytest.mark.parametrize(
    "setting", [{"oob_score": True}, {"estimator_weights": "oob"}, {"n_estimators": "auto"}]
)
def test_nothing_left_out(regression, setting):
    with pytest.raises(ValueError, match="Set bootstrap=True, or lower max_samples"):
        BaggingRegressor(bootstrap=False, **setting).fit(*regression)


def test_weights_from_out_of_bag_merit(regression, classification):
    X, y = regression
    models = [("ridge", Ridge()), ("dummy", DummyRegressor())]
    model = BaggingRegressor(models, 6, estimator_weights="oob").fit(X, y)
    merit = 1 / np.average(
        (model.predict_members(X) - y) ** 2, axis=1, weights=left_out(model, 240)
    )
    assert_allclose(model.estimator_weights_, merit / merit.sum())
    X, y = classification
    model = BaggingClassifier(estimator_weights="oob").fit(X, y)
    merit = np.average(model.predict_members(X) == y, axis=1, weights=left_out(model, 240))
    assert_allclose(model.estimator_weights_, merit / merit.sum())


@pytest.mark.parametrize("group_size", [1, 3])
def test_weights_from_merit_have_not_seen_the_row_they_predict(regression, group_size):
    X, y = regression
    groups = np.arange(240) // group_size if group_size > 1 else None
    model = BaggingRegressor(None, 30, estimator_weights="oob", oob_score=True, random_state=0)
    before = model.fit(X, y, groups=groups).oob_prediction_[0]
    y[:group_size] += 500
    assert model.fit(X, y, groups=groups).oob_prediction_[0] == pytest.approx(before)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_roc_auc_equals_scikit_learns_with_ties(rng, is_weighted):
    X = rng.normal(size=(300, 3))
    y = np.where(X[:, 0] + rng.normal(size=300) > 1, "a", "b")
    weights = 1e200 * rng.integers(4, size=300) if is_weighted else np.ones(300)
    model = BaggingClassifier(n_estimators=6, oob_score="roc_auc", random_state=0)
    seen = model.fit(X, y, weights).oob_counts_ > 0
    shares = model.oob_decision_function_[seen, 1]
    expected = metrics.roc_auc_score(y[seen], shares, sample_weight=weights[seen] / weights.max())
    assert model.oob_score_ == pytest.approx(expected, abs=1e-12)


def test_a_regressor_refuses_a_scorer_of_classes(regression):
    with pytest.raises(ValueError, match="classifier"):
        BaggingRegressor(Ridge(), oob_score="roc_auc").fit(*regression)


def test_auto_suits_the_members_variance(regression):
    X, y = regression
    steady = BaggingRegressor(Ridge(), "auto", random_state=0).fit(X, y)
    assert steady.n_estimators_ == 50
    base = DecisionTreeRegressor(max_depth=4)
    model = BaggingRegressor(base, "auto", random_state=0).fit(X[:120], y[:120])
    count, predicted = model.n_estimators_, model.predict(X[120:])
    assert 50 < count < 1000
    assert_array_equal(model.set_params(n_jobs=2).fit(X[:120], y[:120]).predict(X[120:]), predicted)
    each = model.set_params(n_estimators=1000).fit(X[:120], y[:120]).predict_members(X[120:])
    assert_allclose(each[:count].mean(axis=0), predicted)
    loss = metrics.mean_squared_error(y[120:], each.mean(axis=0))
    assert each.var(axis=0).mean() / count < 0.01 * loss
