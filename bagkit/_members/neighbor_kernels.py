"""Walk each row's list of nearest points and take the first k that a member drew.

`nearest[row]` lists points by distance. `ends[row, j]` is true where place j is clearly nearer
than everything after it, so the places between two ends are tied, as far as rounding can tell.
"""

from bagkit._engine.jit import inline, kernel
from bagkit._typing import Array, Floats, Ints, Mask


@kernel
def mark_short(short: Mask, nearest: Ints, ends: Mask, counts: Ints, k: int) -> None:
    """Mark the rows whose list runs out before the k-th neighbour of any member is known."""
    for member in range(len(counts)):
        for row in range(len(nearest)):
            found, known = 0, False
            for place in range(nearest.shape[1]):
                found += counts[member, nearest[row, place]]
                if found >= k and ends[row, place]:
                    known = True
                    break
            if not known:
                short[row] = True


@inline
def _same_target(targets: Array, a: int, b: int) -> bool:
    differences = 0
    for target in range(targets.shape[1]):
        differences += targets[a, target] != targets[b, target]
    return differences == 0


@kernel
def average_neighbors(
    outputs: Floats,
    settled: Mask,
    slots: Ints,
    nearest: Ints,
    distances: Floats,
    ends: Mask,
    counts: Ints,
    places: Ints,
    values: Floats,
    k: int,
    by_distance: bool,
) -> None:
    """Write one member's outputs for list `row` to `outputs[slots[row]]`, unless that is -1.

    A point adds its `values` at its `places` in an output. `settled` stays false, and the output
    unfinished, where the list is too short or where a tie at the k-th place matters.
    """
    for row in range(len(nearest)):
        slot = slots[row]
        if slot < 0:
            continue
        wanted, total, exact_match = k, 0.0, False
        first_tied, n_tied, tied_agree = -1, 0, True
        for place in range(nearest.shape[1]):
            point = nearest[row, place]
            count = int(counts[point])
            if count:
                if n_tied == 0:
                    first_tied = point
                elif not (
                    _same_target(places, first_tied, point)
                    and _same_target(values, first_tied, point)
                ):
                    tied_agree = False
                n_tied += count
                weight = float(min(count, max(wanted, 0)))
                wanted -= count
                if by_distance:
                    # Points at distance zero share the whole say.
                    if distances[row, place] == 0:
                        exact_match = True
                    else:
                        weight = 0.0 if exact_match else weight / distances[row, place]
                total += weight
                for target in range(places.shape[1]):
                    outputs[slot, places[point, target]] += weight * values[point, target]
            if ends[row, place]:
                if wanted <= 0:
                    settled[slot] = wanted == 0 or tied_agree
                    for column in range(outputs.shape[1]):
                        outputs[slot, column] /= total
                    break
                n_tied, tied_agree = 0, True
