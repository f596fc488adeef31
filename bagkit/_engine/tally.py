"""The routes from entries to a table that holds, for each cut, the sums of what lies on its left.

Each route appends a run's cuts to the table at `end`, and returns the new end. The cuts of several
columns can then be scored in one go. Plane `p` of the table starts at `p * work.stride`.
"""

from typing import NamedTuple

from bagkit._engine.basics import padded
from bagkit._engine.entries import Node
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    lane_numbers,
    load,
    minimum,
    running_sum,
    spread,
    spread_last,
    store,
    total,
    where,
    widen,
)
from bagkit._engine.layout import CHANNELS, COUNT, WEIGHT, WIDTH, Work
from bagkit._engine.memory import Pointer, at

#: Neighbouring entries add to different copies of a crowded histogram, so as not to wait in line.
_COPIES = 4


class Run(NamedTuple):
    """Consecutive entries, to be cut by their keys."""

    first: int
    n: int
    low: int  # the lowest and the highest key
    high: int
    base: Pointer  # per plane, the sum of whatever lies left of all of them
    name: int  # of the search; a cut is named by this plus the highest key on its left


@inline
def tally_one_cut(work: Work, node: Node, run: Run, end: int) -> int:
    """Sum the entries with the lowest key, a vector of entries at a time."""
    keys, labels = at(work.keys, run.first), at(work.labels, run.first)
    weights, cell = at(work.fields, run.first), at(work.table, end)
    for plane in range(COUNT if node.min_leaf > 1 else CHANNELS, CHANNELS + node.n_channels):
        is_class = node.labelled and plane >= CHANNELS
        amounts = at(weights, 0 if is_class else plane * work.field)
        sums, weight_sums = spread(0), spread(0)
        for i in range(0, run.n, WIDTH):
            counted = (load(keys, i) == run.low) & (lane_numbers() < run.n - i)
            weight_sums += where(counted, load(weights, i), 0)
            if is_class:
                counted &= load(labels, i) == plane - CHANNELS
            sums += where(counted, load(amounts, i), 0)
        cell[plane * work.stride] = run.base[plane] + total(sums)
        cell[WEIGHT] = run.base[WEIGHT] + total(weight_sums)
    work.cuts[end] = run.name + run.low
    return end + 1


@inline
def tally_pairs(work: Work, node: Node, run: Run, end: int) -> int:
    """Compare every entry with every cut, a vector of cuts at a time. For few entries."""
    keys = at(work.keys, run.first)
    every_key = run.high - run.low <= run.n  # there are fewer keys in range than entries
    n_cuts = run.high - run.low if every_key else run.n
    for c in range(0, n_cuts, WIDTH):
        cuts = lane_numbers() + (run.low + c) if every_key else load(keys, c)
        cuts = where(lane_numbers() < n_cuts - c, cuts, run.high)
        store(work.cuts, end + c, widen(cuts) + run.name)
        sum_left(work, node, run.first, run.n, run.base, keys, False, cuts, end + c)
    return end + padded(n_cuts)


@inline
def sum_left(
    work: Work,
    node: Node,
    first: int,
    n: int,
    base: Pointer,
    keys: Pointer,
    by_lane: bool,
    cuts: Lanes,
    c: int,
) -> None:
    """Fill the table at `c` for a vector of cuts. With `by_lane`, each has keys of its own."""
    labels, weights = at(work.labels, first), at(work.fields, first)
    cells, stride = at(work.table, c), work.stride
    if node.labelled and node.n_channels == 2:
        sums, seconds = spread(base[WEIGHT]), spread(base[CHANNELS + 1])
        for i in range(n):
            is_left = _key(keys, i, by_lane) <= cuts
            sums = where(is_left, sums + weights[i], sums)
            seconds = where(is_left & (spread(labels[i]) != 0), seconds + weights[i], seconds)
        store(cells, WEIGHT, sums)
        store(cells, CHANNELS * stride, sums - seconds)
        store(cells, (CHANNELS + 1) * stride, seconds)
    elif node.labelled:
        for plane in range(CHANNELS, CHANNELS + node.n_channels):
            store(cells, plane * stride, base[plane])
        sums = spread(base[WEIGHT])
        for i in range(n):
            left = where(_key(keys, i, by_lane) <= cuts, spread(weights[i]), 0)
            _add(cells, (CHANNELS + labels[i]) * stride, left)
            sums += left
        store(cells, WEIGHT, sums)
    for plane in range(COUNT if node.min_leaf > 1 else CHANNELS, node.n_fields):
        amounts = at(weights, plane * work.field)
        sums, weight_sums = spread(base[plane]), spread(base[WEIGHT])
        for i in range(n):  # the weights come almost free with another field
            is_left = _key(keys, i, by_lane) <= cuts
            sums = where(is_left, sums + amounts[i], sums)
            weight_sums = where(is_left, weight_sums + weights[i], weight_sums)
        store(cells, plane * stride, sums)
        store(cells, WEIGHT, weight_sums)


@inline
def _key(keys: Pointer, entry: int, by_lane: bool) -> Lanes:
    return load(keys, entry * WIDTH) if by_lane else spread(keys[entry])


