"""Score a table of cuts, and bound the gain of the cuts between them.

A cut's gain is a sum over channels. Let a channel have mean m in the node, and let the left side,
of weight l, hold L of it, and the right side, of weight r, hold R. With e = L - m l:

    SQUARED          e² / l + e² / r
    LOG, POISSON     L log(L / (m l)) + R log(R / (m r))

Both are convex in (l, L), so over a polygon they peak at a corner.
"""

import math

from bagkit._engine.basics import log_ratio
from bagkit._engine.entries import Node
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    pool_largest,
    spread,
    store,
    to_floats,
    where,
)
from bagkit._engine.layout import CHANNELS, COUNT, KEY, POISSON, SQUARED, WEIGHT, WIDTH, Work
from bagkit._engine.memory import at

NO_GAIN = -math.inf
_ROUNDING = 1e-12  # a Poisson child with less than this share of the sum has none


@inline
def _log_gain(left: Lanes, right: Lanes, excess: Lanes, mean: Lanes) -> Lanes:
    even_left, even_right = maximum(left * mean, 1e-200), maximum(right * mean, 1e-200)
    on_left, on_right = maximum(even_left + excess, 1e-200), maximum(even_right - excess, 1e-200)
    return on_left * log_ratio(on_left, even_left) + on_right * log_ratio(on_right, even_right)


@inline
def in_order(node: Node, direction: int, left: Lanes, right: Lanes) -> Lanes:
    """Return whether children with these values keep to a monotonic constraint."""
    return (
        ((right - left) * direction >= 0)
        & (minimum(left, right) >= node.floor)
        & (maximum(left, right) <= node.ceiling)
    )


@inline
def score_cuts(work: Work, node: Node, n_cuts: int, direction: int) -> Lanes:
    """Write the gain of each cut in the table, NO_GAIN if it isn't allowed. Return the best."""
    table, first, weight = work.table, node.first_channel, load(work.totals, WEIGHT)
    stride, best = work.stride, spread(NO_GAIN)
    for c in range(0, n_cuts, WIDTH):
        left_weight = load(table, c)
        allowed = minimum(left_weight, weight - left_weight) >= node.min_weight
        if node.min_leaf > 1:
            count = load(table, COUNT * stride + c)
            allowed &= minimum(count, load(work.totals, COUNT * WIDTH) - count) >= node.min_leaf

        left, right = to_floats(left_weight), to_floats(weight - left_weight)
        gains = spread(0.0)
        for k in range(first, node.n_channels):
            mean = load(work.means, k * WIDTH)
            excess = to_floats(load(table, (CHANNELS + k) * stride + c)) - left * mean
            if node.criterion == SQUARED:
                gains += excess * excess
            else:
                mean += load(work.offsets, k * WIDTH)
                gains += _log_gain(left, right, excess, mean)
                if node.criterion == POISSON:
                    least = minimum(left * mean + excess, right * mean - excess)
                    allowed &= least > _ROUNDING * mean * (left + right)
        if node.criterion == SQUARED:
            gains *= (1.0 + first) * to_floats(weight) / (left * right)

        if direction:  # the last channel is the only target, or the second of two classes
            k = node.n_channels - 1
            sums = load(table, (CHANNELS + k) * stride + c)
            rest, offset = load(work.totals, (CHANNELS + k) * WIDTH) - sums, work.offsets[k * WIDTH]
            on_left, on_right = to_floats(sums) / left + offset, to_floats(rest) / right + offset
            allowed &= in_order(node, direction, on_left, on_right)
        gains = where(allowed, gains, NO_GAIN)
        store(work.gains, c, gains)
        best = maximum(gains, best)
    return pool_largest(best, node.apart)


@inline
def bound_buckets(work: Work, node: Node, first_cut: int, end: int, last_key: int) -> float:
    """Write, at `c`, the most that any cut between cuts `c` and `c + 1` could gain. Return the top.

    A path through a bucket's entries rises no faster than the node's highest residual and by no
    more than the bucket's positive sum, and likewise downwards. That confines it to a hexagon, or
    to a parallelogram for a class, whose entries have only two slopes.
    """
    table, first, weight = work.table, node.first_channel, float(work.totals[WEIGHT])
    stride, top = work.stride, spread(NO_GAIN)
    for c in range(first_cut, end, WIDTH):
        start, stop = to_floats(load(table, c)), to_floats(load(table, c + 1))
        bounds = spread(0.0)
        for k in range(first, node.n_channels):
            cell = (CHANNELS + k) * stride + c
            before, after = to_floats(load(table, cell)), to_floats(load(table, cell + 1))
            if node.labelled:
                down = fall = spread(0.0)
                up = rise = after - before
            else:
                cell += node.n_channels * stride
                down = to_floats(load(table, cell + 1) - load(table, cell))
                up = after - before - down
                rise = up * (1 / max(work.highest[k * WIDTH], 1e-200))
                fall = down * (1 / min(work.lowest[k * WIDTH], -1e-200))
            peak, mean = spread(0.0), load(work.means, k * WIDTH)
            for corner in range(4 if node.labelled else 6):
                if corner < 2:
                    left, held = (start, before) if corner == 0 else (stop, after)
                elif corner < 4:
                    left = start + rise if corner == 2 else stop - rise
                    held = before + (up if corner == 2 else down)
                else:
                    left = stop - fall if corner == 4 else start + fall
                    held = before + (up if corner == 4 else down)
                excess = held - left * mean
                left, right = maximum(left, 1.0), maximum(weight - left, 1.0)
                if node.criterion == SQUARED:
                    gain = excess * excess / (left * right)
                else:
                    gain = _log_gain(left, right, excess, mean + work.offsets[k * WIDTH])
                peak = maximum(gain, peak)
            bounds += peak
        if node.criterion == SQUARED:
            bounds *= (1.0 + first) * weight
        # Some hold no cut: empty ones, those past the last key, and those too near either end.
        is_bucket = (load(table, c + 1) > load(table, c)) & (lane_numbers() < end - 1 - c)
        is_bucket &= load(work.cuts, c) & KEY < last_key
        if node.min_leaf > 1:
            counts = at(table, COUNT * stride + c)
            most_left, most_right = load(counts, 1), work.totals[COUNT * WIDTH] - load(counts, 0)
            is_bucket &= minimum(most_left, most_right) > node.min_leaf
        bounds = where(is_bucket, bounds, NO_GAIN)
        store(work.gains, c, bounds)
        top = maximum(bounds, top)
    return largest(top)
