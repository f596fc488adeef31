"""How time and memory change with threads and with rows."""

import json
import re
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from benchmarks.data import generate, workloads
from benchmarks.harness import Bytes, Options, Ratio, Seconds, Table, run_fresh, time_calls


def threads(options: Options) -> Iterator[Table]:
    table = Table(f"Gain from a second thread ({options.trees} trees)")
    generated = ("binary", "regression", "classes-10", "categorical", "columns-500", "extra-trees")
    real = ("adult", "california", "diamonds", "letter", "magic", "mnist_10k")
    bagkit = import_module("bagkit")
    for work in workloads(options, generated, real):
        work.forest(bagkit, options, n_estimators=2).fit(*work.train).predict(work.X)
        models = {n: work.forest(bagkit, options, n_jobs=int(n)) for n in "12"}
        row = {"workload": work.name}
        for step, arguments in (("fit", work.train), ("predict", [work.X])):
            calls = {n: partial(getattr(model, step), *arguments) for n, model in models.items()}
            times = time_calls(calls, options)
            row |= {f"{step}, {n}": Seconds(seconds) for n, seconds in times.items()}
            row[f"{step} gain"] = Ratio(times["1"] / times["2"])
        table.add(row)
    for step in ("fit", "predict") if table.rows else ():
        table.target(f"Lowest in {step}", min(table.column(f"{step} gain")), least=1.8)
    yield table


def rows(options: Options) -> Iterator[Table]:
    """Fit each forest in a process of its own, so that its peak memory is its own (Linux only)."""
    n_trees = options.trees
    table = Table(f"Ten times the rows ({n_trees} trees, {options.threads} threads)")
    modules = {"bagkit": "bagkit"}
    if "sklearn" in options.peers:
        modules["sklearn"] = "sklearn.ensemble"
    found = {}
    for size, name in enumerate(("rows-200k", "rows-2m")):
        work = generate(name, options)
        with TemporaryDirectory() as folder:
            np.save(Path(folder, "X.npy"), work.train[0])
            np.save(Path(folder, "y.npy"), work.train[1])
            for library, module in modules.items():
                call = f"fit_alone({module!r}, {folder!r}, {n_trees}, {options.threads})"
                code = f"from benchmarks.growth import fit_alone; {call}"
                if size == 0 and library == "bagkit":
                    run_fresh(code)  # the compiler's memory is not the forest's
                seconds, before, peak = run_fresh(code)
                found[library, size] = row = {
                    "data": work.shape,
                    "library": library,
                    "fit": Seconds(seconds),
                    "peak of the process": Bytes(peak),
                    "added by fit": Bytes(peak - before),
                }
                table.add(row)
    growth = Ratio(found["bagkit", 1]["fit"] / found["bagkit", 0]["fit"])
    table.target("Growth in time", growth, most=15)
    for what in ("peak of the process", "added by fit") if "sklearn" in modules else ():
        share = Ratio(found["bagkit", 1][what] / max(1, found["sklearn", 1][what]))
        table.target(f"Memory against scikit-learn on the larger, {what}", share, most=0.5)
    yield table


def fit_alone(module: str, folder: str, n_trees: int, n_threads: int) -> None:
    X, y = np.load(Path(folder, "X.npy")), np.load(Path(folder, "y.npy"))
    forest = partial(import_module(module).RandomForestClassifier, n_jobs=n_threads, random_state=0)
    forest(2).fit(X[:1000], y[:1000])
    before, start = _memory("VmRSS"), perf_counter()
    forest(n_trees).fit(X, y)
    print(json.dumps([perf_counter() - start, before, _memory("VmHWM")]))


def _memory(field: str) -> int:
    # getrusage would report the parent's peak, which a child inherits.
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
