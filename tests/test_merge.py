import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from bagkit import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    merge,
    to_sklearn,
)


def combined(parts, X, classes):
    total = np.zeros((len(X), len(classes)))
    for part in parts:
        total[:, [classes.index(c) for c in part.classes_]] += len(part) * part.predict_proba(X)
    return total / sum(map(len, parts))


def fit_on_classes(model, labels, rng):
    y = rng.choice(list(labels), 90)
    return model.fit(rng.normal(size=(90, 3)) + (y == labels[0])[:, None], y)


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize(
    "label_sets",
    ["ab ab", "ab bc", "bd abcd", "a b", "b ab", "a ab", "c ab", "ace bcd", "ab cd e"],
)
def test_forests_with_any_classes_stay_forests(label_sets, voting, rng):
    kinds = [RandomForestClassifier, ExtraTreesClassifier, RandomForestClassifier]
    parts = [
        fit_on_classes(kind(4 + i, min_samples_leaf=2 + i, voting=voting), labels, rng)
        for i, (kind, labels) in enumerate(zip(kinds, label_sets.split(), strict=False))
    ]
    X, classes = rng.normal(size=(200, 3)), sorted(set(label_sets) - {" "})
    expected = combined(parts, X, classes)
    merged = pickle.loads(pickle.dumps(merge(parts)))
    assert_array_equal(combined(parts, X, classes), expected)

    assert type(merged) is RandomForestClassifier
    assert merged.classes_.tolist() == classes
    assert_allclose(merged.predict_proba(X), expected, atol=1e-12)
    assert_array_equal(merged.apply(X), np.hstack([part.apply(X) for part in parts]))
    trees = [tree for part in parts for tree in part]
    assert list(map(repr, merged)) == list(map(repr, trees))
    assert_array_equal([t.predict(X) for t in merged], [t.predict(X) for t in trees])


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_different_base_models_and_classes(voting, rng):
    models = {
        "ab": RandomForestClassifier(3),
        "bcd": BaggingClassifier(LogisticRegression(), 4, max_features=2),
        "ad": BaggingClassifier(KNeighborsClassifier(), 5, estimator_weights="oob"),
        "ce": BaggingClassifier(None, 2, max_features=2),
    }
    parts = [fit_on_classes(m.set_params(voting=voting), c, rng) for c, m in models.items()]
    merged = pickle.loads(pickle.dumps(merge([merge(parts[:2]), *parts[2:]])))
    X = rng.normal(size=(50, 3))
    assert type(merged) is BaggingClassifier
    assert_allclose(merged.predict_proba(X), combined(parts, X, list("abcde")), atol=1e-12)
    assert_array_equal(merged.predict_members(X), np.vstack([p.predict_members(X) for p in parts]))
    assert list(map(len, merged.estimators_features_)) == [3] * 3 + [2] * 4 + [3] * 5 + [2] * 2
    assert len(fit_on_classes(clone(merged), "ab", rng)) == 14


@pytest.mark.parametrize("base", [None, KNeighborsClassifier()])
def test_several_targets(base, rng):
    X = rng.normal(size=(80, 3))
    ys = [rng.integers([0, 0], [2, 1], (80, 2)), rng.integers([1, 0], [4, 2], (80, 2))]
    a, b = (BaggingClassifier(base, 5).fit(X, y) for y in ys)
    expected = [np.zeros((80, 4)), np.zeros((80, 2))]
    for part in (a, b):
        for total, classes, p in zip(expected, part.classes_, part.predict_proba(X), strict=True):
            total[:, classes] += p / 2
    assert_allclose(np.hstack(merge([a, b]).predict_proba(X)), np.hstack(expected), atol=1e-12)


def test_member_weights_are_kept_within_each_part(regression):
    X, y = regression
    a = RandomForestRegressor(3, estimator_weights=[100, 0, 300]).fit(X, y)
    b = BaggingRegressor(Ridge(), 9, estimator_weights="oob").fit(X[:100], y[:100])
    merged = merge([a, b])
    assert_allclose(merged.predict(X), (3 * a.predict(X) + 9 * b.predict(X)) / 12)
    assert_allclose(merged.estimator_weights_[:3], [1 / 16, 0, 3 / 16])


def test_a_median_is_taken_over_all_members(regression):
    X, y = regression
    parts = [ExtraTreesRegressor(n, max_depth=3, aggregation="median").fit(X, y) for n in (2, 5)]
    each = np.vstack([part.predict_members(X) for part in parts])
    assert_allclose(merge(parts).predict(X), np.median(each, axis=0))


