"""Predict with finished trees: cut the rows into blocks, and turn each block into keys."""

from collections.abc import Iterator

import numpy as np

from bagkit._engine.keys import to_keys
from bagkit._engine.layout import ZERO_KEY, Trees, level_starts, read_only
from bagkit._engine.walk import SCRATCH, Model, walk_block
from bagkit._typing import Array, Table

_BLOCK_CELLS = 2**16  # a block's keys should share the second-level cache with a tree
_BLOCK_ROWS = (128, 8192)
_MOST_CELLS = 2**22
_NO_MASK = np.empty(0, np.bool_)


class Predictor:
    """Walks dense tables and CSR matrices down some trees."""

    def __init__(self, trees: Trees, n_levels: Array, width: int, scalar: bool) -> None:
        n_columns = len(n_levels)
        arrays = (*trees[:6], np.flatnonzero(n_levels), level_starts(n_levels))
        flat = (read_only(array.ravel()) for array in arrays)
        self._model = Model(*flat, n_columns, n_columns.bit_length(), width, scalar)  # type: ignore[call-arg,arg-type]
        self._n_categorical = len(self._model.categorical)
        rows = int(np.clip(_BLOCK_CELLS // (n_columns + 1), *_BLOCK_ROWS))
        self.block_rows = max(1, min(rows, _MOST_CELLS // (n_columns + 1)))

    def add(
        self,
        out: Array,
        X: Table,
        first_tree: int,
        say: Array,
        mask: Array | None,
        mode: int,
        start: int,
        stop: int,
    ) -> None:
        """Add the trees' outputs for rows `start:stop` to the C-ordered `out`.

        `out` is (n_rows, width) for their sum, or (n_trees, n_rows, width) for each one's. In the
        LEAF mode its width is 1.
        """
        flat, width, say = out.ravel(), out.shape[-1], say.astype(np.float64)
        tree_step = out[0].size if out.ndim == 3 else 0
        n_blocks = -((start - stop) // self.block_rows)
        step = -((start - stop) // n_blocks)
        scratch = np.empty(SCRATCH + step * self._n_categorical, np.int64)
        blocks = self._dense_blocks if type(X) is np.ndarray else self._sparse_blocks
        for low, high, keys, any_missing in blocks(X, start, stop, step):
            picked = _NO_MASK if mask is None else mask[:, low:high].flatten()
            cells = flat[low * width :]
            walk_block(
                self._model,
                keys,
                any_missing,
                first_tree,
                say,
                picked,
                mode,
                cells,
                tree_step,
                scratch,
            )

    def _dense_blocks(
        self, X: Array, start: int, stop: int, step: int
    ) -> Iterator[tuple[int, int, Array, bool]]:
        stride = X.shape[1] + 1
        block = np.zeros((step, stride))
        for low in range(start, stop, step):
            high = min(low + step, stop)
            block[: high - low, :-1] = X[low:high]
            keys = block.ravel()[: (high - low) * stride].view(np.uint64)
            any_missing = to_keys(keys)
            keys[stride - 1 :: stride] = 0
            yield low, high, keys, any_missing

    def _sparse_blocks(
        self, X: Table, start: int, stop: int, step: int
    ) -> Iterator[tuple[int, int, Array, bool]]:
        """Scatter stored values into one block of zeros, and take them out again afterwards."""
        block = np.full((step, X.shape[1] + 1), ZERO_KEY)
        block[:, -1] = 0
        for low in range(start, stop, step):
            high = min(low + step, stop)
            stored = slice(X.indptr[low], X.indptr[high])
            rows = np.repeat(np.arange(high - low), np.diff(X.indptr[low : high + 1]))
            keys = X.data[stored].astype(np.float64).view(np.uint64)
            any_missing = to_keys(keys)
            block[rows, X.indices[stored]] = keys
            yield low, high, block[: high - low].ravel(), any_missing
            block[rows, X.indices[stored]] = block[:, self._model.categorical] = ZERO_KEY
