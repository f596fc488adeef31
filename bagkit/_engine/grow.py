"""Grow trees node by node.

A node's random draws come from its tree's seed and its path, never from the order of visits. So a
tree grown to some depth is the top of the same tree grown deeper.
"""

import math

from bagkit._engine.entries import FULL_SCALE, Source, whole_group
from bagkit._engine.examine import examine, may_split, start_child
from bagkit._engine.heap import pop, push
from bagkit._engine.jit import inline, kernel_as_written
from bagkit._engine.lanes import any_of
from bagkit._engine.layout import Batch, Medians, Ranks, Rules, Targets, Work
from bagkit._engine.leaves import bounds_of, centre
from bagkit._engine.memory import at, raw
from bagkit._engine.nearby import Nearby, is_worth_copying, move_in, move_out
from bagkit._engine.partition import apply_splits
from bagkit._engine.small import finish_small, wait
from bagkit._engine.split import split_large
from bagkit._typing import Array

#: Rows in small nodes: enough to fill the lanes, and few enough to stay in the cache.
_MOST_WAITING = 2**13


@kernel_as_written
def grow_trees(
    ranks_: Ranks,
    targets_: Targets,
    rules: Rules,
    batch_: Batch,
    work_: Work,
    nearby_: Nearby,
    medians_: Medians | None,
    records: Array,
) -> int:
    """Grow the batch's trees, and return the number of records written.

    Large nodes are split depth first. Small ones wait, across trees, until there are many.
    `level` counts the nearby copies that the node at hand lies within.
    """
    ranks, targets, batch, work = raw(ranks_), raw(targets_), raw(batch_), raw(work_)
    nearby, medians = raw(nearby_), raw(medians_)
    whole = source = Source(ranks, targets, batch.pairs, ranks.n_rows)
    n_records, n_waiting, level = batch.n_trees, 0, 0
    for tree in range(batch.n_trees):
        _start_tree(work, batch, tree, records, ranks.n_rows)
        work.pending[0], n_pending, n_ranked, n_leaves = tree, 1, 0, 1
        while True:
            index = work.pending[max(n_pending - 1, 0)]
            record, n = records[index], records[index].stop - records[index].start
            copied = records[nearby.nodes[level - 1] if level else index]
            exits = level > 0 and (n_pending == 0 or record.start >= copied.stop)
            enters = n_pending > 0 and is_worth_copying(nearby, level, rules, record)
            is_done = n_pending == 0 and tree == batch.n_trees - 1
            # Waiting nodes are read from the source at hand, so they finish before it changes.
            if n_waiting > (0 if exits or enters or is_done else _MOST_WAITING):
                n_records = finish_small(work, source, rules, batch, records, n_records)
                n_waiting = 0
            if exits:
                move_out(nearby, batch, copied)
                level -= 1
                source = source if level else whole
                continue
            if enters:
                source = move_in(work, nearby, level, source, batch, record)
                nearby.nodes[level] = index
                level += 1

            if n_pending:
                n_pending -= 1
                if not may_split(rules, n, record.depth):
                    continue
                if n <= work.most_small:
                    wait(work, record, index, n)
                    n_waiting += n
                    continue
                if not _split_large(work, medians, source, rules, batch, records, index):
                    continue
                if work.tracks_positions and level == 0:
                    for i in range(record.start, record.stop):
                        work.positions[batch.rows[i]] = i
                if rules.max_leaves:  # best first: it waits until no other split gains more
                    push(work.heap, n_ranked, index, records)
                    n_ranked += 1
                    continue
            elif n_ranked and n_leaves < rules.max_leaves:
                n_ranked -= 1
                index = pop(work.heap, n_ranked, records)
            else:
                break
            _add_children(records, index, n_records, medians, ranks, targets, batch)
            work.pending[n_pending], work.pending[n_pending + 1] = n_records + 1, n_records
            n_pending, n_leaves, n_records = n_pending + 2, n_leaves + 1, n_records + 2
    return n_records


@inline
def _split_large(
    work: Work,
    medians: Medians | None,
    source: Source,
    rules: Rules,
    batch: Batch,
    records: Array,
    index: int,
) -> bool:
    """Split a node, if it is worth it, and return whether it was."""
    record, work.group[0] = records[index], index
    group = whole_group(record)
    node = examine(work, medians, source, rules, batch, group)
    if not any_of(node.impurity > 0):
        return False
    best = split_large(work, medians, node, record, source.ranks, batch, rules)
    return apply_splits(work, group, node, best, records, source.ranks, batch, rules) > 0


@inline
def _start_tree(work: Work, batch: Batch, tree: int, records: Array, n_rows: int) -> None:
    """Find the scale that makes the weights integers, and start the root."""
    start, stop, rows = batch.starts[tree], batch.starts[tree + 1], batch.rows
    pairs = at(batch.pairs, 2 * tree * n_rows)
    if work.tracks_positions:
        for row in range(n_rows):
            work.positions[row] = -1
        for i in range(start, stop):
            work.positions[rows[i]] = i
    whole, scale, tree_weight = 0.0, FULL_SCALE, 0
    for i in range(start, stop):
        whole += pairs[2 * rows[i]]
    while whole * scale > FULL_SCALE:  # a power of two, so that whole weights stay exact
        scale /= 2
    while whole * scale <= FULL_SCALE / 2:
        scale *= 2
    for i in range(start, stop):
        tree_weight += max(int(pairs[2 * rows[i]] * scale), 1)
    work.weight_scales[tree], work.tree_weights[tree], root = scale, tree_weight, records[tree]
    root.seed, root.start, root.stop, root.depth = batch.seeds[tree], start, stop, 0
    root.tree, root.is_split = tree, False
    if batch.is_bounded:
        batch.bounds[2 * tree], batch.bounds[2 * tree + 1] = -math.inf, math.inf


@inline
def _add_children(
    records: Array,
    index: int,
    left: int,
    medians: Medians | None,
    ranks: Ranks,
    targets: Targets,
    batch: Batch,
) -> None:
    """Start a split node's children at records `left` and `left + 1`, with their bounds."""
    record = records[index]
    record.is_split, record.left, record.right = True, left, left + 1
    direction, between = ranks.columns[record.column].direction, 0.0
    floor, ceiling = bounds_of(batch, index)
    pairs = at(batch.pairs, 2 * record.tree * ranks.n_rows)
    for side in range(2):
        child = records[left + side]
        start_child(child, record, side)
        if batch.is_bounded:
            batch.bounds[2 * (left + side)], batch.bounds[2 * (left + side) + 1] = floor, ceiling
        if direction:
            rows, n = at(batch.rows, child.start), child.stop - child.start
            between += centre(targets, medians, 0, pairs, rows, n)[0] / 2
    if direction:  # all values on one side stay below all on the other
        between = min(max(between, floor), ceiling)
        batch.bounds[2 * (left + (direction < 0)) + 1] = between
        batch.bounds[2 * (left + (direction > 0))] = between
