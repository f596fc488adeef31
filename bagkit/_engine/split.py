"""Find nodes' splits: draw columns, and search each by the route that suits it.

A node tries `n_tried` random columns, constant ones included, and more until one varies.
"""

from typing import Any, NamedTuple

import numpy as np

from bagkit._engine.absolute import search_absolute
from bagkit._engine.basics import below, fraction, fractions, mix
from bagkit._engine.columns import (
    choose_listed,
    choose_uncommon,
    key_range,
    load_keys,
    load_lanes,
    lump,
    places_of,
    replace_keys,
)
from bagkit._engine.cut import Best, no_best, score_queued, search_run
from bagkit._engine.entries import Group, Node
from bagkit._engine.gathers import pick, pick_field
from bagkit._engine.histograms import tally_keys
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    any_of,
    item,
    lane_numbers,
    largest,
    load,
    narrow,
    spread,
    store,
    where,
)
from bagkit._engine.layout import DRAW, MISSING, WIDTH, Batch, Medians, Ranks, Rules, Work
from bagkit._engine.memory import Pointer, at, integer
from bagkit._engine.random_cuts import cut_at_random
from bagkit._engine.tally import (
    Run,
    note_missing,
    pair_up,
    tally_cut,
    tally_missing_left,
    tally_sorted,
)

_FEWEST_TO_LUMP = 32


class Drawn(NamedTuple):
    """The column that each node at hand has drawn."""

    low: Lanes  # its lowest key, which may be MISSING, and its highest
    high: Lanes
    origins: Lanes  # of its values
    chances: Lanes  # for a random cut
    direction: int


@inline
def split_large(
    work: Work,
    medians: Medians | None,
    node: Node,
    record: Any,
    ranks: Ranks,
    batch: Batch,
    rules: Rules,
) -> Best:
    """Return the best cut of a node that fills the lanes."""
    start, stop, n = record.start, record.stop, record.stop - record.start
    places = places_of(batch, record.tree)
    best, n_drawn, any_varies, is_last = no_best(), 0, False, False
    while not is_last:
        bits, slot = chance(record.seed, n_drawn), n_drawn * WIDTH
        work.swaps[slot] = n_drawn + integer(below(bits, batch.n_columns - n_drawn))
        _swap(work, batch.n_columns, n_drawn, 0)
        c = work.drawn[slot] = batch.columns[record.tree * batch.column_step + work.drawn[slot]]
        is_known_constant = (work.constant[2 * c] <= start) & (stop <= work.constant[2 * c + 1])
        if not is_known_constant:
            column = ranks.columns[c]
            first, n_entries, low, high = _load_run(
                work, medians is None, node, ranks, column, places, start, n
            )
            if any_of(low < high):
                run, any_varies = Run(first, n_entries, work.no_base, n_drawn * DRAW), True
                origins, chances = spread(column.values), spread(fraction(bits))
                drawn = Drawn(low, high, origins, chances, integer(column.direction))
                best = _search_column(work, medians, node, ranks, rules, run, drawn, best)
            else:
                work.constant[2 * c], work.constant[2 * c + 1] = start, stop
        n_drawn += 1
        is_last = n_drawn >= (rules.n_tried if any_varies else batch.n_columns)
        if best.n_queued > (0 if is_last or n == 2 else work.max_queued):
            best = score_queued(work, node, best, 0)
        is_last |= best.n_queued == 0 and not any_of(may_improve(node, best))
    _undo_swaps(work, batch.n_columns, n_drawn, 1)
    return best


@inline
def split_small(
    work: Work, group: Group, node: Node, ranks: Ranks, batch: Batch, rules: Rules
) -> Best:
    """Return the best cuts of nodes that lie apart.

    Each column is scored before the next is drawn. Near ties are settled at each scoring, so when
    that happens must not depend on how many cuts the other lanes have.
    """
    best, draw, any_varies = no_best(), 0, lane_numbers() < 0
    active = node.impurity > 0
    if not rules.random_cuts:
        pair_up(work, node, group.n)
    # A lane with a perfect cut stays active, so that loading need not wait for the last scoring.
    while any_of(active & may_improve(node, best)):
        bits = chance(group.seeds, draw)
        store(work.swaps, draw * WIDTH, narrow(below(bits, batch.n_columns - draw)) + draw)
        for lane in range(WIDTH):
            _swap(work, batch.n_columns, draw, lane)
        columns = load(work.drawn, draw * WIDTH)
        if batch.column_step:
            columns = pick(batch.columns, group.trees * batch.column_step + columns)
            store(work.drawn, draw * WIDTH, columns)
        low, high = load_lanes(work, group, ranks, batch, columns, active)
        if any_of(low < high):
            origins, chances = spread(0), spread(0.0)
            if rules.random_cuts:
                origins, chances = pick_field(ranks.columns, columns, "values"), fractions(bits)
            run = Run(0, group.n, work.no_base, draw * DRAW)
            drawn = Drawn(low, high, origins, chances, 0)
            new = _search_column(work, None, node, ranks, rules, run, drawn, best)
            new, is_open = score_queued(work, node, new, 0), may_improve(node, best)
            best = Best(where(is_open, new.gain, best.gain), where(is_open, new.name, best.name), 0)
        draw += 1
        any_varies |= low < high
        if draw >= rules.n_tried:
            active &= draw < where(any_varies, spread(0), batch.n_columns)
    _undo_swaps(work, batch.n_columns, draw, WIDTH)
    return best


