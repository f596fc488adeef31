"""Run work on several threads, or on the workers of a joblib backend."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from queue import Empty, SimpleQueue
from threading import Event, Thread, current_thread
from typing import Any, Literal, TypeVar

import joblib
import numpy as np
from joblib.parallel import SequentialBackend, get_active_backend
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from bagkit._shipping import call_with, ship

Item = TypeVar("Item")
Result = TypeVar("Result")
Preference = Literal["threads", "processes"]

_TASKS_AHEAD = 3  # per thread; bounds the finished results that wait their turn
_TASKS_PER_DASK_WORKER = 3


@cache
def _n_cores() -> int:
    return int(joblib.cpu_count())


def n_threads(n_jobs: int | None) -> int:
    """Return the number of local threads that `n_jobs` and `joblib.parallel_config` ask for."""
    if n_jobs == 1:
        return 1
    backend, configured = get_active_backend()
    if isinstance(backend, SequentialBackend):
        return 1
    asked = int(n_jobs or configured or 1)
    return asked if asked > 0 else max(1, _n_cores() + 1 + asked)


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield `function(item)` in order, computed on threads. Nothing runs until it is iterated.

    This thread is one of them, and works while the others start. An error or Ctrl-C cancels the
    calls that have not started and waits for those that have. joblib's own threads are not used
    because it polls them only every 10 ms.
    """
    items = list(items)
    threads = min(n_threads(n_jobs), len(items)) if len(items) > 1 else 1
    if threads == 1:
        yield from map(function, items)
        return
    call = _on_any_thread(function)
    # Only so many are on offer at once, which bounds the results that wait their turn.
    offered: SimpleQueue[int] = SimpleQueue()
    finished: SimpleQueue[tuple[int, Result] | BaseException] = SimpleQueue()
    ahead, results, stopped = _TASKS_AHEAD * threads, dict[int, Result](), Event()

    def help_out() -> None:
        try:
            while (i := offered.get()) >= 0 and not stopped.is_set():
                finished.put((i, call(items[i])))
        except BaseException as error:
            finished.put(error)
            stopped.set()  # the calling thread may be busy for a while yet

    def advance() -> None:
        """Take a result that is ready, or else work out one, or else wait for one."""
        if finished.empty():
            try:
                i = offered.get_nowait()
            except Empty:
                pass
            else:
                finished.put((i, call(items[i])))
        outcome = finished.get()
        if isinstance(outcome, BaseException):
            raise outcome
        results.update([outcome])

    others = [Thread(target=help_out, name="bagkit", daemon=True) for _ in range(threads - 1)]
    try:
        for i in range(min(ahead, len(items))):
            offered.put(i)
        for thread in others:
            thread.start()
        for turn in range(len(items)):
            while turn not in results:
                advance()
            if turn + ahead < len(items):
                offered.put(turn + ahead)
            yield results.pop(turn)
    finally:
        stopped.set()
        for _ in others:
            offered.put(-1)
        # An abandoned generator is closed on any thread, or at exit, when the others cannot run.
        for thread in () if sys.is_finalizing() else others:
            if thread.is_alive() and thread is not current_thread():
                thread.join()


def _on_any_thread(function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """Bind a function to this thread's settings, which libraries keep for each thread.

    joblib's default `n_jobs` is the exception: it has been spent on the threads.
    """
    config, on_errors = get_config(), dict[str, Any](np.geterr(), call=np.geterrcall())

    def call(item: Item) -> Result:
        with config_context(**config), np.errstate(**on_errors), joblib.parallel_config(n_jobs=1):
            return function(item)

    return call


def is_local(prefer: Preference) -> bool:
    """Tell whether `run_tasks` would use this process's threads."""
    backend, _ = get_active_backend(prefer=prefer)
    return bool(getattr(backend, "uses_threads", False))


def n_workers(n_jobs: int | None, prefer: Preference) -> int:
    """Return the number of tasks that `run_tasks` runs at once."""
    if n_jobs == 1 or is_local(prefer):
        return n_threads(n_jobs)
    return int(joblib.effective_n_jobs(n_jobs))


def tasks_per_worker(n_jobs: int | None, prefer: Preference) -> int | None:
    """Return how many tasks to give each worker, or None if `run_tasks` would start them here.

    Dask keeps a large argument on its workers, so a few tasks each cost no more transfer, and let
    quick workers relieve slow ones. Other backends pickle the arguments again for every task.
    """
    if is_local(prefer) or n_workers(n_jobs, prefer) == 1:
        return None
    return _TASKS_PER_DASK_WORKER if hasattr(get_active_backend(prefer=prefer)[0], "client") else 1


def run_tasks(
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    n_jobs: int | None,
    prefer: Preference,
    shared: tuple[Any, ...] = (),
) -> Iterator[Result]:
    """Yield `function(*shared, *task)` in order, on the backend that joblib would choose."""
    if n_jobs == 1 or is_local(prefer):
        return thread_map(lambda task: function(*shared, *task), tasks, n_jobs)
    backend, _ = get_active_backend(prefer=prefer)
    if n_workers(n_jobs, prefer) == 1 and isinstance(backend, joblib.parallel.LokyBackend):
        return (function(*shared, *task) for task in tasks)
    if shared and hasattr(backend, "client"):
        parcel, arrays = ship(shared, backend.client)
        calls = [delayed(call_with)(function, parcel, task, *arrays) for task in tasks]
    else:
        calls = [delayed(function)(*shared, *task) for task in tasks]
    streams = getattr(backend, "supports_return_generator", False)
    parallel = Parallel(n_jobs, prefer=prefer, return_as="generator" if streams else "list")
    results: Iterable[Result] = parallel(calls)
    return iter(results)
