import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.svm import SVR

from bagkit import BaggingClassifier, BaggingRegressor
from bagkit._bags import Draw
from bagkit.sampling import Blocks


def bags(y, n_members=30, groups=None, **settings):
    model = BaggingClassifier(DummyClassifier(), n_members, random_state=0, **settings)
    return model.fit(np.zeros((len(y), 1)), y, groups=groups)


@pytest.mark.parametrize(
    ("max_samples", "bootstrap", "size"),
    [(None, True, 100), (0.5, False, 50), (7, False, 7), (2.5, True, 250), (0.001, True, 1)],
)
def test_bag_size(max_samples, bootstrap, size):
    model = bags(np.arange(100) % 2, max_samples=max_samples, bootstrap=bootstrap)
    for rows in model.estimators_samples_:
        assert len(rows if bootstrap else set(rows)) == size


@pytest.mark.parametrize(("asked", "count"), [("sqrt", 6), ("log2", 5), (None, 40), (0.1, 4)])
def test_columns_per_member(asked, count):
    model = BaggingRegressor(DummyRegressor(), max_features=asked).fit(np.eye(40), np.ones(40))
    assert {len(set(columns)) for columns in model.estimators_features_} == {count}


@pytest.mark.parametrize("sampler", [None, Blocks(8)])
@pytest.mark.parametrize("bootstrap", [False, True])
def test_every_row_is_drawn_equally_often(sampler, bootstrap):
    draw = Draw(0, 50, 50, 25, bootstrap, sampler=sampler)
    counts = np.bincount(np.concatenate([draw.rows(member) for member in range(4000)]))
    assert_allclose(counts, 2000, rtol=0.08)


@pytest.mark.parametrize("bootstrap", [False, True])
def test_small_bag_from_very_many_rows_takes_little_memory(bootstrap):
    tracemalloc.start()
    rows = Draw(0, 10**8, 10**8, 100, bootstrap).rows(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rows) == 100
    assert peak < 10**6


@pytest.mark.parametrize(
    ("sampler", "max_samples", "expected"),
    [
        ("stratified", None, [80, 16, 4]),
        ("stratified", 10, [8, 1, 1]),
        ("balanced", None, [4, 4, 4]),
        ("balanced", 0.5, [2, 2, 2]),
        ("balanced", 30, [10, 10, 10]),
    ],
)
def test_class_samplers(rng, sampler, max_samples, expected):
    y = rng.permutation(np.repeat([0, 1, 2], [80, 16, 4]))
    for rows in bags(y, sampler=sampler, max_samples=max_samples).estimators_samples_:
        assert np.bincount(y[rows]).tolist() == expected


def test_balanced_bags_score_noise_at_chance(rng):
    X, y = rng.random((1000, 4)), rng.random(1000) < 0.15
    model = BaggingClassifier(None, 30, sampler="balanced", oob_score="balanced_accuracy")
    assert model.set_params(random_state=0).fit(X, y).oob_score_ == pytest.approx(0.5, abs=0.07)
    with pytest.raises(ValueError, match="all of the rarest class"):
        model.set_params(bootstrap=False).fit(X, y)


@pytest.mark.parametrize("sampler", [None, "stratified", Blocks(2, gap=0)])
def test_groups_are_drawn_and_left_out_whole(rng, sampler):
    groups, y = rng.integers(20, size=200), rng.integers(2, size=200)
    model = bags(y, groups=[f"g{g}" for g in groups], sampler=sampler, oob_score=True)
    counts = np.array([np.bincount(rows, minlength=200) for rows in model.estimators_samples_])
    for group in range(20):
        assert not np.ptp(counts[:, groups == group], axis=1).any()
    assert_array_equal(model.oob_counts_, (counts == 0).sum(axis=0))


def test_balanced_bags_from_mixed_groups():
    y, groups = np.arange(200) % 10 == 0, np.arange(200) // 10
    for rows in bags(y, groups=groups, sampler="balanced").estimators_samples_:
        assert y[rows].mean() == 0.5


def test_groups_keep_near_copies_from_inflating_the_score(rng):
    groups = np.repeat(np.arange(200), 5)
    X = rng.random((200, 4))[groups] + rng.normal(0, 1e-4, (1000, 4))
    y = rng.integers(2, size=200)[groups]
    model = BaggingClassifier(n_estimators=30, oob_score=True, random_state=0)
    assert model.fit(X, y).oob_score_ > 0.9
    assert model.fit(X, y, groups=groups).oob_score_ < 0.62


@pytest.mark.parametrize("bootstrap", [False, True])
def test_blocks_are_runs_whose_neighbours_are_not_left_out(bootstrap):
    settings = {"bootstrap": bootstrap, "max_samples": 40, "oob_score": True}
    model = bags(np.arange(103) % 2, sampler=Blocks(8), **settings)
    far = np.zeros(103, dtype=int)
    for rows in model.estimators_samples_:
        assert (np.diff(rows.reshape(5, 8)) % 103 == 1).all()
        assert bootstrap or len(set(rows)) == 40
        far += np.abs(np.arange(103)[:, None] - rows).min(axis=1) > 2
    assert_array_equal(model.oob_counts_, far)


class Positives:
    def draw(self, n_rows, size, replace, rng, y):
        return rng.choice(np.flatnonzero(y), size, replace=replace)


class OutOfRange:
    def draw(self, n_rows, size, replace, rng):
        return [n_rows]


def test_own_sampler():
    y = np.arange(30) % 2
    model = pickle.loads(pickle.dumps(bags(y, sampler=Positives())))
    assert y[np.concatenate(model.estimators_samples_)].all()
    with pytest.raises(ValueError, match="integers from 0 to 29"):
        bags(y, sampler=OutOfRange())


@pytest.mark.parametrize("sampler", [Blocks(0), Blocks(2.5), Blocks(30), Blocks(2, gap=-1)])
def test_bad_blocks(sampler):
    with pytest.raises((TypeError, ValueError), match="Blocks"):
        bags(np.arange(30) % 2, sampler=sampler)


@pytest.mark.filterwarnings("error")
def test_warnings_for_settings_that_defeat_bagging(regression):
    with pytest.warns(UserWarning, match=r"max_samples=1\.0"):
        BaggingRegressor(max_samples=1).fit(*regression)
    for base in (None, SVR()):
        with pytest.warns(UserWarning, match="identical"):
            BaggingRegressor(base, 2, bootstrap=False).fit(*regression)
    BaggingRegressor(ExtraTreesRegressor(2), 2, bootstrap=False).fit(*regression)
