"""Grow a batch of trees: allocate for the kernels, and run them in order."""

from collections.abc import Sequence

import numpy as np

from bagkit._engine.batch import make_batch, order_levels
from bagkit._engine.grow import grow_trees
from bagkit._engine.layout import ABSOLUTE, NODE, PLACES, Batch, Problem, Rules, Trees
from bagkit._engine.nearby import make_nearby
from bagkit._engine.pack import Layout, Packed, pack_trees
from bagkit._engine.room import Room
from bagkit._engine.work import make_medians, make_work
from bagkit._typing import Array


def build_trees(
    room: Room,
    problem: Problem,
    rules: Sequence[Rules],
    draws: Sequence[Array],
    columns: Array | None,
    seeds: Array,
) -> list[Trees]:
    """Grow a tree on each draw of rows, and return them all as each of `rules` has them.

    The rules differ only in depth. `columns` has a row of column numbers for each tree, or is
    None for all columns.
    """
    room.reset()
    ranks, targets = problem.ranks, problem.targets
    deepest = max(rules, key=lambda each: each.max_depth)
    batch = make_batch(room, problem, draws, columns, seeds)
    level_places = order_levels(problem, batch, deepest.rows_are_drawn)
    most_rows = min(max(map(len, draws)), ranks.n_rows)
    work = make_work(room, problem, deepest, batch, most_rows)
    medians = make_medians(room, problem, work.region) if deepest.criterion == ABSOLUTE else None
    nearby = make_nearby(room, ranks, targets, deepest, batch)
    records = room.empty(2 * batch.starts[-1], NODE)
    records = records[: grow_trees(ranks, targets, deepest, batch, work, nearby, medians, records)]

    n_columns = len(ranks.columns)
    layout = Layout(ranks.n_rows, n_columns, n_columns.bit_length(), problem.value_scale)
    out, cut = _make_packed(room, problem, batch, len(records), most_rows), []
    for at_depth in rules:
        largest = pack_trees(records, targets, at_depth, batch, medians, layout, out)
        cut.append(_trim(out, *largest, level_places, problem.impurity_unit))
    return cut


def _make_packed(
    room: Room, problem: Problem, batch: Batch, n_records: int, most_rows: int
) -> Packed:
    targets, n_splits = problem.targets, min(n_records, int(batch.starts[-1]))
    n_leaves = n_splits + batch.n_trees
    n_shares = (batch.starts[-1] if targets.n_classes else n_leaves * targets.n_targets) + 1
    return Packed(
        starts=np.zeros(4 * (batch.n_trees + 1), np.int64),
        links=room.empty(n_splits + n_leaves, np.int64),
        tests=room.empty(n_splits + n_leaves, np.uint64),
        outputs=room.empty(n_shares, np.int32),
        shares=room.empty(n_shares),
        leaf_rows=room.empty(n_leaves, np.int32),
        leaf_weights=room.empty(n_leaves),
        gains=room.empty(n_splits, np.float32),
        impurities=room.empty(n_leaves, np.float32),
        root_impurities=np.empty(batch.n_trees),
        class_weights=np.zeros(targets.n_classes),
        surplus=room.empty(n_records),
        nodes=room.empty(6 * most_rows, np.int32),
        splits=room.empty(most_rows + 1, np.int32),
        leaves=room.empty(most_rows + 1, np.int32),
        own_gains=room.empty(most_rows),
        own_impurities=room.empty(most_rows + 1),
    )


def _trim(
    out: Packed, link: int, n_rows: int, weight: float, level_places: Array, impurity_unit: float
) -> Trees:
    """Copy what was written, each array in the narrowest type that holds its largest number."""
    starts, n_trees = out.starts.reshape(-1, 4).copy(), len(out.root_impurities)
    starts[:, PLACES] = np.arange(n_trees + 1) * (len(level_places) // n_trees)
    n_nodes, n_shares, n_impure, _ = starts[-1].tolist()
    n_leaves = (n_nodes + n_trees) // 2
    weights = out.leaf_weights[:n_leaves]
    if weight < 2**32:
        weights = weights.astype(np.min_scalar_type(int(weight)))
    else:
        weights = np.maximum(weights, np.finfo(np.float32).tiny).astype(np.float32)
    return Trees(
        starts=starts,
        links=out.links[:n_nodes].astype(np.uint32 if link < 2**32 else np.uint64),
        tests=out.tests[:n_nodes].copy(),
        outputs=out.outputs[:n_shares].copy(),
        shares=out.shares[:n_shares].copy(),
        places=level_places,
        leaf_rows=out.leaf_rows[:n_leaves].astype(np.min_scalar_type(n_rows)),
        leaf_weights=weights,
        gains=out.gains[: n_nodes - n_leaves].copy(),
        impurities=out.impurities[:n_impure].copy(),
        root_impurities=out.root_impurities * impurity_unit,
    )
