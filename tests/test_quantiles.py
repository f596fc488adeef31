import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from bagkit import ExtraTreesRegressor, RandomForestRegressor

LEVELS = [0.9, 0, 0.0513, 0.5, 0.5, 1, 0.25]


def forest(n_estimators=7, **params):
    return RandomForestRegressor(n_estimators, keep_targets=True, random_state=0, **params)


def brute_force(model, X_train, y, X, weights=None):
    """Meinshausen's weights as a matrix of test rows by training rows."""
    shared = model.apply(X)[:, None] == model.apply(X_train)[None]
    shared = shared * (1.0 if weights is None else weights[:, None])
    matrix = shared / shared.sum(axis=1, keepdims=True) @ model.estimator_weights_
    order = y.argsort()
    reached = matrix[:, order].cumsum(axis=1)
    return np.column_stack([y[order][(reached > max(q - 1e-9, 0)).argmax(axis=1)] for q in LEVELS])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        forest(),
        forest(1, max_depth=1),
        forest(min_samples_leaf=10, estimator_weights=[0, 1, 2, 3, 1, 0.5, 9]),
        ExtraTreesRegressor(7, keep_targets=True, random_state=0),
    ],
    ids=repr,
)
def test_quantiles_equal_brute_force(rng, model, weighted):
    X = rng.normal(size=(700, 3))
    y = (X[:600, 0] + rng.normal(size=600)).round(2)
    X[rng.random(X.shape) < 0.05] = np.nan
    weights = rng.lognormal(size=600) * (rng.random(600) < 0.9) if weighted else None
    model.fit(X[:600], y, weights)
    expected = brute_force(model, X[:600], y, X[550:], weights)
    assert_array_equal(model.predict_quantiles(X[550:], LEVELS), expected)


def test_frames_sparse_matrices_and_several_targets(rng):
    numbers = rng.poisson(1, (200, 3)).astype(float)
    y = rng.normal(size=(200, 2)) + numbers[:, :2]
    frame = pd.DataFrame({"x": numbers[:, 0], "kind": [f"k{v}" for v in numbers[:, 1]]})
    for X in (frame, sparse.csc_matrix(numbers)):
        model = forest().fit(X, y)
        expected = np.stack([brute_force(model, X, column, X) for column in y.T], axis=-1)
        assert_array_equal(model.predict_quantiles(X, LEVELS), expected)


def test_more_targets_than_sixteen_bits_number(rng):
    X, y = rng.random((70_000, 1)), rng.permutation(70_000).astype(float)
    model = forest(2, max_depth=2, n_jobs=2).fit(X, y)
    assert_array_equal(
        model.predict_quantiles(X[:600], LEVELS)[-9:], brute_force(model, X, y, X[591:600])
    )


def test_a_warm_start_equals_one_fit(regression):
    X, y = regression
    expected = forest().fit(X, y).predict_quantiles(X, LEVELS)
    for kept_before in (True, False):
        model = forest(3, warm_start=True).set_params(keep_targets=kept_before).fit(X, y)
        model.set_params(n_estimators=7, keep_targets=True).fit(X, y)
        assert_array_equal(model.predict_quantiles(X, LEVELS), expected)


def test_a_warm_start_on_other_rows_keeps_both_sets_of_targets(rng):
    first, second = (pd.DataFrame({"kind": list(kinds) * 20}) for kinds in ("bc", "ac"))
    model = forest(3, warm_start=True).fit(first, [1.0, 2.0] * 20)
    model.set_params(n_estimators=6).fit(second, [10.0, 20.0] * 20)
    assert_array_equal(model.predict_quantiles(second[1:2], [0, 0.4, 0.6, 1]), [[2, 2, 20, 20]])
    model = forest(3, warm_start=True).set_params(keep_targets=False).fit(first, rng.random(40))
    with pytest.raises(ValueError, match="targets are gone"):
        model.set_params(n_estimators=6, keep_targets=True).fit(second, rng.random(40))


def test_kept_targets_are_small_and_can_be_memory_mapped(regression, tmp_path):
    X, y = regression
    model = forest(50).fit(X, y)
    plain = forest(50).set_params(keep_targets=False).fit(X, y)
    assert len(pickle.dumps(model)) - len(pickle.dumps(plain)) < 4 * 50 * len(y)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(loaded.predict_quantiles(X, 0.5), model.predict_quantiles(X, [0.5]))
    with pytest.raises(ValueError, match="keep_targets=True"):
        plain.predict_quantiles(X, 0.5)


@pytest.mark.parametrize("quantiles", [[], [50], [-0.1], [np.nan], "median", None, [[0.5]]])
def test_bad_quantiles_are_refused(regression, quantiles):
    with pytest.raises(ValueError, match="quantiles"):
        forest().fit(*regression).predict_quantiles(regression[0], quantiles)


@pytest.mark.parametrize("name", ["sizes", "values", "weights", "entries"])
@pytest.mark.parametrize("damage", [lambda a: a[1:], lambda a: np.r_[a[:1] * 0 + 250, a[1:]]])
def test_damaged_targets_are_refused(regression, name, damage):
    state = forest().fit(*regression).__getstate__()
    saved = state["_fitted"]["leaf_targets"]
    holder = saved if name == "sizes" else saved["columns"][0]
    holder[name] = damage(holder[name])
    with pytest.raises(ValueError, match="damaged"):
        RandomForestRegressor().__setstate__(state)
