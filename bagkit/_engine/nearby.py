"""Grow each subtree of a large tree on a compact copy of its rows.

Deep nodes have their rows scattered all over X, so that every read would miss the cache. If a copy
is itself large, its subtrees are copied in turn, to the next *level*.
"""

from typing import Any, NamedTuple

import numpy as np

from bagkit._engine.columns import load_keys, places_of
from bagkit._engine.entries import Source
from bagkit._engine.gathers import pick, pick_pairs, store_pairs
from bagkit._engine.jit import inline
from bagkit._engine.lanes import lane_numbers, load, store, where
from bagkit._engine.layout import (
    ABSOLUTE,
    NOT_LISTED,
    WIDTH,
    Batch,
    Ranks,
    Rules,
    Targets,
    Work,
    read_only,
)
from bagkit._engine.memory import at
from bagkit._engine.room import Room
from bagkit._typing import Array

_FEWEST_SCATTERED_ROWS, _NEARBY_ONE_IN = 80_000, 6
_FEWEST_TO_COPY, _DEPTH_TO_REPAY = 1024, 4
# Columns are copied if a subtree would read most of them.
_DRAWS_PER_SUBTREE, _MOST_COPIED = 12, 256


class Nearby(NamedTuple):
    """Room for a subtree on each level. `ranks` and `targets` read the arrays that follow."""

    ranks: Ranks
    targets: Targets
    keys: Array  # int32, per column and row
    values: Array
    pairs: Array
    rows: Array  # the row, of X or of the level before, that each one copies
    starts: Array  # int64, of each level's rows, and their end twice
    nodes: Array  # int64, per level: the node whose rows are there


def make_nearby(room: Room, ranks: Ranks, targets: Targets, rules: Rules, batch: Batch) -> Nearby:
    """Make room for the subtrees that are worth copying, if any are."""
    # The other ways of growing come back to a node's rows after they have left it, or need X's own.
    is_plain = rules.max_leaves == 0 and not batch.is_bounded and rules.criterion != ABSOLUTE
    columns_are_reused = batch.n_columns <= min(_DRAWS_PER_SUBTREE * rules.n_tried, _MOST_COPIED)
    is_dense = len(ranks.cells) > len(ranks.listed_rows)
    starts, size = [0], ranks.n_rows
    while is_plain and columns_are_reused and is_dense and size >= _FEWEST_SCATTERED_ROWS:
        size = size // _NEARBY_ONE_IN // WIDTH * WIDTH
        starts.append(starts[-1] + size)
    n_rows = starts[-1]
    columns = ranks.columns.copy() if n_rows else ranks.columns[:0].copy()
    if n_rows:
        columns["start"], columns["size"] = np.arange(len(columns)) * 4 * n_rows, 4
        columns["mask"] = columns["n_listed"] = NOT_LISTED
        columns["is_categorical"] = False
    keys = room.empty(len(columns) * n_rows, np.int32)
    values = room.empty(targets.n_targets * n_rows)
    cells = read_only(keys.view(np.uint8))
    return Nearby(
        ranks=ranks._replace(n_rows=n_rows, columns=read_only(columns), cells=cells),
        targets=targets._replace(values=read_only(values)),
        keys=keys,
        values=values,
        pairs=room.empty(2 * n_rows),
        rows=room.empty(n_rows, np.int32),
        starts=np.array([*starts, n_rows], np.int64),
        nodes=np.empty(len(starts), np.int64),
    )


@inline
def is_worth_copying(nearby: Nearby, level: int, rules: Rules, record: Any) -> bool:
    n, room = record.stop - record.start, nearby.starts[level + 1] - nearby.starts[level]
    return bool(_FEWEST_TO_COPY <= n <= room and record.depth + _DEPTH_TO_REPAY <= rules.max_depth)


@inline
def move_in(
    work: Work, nearby: Nearby, level: int, source: Source, batch: Batch, record: Any
) -> Source:
    """Copy a node's rows to a level, and renumber them. Return where they are read from now on."""
    first, stride, n = nearby.starts[level], nearby.ranks.n_rows, record.stop - record.start
    ranks, rows = source.ranks, at(batch.rows, record.start)
    for i in range(0, n, WIDTH):
        some = where(lane_numbers() < n - i, load(rows, i), rows[0])
        store(work.node_rows, i, some)
        store(nearby.rows, first + i, some)
        weights, targets = pick_pairs(source.pairs, some + record.tree * source.tree_step)
        store_pairs(nearby.pairs, first + i, weights, targets)
        for target in range(1, source.targets.n_targets):
            values = pick(at(source.targets.values, target * ranks.n_rows), some)
            store(nearby.values, target * stride + first + i, values)
    for place in range(batch.n_columns):
        c = batch.columns[record.tree * batch.column_step + place]
        load_keys(work, ranks, ranks.columns[c], places_of(batch, record.tree), n)
        for i in range(0, n, WIDTH):
            store(nearby.keys, c * stride + first + i, load(work.keys, i))
    for i in range(n):
        rows[i] = first + i
    return Source(nearby.ranks, nearby.targets, nearby.pairs, 0)


@inline
def move_out(nearby: Nearby, batch: Batch, record: Any) -> None:
    """Give a finished subtree's rows the numbers that they had before `move_in`."""
    for i in range(record.start, record.stop):
        batch.rows[i] = nearby.rows[batch.rows[i]]
