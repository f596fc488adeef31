"""Find the best cut in a column, exactly, without sorting it.

Entries with a wide range of keys are counted into buckets. The cuts between buckets are scored,
and only buckets whose bound beats the best so far are searched in turn.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.criteria import NO_GAIN, bound_buckets, score_cuts
from bagkit._engine.entries import Node, copy_entries, key_range
from bagkit._engine.jit import inline
from bagkit._engine.lanes import (
    append,
    lane_numbers,
    load,
    minimum,
    pick,
    smallest,
    spread,
    store,
    where,
)
from bagkit._engine.layout import (
    CHANNELS,
    MAX_BUCKETS,
    MIN_BUCKETS,
    TASK_HEAD,
    WIDTH,
    Work,
)
from bagkit._engine.memory import at, bits_float, float_bits
from bagkit._engine.tally import Run, tally_cells, tally_one_cut, tally_pairs

NO_CUT = np.iinfo(np.int64).max

_FEW_ENTRIES = 24
_SOME_ENTRIES = 96
_FEW_CHANNELS = 4
_ENTRIES_PER_BUCKET = 6
# A task is a bucket to search: its first entry, their number and its bound, then its base.
_FIRST, _N, _BOUND = range(TASK_HEAD)


class Best(NamedTuple):
    """The best cut so far. Gains within the node's tolerance tie, and the lower name wins."""

    gain: float
    name: int
    n_queued: int  # cuts in the table that have yet to be scored


@inline
def no_best() -> Best:
    return Best(NO_GAIN, NO_CUT, 0)


@inline
def choose_cut(work: Work, node: Node, n_cuts: int, top: float, best: Best) -> Best:
    """Return the better of `best` and the scored cuts, whose highest gain is `top`."""
    if top <= best.gain - node.tolerance:
        return Best(best.gain, best.name, 0)
    gain = max(top, best.gain)
    lowest = spread(best.name if best.gain >= gain - node.tolerance else NO_CUT)
    for c in range(0, n_cuts, WIDTH):
        tied = load(work.gains, c) >= gain - node.tolerance
        lowest = where(tied, minimum(load(work.cuts, c), lowest), lowest)
    return Best(gain, smallest(lowest), 0)


@inline
def score_queued(work: Work, node: Node, best: Best, direction: int) -> Best:
    """Score the cuts that wait in the table."""
    store(work.table, best.n_queued, 0)  # a cut with no weight on its left is none
    return choose_cut(
        work, node, best.n_queued, score_cuts(work, node, best.n_queued, direction), best
    )


@inline
def search_run(work: Work, node: Node, run: Run, missing: int, direction: int, best: Best) -> Best:
    """Score or queue every cut of `run` that might be the best.

    `missing` is -1 or 1 if the run's lowest or highest key stands for missing values, else 0.
    Cuts under a monotonic constraint are scored at once, so the queue must be empty for them.
    """
    n_tasks = 0
    while True:
        start, shift = best.n_queued, 0
        if run.high - run.low == 1 and node.n_channels <= _FEW_CHANNELS:
            end = tally_one_cut(work, node, run, start)
        elif run.n <= _FEW_ENTRIES:
            end = tally_pairs(work, node, run, start)
        else:
            by_order = run.n <= min(_SOME_ENTRIES, run.high - run.low)
            shift = 0 if by_order else _bucket_shift(work, run)
            if shift:  # in a bucket, so many tied entries would only loosen its bound
                low, high = run.low + (missing < 0), run.high - (missing > 0)
                run = Run(run.first, run.n, low, high, run.base, run.name)
            end = tally_cells(work, node, run, start, shift, by_order)
        best = Best(best.gain, best.name, end)
        if shift or end > work.max_queued:
            best = score_queued(work, node, best, direction)
        bar = best.gain - node.tolerance
        if shift and bound_buckets(work, node, start, end, run.name + run.high) > bar:
            n_tasks = _push_buckets(work, node, run, start, end, shift, bar, n_tasks)

        while True:
            if n_tasks == 0:
                return best
            n_tasks -= 1
            task = at(work.tasks, n_tasks * (TASK_HEAD + CHANNELS + node.n_channels))
            if bits_float(task[_BOUND]) > bar:
                low, high = key_range(at(work.keys, task[_FIRST]), task[_N], -1)
                if low < high:
                    run = Run(task[_FIRST], task[_N], low, high, at(task, TASK_HEAD), run.name)
                    missing = 0
                    break


@inline
def _bucket_shift(work: Work, run: Run) -> int:
    """Return 0 if each key can have a cell to itself, else the log2 of the keys per bucket."""
    span = run.high - run.low
    if span < min(run.n, work.max_cells):
        return 0
    n_buckets = max(run.n // _ENTRIES_PER_BUCKET, MIN_BUCKETS)
    n_buckets = min(n_buckets, min(MAX_BUCKETS, work.max_cells))
    return (float_bits(span / (n_buckets - 1)) >> 52) - 1022


@inline
def _push_buckets(
    work: Work, node: Node, run: Run, start: int, end: int, shift: int, bar: float, n_tasks: int
) -> int:
    """Copy out the entries of the buckets whose bound exceeds `bar`, and stack a task for each."""
    keys, found, n_found = at(work.keys, run.first), at(work.chosen, work.region), 0
    sizes, buckets, n_buckets = work.sizes, work.buckets, 0
    for c in range(0, end - start, WIDTH):
        is_open = load(work.gains, start + c) > bar
        store(sizes, c, where(is_open, lane_numbers() * 0, -1))
        n_buckets += append(buckets, n_buckets, lane_numbers() + c, is_open)
    for i in range(0, run.n, WIDTH):
        some = load(keys, i)
        inside = (lane_numbers() < run.n - i) & (some >= run.low) & (some <= run.high)
        store(work.chosen, i, where(inside, (some - run.low) >> shift, end - start - 1))
    for i in range(0, run.n, WIDTH):  # the last cell is never open
        is_open = pick(sizes, work.chosen, i) == 0
        n_found += append(found, n_found, lane_numbers() + i, is_open)
    for i in range(n_found):
        sizes[work.chosen[found[i]]] += 1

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
        place = sizes[(key - run.low) >> shift]
        sizes[(key - run.low) >> shift] = place + 1
        work.chosen[place], work.keys[first + place] = run.first + found[i], key
    copy_entries(work, node, n_found, first)
    return n_tasks
