"""Shuffle several columns of narrow data in one pass through our trees.

A swap matters only from the first split at which the donor's value goes the other way. So each
row walks down once, and only a *detour* from such a split is walked for a column. Many walkers
take a step in turn, without branches, so that their loads overlap.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.jit import inline, kernel
from bagkit._engine.keys import to_keys
from bagkit._engine.layout import HARD, NODES, PLACES, SHARES, SOFT, Model, read_only
from bagkit._engine.memory import Pointer, at, integer, raw
from bagkit._engine.predict import make_model
from bagkit._engine.row_keys import PLACE_KEYS, level_code
from bagkit._engine.walk import add_shares, add_value, child_of, column_of
from bagkit._members.trees import TreeMembers
from bagkit._parallel import n_threads, thread_map
from bagkit._typing import Array, Floats, Ints, Mask

_TOGETHER = 128  # rows
_WALKS_PER_TASK = 2**23  # Ctrl-C is noticed between tasks


class _Scratch(NamedTuple):
    keys: Array  # per row: its keys and a 0, then its donor's
    rows: Array
    ends: Array  # the node that each row has reached
    taken: Array  # per row, a bit for each column that needs no further detour
    walking: Array
    detours: Array  # the row's place in `rows` times 64, plus the column
    detour_ends: Array


def shuffled_totals(
    members: TreeMembers,
    data: Array,
    donors: Ints,
    mask: Mask,
    columns: range,
    say: Floats,
    hard: bool,
    n_jobs: int | None,
) -> tuple[Floats, Floats]:
    """Return the weighted sum of outputs, (n_rows, width), and its change for each of `columns`.

    `data` has fewer than 64 columns. `mask` picks each tree's rows. `hard` votes need one target.
    """
    (n_rows, p), width, mode = data.shape, members.outputs.width, HARD if hard else SOFT
    model = make_model(members.trees, members.schema.n_levels, width, members.scalar)
    say = read_only(say.ravel())
    totals = np.zeros((1 + len(columns), n_rows, width))

    def walk(rows: slice) -> None:
        pairs = np.empty((len(donors[rows]), 2, p))
        pairs[:, 0], pairs[:, 1] = data[rows], data[donors[rows]]
        keys = pairs.ravel().view(np.uint64)
        to_keys(keys)
        sizes = [_TOGETHER + 1] * 3 + [_TOGETHER * p + 1] * 3
        room = np.zeros(_TOGETHER * 2 * (p + 1), np.uint64)
        scratch = _Scratch(room, *(np.empty(size, np.int64) for size in sizes))
        out, picked = totals.ravel()[rows.start * width :], mask[:, rows].flatten()
        first, stop, layer = columns.start, columns.stop, n_rows * width
        _walk(model, say, mode, keys, picked, first, stop, out, layer, scratch)

    step = max(_TOGETHER, min(_WALKS_PER_TASK // len(say), -(-n_rows // n_threads(n_jobs)), 2**15))
    for _ in thread_map(walk, (slice(i, i + step) for i in range(0, n_rows, step)), n_jobs):
        pass
    return totals[0], totals[1:]


@kernel
def _walk(
    model_: Model,
    says: Array,
    mode: int,
    pairs_: Array,
    mask_: Array,
    first: int,
    stop: int,
    out_: Array,
    layer: int,
    scratch_: _Scratch,
) -> None:
    model, scratch, mask, out = raw(model_), raw(scratch_), raw(mask_), raw(out_)
    n_rows = mask_.size // says.size
    for tree in range(says.size):
        starts, row = at(model.starts, 4 * tree), 0
        while row < n_rows:
            n = 0
            while row < n_rows and n < _TOGETHER:
                scratch.rows[n] = row
                n += mask[tree * n_rows + row]
                row += 1
            _load(model, starts[PLACES], raw(pairs_), scratch, n)
            for i in range(n):
                scratch.ends[i], scratch.taken[i] = starts[NODES], ~((1 << stop) - (1 << first))
            n_detours = _find_detours(model, scratch, n)
            _follow_detours(model, scratch, n_detours)

            say, shares = says[tree], starts[SHARES]
            for i in range(n):
                cells = at(out, scratch.rows[i] * model.width)
                _add(model, shares, scratch.ends[i], say, mode, cells)
            for d in range(n_detours):
                i, column = scratch.detours[d] >> 6, scratch.detours[d] & 63
                cells = at(out, (1 + column - first) * layer + scratch.rows[i] * model.width)
                _add(model, shares, scratch.detour_ends[d], say, mode, cells)
                _add(model, shares, scratch.ends[i], -say, mode, cells)


@inline
def _load(model: Model, places: int, pairs: Pointer, scratch: _Scratch, n: int) -> None:
    """Copy the rows' and donors' keys, with one tree's ranks for the categorical cells."""
    p = model.n_columns
    for i in range(2 * n):
        source = at(pairs, (2 * scratch.rows[i >> 1] + (i & 1)) * p)
        keys = at(scratch.keys, i * (p + 1))
        for column in range(p):
            keys[column] = source[column]
        for c in range(model.n_categorical):
            column, first = model.categorical[2 * c], places + model.categorical[2 * c + 1]
            keys[column] = PLACE_KEYS[model.places[first + level_code(source[column])]]


@inline
def _find_detours(model: Model, scratch: _Scratch, n: int) -> int:
    """Take each row to its leaf, note where its detours start, and return their number."""
    stride, n_detours = model.n_columns + 1, 0
    for i in range(n):
        scratch.walking[i] = i
    while n:
        kept = 0
        for k in range(n):
            i = scratch.walking[k]
            node, taken = scratch.ends[i], scratch.taken[i]
            column = column_of(model, node)
            own = child_of(model, node, scratch.keys[2 * i * stride + column], True)
            other = child_of(model, node, scratch.keys[(2 * i + 1) * stride + column], True)
            is_new = (own ^ other != 0) & ~taken >> column & 1
            scratch.detours[n_detours], scratch.detour_ends[n_detours] = i << 6 | column, other
            n_detours += is_new
            scratch.ends[i], scratch.taken[i] = own, taken | is_new << column
            scratch.walking[kept] = i
            kept += own != node
        n = kept
    return n_detours


@inline
def _follow_detours(model: Model, scratch: _Scratch, n: int) -> None:
    stride = model.n_columns + 1
    for d in range(n):
        scratch.walking[d] = d
    while n:
        kept = 0
        for k in range(n):
            d = scratch.walking[k]
            node, detour = scratch.detour_ends[d], scratch.detours[d]
            keys = at(scratch.keys, 2 * (detour >> 6) * stride)
            for _ in range(2):
                column = column_of(model, node)
                node = child_of(model, node, keys[column + stride * (column == detour & 63)], True)
            scratch.detour_ends[d], scratch.walking[kept] = node, d
            kept += column_of(model, node) != model.n_columns
        n = kept


@inline
def _add(model: Model, first_share: int, leaf: int, say: float, mode: int, cells: Pointer) -> None:
    if model.scalar:
        add_value(model, leaf, say, mode, cells)
    else:
        add_shares(model, integer(model.tests[leaf]), first_share, say, mode, cells)
