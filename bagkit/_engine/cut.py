"""Find the best cut in one column, exactly, without sorting it.

Entries with a wide range of keys are counted into buckets. The cuts between buckets are scored,
and only buckets whose bound beats the best so far are searched in turn.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.criteria import NO_GAIN, bound_buckets, score_cuts
from bagkit._engine.entries import Node, copy_entries, key_range
from bagkit._engine.jit import inline
from bagkit._engine.lanes import load, minimum, smallest, spread, where
from bagkit._engine.layout import CHANNELS, MAX_BUCKETS, MIN_BUCKETS, NOT_LISTED, WIDTH, Work
from bagkit._engine.memory import at, bits_float, float_bits
from bagkit._engine.tally import Run, bucket_origin, tally_cells, tally_one_cut, tally_pairs

NO_CUT = -1
_FEW_ENTRIES = 32
_FEW_CHANNELS = 4
_ENTRIES_PER_BUCKET = 8
# A task is a bucket to search: its first entry, their number, its bound, then its base.
_FIRST, _N, _BOUND, _BASE = range(4)


class Best(NamedTuple):
    """The best cut so far. Gains within the tolerance tie, and the lower cut wins."""

    gain: float
    cut: int
    bar: float  # what another cut must exceed to be looked at


@inline
def choose_cut(work: Work, node: Node, n_cuts: int, top: float, best: Best) -> Best:
    """Return the better of `best` and the scored cuts, whose highest gain is `top`."""
    if top <= best.bar:
        return best
    lowest = spread(np.int32(NOT_LISTED))
    for c in range(0, n_cuts, WIDTH):
        tied = load(work.gains, c) >= top - node.tolerance
        lowest = where(tied, minimum(load(work.cuts, c), lowest), lowest)
    cut = np.int64(smallest(lowest))
    if best.cut == NO_CUT or top > best.gain + node.tolerance or cut < best.cut:
        return Best(top, cut, top - node.tolerance)  # type: ignore[arg-type]
    return best


@inline
def best_cut(work: Work, node: Node, run: Run, direction: int, bar: float) -> Best:
    """Return the best cut of `run` that gains more than `bar`, or NO_CUT."""
    best, task_size = Best(NO_GAIN, NO_CUT, bar), _BASE + CHANNELS + node.n_channels
    base, n_tasks = work.no_base, 0
    while True:
        span, shift = run.high - run.low, 0
        if span == 1 and run.n > WIDTH and node.n_channels <= _FEW_CHANNELS:
            stride = tally_one_cut(work, node, run, base)
        elif run.n <= _FEW_ENTRIES:
            stride = tally_pairs(work, node, run, base)
        else:
            shift = _bucket_shift(work, run)
            stride = tally_cells(work, node, run, base, shift)
        top = score_cuts(work, node, run, stride, direction)
        best = choose_cut(work, node, stride, top, best)
        if shift and bound_buckets(work, node, stride) > best.bar:
            n_tasks = _push_buckets(work, node, run, stride, shift, best.bar, n_tasks)

        while True:
            if n_tasks == 0:
                return best
            n_tasks -= 1
            task = at(work.tasks, n_tasks * task_size)
            if bits_float(task[_BOUND]) > best.bar:
                low, high = key_range(at(work.keys, task[_FIRST]), task[_N], -1)
                if low < high:
                    run, base = Run(task[_FIRST], task[_N], low, high), at(task, _BASE)
                    break


@inline
def _bucket_shift(work: Work, run: Run) -> int:
    """Return 0 if each key can have a cell to itself, else the log2 of the keys per bucket."""
    span, shift = run.high - run.low, 0
    if span >= min(run.n, work.max_cells):
        n_buckets = max(run.n // _ENTRIES_PER_BUCKET, MIN_BUCKETS)
        n_buckets = min(n_buckets, min(MAX_BUCKETS, work.max_cells))
        shift = 1
        while span >> shift >= n_buckets - 1:
            shift += 1
    return shift


@inline
def _push_buckets(
    work: Work, node: Node, run: Run, stride: int, shift: int, bar: float, n_tasks: int
) -> int:
    """Copy out the entries of the buckets whose bound exceeds `bar`, and stack a task for each."""
    keys, cursors, found = at(work.keys, run.first), work.cursors, at(work.chosen, work.region)
    origin = bucket_origin(run, shift) + (1 << shift)
    for bucket in range(stride):
        cursors[bucket] = work.gains[bucket] > bar
    n_found = 0
    for i in range(run.n):
        found[n_found] = i
        n_found += cursors[(keys[i] - origin) >> shift]
    for i in range(n_found):
        cursors[(keys[found[i]] - origin) >> shift] += 1

    # A bucket's own buckets go to the same place in the other of the last two regions.
    region = run.first // work.region
    first = run.first + ((3 if region == 2 else 2) - region) * work.region
    n_placed, n_planes = 0, CHANNELS + node.n_channels
    for bucket in range(stride):
        if cursors[bucket]:
            task, n = at(work.tasks, n_tasks * (_BASE + n_planes)), cursors[bucket] - 1
            task[_FIRST], task[_N] = first + n_placed, n
            task[_BOUND] = float_bits(work.gains[bucket])
            for plane in range(n_planes):
                task[_BASE + plane] = work.table[plane * stride + bucket]
            cursors[bucket] = n_placed
            n_placed += n
            n_tasks += 1
    for i in range(n_found):
        key = keys[found[i]]
        place = cursors[(key - origin) >> shift]
        cursors[(key - origin) >> shift] = place + 1
        work.chosen[place], work.keys[first + place] = run.first + found[i], key
    copy_entries(work, node, n_found, first)
    return n_tasks
