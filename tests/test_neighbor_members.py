"""Neighbour members, held to scikit-learn's own models on the same bags."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from bagkit._members.base import Bag, Outputs, Target
from bagkit._members.neighbors import NeighborMembers, trainer_for

MODELS = [
    KNeighborsClassifier(),
    KNeighborsClassifier(4, weights="distance", p=1),
    KNeighborsClassifier(1, algorithm="ball_tree", metric="chebyshev"),
    KNeighborsClassifier(3, metric="cosine"),
    KNeighborsRegressor(),
    KNeighborsRegressor(7, weights="distance", algorithm="kd_tree"),
    KNeighborsRegressor(2, algorithm="brute", p=3),
]
KINDS = ["smooth", "wide", "grid", "wide grid", "integers", "copies", "single", "shifted"]


def make_data(kind, n_queries=150):
    """Return training rows, a score to derive targets from, and rows to predict."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600 + n_queries, 20 if kind in ("wide", "wide grid", "shifted") else 4))
    score = X[:, 0] + rng.normal(size=len(X))
    if "grid" in kind:
        X = 0.1 * np.round(2 * X)
    elif kind == "integers":
        X = np.round(3 * X).astype(np.int64)
    elif kind == "copies":
        source = rng.integers(60, size=len(X))
        X, score = X[source], score[source]
    elif kind == "single":
        X = np.round(X, 1).astype(np.float32)
    elif kind == "shifted":
        X += 1e5
    return X[:600], score[:600], np.vstack([X[600:], X[:20]])


def target_for(model, score, n_targets=1):
    values = np.column_stack([score, score**2][:n_targets])
    if not is_classifier(model):
        return Target(Outputs(n_targets, None), values.squeeze(), values)
    labels = np.array(["low", "mid", "high", "rare"])[np.digitize(values, [-0.5, 0.5, 3.5])]
    classes, codes = zip(*(np.unique(y, return_inverse=True) for y in labels.T), strict=True)
    encoded = np.column_stack(codes).astype(np.int32)
    return Target(Outputs(n_targets, classes), labels.squeeze(), encoded)


def draw(size=600, n_bags=5):
    rng = np.random.default_rng(1)
    return [Bag(rng.integers(600, size=size), None, i, i) for i in range(n_bags)]


def fit(model, X, target, bags):
    return trainer_for(model, X, target, None, len(bags[0].rows), None).fit(bags)


def outputs_of(model, queries, outputs):
    if outputs.classes is None:
        return model.predict(queries).reshape(queries.shape[0], -1)
    shares, seen = model.predict_proba(queries), model.classes_
    if outputs.n_targets == 1:
        shares, seen = [shares], [seen]
    parts = zip(shares, seen, outputs.classes, strict=True)
    return np.hstack([share @ (own[:, None] == labels) for share, own, labels in parts])


def assert_matches(model, X, target, bags, queries, *, hard=False, mask=None):
    members = fit(model, X, target, bags)
    each = members.predict_each(members.read(queries), range(len(bags)), hard=hard, mask=mask)
    for bag, outputs in zip(bags, each, strict=True):
        real = clone(model).fit(X[bag.rows], target.y[bag.rows])
        picked = queries if mask is None else queries[mask[bag.member]]
        expected = outputs_of(real, picked, target.outputs)
        assert_allclose(outputs, target.outputs.votes(expected) if hard else expected, atol=1e-6)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("kind", KINDS)
def test_members_equal_scikit_learns(model, kind):
    X, score, queries = make_data(kind)
    assert_matches(model, X, target_for(model, score), draw(), queries)


@pytest.mark.parametrize("model", [*MODELS[:2], MODELS[4]], ids=repr)
@pytest.mark.parametrize("kind", ["smooth", "grid"])
def test_several_targets_votes_and_masks(model, kind):
    X, score, queries = make_data(kind)
    mask = np.random.default_rng(0).random((5, len(queries))) < 0.4
    target = target_for(model, score, n_targets=2)
    assert_matches(model, X, target, draw(), queries, hard=is_classifier(model), mask=mask)


def test_brute_force_ties_in_a_large_batch():
    X, score, queries = make_data("wide grid", n_queries=2500)
    assert_matches(MODELS[0], X, target_for(MODELS[0], score), draw(), queries)


def test_bags_that_leave_out_a_whole_region():
    X, score, queries = make_data("smooth")
    bags = [Bag(np.flatnonzero(X[:, i % 4] > i / 8), None, i, i) for i in range(12)]
    assert_matches(MODELS[4], X, target_for(MODELS[4], score), bags, queries)


