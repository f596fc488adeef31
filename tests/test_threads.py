"""`thread_map` treats a call alike on every thread, and leaves nothing behind."""

import subprocess
import sys
import threading

import joblib
import numpy as np
import sklearn

from bagkit._parallel import n_threads, thread_map


def test_every_thread_has_the_callers_settings_but_no_more_jobs():
    both = threading.Barrier(2, timeout=30)

    def settings(_):
        both.wait()
        return sklearn.get_config()["assume_finite"], np.geterr()["divide"], n_threads(None)

    with (
        sklearn.config_context(assume_finite=True),
        np.errstate(divide="raise"),
        joblib.parallel_config(n_jobs=2),
    ):
        assert list(thread_map(settings, range(2), None)) == [(True, "raise", 1)] * 2
        assert n_threads(None) == 2


def test_maps_may_be_nested():
    sums = thread_map(lambda n: sum(thread_map(abs, range(n), 2)), range(20), 3)
    assert list(sums) == [sum(range(n)) for n in range(20)]


def test_a_map_may_be_closed_on_one_of_its_own_threads():
    caller, errors = threading.current_thread(), []
    abandoned, closed = threading.Event(), threading.Event()

    def close_elsewhere(number):  # as the garbage collector may
        if number >= 6 and threading.current_thread() is not caller and abandoned.wait(30):
            try:
                results.close()
            except RuntimeError as error:
                errors.append(error)
            closed.set()

    results = thread_map(close_elsewhere, range(100), 2)
    next(results)
    abandoned.set()
    assert closed.wait(30)
    assert not errors


def test_python_exits_quietly_with_a_map_unfinished():
    code = "from bagkit._parallel import thread_map; m = thread_map(abs, range(99), 3); next(m)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60, check=True)
    assert not done.stderr
