"""Small jobs, where fixed costs decide: one row, a small grid search, starting up."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd
import sklearn.ensemble
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import OrdinalEncoder

import bagkit
from benchmarks.data import Recipe, Workload, generate, load, workloads
from benchmarks.harness import Options, Ratio, Seconds, Table, run_fresh, time_calls
from benchmarks.peers import onnx_session


def one_row(options: Options) -> Iterator[Table]:
    arrays = Table(f"One row of an array through `predict` ({options.trees} trees)")
    frames = Table(f"One row of a DataFrame through `predict` ({options.trees} trees)")
    generated, real = ("tiny-regression", "small-multiclass", "categorical"), ("titanic", "magic")
    for work in workloads(options, generated, real):
        if not hasattr(work.X, "toarray"):
            _one_row(work, options, arrays, frames)
    if "onnxruntime" in options.peers and arrays.rows:
        arrays.target("Worst", max(arrays.column("bagkit / onnxruntime")), most=1.5)
    if frames.rows:
        frames.target("Lowest", min(frames.column("speed-up")), least=20)
    yield from (arrays, frames)


def _one_row(work: Workload, options: Options, arrays: Table, frames: Table) -> None:
    # scikit-learn is quickest on one row without threads, so everything predicts with one.
    def fitted(library, X):
        model = work.forest(library, options).fit(X[: work.n_train], work.train[1])
        return model.set_params(n_jobs=None)

    X = work.numbers.astype("float32")
    ours, theirs, row = fitted(bagkit, X), fitted(sklearn.ensemble, X), X[-1:]
    calls = {"bagkit": partial(ours.predict, row), "sklearn": partial(theirs.predict, row)}
    if "onnxruntime" in options.peers:
        calls["onnxruntime"] = partial(onnx_session(theirs, 1).run, None, {"X": row})
    times = _time_warm(calls, options)
    if "onnxruntime" in times:
        times["bagkit / onnxruntime"] = Ratio(times["bagkit"] / times["onnxruntime"])
    arrays.add({"workload": work.name} | times)

    raw = pd.DataFrame(work.X).rename(columns=str)
    coded = pd.DataFrame(X, columns=raw.columns)  # scikit-learn's encoding is not timed
    calls = {
        "bagkit": partial(fitted(bagkit, raw).predict, raw[-1:]),
        "sklearn": partial(fitted(sklearn.ensemble, coded).predict, coded[-1:]),
    }
    times = _time_warm(calls, options)
    frames.add(
        {"workload": work.name, **times, "speed-up": Ratio(times["sklearn"] / times["bagkit"])}
    )


def _time_warm(calls: dict, options: Options) -> dict[str, float]:
    for call in calls.values():
        call()
    times = time_calls(calls, replace(options, repeats=3 * options.repeats))
    return {name: Seconds(seconds) for name, seconds in times.items()}


def grid(options: Options) -> Iterator[Table]:
    if options.data:
        work = load(options.data, "titanic")
    else:
        work = generate("like Titanic", options, Recipe(400, 10, values="categorical", frame=True))
    sizes = sorted({max(1, n * options.trees // 100) for n in (5, 50, 250, 500)})
    candidates = {"n_estimators": sizes, "max_depth": [4, 8, 16, 32, None]}
    encoder = make_column_transformer((OrdinalEncoder(), work.categorical), remainder="passthrough")
    inputs = {"bagkit": work.X, "sklearn": encoder.fit_transform(work.X)}
    searches = {
        name: GridSearchCV(library.RandomForestClassifier(random_state=0), candidates, cv=5)
        for name, library in (("bagkit", bagkit), ("sklearn", sklearn.ensemble))
    }
    bagkit.RandomForestClassifier(2).fit(work.X, work.y).predict(work.X)
    calls = {name: partial(search.fit, inputs[name], work.y) for name, search in searches.items()}
    times = time_calls(calls, options)

    table = Table(f"GridSearchCV over {candidates}, 5 folds, {len(work.y)} rows, one thread")
    ratio = Ratio(times["sklearn"] / times["bagkit"])
    table.add(
        {"workload": work.name}
        | {name: Seconds(seconds) for name, seconds in times.items()}
        | {"speed-up": ratio}
        | {f"{name} accuracy": float(search.best_score_) for name, search in searches.items()}
    )
    table.target("Against scikit-learn on codes made beforehand", ratio, least=10)
    yield table


_TIMED = "import time; start = time.perf_counter()\n{}\nprint(time.perf_counter() - start)"
_FIRST_USE = """
import numpy as np, bagkit
X = np.random.default_rng(0).normal(size=(500, 10))
bagkit.RandomForest{}().fit(X, X[:, 0] > X[:, 1]).predict(X)
"""


def start(options: Options) -> Iterator[Table]:
    table = Table("Import, fit and predict on 500 rows in a new process")
    for task in ("Classifier", "Regressor"):
        ours, theirs = (
            _TIMED.format(_FIRST_USE.format(task)),
            _TIMED.format("import sklearn.ensemble"),
        )
        with TemporaryDirectory() as cache:
            first = run_fresh(ours, NUMBA_CACHE_DIR=cache)
            pairs = [
                (run_fresh(ours, NUMBA_CACHE_DIR=cache), run_fresh(theirs))
                for _ in range(options.repeats)
            ]
        later, baseline = map(median, zip(*pairs, strict=True))
        table.add(
            {
                "forest": f"RandomForest{task}",
                "first ever": Seconds(first),
                "later": Seconds(later),
                "import sklearn.ensemble": Seconds(baseline),
                "excess": Seconds(max(0, later - baseline)),
            }
        )
    table.target("First ever, compiling included", max(table.column("first ever")), most=15)
    table.target("Later, beyond scikit-learn's import", max(table.column("excess")), most=1)
    yield table
