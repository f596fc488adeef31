"""Find the best cut in a column, exactly, without sorting it.

Entries with a wide range of keys are counted into buckets. The cuts between buckets are scored,
and only buckets whose bound beats the best so far are searched in turn.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.basics import bit_length
from bagkit._engine.columns import copy_entries, key_range
from bagkit._engine.criteria import NO_GAIN, bound_buckets, score_cuts
from bagkit._engine.entries import Node
from bagkit._engine.gathers import append
from bagkit._engine.histograms import tally_cells
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    Lanes,
    any_of,
    item,
    lane_numbers,
    load,
    maximum,
    minimum,
    pool_bits,
    pool_smallest,
    spread,
    store,
    where,
)
from bagkit._engine.layout import CHANNELS, MAX_BUCKETS, MIN_BUCKETS, TASK_HEAD, WIDTH, Work
from bagkit._engine.memory import at, bits_float, float_bits, integer
from bagkit._engine.tally import Run, tally_cut, tally_missing_left, tally_pairs

NO_CUT = np.iinfo(np.int64).max

_FEW_ENTRIES = 24
_SOME_ENTRIES = 96
_ENTRIES_PER_BUCKET = 6
# A task is a bucket to search: its first entry, their number and its bound, then its base.
_FIRST, _N, _BOUND = range(TASK_HEAD)


class Best(NamedTuple):
    """The best cut so far. Gains within the node's tolerance tie, and the lower name wins."""

    gain: Lanes
    name: Lanes
    n_queued: int  # cuts in the table that have yet to be scored


@inline
def no_best() -> Best:
    return Best(spread(NO_GAIN), spread(NO_CUT), 0)


@inline
def choose_cut(work: Work, node: Node, n_cuts: int, top: Lanes, best: Best) -> Best:
    """Return the better of `best` and the scored cuts, whose highest gain is `top`."""
    if not any_of(top > best.gain - node.tolerance):
        return Best(best.gain, best.name, 0)
    gain = maximum(top, best.gain)
    lowest = where(best.gain >= gain - node.tolerance, best.name, NO_CUT)
    for c in range(0, n_cuts, WIDTH):
        tied = load(work.gains, c) >= gain - node.tolerance
        lowest = minimum(where(tied, load(work.cuts, c), NO_CUT), lowest)
    return Best(gain, pool_smallest(lowest, node.apart), 0)


@inline
def score_queued(work: Work, node: Node, best: Best, direction: int) -> Best:
    """Score the cuts that wait in the table."""
    store(work.table, best.n_queued, 0)  # a cut with no weight on its left is none
    top = score_cuts(work, node, best.n_queued, direction)
    return choose_cut(work, node, best.n_queued, top, best)


@inline
def search_run(
    work: Work,
    node: Node,
    run: Run,
    low: int,
    high: int,
    has_missing: bool,
    direction: int,
    best: Best,
) -> Best:
    """Score or queue every cut of `run` that might be the best, for a node that fills the lanes.

    With `has_missing`, the key `high` stands for missing values, and cuts are also tried with those
    on the left. Cuts under a monotonic constraint are scored at once, so the queue must be empty.
    """
    n_tasks, margin = 0, integer(has_missing)
    while True:
        start, shift = best.n_queued, 0
        if high - low == 1:
            end = tally_cut(work, node, run, spread(np.int32(low)), start)
        elif run.n <= _FEW_ENTRIES:
            end = tally_pairs(work, node, run, low, high, start)
        else:
            by_order = run.n <= min(_SOME_ENTRIES, high - low)
            shift = 0 if by_order else _bucket_shift(work, run.n, high - low)
            if shift:  # missing values get a cell to themselves, and are never alone on the left
                low, high = low + margin, high - margin
            end = tally_cells(work, node, run, low, high, start, shift, by_order)
        last = tally_missing_left(work, node, start, end, shift > 0) if has_missing else end
        best = Best(best.gain, best.name, last)
        if shift or last > work.max_queued:
            best = score_queued(work, node, best, direction)
        bar = item(best.gain - node.tolerance, 0)
        if shift and bound_buckets(work, node, start, last, high) > bar:
            for c in range(end, last, WIDTH):  # a bucket may win with missing values on either side
                twin = c - (end - start)
                store(work.gains, twin, maximum(load(work.gains, twin), load(work.gains, c)))
            n_tasks = _push_buckets(work, node, run, low, high, start, end, shift, bar, n_tasks)

        while True:
            if n_tasks == 0:
                return best
            n_tasks -= 1
            task = at(work.tasks, n_tasks * (TASK_HEAD + CHANNELS + node.n_channels))
            if bits_float(task[_BOUND]) > bar:
                lows, highs = key_range(at(work.keys, task[_FIRST]), task[_N], -1, False)
                low, high, margin = integer(item(lows, 0)), integer(item(highs, 0)), 0
                if low < high:
                    run = Run(task[_FIRST], task[_N], at(task, TASK_HEAD), run.name)
                    break


