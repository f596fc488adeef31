"""Split small nodes a vector of them at a time, each in a lane of its own.

Most nodes are small, and by itself a node of few rows costs more in overhead than in sums. They
wait in a list for each size, and the largest go first, so that a group's lanes are about as long.
"""

import math
from typing import Any

import numpy as np

from bagkit._engine.cut import Best
from bagkit._engine.entries import Group, Node, Source
from bagkit._engine.examine import examine, may_split, start_child
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    any_of,
    item,
    lane_numbers,
    load,
    maximum,
    minimum,
    narrow,
    spread,
    to_floats,
    where,
)
from bagkit._engine.layout import KEY, NONE, WIDTH, Batch, Rules, Work
from bagkit._engine.partition import apply_splits
from bagkit._engine.split import split_small
from bagkit._typing import Array


@inline
def wait(work: Work, record: Any, index: int, n: int) -> None:
    """Put a node on the list for `n` rows. The list for 0 is never read."""
    record.next, work.waiting[n] = work.waiting[n], index


@inline
def finish_small(
    work: Work, source: Source, rules: Rules, batch: Batch, records: Array, n_records: int
) -> int:
    """Grow the waiting nodes to their leaves. Return the new number of records."""
    size = work.most_small
    while True:
        group = _take_group(work, records, size)
        if group.n_nodes == 0:
            return n_records
        size, node = group.n // WIDTH, examine(work, None, source, rules, batch, group)
        if not any_of(node.impurity > 0):
            continue
        best = split_small(work, group, node, source.ranks, batch, rules)
        n_splits = apply_splits(work, group, node, best, records, source.ranks, batch, rules)
        mixed = _mixed_sides(work, group, node, best)
        for i in range(n_splits):
            lane = work.chosen_lanes[i]
            record, sides = records[work.group[lane]], item(mixed, lane)
            record.is_split = True
            for side in range(2):  # to save a branch, a leaf is written too, and then dropped
                child = records[n_records]
                start_child(child, record, side)
                n = child.stop - child.start
                kept = may_split(rules, n, child.depth) & sides >> side & 1
                wait(work, child, n_records, n * kept)
                # The first side's number moves on to `left` when the second's comes.
                record.left, record.right = record.right, n_records if kept else NONE
                n_records += kept


@inline
def _take_group(work: Work, records: Array, most_rows: int) -> Group:
    """Take the largest waiting nodes, one for each lane."""
    size = most_rows
    while size > 1 and work.waiting[size] == NONE:
        size -= 1
    n, n_nodes = size * WIDTH, 0
    starts = sizes = trees = lane_numbers() * 0
    seeds = spread(np.uint64(0))
    while size > 1 and n_nodes < WIDTH:
        index = work.waiting[size]
        if index == NONE:
            size -= 1
            continue
        record, is_free = records[index], lane_numbers() >= n_nodes
        work.waiting[size], work.group[n_nodes] = record.next, index
        starts, trees = where(is_free, record.start, starts), where(is_free, record.tree, trees)
        sizes, seeds = where(is_free, size, sizes), where(is_free, record.seed, seeds)
        n_nodes += 1
    return Group(True, n_nodes, n, starts, sizes, sizes * WIDTH, trees, seeds)


@inline
def _mixed_sides(work: Work, group: Group, node: Node, best: Best) -> Lanes:
    """Return 1 for a left side whose targets differ, plus 2 for such a right side."""
    cut, mixed = narrow(best.name & KEY), group.sizes * 0
    for k in range(1 if node.labelled else node.n_channels):
        left_low = right_low = spread(math.inf)
        left_high = right_high = spread(-math.inf)
        for i in range(0, group.n, WIDTH):
            if node.labelled:
                some = to_floats(load(work.labels, i))
            else:
                some = load(work.values, k * work.region + i)
            is_left = load(work.keys, i) <= cut
            left_low = where(is_left, minimum(some, left_low), left_low)
            left_high = where(is_left, maximum(some, left_high), left_high)
            right_low = where(is_left, right_low, minimum(some, right_low))
            right_high = where(is_left, right_high, maximum(some, right_high))
        mixed = where(left_low < left_high, mixed | 1, mixed)
        mixed = where(right_low < right_high, mixed | 2, mixed)
    return mixed
