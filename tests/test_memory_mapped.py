import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import clone

import bagkit

# Each row fills a page, and reading a page that no bag draws ends the process.
ONLY_DRAWN_ROWS = """
import ctypes, mmap, sys
import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from bagkit import *

values = np.random.default_rng(0).random((1000, mmap.PAGESIZE // 4), dtype=np.float32)
values.tofile(sys.argv[1])
y = values[:, 0] > 0.5
protect = ctypes.CDLL(None).mprotect
protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
for model in (
    RandomForestClassifier(class_weight="balanced"),
    RandomForestRegressor(n_jobs=2),
    ExtraTreesClassifier(sampler="stratified"),
    ExtraTreesRegressor(),
    BaggingClassifier(max_features=0.5),
    BaggingClassifier(KNeighborsClassifier()),
    BaggingClassifier(LogisticRegression()),
    BaggingRegressor(Ridge()),
):
    model.set_params(n_estimators=3, max_samples=60, random_state=0).fit(values, y)
    X = np.memmap(sys.argv[1], np.float32, "r", shape=values.shape)
    for row in np.setdiff1d(np.arange(len(X)), model.estimators_samples_).tolist():
        assert protect(X.ctypes.data + row * mmap.PAGESIZE, mmap.PAGESIZE, 0) == 0
    print(model, flush=True)
    model.fit(X, y).predict(values[:5])
print("done")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_only_the_drawn_rows_are_read(tmp_path):
    command = [sys.executable, "-c", ONLY_DRAWN_ROWS, tmp_path / "X.bin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.endswith("done\n"), result.stdout + result.stderr


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "name", ["RandomForestClassifier", "RandomForestRegressor", "ExtraTreesRegressor"]
)
def test_a_file_gives_the_model_that_memory_gives(name, order, rng, tmp_path):
    X = np.asarray(rng.normal(size=(3000, 6)), order=order)
    X[rng.random(X.shape) < 0.02] = np.nan
    y = np.nansum(X[:, :3], axis=1)
    y = y > 0 if "Classifier" in name else y
    np.save(tmp_path / "X.npy", X)
    model = getattr(bagkit, name)(8, max_samples=200, oob_score=True, random_state=0)
    mapped = clone(model).set_params(n_jobs=2).fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert_array_equal(mapped.predict(X), model.fit(X, y).predict(X))
    assert mapped.oob_score_ == model.oob_score_
