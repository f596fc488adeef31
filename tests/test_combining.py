import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from bagkit import BaggingClassifier, BaggingRegressor
from bagkit._ensemble.combine import order_statistic


def half_sample_mode(values):
    values = np.sort(values)
    while len(values) > 3:
        half = (len(values) + 1) // 2
        start = np.argmin(values[half - 1 :] - values[: len(values) - half + 1])
        values = values[start : start + half]
    if len(values) == 3 and (lean := values[0] + values[2] - 2 * values[1]):
        values = values[:2] if lean > 0 else values[1:]
    return values.mean()


@pytest.mark.parametrize("n_values", [1, 2, 3, 4, 7, 30])
@pytest.mark.parametrize("n_distinct", [4, 10**6])
def test_order_statistics_against_loops(rng, n_values, n_distinct):
    values = rng.integers(n_distinct, size=(200, n_values)).astype(float)
    counts = rng.integers(4, size=values.shape)
    counts[:, 0] += 1
    medians = [np.median(np.repeat(v, c)) for v, c in zip(values, counts, strict=True)]
    assert_array_equal(order_statistic("median", values, counts), medians)
    modes = [half_sample_mode(v[c > 0]) for v, c in zip(values, counts, strict=True)]
    assert_array_equal(order_statistic("mode", values, 1.0 * (counts > 0)), modes)


def test_mode_follows_the_weights():
    values = np.array([[1.0, 1.1, 1.3, 7.0, 7.5]])
    assert order_statistic("mode", values, np.array([[1.0, 1, 1, 3, 4]])) == 7.5


@pytest.mark.parametrize(
    ("rule", "reduce"), [("mean", np.mean), ("median", np.median), ("mode", half_sample_mode)]
)
def test_aggregation(regression, monkeypatch, rule, reduce):
    for module in ("base", "out_of_bag"):
        monkeypatch.setattr(f"bagkit._ensemble.{module}.CELLS_AT_ONCE", 1000)
    X, y = regression
    model = BaggingRegressor(None, 25, aggregation=rule, oob_score=True, random_state=0).fit(X, y)
    each = model.predict_members(X).T
    out = np.array([~np.isin(np.arange(240), rows) for rows in model.estimators_samples_]).T
    assert_allclose(model.predict(X), [reduce(row) for row in each])
    assert_allclose(model.oob_prediction_, [reduce(r[o]) for r, o in zip(each, out, strict=True)])


@pytest.mark.parametrize("weights", [None, [1, 0, 2, 5]])
@pytest.mark.parametrize(
    ("base", "voting"),
    [(LogisticRegression(), "soft"), (LogisticRegression(), "hard"), (SVC(), "soft")],
)
def test_voting(classification, base, voting, weights):
    X, y = classification
    model = BaggingClassifier(base, 4, voting=voting, estimator_weights=weights).fit(X, y)
    if voting == "soft" and hasattr(base, "predict_proba"):
        each = [member.predict_proba(X) for member in model]
    else:
        each = [np.eye(3)[member.predict(X)] for member in model]
    assert_allclose(model.predict_proba(X), np.average(each, axis=0, weights=weights))
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))
    assert_array_equal(model.predict_members(X), np.argmax(each, axis=2))


def test_mean_of_huge_values_does_not_overflow(regression):
    X, y = regression
    model = BaggingRegressor(DummyRegressor(strategy="constant", constant=1.5e308), 64)
    assert_allclose(model.fit(X, y).predict(X), 1.5e308)


def test_memory_does_not_grow_with_the_members():
    X = np.zeros((20_000, 1))
    model = BaggingRegressor(DummyRegressor(), 100).fit(X[:9], np.arange(9))
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * X.nbytes
