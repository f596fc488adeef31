"""OOBSearch beside a cross-validated grid, and beside no tuning at all."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean, mean
from time import process_time
from typing import Any

import numpy as np
import sklearn.ensemble
from sklearn.model_selection import GridSearchCV

import bagkit
from benchmarks.data import Workload, workloads
from benchmarks.harness import Options, Ratio, Seconds, Table, time_calls

GRID = {"n_estimators": [5, 50, 250, 500], "max_depth": [4, 8, 16, 32, None]}
GENERATED = (
    *("small-multiclass", "binary", "regression", "classes-10", "few-valued"),
    *("few-valued-regression", "mostly-zeros", "categorical", "missing", "sparse"),
)
MOST_ROWS = 25_000  # times `--scale`; scikit-learn needs minutes for the largest sets


def grid(options: Options) -> Iterator[Table]:
    table = Table("`OOBSearch` on a grid of 20, beside five-fold `GridSearchCV` (1 thread)")
    values = GRID | {"n_estimators": [options.scaled(n, least=5) for n in GRID["n_estimators"]]}
    for work in workloads(options, ["tiny"], ["titanic"]):
        ours = bagkit.OOBSearch(work.forest(bagkit, options, n_jobs=None), values)
        theirs = GridSearchCV(work.forest(sklearn.ensemble, options, n_jobs=None), values)
        ours.fit(work.X, work.y)
        calls = {
            "bagkit": partial(ours.fit, work.X, work.y),
            "sklearn": partial(theirs.fit, work.numbers, work.y),
        }
        times = {name: Seconds(t) for name, t in time_calls(calls, options).items()}
        ratio = Ratio(times["sklearn"] / times["bagkit"])
        scores = {"bagkit's best": ours.best_score_, "sklearn's best": float(theirs.best_score_)}
        table.add({"workload": work.name, **times, "speed-up": ratio, **scores})
        table.target(f"On {work.name}", ratio, least=100)
    yield table


def default(options: Options) -> Iterator[Table]:
    most = options.scaled(MOST_ROWS)
    table = Table(
        "`OOBSearch` with no grid, beside one default scikit-learn forest (1 thread, processor "
        f"time, at most {most:,} training rows). Error is Brier score or squared error on test rows"
    )
    for work in workloads(options, GENERATED):
        if options.data and not options.only and len(work.y) < 2_000:
            continue
        n, forest = min(work.n_train, most), partial(work.forest, options=options, n_jobs=None)
        forest(bagkit, n_estimators=2, bootstrap=True, oob_score=True).fit(work.X[:n], work.y[:n])
        search = bagkit.OOBSearch(forest(bagkit))
        ours, error = _measure(search, work.X, work, n)
        theirs, their_error = _measure(forest(sklearn.ensemble), work.numbers, work, n)
        table.add(
            {
                "workload": work.name,
                "bagkit": ours,
                "sklearn": theirs,
                "relative time": Ratio(ours / theirs),
                "relative error": error / their_error,
                "chosen": ", ".join(f"{k}={v}" for k, v in search.best_params_.items()),
            }
        )
    if table.rows:
        table.target("Mean relative time", Ratio(mean(table.column("relative time"))), most=1)
        error = geometric_mean(table.column("relative error"))
        table.target("Geometric mean of the relative error", error, most=0.95)
    yield table


def _measure(model: Any, X: Any, work: Workload, n_rows: int) -> tuple[Seconds, float]:
    """Return the time to fit the first rows, and the error on the test rows."""
    start = process_time()
    model.fit(X[:n_rows], work.y[:n_rows])
    seconds, X_test, y_test = Seconds(process_time() - start), X[work.n_train :], work.test[1]
    if not work.n_classes:
        return seconds, float(np.mean((model.predict(X_test) - y_test) ** 2))
    errors = model.predict_proba(X_test) - (y_test[:, None] == model.classes_)
    return seconds, float(np.mean(np.sum(errors**2, axis=1)))
