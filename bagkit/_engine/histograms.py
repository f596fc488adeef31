"""The routes to a table of cuts that add the entries to cells, and then sum the cells in turn."""

from bagkit._engine.basics import padded
from bagkit._engine.entries import Node, scatter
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
    where,
    widen,
)
from bagkit._engine.layout import CHANNELS, COUNT, WEIGHT, WIDTH, Work
from bagkit._engine.memory import Pointer, at
from bagkit._engine.tally import Run, add_to

#: Neighbouring entries add to different copies of a crowded histogram, so as not to wait in line.
_COPIES = 4


@inline
def tally_keys(work: Work, node: Node, run: Run, low: Lanes, span: int, end: int) -> int:
    """Make a histogram for each of the nodes that lie apart, with a cell for each key."""
    for i in range(0, run.n, WIDTH):
        store(work.chosen, i, (load(work.keys, i) - low) * WIDTH + lane_numbers())
    for c in range(span):
        store(work.cuts, end + c * WIDTH, widen(low + c) + run.name)
    _tally_places(work, node, run, end, (span + 1) * WIDTH, 1, False)
    return end + span * WIDTH


@inline
def tally_cells(
    work: Work, node: Node, run: Run, low: int, high: int, end: int, shift: int, by_order: bool
) -> int:
    """Make a histogram with `2**shift` keys to a cell, and cut after each cell.

    With `by_order`, an entry's cell is instead the number of entries with a lower key.

    Cells of several keys are buckets. A cell before them holds the base and any keys just below
    `low`, and a cell after them any keys just above `high`.
    """
    keys, origin = at(work.keys, run.first), low - (1 << shift if shift else 0)
    n_cells = padded(run.n if by_order else ((high - origin) >> shift) + 1 + (shift > 0))
    n_planes = CHANNELS + node.n_channels
    crowded = _COPIES * n_cells <= min(work.max_cells, run.n // n_planes * _COPIES)
    n_copies = _COPIES if crowded else 1
    if by_order:
        _place_in_order(work, run, high, end)
    else:
        copy = (lane_numbers() & n_copies - 1) * n_cells
        for i in range(0, run.n, WIDTH):
            some = load(keys, i)
            own = (minimum(some, high) - origin >> shift) + copy
            store(work.chosen, i, where(some > high, own + 1, own))
        for c in range(0, n_cells, WIDTH):
            cuts = (widen(lane_numbers() + (c + 1)) << shift) + (origin - 1)
            store(work.cuts, end + c, minimum(cuts, high) + run.name)
    _tally_places(work, node, run, end, n_cells, n_copies, shift > 0)
    return end + n_cells


@inline
def _tally_places(
    work: Work, node: Node, run: Run, end: int, n_cells: int, n_copies: int, of_buckets: bool
) -> None:
    """Add each entry to its cell in `work.chosen`, and turn the cells into running sums.

    For bounding the gain inside buckets, a channel's negative residuals are also summed alone,
    `n_channels` planes on.
    """
    labels, places, apart = at(work.labels, run.first), work.chosen, node.apart
    weights, table, stride = at(work.fields, run.first), at(work.table, end), work.stride
    n_planes = CHANNELS + node.n_channels
    to_negatives = node.n_channels * stride if of_buckets and not node.labelled else 0
    for plane in range(n_planes + (node.n_channels if to_negatives else 0)):
        if plane != COUNT or node.min_leaf > 1:
            for c in range(0, n_cells * n_copies, WIDTH):
                store(table, plane * stride + c, 0)

    for plane in range(CHANNELS, node.n_fields):
        amounts, own = at(weights, plane * work.field), at(places, work.region * of_buckets)
        for i in range(0, run.n if of_buckets else 0, WIDTH):
            some = load(places, i)
            store(own, i, where(load(amounts, i) < 0, some + to_negatives, some))
        scatter(at(table, plane * stride), own, amounts, run.n)
    if node.min_leaf > 1:
        cells = at(table, COUNT * stride)
        scatter(cells, places, at(weights, COUNT * work.field), run.n)
        _accumulate(cells, n_cells, n_copies, run.base[COUNT], apart, cells, False)
    if node.labelled:
        for i in range(0, run.n, WIDTH):
            store(places, i, load(places, i) + (load(labels, i) + CHANNELS) * stride)
    scatter(table, places, weights, run.n)
    if not node.labelled:
        _accumulate(table, n_cells, n_copies, run.base[WEIGHT], apart, table, False)
    for plane in range(CHANNELS, n_planes):
        cells = at(table, plane * stride)
        _accumulate(cells, n_cells, n_copies, run.base[plane], apart, table, node.labelled)
        if to_negatives:
            _accumulate(at(cells, to_negatives), n_cells, n_copies, 0, apart, cells, True)


@inline
def _place_in_order(work: Work, run: Run, high: int, end: int) -> None:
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
        store(work.cuts, end + i, run.name + high)
    for i in range(run.n):
        work.cuts[end + places[i]] = run.name + keys[i]


@inline
def _accumulate(
    cells: Pointer,
    n: int,
    n_copies: int,
    base: int,
    apart: bool,
    whole: Pointer,
    add_to_whole: bool,
) -> None:
    """Turn a histogram into running sums."""
    carry = spread(base)
    for c in range(0, n, WIDTH):
        sums = load(cells, c)
        if n_copies == _COPIES:
            for copy in range(1, _COPIES):
                sums += load(cells, copy * n + c)
        sums = sums if apart else running_sum(sums)
        store(cells, c, sums + carry)
        if add_to_whole:
            add_to(whole, c, sums + carry)
        carry += sums if apart else spread_last(sums)
