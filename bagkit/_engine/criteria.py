"""Score a table of cuts, and bound the gain of the cuts between them.

A cut's gain is a sum over channels. Let a channel have mean m in the node, and let the left side,
of weight l, hold L of it, and the right side, of weight r, hold R. With e = L - m l:

    SQUARED          e² / l + e² / r
    LOG, POISSON     L log(L / (m l)) + R log(R / (m r))

Both are convex in (l, L), so over a polygon they peak at a corner.
"""

import math

from bagkit._engine.entries import Node
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    spread,
    store,
    to_floats,
    view_floats,
    view_integers,
    where,
)
from bagkit._engine.layout import CHANNELS, COUNT, POISSON, SQUARED, WEIGHT, WIDTH, Work
from bagkit._engine.memory import at

NO_GAIN = -math.inf
_LOG_2 = math.log(2)
_ROUNDING = 1e-12  # a Poisson child with less than this share of the sum has none


@inline
def _log_ratio(a: Lanes, b: Lanes) -> Lanes:
    """Return log(a / b) for positive lanes, by the series for 2 atanh((a - b) / (a + b))."""
    exponent = (view_integers(a) - view_integers(b) + (1 << 51)) >> 52
    near = view_floats(view_integers(a) - (exponent << 52))
    z = (near - b) / (near + b)
    series = spread(0.0)
    for power in range(19, 0, -2):
        series = series * (z * z) + 2.0 / power
    return series * z + to_floats(exponent) * _LOG_2


@inline
def _log_gain(left: Lanes, right: Lanes, excess: Lanes, mean: float) -> Lanes:
    even_left, even_right = maximum(left * mean, 1e-200), maximum(right * mean, 1e-200)
    on_left, on_right = maximum(even_left + excess, 1e-200), maximum(even_right - excess, 1e-200)
    return on_left * _log_ratio(on_left, even_left) + on_right * _log_ratio(on_right, even_right)


@inline
def _first_channel(node: Node) -> int:
    """Two classes have the same squared gain, so the second can stand for both."""
    return int(node.labelled and node.n_channels == 2 and node.criterion == SQUARED)


@inline
def in_order(node: Node, direction: int, left: Lanes, right: Lanes) -> Lanes:
    """Return whether children with these values keep to a monotonic constraint."""
    return (
        ((right - left) * direction >= 0)
        & (minimum(left, right) >= node.floor)
        & (maximum(left, right) <= node.ceiling)
    )


@inline
def score_cuts(work: Work, node: Node, n_cuts: int, direction: int) -> float:
    """Write the gain of each cut in the table, NO_GAIN if it isn't allowed. Return the best."""
    table, first, weight = work.table, _first_channel(node), work.totals[WEIGHT]
    stride, best = work.stride, spread(NO_GAIN)
    for c in range(0, n_cuts, WIDTH):
        left_weight = load(table, c)
        allowed = minimum(left_weight, weight - left_weight) >= node.min_weight
        if node.min_leaf > 1:
            count = load(table, COUNT * stride + c)
            allowed &= minimum(count, work.totals[COUNT] - count) >= node.min_leaf

        left, right = to_floats(left_weight), to_floats(weight - left_weight)
        gains = spread(0.0)
        for k in range(first, node.n_channels):
            excess = to_floats(load(table, (CHANNELS + k) * stride + c)) - left * work.means[k]
            if node.criterion == SQUARED:
                gains += excess * excess
            else:
                mean = work.means[k] + work.offsets[k]
                gains += _log_gain(left, right, excess, mean)
                if node.criterion == POISSON:
                    least = minimum(left * mean + excess, right * mean - excess)
                    allowed &= least > _ROUNDING * mean * weight
        if node.criterion == SQUARED:
            gains *= (1.0 + first) * weight / (left * right)

        if direction:  # the last channel is the only target, or the second of two classes
            k = node.n_channels - 1
            sums = load(table, (CHANNELS + k) * stride + c)
            on_left = to_floats(sums) / left + work.offsets[k]
            on_right = to_floats(work.totals[CHANNELS + k] - sums) / right + work.offsets[k]
            allowed &= in_order(node, direction, on_left, on_right)
        gains = where(allowed, gains, NO_GAIN)
        store(work.gains, c, gains)
        best = maximum(gains, best)
    return largest(best)


@inline
def bound_buckets(work: Work, node: Node, first_cut: int, end: int, last_name: int) -> float:
    """Write, at `c`, the most that any cut between cuts `c` and `c + 1` could gain. Return the top.

    A path through a bucket's entries rises no faster than the node's highest residual and by no
    more than the bucket's positive sum, and likewise downwards. That confines it to a hexagon, or
    to a parallelogram for a class, whose entries have only two slopes.
    """
    table, first, weight = work.table, _first_channel(node), float(work.totals[WEIGHT])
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
                rise = up * (1 / max(work.highest[k], 1e-200))
                fall = down * (1 / min(work.lowest[k], -1e-200))
            peak = spread(0.0)
            for corner in range(4 if node.labelled else 6):
                if corner < 2:
                    left, held = (start, before) if corner == 0 else (stop, after)
                elif corner < 4:
                    left = start + rise if corner == 2 else stop - rise
                    held = before + (up if corner == 2 else down)
                else:
                    left = stop - fall if corner == 4 else start + fall
                    held = before + (up if corner == 4 else down)
                excess = held - left * work.means[k]
                left, right = maximum(left, 1.0), maximum(weight - left, 1.0)
                if node.criterion == SQUARED:
                    gain = excess * excess / (left * right)
                else:
                    gain = _log_gain(left, right, excess, work.means[k] + work.offsets[k])
                peak = maximum(gain, peak)
            bounds += peak
        if node.criterion == SQUARED:
            bounds *= (1.0 + first) * weight
        # Some hold no cut: empty ones, those past the last key, and those too near either end.
        is_bucket = (load(table, c + 1) > load(table, c)) & (lane_numbers() < end - 1 - c)
        is_bucket &= load(work.cuts, c) < last_name
        if node.min_leaf > 1:
            counts = at(table, COUNT * stride + c)
            is_bucket &= (
                minimum(load(counts, 1), work.totals[COUNT] - load(counts, 0)) > node.min_leaf
            )
        bounds = where(is_bucket, bounds, NO_GAIN)
        store(work.gains, c, bounds)
        top = maximum(bounds, top)
    return largest(top)
