"""Processes, Dask and files on disk: their overhead against threads, and what they move."""

import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

import dask.array as da
import joblib
import numpy as np
import psutil
from distributed import Client, LocalCluster, get_task_stream
from sklearn import clone
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from bagkit import BaggingClassifier, RandomForestClassifier
from bagkit.distributed import fit_partitions
from benchmarks.harness import Bytes, Options, Ratio, Seconds, Table, run_fresh, time_calls

N_COLUMNS = 20
MAPPED_COLUMNS = 100


def _label(X: Any) -> Any:
    return X[:, 0] + X[:, 1] * X[:, 2] + 0.5 * X[:, 3] > 0


def _generate(n_rows: int, n_columns: int = N_COLUMNS, seed: int = 0) -> tuple[Any, Any]:
    X = np.random.default_rng(seed).standard_normal((n_rows, n_columns), dtype=np.float32)
    return X, _label(X)


@contextmanager
def _cluster(options: Options) -> Iterator[Client]:
    warm_up = partial(RandomForestClassifier(2).fit, *_generate(100))
    warm_up()
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or it claims port 8787
    with LocalCluster(n_workers=options.threads, **settings) as cluster, Client(cluster) as client:
        client.run(warm_up)
        yield client


def _fit_on(backend: str, model: Any, X: Any, y: Any, n_jobs: int) -> None:
    with joblib.parallel_config(backend, n_jobs=n_jobs):
        model.fit(X, y)


def _size(value: Any) -> Bytes:
    return Bytes(len(pickle.dumps(value)))


