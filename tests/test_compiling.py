"""When Numba is imported, and what it compiles."""

import os
import subprocess
import sys
import textwrap

import numpy as np
from numba.core import caching

import bagkit
from bagkit._engine import jit

FIT_AND_PREDICT = """
import numpy as np, bagkit
X = np.arange(40.0).reshape(20, 2)
bagkit.RandomForestClassifier(2).fit(X, X[:, 0] > 9).predict(X)
"""


def run(script, **environment):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


def test_bagging_another_model_does_not_import_numba():
    script = """
        import sys, bagkit
        from sklearn.svm import SVC
        bagkit.BaggingClassifier(SVC()).fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[1]])
        print("numba" in sys.modules)
    """
    assert run(script) == "False\n"


def test_a_second_process_compiles_nothing():
    X = np.arange(40.0).reshape(20, 2)
    bagkit.RandomForestClassifier(2).fit(X, X[:, 0] > 9).predict(X)
    script = f"""
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    exec({FIT_AND_PREDICT!r})
print(len(compiled.buffer))
"""
    assert run(script) == "0\n"


def test_one_compiled_grower_serves_all_data(rng):
    from bagkit._engine.grow import grow_trees

    X, y = rng.normal(size=(50, 3)), rng.integers(3, size=50)
    bagkit.RandomForestClassifier(2).fit(X, y)
    before = len(grow_trees.signatures)
    bagkit.ExtraTreesRegressor(2, criterion="poisson").fit(X.astype("f4", order="F"), y, y + 1)
    bagkit.RandomForestClassifier(2, criterion="entropy", categorical_features=[0]).fit(X, y)
    assert len(grow_trees.signatures) == before


def double(x):
    return 2 * x


def test_each_signature_and_each_version_of_the_engine_has_its_own_file(tmp_path, monkeypatch):
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path))
    compiled = jit.kernel(double)
    assert (compiled(1), compiled(1.5)) == (2, 3.0)
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
    monkeypatch.setattr(jit, "_sources", lambda: "edited")
    assert jit.kernel(double)(1) == 2
    assert len(list(tmp_path.rglob("*.nbi"))) == 3


def test_kernels_run_uncached_where_nothing_can_be_written(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(caching.os, "makedirs", refuse)
    assert jit.kernel(double)(4) == 8
