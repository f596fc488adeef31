"""Notice damage that leaves saved state well formed, such as a flipped bit in a threshold."""

from collections.abc import Iterator
from typing import Any
from zlib import crc32

import numpy as np

from bagkit._typing import State


def checksum(state: State) -> int:
    """Sum up an estimator's attribute names and fitted values. This is part of the saved format.

    The result is the same on any platform and after any way of saving. The caller's own objects,
    such as base models, are left out, because they may change when they are loaded.
    """
    fitted = {k: v for k, v in state.items() if k in ("_fitted", "_format") or k.endswith("_")}
    total = 0
    for piece in _pieces([sorted(state.keys() - {"_checksum"}), fitted]):
        total = crc32(piece, total)
    return total


def _pieces(value: Any) -> Iterator[Any]:
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) is dict:
        yield b"{"
        yield from _pieces([[key, value[key]] for key in sorted(value, key=str)])
    elif type(value) in (list, tuple):
        yield b"[%d" % len(value)
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, np.ndarray) and value.dtype.hasobject:
        yield from _pieces(value.tolist())
    elif isinstance(value, np.ndarray):
        dtype = value.dtype.newbyteorder("<")
        yield f"{dtype.str}{value.shape}".encode()
        yield np.ascontiguousarray(value, dtype).reshape(-1).view(np.uint8)
    elif value is None or type(value) in (bool, int, float, str):
        yield f"{type(value).__name__} {value};".encode(errors="surrogatepass")
