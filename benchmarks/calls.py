"""The forests' other public calls, and their size when saved."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import sklearn.ensemble

import bagkit
from benchmarks.data import Workload, workloads
from benchmarks.harness import Bytes, Options, Ratio, Seconds, Table, time_calls

LIBRARIES = {"bagkit": bagkit, "sklearn": sklearn.ensemble}


def calls(options: Options) -> Iterator[Table]:
    table = Table(f"Other public calls ({options.trees} trees, {options.threads} threads)")
    generated = ("tiny", "tiny-regression", "binary", "regression")
    for work in workloads(options, generated, ("boston", "california", "magic", "sonar")):
        with TemporaryDirectory() as folder:
            each = {name: _calls(name, work, options, Path(folder, name)) for name in LIBRARIES}
            for what, ours in each["bagkit"].items():
                ours()
                pair = {name: offered[what] for name, offered in each.items() if what in offered}
                times = {name: Seconds(t) for name, t in time_calls(pair, options).items()}
                ratio = Ratio(times["sklearn"] / times["bagkit"]) if "sklearn" in times else None
                table.add({"workload": work.name, "call": what, **times, "speed-up": ratio})
    if table.rows:
        table.target("Lowest", min(table.column("speed-up")), least=1)
    yield table


def _calls(name: str, work: Workload, options: Options, path: Path) -> dict[str, Callable[[], Any]]:
    """Return a library's calls, in an order in which each can run."""
    X, X_test = work.numbers[: work.n_train], work.numbers[work.n_train :]
    model = work.forest(LIBRARIES[name], options, oob_score=True, bootstrap=True)
    shared = {
        "fit with oob_score": partial(model.fit, X, work.train[1]),
        "score": partial(model.score, X_test, work.test[1]),
        "feature_importances_": lambda: model.feature_importances_,
        "apply": partial(model.apply, X_test),
        "decision_path": partial(model.decision_path, X_test),
        "estimators_samples_": lambda: list(model.estimators_samples_),
        "save": partial(joblib.dump, model, path),
        "load": partial(joblib.load, path),
        "load, memory-mapped": partial(joblib.load, path, mmap_mode="r"),
    }
    if name != "bagkit":
        return shared
    uncertainty = "predict_set" if work.n_classes else "predict_interval"
    return shared | {
        "estimators_, all": lambda: list(model.estimators_),
        "predict_members": lambda: model.predict_members(X_test),
        uncertainty: lambda: getattr(model, uncertainty)(X_test),
        "to_sklearn": lambda: bagkit.to_sklearn(model),
        "to_onnx": lambda: bagkit.to_onnx(model),
    }


def size(options: Options) -> Iterator[Table]:
    table = Table(f"Size under `joblib.dump`, uncompressed ({options.trees} trees)")
    generated = ("tiny", "binary", "regression", "classes-10", "classes-100", "categorical")
    for work in workloads(
        options, generated, ("adult", "california", "letter", "magic", "titanic")
    ):
        sizes = {}
        for name, X in (("bagkit", work.X), ("sklearn", work.numbers)):
            model = work.forest(LIBRARIES[name], options).fit(X[: work.n_train], work.train[1])
            with TemporaryDirectory() as folder:
                joblib.dump(model, path := Path(folder, "model.joblib"))
                sizes[name] = Bytes(path.stat().st_size)
        ratio = Ratio(sizes["sklearn"] / sizes["bagkit"])
        table.add({"workload": work.name, "data": work.shape, **sizes, "smaller by": ratio})
        if work.n_classes >= 26:
            table.target(f"On {work.name}", ratio, least=10)
    if table.rows:
        table.target("Lowest", min(table.column("smaller by")), least=4)
    yield table
