import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from bagkit import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor
from bagkit.sampling import Blocks

OOB = {"oob_score": True, "random_state": 0}


def noisier_to_the_right(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 4))
    return X, 6 * X[:, 0] + np.sin(6 * X[:, 1]) + (0.1 + X[:, 0]) * rng.normal(size=n_rows)


def covers(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


@pytest.mark.parametrize(
    "model",
    [
        BaggingRegressor(),
        BaggingRegressor(aggregation="median"),
        BaggingRegressor(estimator_weights="oob"),
        BaggingRegressor(KNeighborsRegressor()),
        BaggingRegressor(Ridge()),
        RandomForestRegressor(50),
        ExtraTreesRegressor(50, max_samples=0.5),
    ],
    ids=repr,
)
def test_coverage_is_as_requested(model):
    coverages, found = (0.8, 0.9, 0.95), []
    for seed in range(4):  # the coverage of one small ensemble is off by about a point, by luck
        model = clone(model).set_params(oob_score=True, random_state=seed)
        model.fit(*noisier_to_the_right(3000, seed))
        X, y = noisier_to_the_right(3000, 10 + seed)
        found.append([covers(model.predict_interval(X, c), y).mean() for c in coverages])
    assert_allclose(np.mean(found, axis=0), coverages, atol=0.02)
    assert_allclose(model.predict_interval(X).mean(axis=1), model.predict(X), atol=1e-9)


def test_intervals_widen_with_the_noise():
    model = RandomForestRegressor(**OOB).fit(*noisier_to_the_right(3000, 0))
    X, y = noisier_to_the_right(4000, 1)
    ends, quiet, noisy = model.predict_interval(X), X[:, 0] < 0.2, X[:, 0] > 0.8
    assert np.diff(ends)[noisy].mean() > 2 * np.diff(ends)[quiet].mean()
    assert covers(ends, y)[noisy].mean() > 0.8


def test_members_that_agree_give_the_split_conformal_width(rng):
    X, y = rng.random((99, 2)), rng.normal(size=99)
    zero = DummyRegressor(strategy="constant", constant=0)
    ends = BaggingRegressor(zero, 60, **OOB).fit(X, y).predict_interval(X[:2], 0.9)
    width = np.sort(np.abs(y))[89]
    assert_allclose(ends, [[-width, width]] * 2, rtol=0.03)


def test_a_constant_target_has_no_width(rng):
    X = rng.random((50, 2))
    model = RandomForestRegressor(**OOB).fit(X, np.full(50, 3.0))
    assert_allclose(model.predict_interval(X), 3)


@pytest.mark.parametrize(("n_units", "is_finite"), [(8, False), (9, True)])
@pytest.mark.parametrize("copies", [1, 20])
def test_too_few_rows_or_groups_give_an_infinite_interval(n_units, is_finite, copies):
    X, y = noisier_to_the_right(n_units * copies, 0)
    groups = np.arange(len(y)) // copies if copies > 1 else None
    model = RandomForestRegressor(**OOB).fit(X, y, groups=groups)
    assert (np.isfinite(model.predict_interval(X, 0.9)) == is_finite).all()
    assert np.isfinite(model.predict_interval(X, 0.8)).all()


def test_groups_keep_copies_from_narrowing_the_intervals():
    X, y = (np.repeat(a, 4, axis=0) for a in noisier_to_the_right(1000, 0))
    model = RandomForestRegressor(40, **OOB).fit(X, y, groups=np.arange(len(y)) // 4)
    X, y = noisier_to_the_right(4000, 1)
    assert covers(model.predict_interval(X), y).mean() == pytest.approx(0.9, abs=0.03)


def test_coverage_follows_the_weights():
    (X, y), (X_test, y_test) = noisier_to_the_right(6000, 0), noisier_to_the_right(6000, 1)
    weights = np.where(X[:, 0] > 0.7, 30.0, 1.0)
    y[:100], weights[:100] = 1e3, 0
    model = BaggingRegressor(Ridge(), 30, **OOB).fit(X, y, weights)
    hits = covers(model.predict_interval(X_test), y_test)
    assert np.average(hits, weights=np.where(X_test[:, 0] > 0.7, 30, 1)) == pytest.approx(0.9, 0.03)


def test_a_member_with_no_say_changes_nothing():
    X, y = noisier_to_the_right(500, 0)
    silent = BaggingRegressor(n_estimators=11, estimator_weights=[1] * 10 + [0], **OOB).fit(X, y)
    assert_allclose(
        silent.predict_interval(X), BaggingRegressor(**OOB).fit(X, y).predict_interval(X)
    )


@pytest.mark.parametrize(("scale", "shift"), [(2.0**-600, 0), (2.0**600, 0), (1, 1e8)])
def test_the_units_of_y_do_not_matter(scale, shift):
    X, y = noisier_to_the_right(300, 0)
    model = BaggingRegressor(KNeighborsRegressor(), **OOB)
    moved = model.fit(X, y * scale + shift).predict_interval(X)
    assert_allclose((moved - shift) / scale, model.fit(X, y).predict_interval(X), atol=1e-5)


def test_each_target_has_its_own_width():
    X, y = noisier_to_the_right(300, 0)
    ends = RandomForestRegressor(20, **OOB).fit(X, np.c_[y, y / 128]).predict_interval(X)
    assert ends.shape == (300, 2, 2)
    assert_allclose(ends[..., 0], 128 * ends[..., 1])


def test_frames_warm_starts_threads_and_pickles_agree():
    X, y = noisier_to_the_right(300, 0)
    X = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 0.5, "up", "down")})
    encode = make_column_transformer((OneHotEncoder(), ["side"]), remainder="passthrough")
    for model in (BaggingRegressor(make_pipeline(encode, Ridge())), RandomForestRegressor()):
        expected = model.set_params(n_estimators=6, **OOB).fit(X, y).predict_interval(X)
        model.set_params(n_estimators=3).fit(X, y)
        model.set_params(n_estimators=6, warm_start=True).fit(X, y)
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict_interval(X), expected)
    assert_array_equal(model.set_params(n_jobs=2).predict_interval(X[:1]), expected[:1])
    model.set_params(n_estimators=8, oob_score=False).fit(X, y)
    with pytest.raises(ValueError, match="oob_score=True"):
        model.predict_interval(X)