@inline
def _bucket_shift(work: Work, n: int, span: int) -> int:
    """Return 0 if each key can have a cell to itself, else the log2 of the keys per bucket."""
    if span < min(n, work.max_cells):
        return 0
    n_buckets = max(n // _ENTRIES_PER_BUCKET, MIN_BUCKETS)
    n_buckets = min(n_buckets, min(MAX_BUCKETS, work.max_cells))
    return bit_length(span / (n_buckets - 1))


@inline
def _push_buckets(
    work: Work,
    node: Node,
    run: Run,
    low: int,
    high: int,
    start: int,
    end: int,
    shift: int,
    bar: float,
    n_tasks: int,
) -> int:
    """Copy out the entries of the buckets whose bound exceeds `bar`, and stack a task for each."""
    keys, found = at(work.keys, run.first), at(work.chosen, work.region)
    sizes, buckets, n_buckets = work.sizes, work.buckets, 0
    # A bit for each of 32 stretches of buckets rules most entries out, a vector at a time.
    coarse, stretches = max(bit_length(end - start - 1.0) - 5, 0), lane_numbers() * 0
    for c in range(0, end - start, WIDTH):
        is_open = load(work.gains, start + c) > bar
        store(sizes, c, where(is_open, lane_numbers() * 0, -1))
        n_buckets += append(buckets, n_buckets, lane_numbers() + c, is_open)
        stretches |= where(is_open, 1 << (lane_numbers() + c >> coarse), 0)
    stretches, n_near, n_found = pool_bits(stretches, False), 0, 0
    for i in range(0, run.n, WIDTH):
        some = load(keys, i)
        is_near = stretches >> (some - low >> shift + coarse & 31) & 1 != 0
        is_near &= (lane_numbers() < run.n - i) & (some >= low) & (some <= high)
        n_near += append(work.chosen, n_near, lane_numbers() + i, is_near)
    for i in range(n_near):
        entry = found[n_found] = work.chosen[i]
        bucket = (keys[entry] - low) >> shift
        is_open = sizes[bucket] >= 0
        sizes[bucket] += is_open
        n_found += is_open

    # A bucket's own buckets go to the same place in the other of the last two regions.
    region = run.first // work.region
    first = run.first + ((3 if region == 2 else 2) - region) * work.region
    n_placed, n_planes = 0, CHANNELS + node.n_channels
    for i in range(n_buckets):
        bucket, task = buckets[i], at(work.tasks, n_tasks * (TASK_HEAD + n_planes))
        task[_FIRST], task[_N] = first + n_placed, sizes[bucket]
        task[_BOUND] = float_bits(work.gains[start + bucket])
        for plane in range(n_planes):
            task[TASK_HEAD + plane] = work.table[plane * work.stride + start + bucket]
        sizes[bucket] = n_placed  # from here on, where its next entry goes
        n_placed += task[_N]
        n_tasks += task[_N] > 1
    for i in range(n_found):
        key = keys[found[i]]
        place = sizes[(key - low) >> shift]
        sizes[(key - low) >> shift] = place + 1
        work.chosen[place], work.keys[first + place] = run.first + found[i], key
    copy_entries(work, node, n_found, first)
    return n_tasks
