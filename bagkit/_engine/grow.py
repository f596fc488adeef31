"""Grow trees node by node.

A node's random draws come from its tree's seed and its path, never from the order of visits. So a
tree grown to some depth is the top of the same tree grown deeper.
"""

import math
from typing import Any

import numpy as np

from bagkit._engine.absolute import load_medians
from bagkit._engine.basics import mix
from bagkit._engine.entries import (
    FULL_SCALE,
    Node,
    gain_unit,
    load_labels,
    load_values,
    load_weights,
)
from bagkit._engine.jit import inline, kernel_as_written
from bagkit._engine.layout import (
    CHANNELS,
    WEIGHT,
    Batch,
    Medians,
    Ranks,
    Rules,
    Targets,
    Work,
)
from bagkit._engine.leaves import centre
from bagkit._engine.memory import Pointer, at, raw
from bagkit._engine.partition import apply_split
from bagkit._engine.split import find_split
from bagkit._typing import Array

_TIE = 1e-11  # gains that differ by less than this share of the node's impurity


@kernel_as_written
def grow_trees(
    ranks_: Ranks,
    targets_: Targets,
    rules: Rules,
    batch_: Batch,
    work_: Work,
    medians_: Medians | None,
    all_records: Array,
    n_nodes: Array,
) -> None:
    """Grow each tree of the batch into its part of `all_records`, and write its size."""
    ranks, targets, batch, work = raw(ranks_), raw(targets_), raw(batch_), raw(work_)
    medians = raw(medians_)
    for tree in range(batch.n_trees):
        first, n_rows = batch.starts[tree], batch.starts[tree + 1] - batch.starts[tree]
        rows, weights = at(batch.rows, first), at(batch.weights, tree * ranks.n_rows)
        places = at(batch.places, tree * batch.n_categorical * ranks.n_rows)
        records = all_records[2 * first :]
        tree_weight = _start_tree(work, batch, tree, weights, rows, n_rows, ranks.n_rows)
        min_weight = max(1, math.ceil(rules.min_leaf_share * tree_weight * (1 - 1e-13)))
        _start_node(records[0], batch.seeds[tree], 0, n_rows, 0, 0, -math.inf, math.inf)

        size, n_pending, n_waiting = 1, 1, 0
        work.pending[0] = 0
        while n_pending or (n_waiting and size // 2 + 1 < rules.max_leaves):
            if n_pending:
                n_pending -= 1
                index = work.pending[n_pending]
                record = records[index]
                node = _load_node(
                    work, medians, record, targets, rules, rows, ranks.n_rows, min_weight
                )
                if node.impurity <= 0:
                    continue
                best = find_split(
                    work, medians, node, record, ranks, places, rules, batch.n_columns
                )
                unit = gain_unit(node) * tree_weight
                if best.gain + node.tolerance < rules.min_gain * unit:
                    continue
                record.gain = max(best.gain, 0.0) / unit
                apply_split(work, best, record, ranks, places, rules, rows)
                if rules.max_leaves:  # best first: it waits until no other split gains more
                    _push(work.heap, n_waiting, index, records)
                    n_waiting += 1
                    continue
            else:
                n_waiting -= 1
                index = _pop(work.heap, n_waiting, records)
            _add_children(records, index, size, medians, ranks, targets, weights, rows)
            work.pending[n_pending], work.pending[n_pending + 1] = size + 1, size
            n_pending += 2
            size += 2
        n_nodes[tree] = size


@inline
def _start_tree(
    work: Work, batch: Batch, tree: int, weights: Pointer, rows: Pointer, n: int, n_rows: int
) -> int:
    """Reset what the last tree left, and return the tree's weight as an integer."""
    for i in range(batch.n_columns):
        column = work.order[i] = batch.columns[tree * batch.column_step + i]
        work.constant[2 * column + 1] = 0
    if work.tracks_positions:
        for row in range(n_rows):
            work.positions[row] = -1
        for i in range(n):
            work.positions[rows[i]] = i
    whole, scale, tree_weight = 0.0, FULL_SCALE, 0
    for i in range(n):
        whole += weights[rows[i]]
    while whole * scale > FULL_SCALE:  # a power of two, so that whole weights stay exact
        scale /= 2
    while whole * scale <= FULL_SCALE / 2:
        scale *= 2
    for i in range(n):
        work.row_weights[rows[i]] = max(int(weights[rows[i]] * scale), 1)
        tree_weight += work.row_weights[rows[i]]
    return tree_weight


@inline
def _start_node(
    record: Any,
    seed: np.uint64,
    start: int,
    stop: int,
    depth: int,
    parent: int,
    floor: float,
    ceiling: float,
) -> None:
    record.seed, record.start, record.stop, record.depth = seed, start, stop, depth
    record.parent, record.left, record.floor, record.ceiling = parent, 0, floor, ceiling


@inline
def _load_node(
    work: Work,
    medians: Medians | None,
    record: Any,
    targets: Targets,
    rules: Rules,
    rows: Pointer,
    n_rows: int,
    min_weight: int,
) -> Node:
    """Make the node's entries. Its impurity is 0 if it is pure or may not be split."""
    n, n_channels, scale, impurity = record.stop - record.start, targets.n_targets, 1.0, 0.0
    if record.depth < rules.max_depth and n >= max(rules.min_split, 2 * rules.min_leaf):
        load_weights(work, at(rows, record.start), n)
        if work.totals[WEIGHT] < 2 * min_weight:
            pass
        elif medians is not None:
            impurity = load_medians(work, medians, targets, n_rows, n)
        elif targets.n_classes:
            n_channels, impurity = load_labels(work, targets, n, rules.criterion)
        else:
            scale, impurity = load_values(work, targets, n_rows, n, rules.criterion)
    return Node(
        n_channels,
        targets.n_classes > 0,
        CHANNELS + targets.n_targets,
        rules.criterion,
        rules.min_leaf,
        min_weight,
        scale,
        record.floor * scale,
        record.ceiling * scale,
        impurity,
        impurity * _TIE,
    )


@inline
def _add_children(
    records: Array,
    index: int,
    left: int,
    medians: Medians | None,
    ranks: Ranks,
    targets: Targets,
    weights: Pointer,
    rows: Pointer,
) -> None:
    record = records[index]
    record.left, direction, between = left, ranks.columns[record.column].direction, 0.0
    for side in range(2):
        start, stop = (record.middle, record.stop) if side else (record.start, record.middle)
        seed, depth = mix(record.seed, side), record.depth + 1
        _start_node(
            records[left + side], seed, start, stop, depth, index, record.floor, record.ceiling
        )
        if direction:
            between += centre(targets, medians, 0, weights, at(rows, start), stop - start) / 2
    if direction:  # all values on one side stay below all on the other
        between = min(max(between, record.floor), record.ceiling)
        records[left + (direction < 0)].ceiling = records[left + (direction > 0)].floor = between


@inline
def _push(heap: Pointer, size: int, index: int, records: Array) -> None:
    hole = size
    while hole and records[heap[(hole - 1) >> 1]].gain < records[index].gain:
        heap[hole] = heap[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heap[hole] = index


@inline
def _pop(heap: Pointer, size_after: int, records: Array) -> int:
    """Take out the node with the greatest gain: sink the hole to the bottom, and refill it."""
    top, hole = heap[0], 0
    while 2 * hole + 2 <= size_after:
        child = 2 * hole + 1
        child += records[heap[child + 1]].gain > records[heap[child]].gain
        heap[hole], hole = heap[child], child
    if hole != size_after:
        _push(heap, hole, heap[size_after], records)
    return top