@inline
def tally_cells(work: Work, node: Node, run: Run, end: int, shift: int, by_order: bool) -> int:
    """Make a histogram with `2**shift` keys to a cell, and cut after each cell.

    With `by_order`, an entry's cell is instead the number of entries with a lower key.

    Cells of several keys are buckets. A cell before them holds the base and any keys just below
    the run's range, and a cell after them any keys just above it. For bounding the gain inside
    buckets, a channel's negative residuals are also summed alone, `n_channels` planes on.
    """
    keys, labels = at(work.keys, run.first), at(work.labels, run.first)
    weights, table, stride = at(work.fields, run.first), at(work.table, end), work.stride
    origin = run.low - (1 << shift if shift else 0)
    n_cells = padded(run.n if by_order else ((run.high - origin) >> shift) + 1 + (shift > 0))
    n_planes = CHANNELS + node.n_channels
    crowded = _COPIES * n_cells <= min(work.max_cells, run.n // n_planes * _COPIES)
    n_copies, places = _COPIES if crowded else 1, work.chosen
    to_negatives = node.n_channels * stride if shift and not node.labelled else 0
    for plane in range(n_planes + (node.n_channels if to_negatives else 0)):
        for c in range(0, n_cells * n_copies, WIDTH):
            store(table, plane * stride + c, 0)
    if by_order:
        _place_in_order(work, run, end)
    else:
        copy = (lane_numbers() & n_copies - 1) * n_cells
        for i in range(0, run.n, WIDTH):
            some = load(keys, i)
            own = (minimum(some, run.high) - origin >> shift) + copy
            store(places, i, where(some > run.high, own + 1, own))
        for c in range(0, n_cells, WIDTH):
            cuts = (widen(lane_numbers() + (c + 1)) << shift) + (origin - 1)
            store(work.cuts, end + c, minimum(cuts, run.high) + run.name)

    for plane in range(CHANNELS, node.n_fields):
        cells, amounts = at(table, plane * stride), at(weights, plane * work.field)
        for i in range(run.n):
            place, amount = places[i], amounts[i]
            if plane == CHANNELS:
                table[place] += weights[i]
            cells[place + (to_negatives & amount >> 63)] += amount
    if node.min_leaf > 1:
        cells = at(table, COUNT * stride)
        _scatter(cells, places, at(weights, COUNT * work.field), run.n)
        _accumulate(cells, n_cells, n_copies, run.base[COUNT], cells, False)
    if node.labelled:
        for i in range(0, run.n, WIDTH):
            store(places, i, load(places, i) + (load(labels, i) + CHANNELS) * stride)
        _scatter(table, places, weights, run.n)
    else:
        _accumulate(table, n_cells, n_copies, run.base[WEIGHT], table, False)
    for plane in range(CHANNELS, n_planes):
        cells = at(table, plane * stride)
        _accumulate(cells, n_cells, n_copies, run.base[plane], table, node.labelled)
        if to_negatives:
            _accumulate(at(cells, to_negatives), n_cells, n_copies, 0, cells, True)
    return end + n_cells


@inline
def _place_in_order(work: Work, run: Run, end: int) -> None:
    keys, places = at(work.keys, run.first), work.chosen
    for i in range(0, run.n, 4 * WIDTH):
        a, b = load(keys, i), load(keys, i + WIDTH)
        c, d = load(keys, i + 2 * WIDTH), load(keys, i + 3 * WIDTH)
        below_a = below_b = below_c = below_d = lane_numbers() * 0
        for j in range(run.n):
            below_a = where(a > keys[j], below_a + 1, below_a)
            below_b = where(b > keys[j], below_b + 1, below_b)
            below_c = where(c > keys[j], below_c + 1, below_c)
            below_d = where(d > keys[j], below_d + 1, below_d)
        store(places, i, below_a)
        store(places, i + WIDTH, below_b)
        store(places, i + 2 * WIDTH, below_c)
        store(places, i + 3 * WIDTH, below_d)
    # A cell that ties leave empty repeats the cut before it, and loses to it by its higher name.
    for i in range(0, run.n, WIDTH):
        store(work.cuts, end + i, run.name + run.high)
    for i in range(run.n):
        work.cuts[end + places[i]] = run.name + keys[i]


@inline
def _add(cells: Pointer, c: int, amounts: Lanes) -> None:
    store(cells, c, load(cells, c) + amounts)


@inline
def _scatter(cells: Pointer, places: Pointer, amounts: Pointer, n: int) -> None:
    for i in range(n):
        cells[places[i]] += amounts[i]


@inline
def _accumulate(
    cells: Pointer, n: int, n_copies: int, base: int, whole: Pointer, add_to_whole: bool
) -> None:
    """Turn a histogram into running sums."""
    carry = spread(base)
    for c in range(0, n, WIDTH):
        sums = load(cells, c)
        if n_copies == _COPIES:
            for copy in range(1, _COPIES):
                sums += load(cells, copy * n + c)
        sums = running_sum(sums)
        store(cells, c, sums + carry)
        if add_to_whole:
            _add(whole, c, sums + carry)
        carry += spread_last(sums)
