"""Hold numerical libraries to one thread, since they round differently on more.

Results then depend neither on `n_jobs` nor on the backend, and no core is asked for twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import repeat
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def libraries(user_api: str) -> Any:
    """Return the controller of the "blas" or "openmp" libraries. The scan takes milliseconds."""
    return ThreadpoolController().select(user_api=user_api)


def one_openmp_thread() -> Any:
    """Return a context whose limit holds for the calling thread alone."""
    return libraries("openmp").limit(limits=1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS while inside. Any number of threads may be inside at once.

    Most libraries have one limit for the process, which the first caller sets and the last lifts.
    """
    per_thread, per_process = _blas_by_scope()
    with _Shared.lock:
        if not _Shared.callers:
            _Shared.before = _swap(per_process, repeat(1))
        _Shared.callers += 1
    own = _swap(per_thread, repeat(1))
    try:
        yield
    finally:
        _swap(per_thread, own)
        with _Shared.lock:
            _Shared.callers -= 1
            if not _Shared.callers:
                _swap(per_process, _Shared.before)


class _Shared:
    lock = Lock()
    callers = 0
    before: Sequence[int] = ()


@cache
def _blas_by_scope() -> tuple[list[Any], list[Any]]:
    scopes: tuple[list[Any], list[Any]] = [], []
    for blas in libraries("blas").lib_controllers:
        on_openmp = blas.internal_api == "openblas" and blas.threading_layer == "openmp"
        is_local = "MKL_Set_Num_Threads_Local" in getattr(blas, "check_symbols", ())
        scopes[0 if on_openmp or is_local else 1].append(blas)
    return scopes


def _swap(controllers: list[Any], limits: Iterable[int]) -> list[int]:
    """Set each library's limit, and return those that they had."""
    before = [blas.num_threads for blas in controllers]
    for blas, old, new in zip(controllers, before, limits, strict=False):
        if new != old:
            blas.set_num_threads(new)
            # Newer threadpoolctl would otherwise let no other thread lift this limit.
            if hasattr(blas, "clear_controlling_thread"):
                blas.clear_controlling_thread()
    return before
