"""Shuffle several columns of narrow data in one pass through our trees.

A swap matters only from the first split at which the donor's value goes the other way. So each
row walks down once, and only a *detour* from such a split is walked for a column. Many walkers
take a step in turn, without branches, so that their loads overlap.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.jit import inline, kernel
from bagkit._engine.keys import key_of, to_keys, value_of
from bagkit._engine.layout import (
    HARD,
    MISSING,
    NAN_KEY,
    NODES,
    PLACES,
    SHARES,
    SOFT,
    level_starts,
    read_only,
)
from bagkit._engine.memory import Pointer, at, bits_float, raw
from bagkit._engine.walk import add_shares
from bagkit._members.trees import TreeMembers
from bagkit._parallel import n_threads, thread_map
from bagkit._typing import Array, Floats, Ints, Mask

_TOGETHER = 128  # rows
_WALKS_PER_TASK = 2**23  # Ctrl-C is noticed between tasks


class _Forest(NamedTuple):
    """Flat arrays of `Trees`, and what is needed to read them."""

    starts: Array
    links: Array
    tests: Array
    outputs: Array
    shares: Array
    places: Array
    level_starts: Array  # per column; -1 unless it is categorical
    say: Array
    n_columns: int
    column_bits: int
    width: int
    scalar: bool
    mode: int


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
    (n_rows, p), n_levels = data.shape, members.schema.n_levels
    firsts = np.full(p, -1)
    firsts[n_levels > 0] = level_starts(n_levels)[:-1]
    arrays = (read_only(array.ravel()) for array in (*members.trees[:6], firsts, say))
    width, mode = members.outputs.width, HARD if hard else SOFT
    forest = _Forest(*arrays, p, p.bit_length(), width, members.scalar, mode)  # type: ignore[call-arg,arg-type]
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
        _walk(forest, keys, picked, columns.start, columns.stop, out, n_rows * width, scratch)

    step = max(_TOGETHER, min(_WALKS_PER_TASK // len(say), -(-n_rows // n_threads(n_jobs)), 2**15))
    for _ in thread_map(walk, (slice(i, i + step) for i in range(0, n_rows, step)), n_jobs):
        pass
    return totals[0], totals[1:]


@kernel
def _walk(
    forest_: _Forest,
    pairs_: Array,
    mask_: Array,
    first: int,
    stop: int,
    out_: Array,
    layer: int,
    scratch_: _Scratch,
) -> None:
    forest, scratch, mask, out = raw(forest_), raw(scratch_), raw(mask_), raw(out_)
    n_rows = mask_.size // forest_.say.size
    for tree in range(forest_.say.size):
        starts, row = at(forest.starts, 4 * tree), 0
        while row < n_rows:
            n = 0
            while row < n_rows and n < _TOGETHER:
                scratch.rows[n] = row
                n += mask[tree * n_rows + row]
                row += 1
            _load(forest, starts[PLACES], raw(pairs_), scratch, n)
            for i in range(n):
                scratch.ends[i], scratch.taken[i] = starts[NODES], ~((1 << stop) - (1 << first))
            n_detours = _find_detours(forest, scratch, n)
            _follow_detours(forest, scratch, n_detours)

            say, shares = forest.say[tree], starts[SHARES]
            for i in range(n):
                _add(forest, shares, scratch.ends[i], say, at(out, scratch.rows[i] * forest.width))
            for d in range(n_detours):
                i, column = scratch.detours[d] >> 6, scratch.detours[d] & 63
                cells = at(out, (1 + column - first) * layer + scratch.rows[i] * forest.width)
                _add(forest, shares, scratch.detour_ends[d], say, cells)
                _add(forest, shares, scratch.ends[i], -say, cells)


@inline
def _load(forest: _Forest, places: int, pairs: Pointer, scratch: _Scratch, n: int) -> None:
    """Copy the rows' and donors' keys, with one tree's ranks for the categorical cells."""
    p = forest.n_columns
    for i in range(2 * n):
        source, keys = (
            at(pairs, (2 * scratch.rows[i >> 1] + (i & 1)) * p),
            at(scratch.keys, i * (p + 1)),
        )
        for column in range(p):
            key = source[column]
            if forest.level_starts[column] >= 0:
                code = 0 if key == NAN_KEY else int(value_of(key)) + 1
                place = forest.places[places + forest.level_starts[column] + code]
                key = NAN_KEY if place == MISSING else key_of(float(place))
            keys[column] = key


@inline
def _column(forest: _Forest, node: int) -> int:
    return int(np.int64(forest.links[node]) & (1 << forest.column_bits) - 1)


@inline
def _child(forest: _Forest, node: int, key: np.uint64) -> int:
    """Return where a key goes from a node. A leaf leads to itself."""
    high = np.int64(forest.links[node]) >> forest.column_bits
    missing_left = np.uint64(high & 1)
    return int(node + (high >> 1) + (key + missing_left > forest.tests[node] + missing_left))


@inline
def _find_detours(forest: _Forest, scratch: _Scratch, n: int) -> int:
    """Take each row to its leaf, note where its detours start, and return their number."""
    stride, n_detours = forest.n_columns + 1, 0
    for i in range(n):
        scratch.walking[i] = i
    while n:
        kept = 0
        for k in range(n):
            i = scratch.walking[k]
            node, taken = scratch.ends[i], scratch.taken[i]
            column = _column(forest, node)
            own = _child(forest, node, scratch.keys[2 * i * stride + column])
            other = _child(forest, node, scratch.keys[(2 * i + 1) * stride + column])
            is_new = (own ^ other != 0) & ~taken >> column & 1
            scratch.detours[n_detours], scratch.detour_ends[n_detours] = i << 6 | column, other
            n_detours += is_new
            scratch.ends[i], scratch.taken[i] = own, taken | is_new << column
            scratch.walking[kept] = i
            kept += own != node
        n = kept
    return n_detours


@inline
def _follow_detours(forest: _Forest, scratch: _Scratch, n: int) -> None:
    stride = forest.n_columns + 1
    for d in range(n):
        scratch.walking[d] = d
    while n:
        kept = 0
        for k in range(n):
            d = scratch.walking[k]
            node, detour = scratch.detour_ends[d], scratch.detours[d]
            keys = at(scratch.keys, 2 * (detour >> 6) * stride)
            for _ in range(2):
                column = _column(forest, node)
                node = _child(forest, node, keys[column + stride * (column == detour & 63)])
            scratch.detour_ends[d], scratch.walking[kept] = node, d
            kept += _column(forest, node) != forest.n_columns
        n = kept


@inline
def _add(forest: _Forest, first_share: int, leaf: int, say: float, cells: Pointer) -> None:
    test = np.int64(forest.tests[leaf])
    if forest.scalar:
        value = bits_float(test)
        value = value if forest.mode == SOFT else 1.0 * (value > 0.5)
        if forest.width == 2:
            cells[0] += say * (1 - value)
        cells[forest.width - 1] += say * value
    else:
        add_shares(forest, test, first_share, say, forest.mode, cells)  # type: ignore[arg-type]
