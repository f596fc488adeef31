"""Grow trees node by node.

A node's random draws come from its tree's seed and its path, never from the order of visits. So a
tree grown to some depth is the top of the same tree grown deeper.
"""

import math
from typing import Any, NamedTuple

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
from bagkit._engine.nearby import Nearby, move_in, move_out
from bagkit._engine.partition import apply_split
from bagkit._engine.split import find_split
from bagkit._typing import Array

_TIE = 1e-11  # gains that differ by less than this share of the node's impurity
_FEWEST_TO_COPY, _LEVELS_TO_REPAY = 256, 4


class Source(NamedTuple):
    """Where a node's rows are read: in the whole data, or in a nearby copy."""

    ranks: Ranks
    targets: Targets
    row_weights: Pointer


class Tree(NamedTuple):
    """The tree being grown."""

    records: Array
    rows: Pointer
    weights: Pointer
    places: Pointer
    n_columns: int
    weight: int  # in the units of entries, like the next
    min_weight: int


@kernel_as_written
def grow_trees(
    ranks_: Ranks,
    targets_: Targets,
    rules: Rules,
    batch_: Batch,
    work_: Work,
    nearby_: Nearby,
    medians_: Medians | None,
    all_records: Array,
    n_nodes: Array,
) -> None:
    """Grow each tree of the batch into its part of `all_records`, and write its size."""
    ranks, targets, batch, work = raw(ranks_), raw(targets_), raw(batch_), raw(work_)
    nearby, medians = raw(nearby_), raw(medians_)
    for number in range(batch.n_trees):
        tree = _start_tree(work, batch, rules, number, all_records, ranks.n_rows)
        records, size, n_pending, n_waiting = tree.records, 1, 1, 0
        work.pending[0], copied = 0, -1  # the node whose rows are nearby
        while n_pending or (n_waiting and size // 2 + 1 < rules.max_leaves):
            if n_pending:
                n_pending -= 1
                index = work.pending[n_pending]
                record, n = records[index], records[index].stop - records[index].start
                if copied >= 0 and record.start >= records[copied].stop:
                    copied = _leave(nearby, tree, copied)
                if copied < 0 and _is_worth_copying(nearby, rules, n, record.depth):
                    rows, copied = at(tree.rows, record.start), index
                    move_in(work, nearby, ranks, targets, tree.places, tree.n_columns, rows, n)
                if copied < 0:
                    source = Source(ranks, targets, work.row_weights)
                else:
                    source = Source(nearby.ranks, nearby.targets, nearby.row_weights)
                if not _split(work, medians, source, rules, tree, record):
                    continue
                if work.tracks_positions and copied < 0:
                    for i in range(record.start, record.stop):
                        work.positions[tree.rows[i]] = i
                if rules.max_leaves:  # best first: it waits until no other split gains more
                    _push(work.heap, n_waiting, index, records)
                    n_waiting += 1
                    continue
            else:
                n_waiting -= 1
                index = _pop(work.heap, n_waiting, records)
            _add_children(records, index, size, medians, ranks, targets, tree.weights, tree.rows)
            work.pending[n_pending], work.pending[n_pending + 1] = size + 1, size
            n_pending += 2
            size += 2
        if copied >= 0:
            _leave(nearby, tree, copied)
        n_nodes[number] = size


@inline
def _is_worth_copying(nearby: Nearby, rules: Rules, n: int, depth: int) -> bool:
    return (
        _FEWEST_TO_COPY <= n <= nearby.ranks.n_rows and depth + _LEVELS_TO_REPAY <= rules.max_depth
    )


@inline
def _leave(nearby: Nearby, tree: Tree, copied: int) -> int:
    record = tree.records[copied]
    move_out(nearby, at(tree.rows, record.start), record.stop - record.start)
    return -1


@inline
def _split(
    work: Work, medians: Medians | None, source: Source, rules: Rules, tree: Tree, record: Any
) -> bool:
    """Split a node, if it is worth it, and return whether it was."""
    node, ranks = _load_node(work, medians, source, rules, tree, record), source.ranks
    if node.impurity <= 0:
        return False
    best = find_split(work, medians, node, record, ranks, tree.places, rules, tree.n_columns)
    unit = gain_unit(node) * tree.weight
    if best.gain + node.tolerance < rules.min_gain * unit:
        return False
    record.gain = max(best.gain, 0.0) / unit
    apply_split(work, best, record, ranks, tree.places, rules, tree.rows)
    return True


@inline
def _start_tree(
    work: Work, batch: Batch, rules: Rules, tree: int, all_records: Array, n_rows: int
) -> Tree:
    """Reset what the last tree left, make the weights integers, and start the root."""
    first, n = batch.starts[tree], batch.starts[tree + 1] - batch.starts[tree]
    rows, weights = at(batch.rows, first), at(batch.weights, tree * n_rows)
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
    min_weight = max(1, math.ceil(rules.min_leaf_share * tree_weight * (1 - 1e-13)))
    records, places = (
        all_records[2 * first :],
        at(batch.places, tree * batch.n_categorical * n_rows),
    )
    _start_node(records[0], batch.seeds[tree], 0, n, 0, 0, -math.inf, math.inf)
    return Tree(records, rows, weights, places, batch.n_columns, tree_weight, min_weight)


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
    work: Work, medians: Medians | None, source: Source, rules: Rules, tree: Tree, record: Any
) -> Node:
    """Make the node's entries. Its impurity is 0 if it is pure or may not be split."""
    targets, n_rows, min_weight = source.targets, source.ranks.n_rows, tree.min_weight
    n, n_channels, scale, impurity = record.stop - record.start, targets.n_targets, 1.0, 0.0
    if record.depth < rules.max_depth and n >= max(rules.min_split, 2 * rules.min_leaf):
        load_weights(work, source.row_weights, at(tree.rows, record.start), n)
        if work.totals[WEIGHT] < 2 * min_weight:
            pass
        elif medians is not None:
            impurity = load_medians(work, medians, targets, n_rows, n)
        elif targets.n_classes:
            n_channels, impurity = load_labels(work, targets, n, rules.criterion)
        else:
            n_channels, scale, impurity = load_values(work, targets, n_rows, n, rules.criterion)
    return Node(
        n_channels,
        targets.n_classes > 0,
        CHANNELS + (0 if targets.n_classes else n_channels),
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