@inline
def chance(seed: np.uint64, draw: int) -> np.uint64:
    """Return the random bits for one of a node's columns."""
    return mix(seed, draw + 2)  # the first two seed the children


@inline
def _swap(work: Work, n_columns: int, draw: int, lane: int) -> None:
    """Take the next step of a lane's Fisher-Yates shuffle of the tree's columns."""
    order, other = at(work.order, lane * n_columns), work.swaps[draw * WIDTH + lane]
    work.drawn[draw * WIDTH + lane], order[other] = order[other], order[draw]


@inline
def _undo_swaps(work: Work, n_columns: int, n_draws: int, n_lanes: int) -> None:
    """A node's draws must depend on its seed alone."""
    for lane in range(n_lanes):
        order, swaps = at(work.order, lane * n_columns), at(work.swaps, lane)
        for i in range(0, n_draws * WIDTH, WIDTH):
            order[swaps[i]] = swaps[i]


@inline
def may_improve(node: Node, best: Best) -> Lanes:
    """Return whether the best cut so far leaves any impurity."""
    return best.gain < node.impurity - node.tolerance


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
) -> tuple[int, int, Lanes, Lanes]:
    """Return a column's first entry, their number, and their lowest and highest key."""
    if may_lump and column.n_listed < (n // 2 if column.size else 16 * n):
        n_chosen = choose_listed(work, ranks, column, start, n)
    else:
        low, high = load_keys(work, ranks, column, places, n)
        if not (may_lump and column.is_lumpy and n >= _FEWEST_TO_LUMP and any_of(low < high)):
            return 0, n, low, high
        n_chosen = choose_uncommon(work, column.common, n)
    n_entries = lump(work, node, column.common, n_chosen, n) if n_chosen else 0
    low, high = key_range(at(work.keys, work.region), n_entries, -1, False)
    return work.region, n_entries, low, high


@inline
def _search_column(
    work: Work,
    medians: Medians | None,
    node: Node,
    ranks: Ranks,
    rules: Rules,
    run: Run,
    drawn: Drawn,
    best: Best,
) -> Best:
    """Score or queue a column's cuts, with any missing values on their right and on their left."""
    keys, low, high, start = at(work.keys, run.first), drawn.low, drawn.high, best.n_queued
    has_missing = any_of(low == MISSING)
    if has_missing:
        low, high = key_range(keys, run.n, MISSING, node.apart)
    cut = low
    if rules.random_cuts:
        cut = cut_at_random(
            ranks.values, drawn.origins, keys, run.n, low, high, drawn.chances, node.apart
        )
    if has_missing:
        replace_keys(keys, run.n, MISSING, high + 1)
    if medians is not None:
        return search_absolute(
            work, medians, node, run, low, cut, high, has_missing, rules, drawn.direction, best
        )

    top, end = high + has_missing, start
    is_single = rules.random_cuts or (node.apart and not any_of(top - low > 1))
    # Step 0 parts the missing values from the rest, and step 1 makes a column's only other cut.
    # As a loop, `tally_cut` is compiled in once.
    for step in range(1 - has_missing, 1 + is_single):
        last, end = end, tally_cut(work, node, run, cut if step else high, end)
        if not step:
            note_missing(work, node, last)
    if not is_single:
        if not node.apart:
            first, final = integer(item(low, 0)), integer(item(top, 0))
            return search_run(work, node, run, first, final, has_missing, drawn.direction, best)
        span = largest(top - low)
        if span * WIDTH < run.n:
            end = tally_keys(work, node, run, low, span, start)
        else:
            end = tally_sorted(work, node, run, start)
    if has_missing:
        end = tally_missing_left(work, node, start, end, False)
    best = Best(best.gain, best.name, end)
    return score_queued(work, node, best, drawn.direction) if drawn.direction else best
