"""Find a node's split: draw columns, and search each by the route that suits it."""

from typing import Any

import numpy as np

from bagkit._engine.absolute import search_absolute
from bagkit._engine.basics import below, fraction, mix
from bagkit._engine.cut import Best, no_best, score_queued, search_run
from bagkit._engine.entries import (
    Node,
    choose_listed,
    choose_uncommon,
    key_range,
    load_keys,
    lump,
    replace_key,
)
from bagkit._engine.jit import inline
from bagkit._engine.layout import (
    DRAW,
    MISSING,
    MISSING_LEFT,
    SMALL_NODE,
    SMALL_RANDOM_NODE,
    SQUARED,
    WIDTH,
    Medians,
    Ranks,
    Rules,
    Work,
)
from bagkit._engine.memory import Pointer, at, integer
from bagkit._engine.random_cuts import cut_at_random
from bagkit._engine.small import load_lane, tally_lanes
from bagkit._engine.tally import Run

_FEWEST_TO_LUMP = 32


@inline
def find_split(
    work: Work,
    medians: Medians | None,
    node: Node,
    record: Any,
    ranks: Ranks,
    places: Pointer,
    rules: Rules,
    n_columns: int,
) -> Best:
    """Try `n_tried` random columns, constant ones included, and more until one varies."""
    start, stop, n = record.start, record.stop, record.stop - record.start
    unconstrained = work.max_queued > 0 and medians is None
    # Any cut of two rows leaves pure leaves, so where all are allowed the first will do.
    any_will_do = n == 2 and unconstrained and node.min_weight == 1
    any_will_do &= node.labelled or node.criterion == SQUARED
    is_small = n <= (SMALL_RANDOM_NODE if rules.random_cuts else SMALL_NODE)
    in_lanes = is_small and unconstrained and not any_will_do

    best, n_drawn, n_lanes, any_varies, is_last = no_best(), 0, 0, False, False
    while not is_last:
        draw, bits = n_drawn, chance(record, n_drawn)
        other = work.swaps[draw] = draw + below(bits, n_columns - draw)
        c = work.drawn[draw] = work.order[other]
        work.order[other] = work.order[draw]
        n_drawn += 1

        column, varies = ranks.columns[c], False
        if (work.constant[2 * c] <= start) & (stop <= work.constant[2 * c + 1]):
            pass
        elif in_lanes and column.size:
            load_lane(work, ranks, column, places, n, n_lanes, rules.random_cuts)
            work.lane_names[n_lanes], work.lane_chances[n_lanes] = draw * DRAW, fraction(bits)
            n_lanes += 1
        else:
            run = _load_run(work, medians is None, node, ranks, column, places, start, n, draw)
            varies = run.low < run.high
            if not varies:
                work.constant[2 * c], work.constant[2 * c + 1] = start, stop
            elif any_will_do:
                key = run.low if run.low != MISSING else run.high
                best = Best(node.impurity, run.name + (key << rules.random_cuts), 0)
            else:
                best = _search_column(work, medians, node, ranks, column, rules, run, bits, best)

        if n_lanes == WIDTH or (n_lanes and n_drawn >= rules.n_tried):
            end = tally_lanes(work, node, n, n_lanes, rules.random_cuts, best.n_queued)
            varies |= end > best.n_queued
            best, n_lanes = Best(best.gain, best.name, end), 0
        any_varies |= varies
        is_last = n_drawn >= (rules.n_tried if any_varies else n_columns)
        if best.n_queued > (0 if is_last else work.max_queued):
            best = score_queued(work, node, best, 0)
        # No later column can improve on a perfect cut.
        is_last |= best.gain >= node.impurity - node.tolerance and best.n_queued + n_lanes == 0

    for draw in range(n_drawn - 1, -1, -1):  # a node's draws must depend on its seed alone
        work.order[work.swaps[draw]] = work.drawn[draw]
    return best


@inline
def _load_run(
    work: Work,
    may_lump: bool,
    node: Node,
    ranks: Ranks,
    column: Any,
    places: Pointer,
    start: int,
    n: int,
    draw: int,
) -> Run:
    if may_lump and column.n_listed < (n // 2 if column.size else 16 * n):
        n_chosen = choose_listed(work, ranks, column, start, n)
    else:
        low, high = load_keys(work, ranks, column, places, n)
        if not (may_lump and column.is_lumpy and n >= _FEWEST_TO_LUMP and low < high):
            return Run(0, n, low, high, work.no_base, draw * DRAW)
        n_chosen = choose_uncommon(work, column.common, n)
    n_entries, low, high = lump(work, node, column.common, n_chosen, n)
    return Run(work.region, n_entries, low, high, work.no_base, draw * DRAW)


@inline
def _search_column(
    work: Work,
    medians: Medians | None,
    node: Node,
    ranks: Ranks,
    column: Any,
    rules: Rules,
    run: Run,
    bits: np.uint64,
    best: Best,
) -> Best:
    keys, n, name = at(work.keys, run.first), run.n, run.name
    low, high, has_missing = run.low, run.high, run.low == MISSING
    if has_missing:
        low, high = key_range(keys, n, MISSING)
    if rules.random_cuts:
        cut = low
        if high - low > 1:
            cut, high = cut_at_random(ranks, column, keys, n, low, high, fraction(bits)), low + 1
        name += 2 * cut - low

    # Missing values go above all others and then, in a second pass, below them. Alone on the left
    # they repeat a cut of the first pass, which wins the tie, unless a constraint forbade it.
    lowest = low - (column.direction == 0 and not rules.random_cuts)
    for left in range(2 if has_missing and low < high else 1):
        if has_missing:
            replace_key(keys, n, high + 1 if left else MISSING, lowest if left else high + 1)
        missing = lowest - low if left else integer(has_missing)
        ends = low + min(missing, 0), high + max(missing, 0)
        one = Run(run.first, n, ends[0], ends[1], run.base, name + left * MISSING_LEFT)
        if medians is None:
            best = search_run(work, node, one, missing, column.direction, best)
        else:
            best = search_absolute(work, medians, node, one, column.direction, best)
    return best


@inline
def chance(record: Any, draw: int) -> np.uint64:
    """Return the random bits for one of a node's columns."""
    return mix(record.seed, draw + 2)  # the first two seed the children
