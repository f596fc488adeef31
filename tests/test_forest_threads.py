"""Forests under Ctrl-C, and shared between threads."""

import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from bagkit import RandomForestClassifier, RandomForestRegressor
from bagkit._members.tree_trainer import TreeTrainer


@pytest.fixture
def ctrl_c():
    """Make SIGINT raise KeyboardInterrupt, even where the tests were started to ignore it."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("start", ["unfitted", "fitted", "warm"])
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_a_fit_and_changes_nothing(n_jobs, start, rng, monkeypatch):
    X, y = rng.normal(size=(70_000, 2)), rng.normal(size=70_000)  # so that each tree is a batch
    forest = RandomForestRegressor(2, max_depth=4, n_jobs=n_jobs, warm_start=start == "warm")
    before = None if start == "unfitted" else forest.fit(X, y).predict(X[:50])
    grow, started = TreeTrainer.fit, count()

    def grow_and_interrupt(trainer, bags):
        assert len(bags) == 1
        if next(started) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return grow(trainer, bags)

    monkeypatch.setattr(TreeTrainer, "fit", grow_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        forest.set_params(n_estimators=500).fit(X, y + 1)
    assert next(started) < 15
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("bagkit")]
    if before is None:
        with pytest.raises(NotFittedError):
            forest.predict(X[:50])
    else:
        assert_array_equal(forest.predict(X[:50]), before)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_many_threads_predict_on_one_model(n_jobs, rng):
    X = pd.DataFrame({"a": rng.normal(size=1500), "town": rng.choice(["x", "y", None], 1500)})
    forest = RandomForestClassifier(20, n_jobs=n_jobs).fit(X, rng.integers(3, size=1500))
    batches = [X[i : i + size] for i in range(16) for size in (1, 40, 1400)]
    expected = [forest.predict_proba(batch) for batch in batches]
    loaded = pickle.loads(pickle.dumps(forest))  # so that the threads race to fill its caches
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(loaded.predict_proba, batches))
    assert_array_equal(np.vstack(found), np.vstack(expected))


def test_predictions_during_refits_come_from_one_whole_model(rng):
    X, forest = rng.normal(size=(200, 3)), RandomForestRegressor(4)
    forest.fit(X, np.full(200, 4.0))

    def refit():
        for size in [8, 4] * 15:
            forest.set_params(n_estimators=size).fit(X, np.full(200, float(size)))

    with ThreadPoolExecutor(1) as pool:
        refits = pool.submit(refit)
        while not refits.done():
            assert set(forest.predict(X)) in ({4}, {8})
    refits.result()
