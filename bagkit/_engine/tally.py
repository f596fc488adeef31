"""The routes from entries to a table that holds, for each cut, the sums of what lies on its left.

Each route appends a run's cuts to the table at `end`, and returns the new end. The cuts of several
columns can then be scored in one go. `histograms` has further routes.
Plane `p` of the table starts at `p * work.stride`.
"""

from typing import NamedTuple

from bagkit._engine.basics import bit_length, padded
from bagkit._engine.entries import FEW_CLASSES, Node, sum_classes
from bagkit._engine.gathers import pick, pick_pairs, store_pairs
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    lane_numbers,
    load,
    narrow,
    pool_total,
    spread,
    store,
    where,
    widen,
)
from bagkit._engine.layout import CHANNELS, COUNT, MISSING_LEFT, WEIGHT, WIDTH, Work
from bagkit._engine.memory import Pointer, at
from bagkit._engine.sorting import sort_lanes

_NO_CUT_HERE = -(2**62)  # as a weight


class Run(NamedTuple):
    """Consecutive entries, to be cut by their keys."""

    first: int
    n: int
    base: Pointer  # per plane, the sum of whatever lies left of all of them
    name: int  # of the search; a cut is named by this plus the highest key on its left


@inline
def tally_cut(work: Work, node: Node, run: Run, cut: Lanes, end: int) -> int:
    """Sum the entries with a key up to `cut`: one cut for each node."""
    keys, labels = at(work.keys, run.first), at(work.labels, run.first)
    weights, cells, stride = at(work.fields, run.first), at(work.table, end), work.stride
    one_by_one = node.labelled and node.n_channels > FEW_CLASSES
    n_planes = CHANNELS + (0 if one_by_one else node.n_channels - node.labelled)
    for plane in range(COUNT if node.min_leaf > 1 else CHANNELS, n_planes):
        is_class = node.labelled and plane >= CHANNELS
        amounts = at(weights, 0 if is_class else plane * work.field)
        sums, weight_sums = spread(0), spread(0)
        for i in range(0, run.n, WIDTH):
            is_left = (load(keys, i) <= cut) & (lane_numbers() < run.n - i)
            weight_sums = where(is_left, weight_sums + load(weights, i), weight_sums)
            if is_class:
                is_left &= load(labels, i) == plane - CHANNELS
            sums = where(is_left, sums + load(amounts, i), sums)
        store(cells, plane * stride, pool_total(sums, node.apart) + run.base[plane])
        store(cells, WEIGHT, pool_total(weight_sums, node.apart) + run.base[WEIGHT])
    if one_by_one:
        for i in range(0, run.n, WIDTH):
            channels = where(load(keys, i) <= cut, load(labels, i), node.n_channels)
            store(work.chosen, i, channels * WIDTH + lane_numbers())
        sum_classes(work.class_sums, node.n_channels, work.chosen, weights, run.n, node.apart)
        store(cells, WEIGHT, 0)
        for k in range(node.n_channels):
            sums = load(work.class_sums, k * WIDTH) + run.base[CHANNELS + k]
            store(cells, (CHANNELS + k) * stride, sums)
            add_to(cells, WEIGHT, sums)
    elif node.labelled:  # the last class has the rest
        rest = load(cells, WEIGHT)
        for plane in range(CHANNELS, n_planes):
            rest -= load(cells, plane * stride)
        store(cells, n_planes * stride, rest)
    store(work.cuts, end, widen(cut) + run.name)
    return end + (WIDTH if node.apart else 1)


@inline
def note_missing(work: Work, node: Node, present: int) -> None:
    """Note the sums of the missing values, from a cut that has all others on its left."""
    for plane in range(CHANNELS + node.n_channels):
        rest = load(work.totals, plane * WIDTH) - load(work.table, plane * work.stride + present)
        store(work.missing, plane * WIDTH, rest)


@inline
def tally_missing_left(work: Work, node: Node, start: int, end: int, of_buckets: bool) -> int:
    """Repeat the cuts from `start` on, with the missing values on their left."""
    n_planes = CHANNELS + node.n_channels
    for plane in range(n_planes + (node.n_channels if of_buckets and not node.labelled else 0)):
        if plane != COUNT or node.min_leaf > 1:
            cells = at(work.table, plane * work.stride)
            missing = load(work.missing, plane * WIDTH) if plane < n_planes else spread(0)
            for c in range(start, end, WIDTH):
                store(cells, c + end - start, load(cells, c) + missing)
    for c in range(start, end, WIDTH):
        store(work.cuts, c + end - start, load(work.cuts, c) + MISSING_LEFT)
    return 2 * end - start


