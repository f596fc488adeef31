"""Predict with finished trees: hand any table to the walkers as the bytes of floats."""

import math

import numpy as np

from bagkit._engine.layout import Model, Trees, level_starts, read_only
from bagkit._engine.row_keys import Stored
from bagkit._engine.walk import SCRATCH, walk_rows
from bagkit._typing import Array, Table

_BLOCK_CELLS = 2**16  # a block's keys should share the second-level cache with a tree
_FEWEST_BLOCK_ROWS = 128
_CACHED_NODES = 2**18  # as many as should stay in the last-level cache
_COPIED_CELLS = 2**21  # at once, of a table that cannot be read where it lies
_DEEP_ENOUGH = 200
_SLOTS = 2**22  # for a block of sparse rows
_NO_MASK, _NO_CELLS = np.empty(0, np.bool_), np.empty(0)
_BYTE, _INTEGER = np.dtype(np.uint8), np.dtype(np.int64)
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def make_model(trees: Trees, n_levels: Array, width: int, scalar: bool) -> Model:
    """Return trees in the form that kernels walk."""
    n_columns, categorical = len(n_levels), np.flatnonzero(n_levels)
    pairs = np.column_stack([categorical, level_starts(n_levels)[:-1]])
    arrays = (read_only(array.ravel()) for array in (*trees[:6], pairs))
    least_depth = max(1, round(math.log2(len(trees.leaf_rows) / (len(trees.starts) - 1))))
    sizes = (len(categorical), n_columns, n_columns.bit_length(), width)
    return Model._make((*arrays, *sizes, scalar, least_depth))


class Predictor:
    """Walks dense tables and CSR matrices down some trees."""

    def __init__(self, trees: Trees, n_levels: Array, width: int, scalar: bool) -> None:
        model = self._model = make_model(trees, n_levels, width, scalar)
        self._depth = max(model.first_steps, _usual_depth(model))
        self._fields = tuple(model)  # Numba takes longer to recognise a named tuple
        self._cells_per_row = model.n_columns + 1 + model.n_categorical
        per_tree = len(trees.links) // (len(trees.starts) - 1)
        self._cached_trees = max(_CACHED_NODES // per_tree, model.n_columns // 2, 1)
        self._copied_rows = max(_COPIED_CELLS // self._cells_per_row, 1)
        cached_rows = max(_BLOCK_CELLS // self._cells_per_row, _FEWEST_BLOCK_ROWS)
        self._block_rows = min(cached_rows, self._copied_rows)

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
        if stop - start > self._block_rows and len(say) > self._cached_trees:
            for first in range(0, len(say), self._cached_trees):  # each block needs them again
                some = slice(first, first + self._cached_trees)
                part = out[some] if out.ndim == 3 else out
                picked = None if mask is None else mask[some]
                self.add(part, X, first_tree + first, say[some], picked, mode, start, stop)
            return
        is_dense = type(X) is np.ndarray
        if is_dense:
            is_readable = X.dtype in _FLOATS and X.flags.forc
        else:
            is_readable = not self._model.n_categorical
        if is_readable:
            self._walk(out, X, start, start, stop, first_tree, say, mask, mode)
            return
        dtype = "f4" if np.can_cast(X.dtype, "f4") else "f8"
        for low in range(start, stop, self._copied_rows):
            high = min(low + self._copied_rows, stop)
            block = np.ascontiguousarray(X[low:high] if is_dense else X[low:high].toarray(), dtype)
            self._walk(out, block, 0, low, high, first_tree, say, mask, mode)

    def _walk(
        self,
        out: Array,
        X: Table,
        first_row: int,
        start: int,
        stop: int,
        first_tree: int,
        say: Array,
        mask: Array | None,
        mode: int,
    ) -> None:
        """Walk rows `start:stop`, which begin at `first_row` of contiguous floats or CSR."""
        model, n_rows = self._model, stop - start
        if type(X) is np.ndarray:
            floats, stored, (row_step, column_step) = X, None, X.strides
            as_keys = model.n_categorical > 0 or model.n_columns < 2 * len(say) * self._depth
            block_rows = min(n_rows, self._block_rows)
            n_keys = as_keys * block_rows * self._cells_per_row
        else:
            block_rows = min(n_rows, _FEWEST_BLOCK_ROWS, max(_SLOTS // self._cells_per_row, 1))
            stored, n_keys = self._stored(X, first_row, n_rows, block_rows)
            floats, as_keys, row_step, column_step = _NO_CELLS, False, 0, 0
        cells, flat = floats.ravel("K").view(_BYTE), out.ravel()
        # Not writable, so that read-only data needs no code of its own. A keyword would cost time.
        cells.setflags(False)  # type: ignore[call-arg]
        walk_rows(
            self._fields,
            cells[first_row * row_step :] if first_row else cells,
            floats.itemsize == 4,
            row_step,
            column_step,
            stored,
            n_rows,
            block_rows,
            as_keys,
            first_tree,
            say.astype(_FLOATS[0]),
            _NO_MASK if mask is None else mask[:, start:stop].flatten(),
            mode,
            flat[start * out.shape[-1] :] if start else flat,
            out[0].size if out.ndim == 3 else 0,
            np.empty(SCRATCH + n_keys, _INTEGER),
        )

    def _stored(self, X: Table, first_row: int, n_rows: int, block_rows: int) -> tuple[Stored, int]:
        """Return some sparse rows, and the most keys in a block of them."""
        starts = X.indptr[first_row : first_row + n_rows + 1].astype(_INTEGER)
        own = slice(starts[0], starts[-1])
        columns, values = X.indices[own].astype(_INTEGER), X.data[own].astype(np.float64)
        slots = np.zeros(self._cells_per_row * block_rows, np.int32)
        n_keys = 2 + np.diff(starts[::block_rows], append=starts[-1]).max()
        return Stored(starts - starts[0], columns, values, slots, block_rows), n_keys


def _usual_depth(model: Model) -> int:
    """Follow missing values down the first tree. They mostly go with the greater weight."""
    node = depth = 0
    while (high_bits := int(model.links[node]) >> model.column_bits) and depth < _DEEP_ENOUGH:
        node, depth = node + (high_bits >> 1) + 1 - (high_bits & 1), depth + 1
    return depth
