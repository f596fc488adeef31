import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import clone
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from bagkit import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier

OOB = {"oob_score": True, "random_state": 0}


def overlapping(n_rows, seed, shares=(0.5, 0.3, 0.2), gap=1.8):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n_rows, p=shares)
    return rng.normal(size=(n_rows, 4)) + gap * np.eye(4)[y], y


@pytest.mark.parametrize(
    "model",
    [
        BaggingClassifier(),
        BaggingClassifier(sampler="balanced", estimator_weights="oob"),
        BaggingClassifier(DecisionTreeClassifier(min_samples_leaf=5)),
        BaggingClassifier(GaussianNB()),
        RandomForestClassifier(40, calibration="isotonic", voting="hard"),
        ExtraTreesClassifier(40, bootstrap=True),
    ],
    ids=repr,
)
def test_each_class_is_covered_as_requested(model):
    model = clone(model).set_params(**OOB).fit(*overlapping(12_000, 0))
    X, y = overlapping(12_000, 1)
    for coverage in (0.8, 0.9):
        hits = model.predict_set(X, coverage)[np.arange(len(y)), y]
        assert hits.mean() == pytest.approx(coverage, abs=0.02)
        assert (np.bincount(y, hits) / np.bincount(y)).min() > coverage - 0.03


def test_a_rare_class_is_covered_though_it_is_seldom_predicted():
    data = (overlapping(10_000, seed, (0.95, 0.05), 1.2) for seed in range(2))
    model = RandomForestClassifier(50, min_samples_leaf=10, **OOB).fit(*next(data))
    X, y = next(data)
    sets = model.predict_set(X)
    assert model.predict(X)[y == 1].mean() < 0.4
    assert sets[y == 1, 1].mean() == pytest.approx(0.9, abs=0.04)
    assert sets[y == 0, 1].mean() < 0.5


def test_sets_grow_with_the_coverage(classification):
    model = BaggingClassifier(**OOB).fit(*classification)
    sets = [model.predict_set(classification[0], c) for c in np.linspace(0.01, 0.999, 30)]
    assert (np.diff(np.array(sets, dtype=int), axis=0) >= 0).all()
    assert sets[-1].all()


@pytest.mark.parametrize("leaf", [1, 3])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_class_with_too_few_rows_or_groups_is_in_every_set(leaf, grouped):
    X, y = overlapping(400, 0, (0.5, 0.5))
    size = 40 if grouped else 8
    y[:size], X[:size] = 2, X[:size] + 50
    groups = np.arange(400) // 5 if grouped else None
    model = RandomForestClassifier(min_samples_leaf=leaf, **OOB).fit(X, y, groups=groups)
    assert model.predict_set(X, 0.9)[:, 2].all()
    assert not model.predict_set(X, 0.8)[size:, 2].any()


def test_groups_keep_copies_from_shrinking_the_sets():
    X, y = (np.repeat(a, 4, axis=0) for a in overlapping(1500, 0))
    model = RandomForestClassifier(40, **OOB).fit(X, y, groups=np.arange(len(y)) // 4)
    X, y = overlapping(4000, 1)
    assert model.predict_set(X)[np.arange(len(y)), y].mean() == pytest.approx(0.9, abs=0.03)


def test_coverage_follows_the_weights():
    (X, y), (X_test, y_test) = overlapping(8000, 0), overlapping(8000, 1)
    model = BaggingClassifier(GaussianNB(), **OOB).fit(X, y, np.where(X[:, 0] > 1, 10, 1))
    hits = model.predict_set(X_test)[np.arange(len(y_test)), y_test]
    assert np.average(hits, weights=np.where(X_test[:, 0] > 1, 10, 1)) == pytest.approx(0.9, 0.03)


def test_a_set_depends_on_its_row_alone_and_survives_saving():
    X, y = overlapping(500, 0)
    model = BaggingClassifier(**OOB).fit(X, np.array(["a", "b", "c"])[y])
    sets = model.predict_set(X)
    assert sets.dtype == bool
    assert_array_equal(np.vstack([model.predict_set(row[None]) for row in X[:50]]), sets[:50])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_set(X), sets)


def test_each_target_has_its_own_sets():
    (X, y), (X_test, y_test) = overlapping(3000, 0), overlapping(3000, 1)
    model = RandomForestClassifier(40, **OOB).fit(X, np.c_[y, y == 0])
    for sets, truth in zip(model.predict_set(X_test), (y_test, 1 * (y_test == 0)), strict=True):
        assert sets[np.arange(3000), truth].mean() == pytest.approx(0.9, abs=0.03)


def test_sets_need_oob_score(classification):
    with pytest.raises(ValueError, match="oob_score=True"):
        BaggingClassifier().fit(*classification).predict_set(classification[0])


@pytest.mark.parametrize("damage", [{"sizes": [1]}, {"step": 0.3}, {"coverages": np.ones(2)}])
def test_damaged_thresholds_are_refused(classification, damage):
    state = BaggingClassifier(**OOB).fit(*classification).__getstate__()
    state["_fitted"]["thresholds"] |= damage
    with pytest.raises(ValueError, match="damaged"):
        BaggingClassifier().__setstate__(state)