def backends(options: Options) -> Iterator[Table]:
    times = Table(f"Fit on {options.threads} threads or started workers ({options.trees} members)")
    sizes = Table("What a fit on Dask moves")
    forest = RandomForestClassifier(options.trees, random_state=0)
    svms = BaggingClassifier(SVC(), options.trees, max_samples=0.1, random_state=0)
    with _cluster(options) as client:
        for name, model, n_rows in (
            ("forest", forest, 1_000),
            ("forest", forest, options.scaled(100_000)),
            ("bagged SVC", svms, options.scaled(10_000)),
        ):
            X, y = _generate(n_rows)
            calls = {
                backend: partial(_fit_on, backend, model, X, y, options.threads)
                for backend in ("threading", "loky", "dask")
            }
            calls["loky"]()
            parts = (da.from_array(values, chunks=len(y) // 10) for values in (X, y))
            calls["fit_partitions"] = partial(fit_partitions, model, *parts)
            row = {"model": name, "rows": n_rows}
            times.add(row | {k: Seconds(t) for k, t in time_calls(calls, options).items()})

            with get_task_stream(client) as stream:
                calls["dask"]()
            start = process_time()
            job = model._prepare(X, y, None, None, {})
            prepared, some = process_time(), range(min(10, options.trees))
            members = job.grow(some)
            moved = {
                "X": Bytes(X.nbytes),
                "to each worker": _size(job.trainer),
                "tasks": len(stream.data),
                "bytes per task": int(_size((job.draw, job.class_step, some))),
                "back per member": Bytes(_size(members) / len(some)),
                "CPU to prepare": Seconds(prepared - start),
                "CPU per member": Seconds((process_time() - prepared) / len(some)),
            }
            sizes.add(row | moved)

        payload, n_tasks = np.random.default_rng(0).random(options.scaled(10**7)), 500
        costs = time_calls(
            {
                "task": lambda: client.gather(client.map(abs, range(n_tasks), pure=False)),
                "transfer": lambda: client.scatter(payload, hash=False),
            },
            options,
        )
    task, rate = Seconds(costs["task"] / n_tasks), Bytes(payload.nbytes / costs["transfer"])
    sizes.notes.append(f"An empty task takes {task}, and data reaches a worker at {rate}/s.")
    yield times
    yield sizes
    yield _extrapolate(sizes.rows[1:], task, rate)


def _extrapolate(fits: list[dict[str, Any]], task: float, rate: float) -> Table:
    """Work out what a fit on many workers would cost, from the sizes measured on a few."""
    n_members, n_workers, n_tasks = 1000, 100, 300
    table = Table(f"Worked out for {n_members:,} members on {n_workers} workers")
    for fit in fits:
        work = n_members * fit["CPU per member"]
        steps = {
            "fitting": work / n_workers,
            "preparing": fit["CPU to prepare"],
            "one copy of the data": fit["to each worker"] / rate,
            "scheduling": n_tasks * task,
            "returning members": n_members * fit["back per member"] / rate,
        }
        table.add(
            {"model": fit["model"], "rows": fit["rows"]}
            | {step: Seconds(seconds) for step, seconds in steps.items()}
            | {"best gain": Ratio((work + fit["CPU to prepare"]) / sum(steps.values()))}
            | {"workers that fill the link": round(work / steps["returning members"])}
        )
    exchange = Seconds(n_workers**2 * task)
    table.notes.append(
        f"`fit_partitions` takes {exchange} to schedule {n_workers} pools' exchange."
    )
    return table


@contextmanager
def _peak_memory(pids: list[int]) -> Iterator[list[int]]:
    """Yield a list that ends up with each process's highest anonymous memory. Linux only."""
    processes, peaks, done = list(map(psutil.Process, pids)), [0] * len(pids), threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            now = (process.memory_info() for process in processes)
            peaks[:] = [max(peak, m.rss - m.shared) for peak, m in zip(peaks, now, strict=True)]

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


def _sorted_block(n_rows: int, block_id: tuple[int, int]) -> Any:
    """Return rows of a single class, as in data that is sorted by label."""
    X, y = _generate(2 * n_rows, MAPPED_COLUMNS, seed=1 + block_id[0])
    return X[y == (block_id[0] % 40 < 20)][: int(0.8 * n_rows)]


def partitions(options: Options) -> Iterator[Table]:
    n_rows, pool_bytes = options.scaled(40_000), options.scaled(32 * 10**6)
    table = Table(f"`fit_partitions` on one-class partitions, in pools of {Bytes(pool_bytes)}")
    model = RandomForestClassifier(max(2, options.trees // 5), min_samples_leaf=5, random_state=0)
    test = _generate(20_000, MAPPED_COLUMNS)
    with _cluster(options) as client:
        pids = [psutil.Process().pid, *client.run(lambda: psutil.Process().pid).values()]
        for n_partitions in (40, 80):
            chunks = ((int(0.8 * n_rows),) * n_partitions, (MAPPED_COLUMNS,))
            X = da.map_blocks(_sorted_block, n_rows, chunks=chunks, meta=test[0][:0])
            with get_task_stream(client) as stream, _peak_memory(pids) as peaks:
                start = perf_counter()
                fitted = fit_partitions(model, X, _label(X), pool_bytes=pool_bytes)
                seconds = Seconds(perf_counter() - start)
            row = {
                "X": Bytes(X.nbytes),
                "partitions": n_partitions,
                "members": len(fitted),
                "pools": len(fitted._fitted.bags.runs),
                "tasks": len(stream.data),
                "client's peak": Bytes(peaks[0]),
                "worker's peak": Bytes(max(peaks[1:])),
                "accuracy": fitted.score(*test),
                "time": seconds,
            }
            table.add(row)
    local = clone(model).fit(*_generate(pool_bytes // (4 * MAPPED_COLUMNS), MAPPED_COLUMNS, 999))
    table.notes.append(
        f"A local fit on one pool's worth of shuffled rows: {local.score(*test):.4f}."
    )
    yield table


MAPPED_MODELS = {
    "forest": RandomForestClassifier(),
    "bagged trees": BaggingClassifier(max_features=0.3),
    "bagged logistic regression": BaggingClassifier(LogisticRegression()),
}


def fit_mapped(folder: str, name: str, n_members: int, n_jobs: int) -> list[float]:
    """Return the peak memory and the seconds of a fit. Run it in a new process."""
    X, y = np.load(Path(folder, "X.npy"), mmap_mode="r"), np.load(Path(folder, "y.npy"))
    model = MAPPED_MODELS[name].set_params(n_estimators=n_members, max_samples=0.001)
    with _peak_memory([psutil.Process().pid]) as peaks:
        start = perf_counter()
        _fit_on("threading", model, X, y, n_jobs)
        seconds = perf_counter() - start
    return [peaks[0], seconds, model.score(*_generate(20_000, MAPPED_COLUMNS))]


def mapped(options: Options) -> Iterator[Table]:
    step, n_steps = options.scaled(100_000), 100
    RandomForestClassifier(1).fit(*_generate(100))  # so that no measured process compiles
    with TemporaryDirectory() as folder:
        shape, labels = (step * n_steps, MAPPED_COLUMNS), []
        X = np.lib.format.open_memmap(Path(folder, "X.npy"), "w+", np.float32, shape)
        for i in range(n_steps):
            X[i * step : (i + 1) * step], y = _generate(step, MAPPED_COLUMNS, seed=1 + i)
            labels.append(y)
        np.save(Path(folder, "y.npy"), np.concatenate(labels))
        table = Table(
            f"A mapped file of {Bytes(X.nbytes)}: {options.trees} bags of 0.1% of its rows"
        )
        del X
        for name in MAPPED_MODELS:
            call = f"fit_mapped({folder!r}, {name!r}, {options.trees}, {options.threads})"
            peak, seconds, score = run_fresh(f"from {__name__} import fit_mapped; print({call})")
            row = {"anonymous memory": Bytes(peak), "time": Seconds(seconds), "accuracy": score}
            table.add({"model": name, **row})
    table.target("Highest", max(table.column("anonymous memory")), most=1e9)
    yield table
