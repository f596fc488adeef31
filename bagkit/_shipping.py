"""Send each large array to Dask's workers once, however many tasks and rounds use it.

joblib alone sends an argument again with each call, and a search makes many calls with trainers
that differ only in their parameters.
"""

import io
import pickle
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from bagkit._typing import Array

_LARGE_BYTES = 2**16

# By an array's id: a weak reference that removes the entry, and the array's future.
_sent: ContextVar[dict[int, tuple[Any, Any]] | None] = ContextVar("sent", default=None)


@contextmanager
def arrays_stay_on_workers() -> Iterator[None]:
    """Remember which arrays have been sent. They must not be changed meanwhile."""
    outer = _sent.get()
    sent = {} if outer is None else outer
    token = _sent.set(sent)
    try:
        yield
    finally:
        _sent.reset(token)
        if outer is None:
            sent.clear()


@dataclass(frozen=True, eq=False)
class Parcel:
    """Pickled values, less their large arrays."""

    pickled: bytes

    def __sizeof__(self) -> int:  # joblib sends it once per call if it looks large
        return len(self.pickled)


@arrays_stay_on_workers()
def ship(values: tuple[Any, ...], client: Any) -> tuple[Parcel, list[Any]]:
    """Return a parcel of the values, and the futures of their large arrays."""
    import cloudpickle  # it comes with Dask

    arrays: dict[int, tuple[int, Array]] = {}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            # Dask's own format would lose the alignment of a record's fields.
            is_plain = type(value) in (np.ndarray, np.memmap) and not value.dtype.fields
            if is_plain and value.nbytes >= _LARGE_BYTES:
                return arrays.setdefault(id(value), (len(arrays), value))[0]
            return None

    Pickler(file := io.BytesIO()).dump(values)
    sent = _sent.get()
    assert sent is not None
    if new := {key: array for key, (_, array) in arrays.items() if key not in sent}:
        futures = client.scatter(list(map(np.asarray, new.values())), broadcast=True, hash=False)
        for (key, array), future in zip(new.items(), futures, strict=True):
            sent[key] = weakref.ref(array, _forget(sent, key)), future
    result = Parcel(file.getvalue()), [sent[key][1] for key in arrays]
    arrays.clear()  # the class above would keep them alive until the next garbage collection
    return result


def _forget(sent: dict[int, Any], key: int) -> Callable[[Any], Any]:
    return lambda _: sent.pop(key, None)


def call_with(
    function: Callable[..., Any], parcel: Parcel, task: tuple[Any, ...], *arrays: Array
) -> Any:
    """On a worker, return `function(*values, *task)`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Array:
            return arrays[place]

    return function(*Unpickler(io.BytesIO(parcel.pickled)).load(), *task)