def test_category_levels_are_aligned(rng):
    def frame(levels):
        X = pd.DataFrame({"city": rng.choice(levels, 120), "x": rng.normal(size=120)})
        return X, X["city"].map(ord) + X["x"]

    a, b = (RandomForestRegressor(5).fit(*frame(list(levels))) for levels in ("bcf", "acde"))
    X = frame(list("abcdefg"))[0][:15]
    before = pickle.dumps([a, b])
    assert_allclose(merge([a, b]).predict(X), (a.predict(X) + b.predict(X)) / 2)
    assert pickle.dumps([a, b]) == before


def test_out_of_bag_results_are_dropped_but_can_be_earned_again(regression):
    X, y = regression
    a, b = (RandomForestRegressor(20, oob_score=True, random_state=s).fit(X, y) for s in (0, 1))
    merged = merge([a, b])
    assert not [name for name in vars(merged) if name.startswith("oob_") and name.endswith("_")]
    assert (merged.oob_score, merged.n_estimators) == (False, 40)
    merged.set_params(warm_start=True, oob_score=True).fit(X, y)
    assert_array_equal(merged.oob_counts_, a.oob_counts_ + b.oob_counts_)

    elsewhere = merge([a, clone(b).fit(X + 1, y)]).set_params(warm_start=True, oob_score=True)
    with pytest.raises(ValueError, match="same rows"):
        elsewhere.fit(X, y)


def test_calibration_sets_and_intervals_are_dropped(classification, regression):
    model = RandomForestClassifier(20, oob_score=True, calibration="sigmoid")
    with pytest.warns(UserWarning, match="uncalibrated"):
        merged = merge([clone(model).fit(*classification) for _ in range(2)])
    assert merged.calibration is None
    with pytest.raises(ValueError, match="oob_score"):
        merged.predict_set(classification[0])
    merged = merge([RandomForestRegressor(20, oob_score=True).fit(*regression) for _ in range(2)])
    with pytest.raises(ValueError, match="oob_score"):
        merged.predict_interval(regression[0])


def test_quantiles_remain_if_all_parts_kept_their_targets():
    X, y = np.zeros((30, 1)), np.arange(30.0)
    a, b = (RandomForestRegressor(2, keep_targets=True).fit(X, y + shift) for shift in (0, 100))
    assert_allclose(merge([a, b]).predict_quantiles(X[:1], [0.25, 0.75]), [[14, 114]], atol=1)
    assert not merge([a, RandomForestRegressor(2).fit(X, y)]).keep_targets


def test_a_merged_forest_is_exported_and_explained(rng):
    parts = [fit_on_classes(RandomForestClassifier(3, max_depth=3), c, rng) for c in ("ab", "bc")]
    merged, X = merge(parts), rng.normal(size=(20, 3)).astype(np.float32)
    assert_allclose(to_sklearn(merged).predict_proba(X), merged.predict_proba(X))
    assert_allclose(merged.predict_contributions(X).sum(axis=1), merged.predict_proba(X), atol=1e-9)


def test_parts_that_repeat_each_other_draw_a_warning(regression):
    parts = [RandomForestRegressor(3, random_state=0).fit(*regression) for _ in range(2)]
    with pytest.warns(UserWarning, match="own random_state"):
        merge(parts)


def test_refusals(rng):
    X, y = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"]), np.arange(30) % 2
    model = RandomForestClassifier(2).fit(X, y)
    others = {
        "column 0 is 'a' in models.0., but 'b'": clone(model).fit(X[["b", "a"]], y),
        "column 0 is 'a' in models.0., but None": clone(model).fit(X.to_numpy(), y),
        "number of columns": clone(model).fit(X[["a"]], y),
        "number of targets": clone(model).fit(X, np.c_[y, y]),
        "column 'b' holds": clone(model).fit(X.assign(b=["u", "v"] * 15), y),
        "mix numbers and text": clone(model).fit(X, y.astype(str)),
        "voting": clone(model).set_params(voting="hard").fit(X, y),
        "precomputed": BaggingClassifier(SVC(kernel="precomputed")).fit(np.eye(30), y),
        "classifiers or regressors": RandomForestRegressor(2).fit(X, y),
        "bagkit's ensembles": sklearn.ensemble.RandomForestClassifier(2).fit(X, y),
    }
    for message, other in others.items():
        with pytest.raises((TypeError, ValueError), match=message):
            merge([model, other])
    with pytest.raises(NotFittedError):
        merge([model, clone(model)])
    with pytest.raises(TypeError, match="list of ensembles"):
        merge(model)
    with pytest.raises(ValueError, match="empty"):
        merge([])