def test_small_bags_and_many_neighbours():
    X, score, queries = make_data("smooth")
    target = target_for(MODELS[4], score)
    assert_matches(MODELS[4], X, target, draw(size=30, n_bags=45), queries)
    assert_matches(MODELS[4], X, target, draw(size=30, n_bags=2), queries)
    assert_matches(KNeighborsRegressor(280), X, target, draw(), queries)


def test_a_bag_with_fewer_rows_than_neighbours_raises_as_scikit_learn_does():
    X, score, queries = make_data("smooth")
    bags = [*draw(), Bag(np.arange(3), None, 5, 5)]
    members = fit(MODELS[4], X, target_for(MODELS[4], score), bags)
    with pytest.raises(ValueError, match="n_neighbors <= n_samples_fit"):
        list(members.predict_each(queries, range(6)))


@pytest.mark.parametrize("model", [MODELS[0], MODELS[5]], ids=repr)
@pytest.mark.parametrize("kind", ["smooth", "wide", "copies"])
def test_no_member_is_built_without_a_tie_that_matters(model, kind, monkeypatch):
    monkeypatch.delattr(NeighborMembers, "_build")
    X, score, queries = make_data(kind)
    members = fit(model, X, target_for(model, score), draw())
    assert len(list(members.predict_each(queries, range(5)))) == 5


def test_sparse_rows_to_predict():
    X, score, queries = make_data("wide")
    assert_matches(MODELS[0], X, target_for(MODELS[0], score), draw(), sparse.csr_matrix(queries))


def test_a_long_batch_is_summed_in_blocks(monkeypatch):
    monkeypatch.setattr("bagkit._members.neighbors._LIST_ENTRIES", 2**12)
    monkeypatch.setattr("bagkit._members.neighbors._BLOCK_ROWS", 2**10)
    X, score, queries = make_data("smooth", n_queries=3300)
    members = fit(MODELS[4], X, target_for(MODELS[4], score), draw())
    total, say = np.zeros((len(queries), 1)), np.array([0.25, 2.0])
    members.accumulate(total, queries, range(3, 5), say, n_jobs=2)
    expected = sum(say[i] * members.estimator(3 + i).predict(queries[::7]) for i in range(2))
    assert_allclose(total[::7, 0], expected, atol=1e-12)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_built_members_have_the_callers_labels_and_names(n_targets):
    X, score, _ = make_data("grid")
    frame, target = pd.DataFrame(X, columns=list("abcd")), target_for(MODELS[0], score, n_targets)
    bags = draw()
    built = fit(MODELS[0], frame, target, bags).estimator(2)
    real = clone(MODELS[0]).fit(frame.iloc[bags[2].rows], target.y[bags[2].rows])
    assert_array_equal(built.feature_names_in_, real.feature_names_in_)
    assert_array_equal(built.predict(frame), real.predict(frame))


def test_what_cannot_be_matched_is_declined():
    class Subclass(KNeighborsRegressor):
        pass

    X, score, _ = make_data("smooth")
    model, target = MODELS[4], target_for(MODELS[4], score)
    for other in [
        Subclass(),
        KNeighborsClassifier(),
        KNeighborsRegressor(0),
        KNeighborsRegressor(601),
        KNeighborsRegressor(p=0.5),
        KNeighborsRegressor(weights=np.exp),
        KNeighborsRegressor(metric="precomputed"),
        KNeighborsRegressor(metric="cosine", algorithm="kd_tree"),
        KNeighborsRegressor(metric_params={"w": np.ones(4)}),
    ]:
        assert trainer_for(other, X, target, None, 600, None) is None
    for data in [sparse.csr_array(X), np.where(X > 2, np.nan, X), np.sign(X)]:
        assert trainer_for(model, data, target, None, 600, None) is None
    assert trainer_for(model, X, target, None, 600, None, n_columns=2) is None


def test_state_is_plain_and_checked():
    X, score, queries = make_data("grid")
    members = fit(MODELS[0], X, target_for(MODELS[0], score), draw())
    expected = list(members.predict_each(queries, range(5)))
    saved = pickle.dumps(members.to_state())
    assert b"bagkit" not in saved
    assert b"sklearn" not in saved
    loaded = NeighborMembers.from_state(pickle.loads(saved), members.outputs)
    assert_array_equal(list(loaded.predict_each(queries, range(5))), expected)
    for key, value in [("bags", [np.array([600])]), ("targets", members._targets + 1)]:
        with pytest.raises(ValueError, match="damaged"):
            NeighborMembers.from_state(pickle.loads(saved) | {key: value}, members.outputs)
