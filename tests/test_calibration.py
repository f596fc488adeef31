import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from bagkit import (
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    expected_failed_checks,
)


@pytest.fixture(params=["sigmoid", "isotonic"])
def method(request):
    return request.param


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("model", [RandomForestClassifier(50), BaggingClassifier(GaussianNB())])
def test_log_loss_is_level_with_cross_validated_calibration(model, n_classes, method):
    X, y = make_classification(
        6000, 12, n_informative=5, n_redundant=6, n_classes=n_classes, random_state=0
    )
    model.set_params(random_state=0, calibration=None)
    theirs = CalibratedClassifierCV(model, method=method).fit(X[:3000], y[:3000])
    ours = model.set_params(calibration=method).fit(X[:3000], y[:3000])
    shares = ours.predict_proba(X[3000:])
    assert log_loss(y[3000:], shares) < 1.03 * log_loss(y[3000:], theirs.predict_proba(X[3000:]))
    assert_allclose(shares.sum(axis=1), 1)
    assert_array_equal(ours.predict(X[3000:]), shares.argmax(axis=1))
    assert not hasattr(ours, "oob_score_")


@pytest.mark.parametrize("balancing", [{"class_weight": "balanced"}, {"sampler": "balanced"}])
def test_balancing_is_undone(rare_positives, method, balancing):
    X, y, X_test, _ = rare_positives
    model = RandomForestClassifier(random_state=0, **balancing)
    assert model.fit(X, y).predict_proba(X_test)[:, 1].mean() > 2 * y.mean()
    model.set_params(calibration=method).fit(X, y)
    assert model.predict_proba(X_test)[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)


def test_sample_weight_sets_the_class_shares(rare_positives, method):
    X, y, X_test, y_test = rare_positives
    model = BaggingClassifier(GaussianNB(), calibration=method, random_state=0)
    risks = model.fit(X, y, 1 + 9 * y).predict_proba(X_test)[:, 1]
    expected = np.average(y, weights=1 + 9 * y)
    assert np.average(risks, weights=1 + 9 * y_test) == pytest.approx(expected, abs=0.03)
    assert_allclose(model.fit(X, y, (1 + 9 * y) * 1e-200).predict_proba(X_test)[:, 1], risks)


@pytest.mark.parametrize("base", [None, DummyClassifier()])
@pytest.mark.parametrize("copies", [1, 4])
def test_the_out_of_bag_score_of_noise_is_no_better_than_chance(rng, method, base, copies):
    model = BaggingClassifier(
        base, 30, calibration=method, oob_score="neg_log_loss", random_state=0
    )
    groups = np.arange(40 * copies) // copies
    y = groups % 2
    scores = [
        model.fit(rng.random((40, 3))[groups], y, groups=groups).oob_score_ for _ in range(12)
    ]
    assert np.mean(scores) < np.log(0.5) + 0.005
    assert model.oob_score_ == pytest.approx(-log_loss(y, model.oob_decision_function_))


def test_decision_function_follows_the_calibration(rare_positives, method):
    X, y, X_test, _ = rare_positives
    model = BaggingClassifier(LinearSVC(), sampler="balanced", calibration=method, random_state=0)
    assert_array_equal(model.fit(X, y).decision_function(X_test) > 0, model.predict(X_test))


def test_several_targets_warm_starts_and_pickles(classification, method):
    X, y = classification[0], np.c_[classification[1], classification[1] == 0]
    model = RandomForestClassifier(20, calibration=method, random_state=0)
    expected = np.hstack(model.fit(X, y).predict_proba(X))
    assert_allclose(expected.sum(axis=1), 2)
    model.set_params(n_estimators=5).fit(X, y)
    model.set_params(n_estimators=20, warm_start=True).fit(X, y).set_params(calibration=None)
    assert_array_equal(np.hstack(pickle.loads(pickle.dumps(model)).predict_proba(X)), expected)


def test_a_class_that_is_never_left_out_keeps_its_rarity(classification, method):
    X, y = classification[0], classification[1].copy()
    y[0] = 3
    model = RandomForestClassifier(sampler="stratified", calibration=method, oob_score=True)
    assert 0 < model.set_params(random_state=0).fit(X, y).predict_proba(X)[:, 3].mean() < 0.02


def test_estimator_checks(method):
    model = RandomForestClassifier(15, calibration=method)
    results = check_estimator(
        model, expected_failed_checks=expected_failed_checks(model), on_skip=None, on_fail=None
    )
    assert [result for result in results if result["status"] == "failed"] == []
    excused = {result["check_name"] for result in results if result["status"] == "xfail"}
    assert excused == set(expected_failed_checks(model))  # none is excused without need


def test_bad_settings_are_refused(classification):
    with pytest.raises(ValueError, match="'calibration'"):
        BaggingClassifier(calibration=True).fit(*classification)
    with pytest.raises(ValueError, match=r"calibration needs rows.*bootstrap=True"):
        ExtraTreesClassifier(calibration="sigmoid").fit(*classification)


@pytest.mark.parametrize(
    "damage", [{"method": "x"}, {"curves": []}, {"curves": [[np.nan] * 3] * 3}]
)
def test_damaged_curves_are_refused(classification, method, damage):
    state = BaggingClassifier(calibration=method).fit(*classification).__getstate__()
    state["_fitted"]["calibration"] |= damage
    with pytest.raises(ValueError, match="damaged"):
        BaggingClassifier().__setstate__(state)
