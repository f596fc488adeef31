import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils import compute_sample_weight

from bagkit import BaggingClassifier, BaggingRegressor, ExtraTreesClassifier
from bagkit._data.targets import read_target
from bagkit._data.weights import Weights, class_weights


@pytest.mark.parametrize("base", [None, LogisticRegression(), KNeighborsClassifier()])
def test_scale_changes_nothing(classification, rng, base):
    X, y = classification
    model = BaggingClassifier(base, 4, max_samples=0.5, random_state=0)
    weights = rng.random(len(y)) + y
    for given, scaled in [(None, np.ones(len(y))), (weights, weights)]:
        expected = model.fit(X, y, given).predict_proba(X)
        for scale in (0.05, 1e300):
            assert_array_equal(model.fit(X, y, scaled * scale).predict_proba(X), expected)
            assert len(model.estimators_samples_[0]) == 120


@pytest.mark.parametrize("bootstrap", [False, True])
def test_zero_weight_removes_the_row(classification, bootstrap):
    X, y = classification
    kept = np.arange(len(y)) % 7 > 0
    junk = np.where(kept, y, np.where(y, 99, np.nan))
    settings = {"bootstrap": bootstrap, "max_samples": 0.6, "oob_score": True, "random_state": 0}
    model = BaggingClassifier(LogisticRegression(), **settings).fit(X, junk, kept)
    removed = BaggingClassifier(LogisticRegression(), **settings).fit(X[kept], y[kept])
    assert_array_equal(model.predict_proba(X), removed.predict_proba(X))
    assert model.oob_score_ == removed.oob_score_
    assert not model.oob_counts_[~kept].any()


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, "heavy"])
def test_bad_weight(regression, bad):
    with pytest.raises(ValueError, match="sample_weight"):
        BaggingRegressor().fit(*regression, sample_weight=[bad] + [1] * 239)


@pytest.mark.parametrize("base", [DummyRegressor(), KNeighborsRegressor(200)])
def test_weights_act_in_proportion(rng, base):
    X, y = rng.random((400, 1)), np.arange(400) % 2
    model = BaggingRegressor(base, 20, random_state=0).fit(X, y, 0.1 + 0.2 * y)
    assert model.predict(X).mean() == pytest.approx(0.75, abs=0.03)


def test_balanced_weights_raise_recall_and_leave_positives_out(rare_positives):
    X, y, X_test, y_test = rare_positives
    model = BaggingClassifier(n_estimators=40, oob_score="recall", random_state=0)
    plain = recall_score(y_test, model.fit(X, y).predict(X_test))
    model.fit(X, y, compute_sample_weight("balanced", y))
    weighted = recall_score(y_test, model.predict(X_test))
    assert weighted > plain + 0.25
    assert model.oob_score_ == pytest.approx(weighted, abs=0.15)


@pytest.mark.parametrize("draws_rows", [False, True])
@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {"b": 9}])
def test_class_step_follows_the_formula(rng, class_weight, draws_rows):
    y = np.repeat(["a", "b"], [9000, 1000])
    target = read_target(y, len(y), classify=True)
    step, rest = Weights(None, class_weight, target).split(draws_rows=draws_rows)
    means = np.where(y == "a", 1, 9)
    factors = np.array([1, 9]) / ((means**2).sum() / means.sum())
    counts = np.bincount(target.encoded[step.apply(np.arange(len(y)), rng), 0])
    assert rest is None
    assert_allclose(counts, factors * [9000, 1000], rtol=0.05)


@pytest.mark.parametrize("heavy", [20, 1e100])
@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_balancing_undoes_sample_weights_where_no_rows_are_drawn(rng, class_weight, heavy):
    X, y = rng.random((100, 3)), np.arange(100) % 2
    model = ExtraTreesClassifier(5, min_samples_leaf=5, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    model.set_params(class_weight=class_weight).fit(X, y, np.where(y, heavy, 1))
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("class_weight", ["balanced", [{0: 1e12}, {1: 3}]])
def test_far_apart_weights_keep_bags_small_and_totals_right(rng, class_weight):
    for _ in range(50):
        target = read_target(
            rng.permuted(np.tile(np.arange(20) % 4, (2, 1)), axis=1).T, 20, classify=True
        )
        weights = 10 ** rng.uniform(-50, 50, 20)
        step, rest = Weights(weights, class_weight, target).split(draws_rows=False)
        times = (step.means / step.scale)[step.classes]
        assert times.sum() <= 2 * len(times)
        wanted = weights * class_weights(class_weight, target, weights)
        assert_allclose(times * rest / (times @ rest), wanted / wanted.sum(), rtol=1e-6)


def test_weights_within_a_class_drop_no_rows():
    target = read_target([0, 0, 1, 1], 4, classify=True)
    step, rest = Weights(np.array([1.0, 3, 2, 2]), None, target).split(draws_rows=True)
    assert step is None
    assert_array_equal(rest, [0.5, 1.5, 1, 1])


def test_class_weights_of_several_targets_multiply():
    target = read_target([[0, 0], [0, 1], [1, 0], [1, 1]], 4, classify=True)
    step, _ = Weights(None, [{1: 2}, {1: 3}], target).split(draws_rows=True)
    assert_allclose(step.means[step.classes] * 6, [1, 3, 2, 6])


@pytest.mark.parametrize("bad", ["even", {7: 2}, {0: -1}, [{0: 1}, {0: 1}], {0: 0, 1: 0}])
def test_bad_class_weight(bad):
    with pytest.raises(ValueError, match="class_weight"):
        Weights(None, bad, read_target([0, 1], 2, classify=True))


@pytest.mark.parametrize("grouped", [False, True])
def test_pasting_a_count_that_zero_weights_put_out_of_reach(regression, grouped):
    X, y = regression
    groups, count = (np.arange(240) // 2, 119) if grouped else (None, 239)
    model = BaggingRegressor(bootstrap=False, max_samples=count, max_features=3)
    model.fit(X, y, np.arange(240) >= 4, groups=groups)
    assert_array_equal(np.sort(model.estimators_samples_[0]), np.arange(4, 240))
