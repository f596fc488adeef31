"""Weighted quantiles of a row's leaves, each of which is a sorted run of entries."""

from bagkit._engine.jit import inline, kernel
from bagkit._typing import Array

DEPTHS = 34  # one for each bit of an entry, and the top
_ROUNDING = 1e-9
# A frame is a header, (number of runs, lowest entry), above the runs, (start, stop, tree).
_START, _STOP, _TREE = range(3)
_N_RUNS, _LOWEST = range(2)
_BELOW, _THROUGH = range(2)


@kernel
def sort_by_leaf(leaves: Array, order: Array, places: Array, starts: Array, out: Array) -> None:
    """Write `places[i]`, which belongs to row `order[i]`, into the run of that row's leaf."""
    for i in range(len(order)):
        leaf = leaves[order[i]]
        out[starts[leaf]] = places[i]
        starts[leaf] += 1


@inline
def _mass(masses: Array, start: int, stop: int) -> float:
    return masses[stop] - masses[start] if len(masses) else float(stop - start)


@inline
def _first_from(entries: Array, start: int, stop: int, bound: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        if entries[middle] < bound:
            start = middle + 1
        else:
            stop = middle
    return start


@inline
def _halve(
    frames: Array,
    sums: Array,
    depth: int,
    half: int,
    goal: float,
    entries: Array,
    masses: Array,
    units: Array,
) -> None:
    """Fill the next frame with the half of this one's entries in which the sum reaches `goal`."""
    n_runs, lowest = frames[depth, 0, _N_RUNS], frames[depth, 0, _LOWEST]
    lower, n_lower, n_upper = sums[depth, _BELOW], 0, 0
    for run in range(1, n_runs + 1):
        start, stop = frames[depth, run, _START], frames[depth, run, _STOP]
        cut = _first_from(entries, start, stop, lowest + half)
        frames[depth + 1, run, _START] = cut
        lower += units[frames[depth, run, _TREE]] * _mass(masses, start, cut)
        n_lower += cut - start
        n_upper += stop - cut
    goes_up = n_upper > 0 and (lower < goal or n_lower == 0)
    kept = 0
    for run in range(1, n_runs + 1):
        cut = frames[depth + 1, run, _START]
        start = cut if goes_up else frames[depth, run, _START]
        stop = frames[depth, run, _STOP] if goes_up else cut
        frames[depth + 1, kept + 1, _START], frames[depth + 1, kept + 1, _STOP] = start, stop
        frames[depth + 1, kept + 1, _TREE] = frames[depth, run, _TREE]
        kept += start < stop
    frames[depth + 1, 0, _N_RUNS], frames[depth + 1, 0, _LOWEST] = kept, lowest + half * goes_up
    sums[depth + 1, _BELOW] = lower if goes_up else sums[depth, _BELOW]
    sums[depth + 1, _THROUGH] = sums[depth, _THROUGH] if goes_up else lower


@kernel
def select(
    starts: Array,
    stops: Array,
    say: Array,
    entries: Array,
    masses: Array,
    n_bits: int,
    levels: Array,
    out: Array,
    frames: Array,
    sums: Array,
    units: Array,
) -> None:
    """Find each row's lowest entry at which the weight reaches each of the ascending `levels`.

    The entry is found bit by bit, by bisecting all runs, so a large leaf costs only its logarithm.
    Each level resumes from the deepest frame that holds it. A row with no entries gets -1.
    """
    for row in range(len(starts)):
        n_runs, total = 0, 0.0
        for tree in range(len(say)):
            start, stop = starts[row, tree], stops[row, tree]
            if start < stop and say[tree] > 0:
                n_runs += 1
                frames[0, n_runs, _START], frames[0, n_runs, _STOP] = start, stop
                frames[0, n_runs, _TREE] = tree
                units[tree] = say[tree] / _mass(masses, start, stop)
                total += say[tree]
        frames[0, 0, _N_RUNS], frames[0, 0, _LOWEST] = n_runs, 0
        sums[0, _BELOW], sums[0, _THROUGH] = 0.0, total
        depth = 0
        for i in range(len(levels)):
            goal = (levels[i] - _ROUNDING) * total
            while depth > 0 and sums[depth, _THROUGH] < goal:
                depth -= 1
            while depth < n_bits:
                _halve(frames, sums, depth, 1 << (n_bits - depth - 1), goal, entries, masses, units)
                depth += 1
            out[row, i] = entries[frames[depth, 1, _START]] if n_runs else -1
