"""Absolute error. A median is no sum, so these cuts are scored by a sweep instead of a table.

The node's entries are linked in the order of the target. Taking them out one by one moves the
median a step or two each time, and leaves the cost of every prefix.
"""

import numpy as np

from bagkit._engine.basics import padded, sort
from bagkit._engine.columns import replace_keys
from bagkit._engine.criteria import NO_GAIN, in_order
from bagkit._engine.cut import Best, choose_cut
from bagkit._engine.entries import Node
from bagkit._engine.jit import inline
from bagkit._engine.lanes import Lanes, any_of, item, load, maximum, spread, store, where
from bagkit._engine.layout import MISSING_LEFT, WEIGHT, WIDTH, Medians, Rules, Targets, Work
from bagkit._engine.memory import Pointer, at, integer
from bagkit._engine.tally import Run

_LOW_HALF = 2**32 - 1


@inline
def _sort_by_target(medians: Medians, ranks: Pointer, rows: Pointer, n: int) -> None:
    for i in range(n):
        medians.sorted[i] = integer(ranks[rows[i]]) << 32 | i
    sort(medians.sorted, n, medians.spare)


@inline
def median_of(
    medians: Medians, values: Pointer, first: int, pairs: Pointer, rows: Pointer, n: int
) -> float:
    """Return the weighted median of the target that starts at `first`, half way if it ties."""
    _sort_by_target(medians, at(medians.target_ranks, first), rows, n)
    half = 0.0
    for i in range(n):
        half += pairs[2 * rows[i]] / 2
    passed, lower = 0.0, np.nan
    for i in range(n):
        row = rows[medians.sorted[i] & _LOW_HALF]
        passed += pairs[2 * row]
        if lower != lower and passed >= half * (1 - 1e-12):
            lower = values[first + row]
        if passed > half * (1 + 1e-12):
            return (lower + values[first + row]) / 2
    return lower


@inline
def load_medians(work: Work, medians: Medians, targets: Targets, n_rows: int, n: int) -> float:
    """Order the node's entries by each target. Return its weighted impurity."""
    impurity = 0.0
    for target in range(targets.n_targets):
        first, values = target * work.region, at(targets.values, target * n_rows)
        _sort_by_target(medians, at(medians.target_ranks, target * n_rows), work.node_rows, n)
        passed = 0
        for place in range(1, n + 1):
            entry = medians.sorted[place - 1] & _LOW_HALF
            medians.places[first + entry] = place
            medians.weights[first + place] = work.fields[entry]
            medians.values[first + place] = values[work.node_rows[entry]]
            if 2 * passed < work.totals[WEIGHT]:
                work.offsets[target] = medians.values[first + place]
            passed += work.fields[entry]
        for place in range(first + 1, first + n + 1):
            medians.values[place] -= work.offsets[target]
            impurity += medians.weights[place] * abs(medians.values[place])
    return impurity


@inline
def _sweep(work: Work, medians: Medians, target: int, n: int, side: int) -> None:
    """Take the cost of the left side (0) or the right side (1) off the gain of each cut."""
    first, before, after = target * work.region, medians.before, medians.after
    weights, values = at(medians.weights, first), at(medians.values, first)
    weight, amount = work.totals[WEIGHT], 0.0
    for place in range(1, n + 1):
        before[place], after[place] = place - 1, place + 1
        amount += weights[place] * values[place]
    before[n + 1] = n

    median, weight_below, amount_below = 1, 0, 0.0
    for step in range(n - 1):
        cut = step if side else n - 2 - step
        place = medians.places[first + (medians.sorted[cut + 1 - side] & _LOW_HALF)]
        weight -= weights[place]
        amount -= weights[place] * values[place]
        weight_below -= weights[place] * (place < median)
        amount_below -= weights[place] * values[place] * (place < median)
        if place == median:
            median = after[place]
        after[before[place]], before[after[place]] = after[place], before[place]
        while 2 * weight_below >= weight:
            median = before[median]
            weight_below -= weights[median]
            amount_below -= weights[median] * values[median]
        while 2 * (weight_below + weights[median]) < weight:
            weight_below += weights[median]
            amount_below += weights[median] * values[median]
            median = after[median]
        work.gains[cut] -= amount - 2 * amount_below - values[median] * (weight - 2 * weight_below)
        upper = after[median] if 2 * (weight_below + weights[median]) == weight else median
        middle = (values[median] + values[upper]) / 2 + work.offsets[target]
        medians.middles[side * work.region + cut] = middle


@inline
def search_absolute(
    work: Work,
    medians: Medians,
    node: Node,
    run: Run,
    low: Lanes,
    cut: Lanes,
    high: Lanes,
    has_missing: bool,
    rules: Rules,
    direction: int,
    best: Best,
) -> Best:
    """Return the better of `best` and the cuts of the node's own entries.

    Missing values have the key `high + 1`. With random cuts, only `cut` parts the others.
    """
    if rules.random_cuts:
        low = cut
        for i in range(0, run.n, WIDTH):
            keys = load(work.keys, i)
            store(work.keys, i, where(keys <= cut, cut, maximum(keys, high)))
    for left in range(1 + has_missing):
        if left:
            replace_keys(work.keys, run.n, high + 1, low)
        best = _search(work, medians, node, run.n, run.name + left * MISSING_LEFT, direction, best)
    return best


@inline
def _search(
    work: Work, medians: Medians, node: Node, n: int, name: int, direction: int, best: Best
) -> Best:
    for i in range(n):
        medians.sorted[i] = integer(work.keys[i]) << 32 | i
    sort(medians.sorted, n, medians.spare)
    for cut in range(padded(n)):
        work.gains[cut] = item(node.impurity, 0) if cut < n - 1 else NO_GAIN
    for sweep in range(2 * node.n_channels):
        _sweep(work, medians, sweep >> 1, n, sweep & 1)

    top, left_weight = NO_GAIN, 0
    for cut in range(n - 1):
        key = medians.sorted[cut] >> 32
        work.cuts[cut] = name + key
        left_weight += work.fields[medians.sorted[cut] & _LOW_HALF]
        left, right = spread(medians.middles[cut]), spread(medians.middles[work.region + cut])
        if (
            key == medians.sorted[cut + 1] >> 32
            or min(cut + 1, n - 1 - cut) < node.min_leaf
            or min(left_weight, work.totals[WEIGHT] - left_weight) < item(node.min_weight, 0)
            or (direction != 0 and not any_of(in_order(node, direction, left, right)))
        ):
            work.gains[cut] = NO_GAIN
        top = max(top, work.gains[cut])
    return choose_cut(work, node, n, spread(top), best)