def test_blocks_need_forecast_errors():
    X, y = noisier_to_the_right(300, 0)
    model = RandomForestRegressor(20, sampler=Blocks(10), **OOB).fit(X, y)
    with pytest.raises(ValueError, match=r"forecasting.*residuals="):
        model.predict_interval(X)
    errors = pd.Series(np.arange(1, 20) * (-1) ** np.arange(19))
    assert_allclose(np.diff(model.predict_interval(X, residuals=errors)), 2 * 18)
    assert np.isinf(model.predict_interval(X, 0.96, residuals=errors)).all()
    assert np.isinf(model.predict_interval(X, residuals=[])).all()
    for bad in ([1, np.nan], ["a"], np.ones((5, 2)), 3.0):
        with pytest.raises(ValueError, match="residuals"):
            model.predict_interval(X, residuals=bad)


def test_renewed_errors_follow_a_drifting_series():
    X, y = noisier_to_the_right(4000, 0)
    y += np.linspace(0, 2, len(y))
    model = RandomForestRegressor(20, sampler=Blocks(10), random_state=0).fit(X[:1000], y[:1000])
    errors, starts = y - model.predict(X), range(1300, 4000, 50)
    once = model.predict_interval(X[1300:], residuals=errors[1000:1300])
    renewed = [model.predict_interval(X[i : i + 50], residuals=errors[i - 300 : i]) for i in starts]
    assert covers(once, y[1300:]).mean() < 0.8
    assert covers(np.vstack(renewed), y[1300:]).mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "0.9", None, [0.9]])
def test_bad_coverage_is_refused(regression, coverage):
    with pytest.raises(ValueError, match="coverage"):
        BaggingRegressor(**OOB).fit(*regression).predict_interval(regression[0], coverage)


def test_an_unfitted_model_says_so(regression):
    with pytest.raises(NotFittedError):
        BaggingRegressor().predict_interval(regression[0])


@pytest.mark.parametrize("damage", [{"floors": np.ones(2)}, {"unit": np.nan}, {"limits": []}])
def test_saved_errors_are_few_and_checked(damage):
    state = BaggingRegressor(Ridge(), **OOB).fit(*noisier_to_the_right(20_000, 0)).__getstate__()
    assert len(pickle.dumps(state["_fitted"]["errors"])) < 6000
    state["_fitted"]["errors"] |= damage
    with pytest.raises(ValueError, match="damaged"):
        BaggingRegressor().__setstate__(state)