@inline
def tally_pairs(work: Work, node: Node, run: Run, low: int, high: int, end: int) -> int:
    """Compare every entry with every cut, a vector of cuts at a time. For few entries."""
    keys, labels = at(work.keys, run.first), at(work.labels, run.first)
    weights, base, stride = at(work.fields, run.first), run.base, work.stride
    every_key = high - low <= run.n  # there are fewer keys in range than entries
    n_cuts = high - low if every_key else run.n
    for c in range(0, n_cuts, WIDTH):
        cuts = lane_numbers() + (low + c) if every_key else load(keys, c)
        cuts, cells = where(lane_numbers() < n_cuts - c, cuts, high), at(work.table, end + c)
        store(work.cuts, end + c, widen(cuts) + run.name)
        if node.labelled and node.n_channels == 2:
            sums, seconds = spread(base[WEIGHT]), spread(base[CHANNELS + 1])
            for i in range(run.n):
                is_left = keys[i] <= cuts
                sums = where(is_left, sums + weights[i], sums)
                seconds = where(is_left & (spread(labels[i]) != 0), seconds + weights[i], seconds)
            store(cells, WEIGHT, sums)
            store(cells, CHANNELS * stride, sums - seconds)
            store(cells, (CHANNELS + 1) * stride, seconds)
        elif node.labelled:
            for plane in range(CHANNELS, CHANNELS + node.n_channels):
                store(cells, plane * stride, base[plane])
            sums = spread(base[WEIGHT])
            for i in range(run.n):
                left = where(keys[i] <= cuts, spread(weights[i]), 0)
                add_to(cells, (CHANNELS + labels[i]) * stride, left)
                sums += left
            store(cells, WEIGHT, sums)
        for plane in range(COUNT if node.min_leaf > 1 else CHANNELS, node.n_fields):
            amounts = at(weights, plane * work.field)
            sums, weight_sums = spread(base[plane]), spread(base[WEIGHT])
            for i in range(run.n):  # the weights come almost free with another field
                is_left = keys[i] <= cuts
                sums = where(is_left, sums + amounts[i], sums)
                weight_sums = where(is_left, weight_sums + weights[i], weight_sums)
            store(cells, plane * stride, sums)
            store(cells, WEIGHT, weight_sums)
    return end + padded(n_cuts)


@inline
def pair_up(work: Work, node: Node, n: int) -> None:
    """Put each entry's weight beside its label or first field, for `tally_sorted`."""
    for i in range(0, n, WIDTH):
        if node.labelled:
            second = widen(load(work.labels, i))
        else:
            second = load(work.fields, CHANNELS * work.field + i)
        store_pairs(work.pairs, i, load(work.fields, i), second)


@inline
def tally_sorted(work: Work, node: Node, run: Run, end: int) -> int:
    """Sort the entries of nodes that lie apart, and cut after each but the last."""
    order, cells, n_cuts = work.chosen, at(work.table, end), run.n - WIDTH
    row_bits = bit_length(work.most_small - 1.0)  # an entry's row rides below its key
    for i in range(0, run.n, WIDTH):
        store(order, i, load(work.keys, i) << row_bits | i >> 3)
    sort_lanes(order, run.n)
    places, cuts = at(order, work.region), at(work.cuts, end)
    for i in range(0, n_cuts, WIDTH):
        keys = load(order, i) >> row_bits
        store(places, i, (load(order, i) - (keys << row_bits)) * WIDTH + lane_numbers())
        store(cuts, i, widen(keys) + run.name)

    weights, labels = at(work.fields, work.region), at(work.labels, work.region)
    is_plain = not node.labelled or node.first_channel  # the pair has all of the first channel
    seconds = at(cells, (CHANNELS + node.labelled) * work.stride)
    weight_sums, sums = spread(0), spread(0)
    for i in range(0, n_cuts, WIDTH):
        some, others = pick_pairs(work.pairs, load(places, i))
        weight_sums += some
        is_cut = (load(order, i) ^ load(order, i + WIDTH)) >> row_bits != 0
        store(cells, i, where(is_cut, weight_sums, _NO_CUT_HERE))
        if is_plain:
            sums += where(others != 0, some, 0) if node.labelled else others
            store(seconds, i, sums)
        else:
            store(weights, i, some)
            store(labels, i, narrow(others))
    for plane in range(COUNT if node.min_leaf > 1 else CHANNELS + 1, node.n_fields):
        amounts, sums = at(work.fields, plane * work.field), spread(0)
        for i in range(0, 0 if plane == CHANNELS else n_cuts, WIDTH):
            sums += pick(amounts, load(places, i))
            store(cells, plane * work.stride + i, sums)
    for k in range(0 if is_plain else node.n_channels):
        sums = spread(0)
        for i in range(0, n_cuts, WIDTH):
            sums = where(load(labels, i) == k, sums + load(weights, i), sums)
            store(cells, (CHANNELS + k) * work.stride + i, sums)
    return end + n_cuts


@inline
def add_to(cells: Pointer, c: int, amounts: Lanes) -> None:
    store(cells, c, load(cells, c) + amounts)
