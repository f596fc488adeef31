"""The routes from entries to a table that holds, for each cut, the sums of what lies on its left.

Plane `p` of the table starts at `p * stride`. `base` holds, per plane, the sums of whatever lies
left of all these entries. Each route returns the stride.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.basics import padded
from bagkit._engine.entries import Node
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    lane_numbers,
    load,
    running_sum,
    spread,
    spread_last,
    store,
    total,
    where,
)
from bagkit._engine.layout import CHANNELS, COUNT, WEIGHT, WIDTH, Work
from bagkit._engine.memory import Pointer, at


class Run(NamedTuple):
    """Consecutive entries."""

    first: int
    n: int
    low: int  # the lowest and the highest key
    high: int


@inline
def tally_one_cut(work: Work, node: Node, run: Run, base: Pointer) -> int:
    """Sum the entries with the lowest key, a vector of entries at a time."""
    keys, labels = at(work.keys, run.first), at(work.labels, run.first)
    store(work.cuts, 0, where(lane_numbers() == 0, run.low, spread(np.int32(run.high))))
    for plane in range(CHANNELS + node.n_channels):
        if plane == COUNT and node.min_leaf == 1:
            continue
        is_class = node.labelled and plane >= CHANNELS
        amounts = at(work.fields, run.first + (WEIGHT if is_class else plane) * work.field)
        sums = spread(0)
        for i in range(0, run.n, WIDTH):
            counted = (load(keys, i) == run.low) & (lane_numbers() < run.n - i)
            if is_class:
                counted &= load(labels, i) == plane - CHANNELS
            sums += where(counted, load(amounts, i), 0)
        store(work.table, plane * WIDTH, base[plane] + total(sums))
    return WIDTH


@inline
def tally_pairs(work: Work, node: Node, run: Run, base: Pointer) -> int:
    """Compare every entry with every cut, a vector of cuts at a time. For few entries."""
    keys, labels = at(work.keys, run.first), at(work.labels, run.first)
    weights, table = at(work.fields, run.first), work.table
    every_key = run.high - run.low <= run.n  # then there are no more keys in range than entries
    stride = padded(run.high - run.low if every_key else run.n)
    for c in range(0, stride, WIDTH):
        if every_key:
            cuts = lane_numbers() + (run.low + c)
        else:
            cuts = where(lane_numbers() < run.n - c, load(keys, c), run.high)
        store(work.cuts, c, cuts)
        if node.labelled:
            sums = spread(base[WEIGHT])
            for plane in range(CHANNELS, CHANNELS + node.n_channels):
                store(table, plane * stride + c, base[plane])
            for i in range(run.n):
                left = where(cuts >= keys[i], spread(weights[i]), 0)
                cell = (CHANNELS + labels[i]) * stride + c
                store(table, cell, load(table, cell) + left)
                sums += left
            store(table, c, sums)
        for plane in range(COUNT if node.min_leaf > 1 else CHANNELS, node.n_fields):
            amounts = at(weights, plane * work.field)
            sums, weight_sums = spread(base[plane]), spread(base[WEIGHT])
            for i in range(run.n):  # the weights come almost free with another field
                is_left = cuts >= keys[i]
                sums = where(is_left, sums + amounts[i], sums)
                weight_sums = where(is_left, weight_sums + weights[i], weight_sums)
            store(table, plane * stride + c, sums)
            store(table, c, weight_sums)
    return stride


@inline
def bucket_origin(run: Run, shift: int) -> int:
    """Return the key at which cell 0 starts. Buckets begin with an empty one, to hold the base."""
    return run.low - (1 << shift) if shift else run.low


@inline
def tally_cells(work: Work, node: Node, run: Run, base: Pointer, shift: int) -> int:
    """Make a histogram with `2**shift` keys to a cell, and cut after each cell.

    With more than one key to a cell, the negative residuals of channel `k` are also summed by
    themselves, in the plane `n_channels` further on, for bounding the gain inside a cell.
    """
    keys, labels = at(work.keys, run.first), at(work.labels, run.first)
    weights, table, origin = at(work.fields, run.first), work.table, bucket_origin(run, shift)
    stride = padded(((run.high - origin) >> shift) + 1)
    n_planes = CHANNELS + node.n_channels
    to_negatives = node.n_channels * stride if shift and not node.labelled else 0
    for cell in range(0, n_planes * stride + to_negatives, WIDTH):
        store(table, cell, 0)

    if node.labelled:
        cells = at(table, CHANNELS * stride)
        for i in range(run.n):
            cells[labels[i] * stride + ((keys[i] - origin) >> shift)] += weights[i]
    for plane in range(CHANNELS, node.n_fields):
        cells, amounts = at(table, plane * stride), at(weights, plane * work.field)
        once = -1 if plane == CHANNELS else 0
        for i in range(run.n):
            cell, amount = (keys[i] - origin) >> shift, amounts[i]
            table[cell] += weights[i] & once
            cells[cell + (to_negatives & (amount >> 63))] += amount
    if node.min_leaf > 1:
        cells, counts = at(table, COUNT * stride), at(weights, COUNT * work.field)
        for i in range(run.n):
            cells[(keys[i] - origin) >> shift] += counts[i]
        _accumulate(cells, stride, base[COUNT], cells, False)

    if not node.labelled:
        _accumulate(table, stride, base[WEIGHT], table, False)
    for plane in range(CHANNELS, n_planes):
        cells = at(table, plane * stride)
        _accumulate(cells, stride, base[plane], table, node.labelled)
        if to_negatives:
            _accumulate(at(cells, to_negatives), stride, 0, cells, True)
    for c in range(0, stride, WIDTH):
        store(work.cuts, c, ((lane_numbers() + (c + 1)) << shift) + (origin - 1))
    return stride


@inline
def _accumulate(cells: Pointer, n: int, base: int, whole: Pointer, add_to_whole: bool) -> None:
    carry = spread(base)
    for c in range(0, n, WIDTH):
        sums = running_sum(load(cells, c))
        store(cells, c, sums + carry)
        if add_to_whole:
            store(whole, c, load(whole, c) + sums + carry)
        carry += spread_last(sums)
