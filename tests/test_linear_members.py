"""Linear members, held to scikit-learn's own models on the same bags."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge

from bagkit._members.base import Bag, Outputs, Target
from bagkit._members.linear import _TOL_IS_CUTOFF, LinearMembers, LinearTrainer, trainer_for

MODELS = [
    LinearRegression(),
    LinearRegression(fit_intercept=False),
    Ridge(alpha=3.0),
    Ridge(alpha=0.01, fit_intercept=False),
]
SHARED = ["healthy", "collinear", "scaled", "shifted", "constant", "rare", "outlier", "integers"]


def make_data(kind, n_targets=1):
    rng = np.random.default_rng(0)
    X = rng.normal(size={"wide": (30, 80), "tiny": (3, 8)}.get(kind, (900, 8)))
    y = X @ rng.normal(size=(X.shape[1], n_targets)) + rng.normal(size=(len(X), n_targets)) + 5
    if kind == "collinear":
        X[:, 2] = X[:, 0] - 2 * X[:, 1]
        X[:, 5:] = np.eye(3)[rng.integers(3, size=len(X))]
    elif kind == "scaled":
        X *= 10.0 ** np.array([-9, -5, -3, 0, 1, 2, 4, 5.5])
    elif kind == "shifted":
        X[:, 0] = 1.7e9 + 1e4 * X[:, 0]
        y += 1e8
    elif kind == "constant":
        X[:, 1], X[:, 4] = 0.0, 0.1
    elif kind == "all constant":
        X[:] = 0.5
    elif kind == "rare":
        X[:, 5:] = 0.0
        X[10, 5] = X[20:22, 6] = X[30:35, 7] = 1.0
    elif kind == "outlier":
        X[7, 0], y[9] = 1e12, 1e6
    elif kind == "integers":
        X = (3 * X).astype(np.int32)
    return X, y


def target_of(y):
    return Target(Outputs(y.shape[1], None), y[:, 0] if y.shape[1] == 1 else y, y)


def draw(X, sample_columns=False, n_bags=6):
    rng, (n, p) = np.random.default_rng(1), X.shape
    return [
        Bag(rng.integers(n, size=n), rng.integers(p, size=p - 2) if sample_columns else None, i, i)
        for i in range(n_bags)
    ]


def fit(model, X, y, bags, weights=None):
    return trainer_for(model, X, target_of(y), weights, len(X), None).fit(bags)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("kind", [*SHARED, "wide", "tiny", "all constant"])
@pytest.mark.parametrize("elaborate", [False, True])
def test_members_equal_scikit_learns(model, kind, elaborate):
    X, y = make_data(kind, n_targets=1 + elaborate)
    weights = np.random.default_rng(2).lognormal(size=len(X)) if elaborate else None
    bags = draw(X, sample_columns=elaborate)
    members = fit(model, X, y, bags, weights)
    each = members.predict_each(members.read(X), range(len(bags)))
    for bag, outputs in zip(bags, each, strict=True):
        own = X if bag.columns is None else X[:, bag.columns]
        real = clone(model).fit(
            own[bag.rows], target_of(y).y[bag.rows], weights[bag.rows] if elaborate else None
        )
        expected, built = real.predict(own), members.estimator(bag.member)
        # Before 1.9, scikit-learn keeps directions so short that its counts and repeats differ.
        rows, counts = np.unique(bag.rows, return_counts=True)
        counts = counts * (weights[rows] if elaborate else 1.0)
        again = clone(model).fit(own[rows], target_of(y).y[rows], counts)
        slack = 1e-6 + (0 if _TOL_IS_CUTOFF else np.abs(again.predict(own) - expected).max())
        assert_allclose(outputs.reshape(expected.shape), expected, rtol=1e-7, atol=slack)
        assert_allclose(built.predict(own), expected, rtol=1e-7, atol=slack)
        assert vars(built).keys() == vars(real).keys()
        assert built.coef_.shape == real.coef_.shape
        assert getattr(built, "rank_", None) == getattr(real, "rank_", None)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge()], ids=repr)
@pytest.mark.parametrize("kind", SHARED)
def test_awkward_columns_stay_on_the_shared_factors(model, kind, monkeypatch):
    if type(model) is LinearRegression and not _TOL_IS_CUTOFF:
        pytest.skip("its cutoff is within rounding of zero, so such bags are solved alone")
    monkeypatch.delattr(LinearTrainer, "_fit_alone")
    X, y = make_data(kind)
    assert len(fit(model, X, y, draw(X))) == 6


@pytest.mark.parametrize("model", MODELS[:3], ids=repr)
@pytest.mark.parametrize("kind", ["healthy", "collinear"])
def test_single_precision(model, kind):
    X, y = make_data(kind)
    X = X.astype(np.float32)
    (bag,) = draw(X, n_bags=1)
    expected = clone(model).fit(X[bag.rows], y[bag.rows, 0]).predict(X)
    assert_allclose(fit(model, X, y, [bag]).estimator(0).predict(X), expected, atol=1e-3)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_the_sum_equals_its_terms(masked, container):
    X, y = make_data("healthy", n_targets=2)
    members = fit(Ridge(), X, y, draw(X, sample_columns=True))
    which, say = range(2, 5), np.array([0.5, 2.0, 1.0])
    mask = np.random.default_rng(0).random((3, len(X))) < (0.4 if masked else 1)
    terms = zip(say, mask, members.predict_each(X, which), strict=True)
    expected = 1 + sum(share * picked[:, None] * outputs for share, picked, outputs in terms)
    total = np.ones_like(y)
    members.accumulate(total, members.read(container(X)), which, say, mask=mask if masked else None)
    assert_allclose(total, expected)


def test_built_members_know_their_columns():
    X, y = make_data("healthy")
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    members = fit(Ridge(), frame, y, [Bag(np.arange(900), np.array([5, 1]), 0, 0)])
    assert members.estimator(0).feature_names_in_.tolist() == ["f", "b"]
    expected = Ridge().fit(frame[["f", "b"]], y[:, 0])
    assert_allclose(members.estimator(0).coef_, expected.coef_)


def test_what_cannot_be_matched_is_declined(tmp_path):
    class Subclass(Ridge):
        pass

    X, y = make_data("healthy")
    target = target_of(y)
    for model in [Subclass(), Ridge(solver="sag"), Ridge(-1), LinearRegression(positive=True)]:
        assert trainer_for(model, X, target, None, 900, None) is None
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    text = pd.DataFrame(X).assign(name="x")
    for data in [sparse.csr_array(X), np.where(X > 2, np.nan, X), text, mapped, np.asarray(mapped)]:
        assert trainer_for(Ridge(), data, target, None, 100, None) is None


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_bad_rows_get_scikit_learns_error(value, message):
    X, y = make_data("healthy")
    members, bad = fit(Ridge(), X, y, draw(X)), np.full((1, 8), value)
    with pytest.raises(ValueError, match=message) as ours:
        members.read(bad)
    with pytest.raises(ValueError, match=message) as theirs:
        members.estimator(0).predict(bad)
    assert str(ours.value) == str(theirs.value)


def test_state_is_plain_and_checked():
    X, y = make_data("healthy")
    members = fit(LinearRegression(), X, y, draw(X, sample_columns=True))
    saved = pickle.dumps(members.to_state())
    assert b"bagkit" not in saved
    assert b"sklearn" not in saved
    state = pickle.loads(saved)
    loaded = LinearMembers.from_state(state, members.outputs)
    assert_array_equal(*(list(m.predict_each(X, range(6))) for m in (loaded, members)))
    state["fits"][0]["columns"][0] = 8
    for damaged in (state, {}):
        with pytest.raises(ValueError, match="damaged"):
            LinearMembers.from_state(damaged, members.outputs)
