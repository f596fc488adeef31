"""Memory that a thread uses again for each batch of trees. Needs no Numba."""

import ctypes

import numpy as np
from numpy.typing import DTypeLike

from bagkit._typing import Array

_CACHE_LINE = 64


class Room:
    """Hands out arrays, and after `reset` the same memory in the same order.

    Fresh memory costs a page fault for every 4 KiB, which came to a sixth of a fit. Pages that
    stay untouched cost nothing, so callers ask for their worst case.
    """

    def __init__(self) -> None:
        self._blocks: dict[int, Array] = {}
        self._n_given = 0

    def reset(self) -> None:
        self._n_given = 0

    def empty(self, n: int, dtype: DTypeLike = np.float64) -> Array:
        """Return an array that starts on a cache line, so that no vector straddles two."""
        size, block = int(n) * np.dtype(dtype).itemsize, self._blocks.get(self._n_given)
        if block is None or len(block) < size:
            block = np.empty(size + size // 8 + _CACHE_LINE, np.uint8)  # batches differ a little
            block = block[-ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % _CACHE_LINE :]
            self._blocks[self._n_given] = block
        self._n_given += 1
        return np.ndarray(n, dtype, block)
