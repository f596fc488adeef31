"""What a leaf predicts, and how impure it is, from its rows."""

import math

from bagkit._engine.absolute import median_of
from bagkit._engine.jit import inline
from bagkit._engine.layout import ABSOLUTE, LOG, SQUARED, Batch, Medians, Targets
from bagkit._engine.memory import Pointer, at


@inline
def bounds_of(batch: Batch, record: int) -> tuple[float, float]:
    """Return the lowest and the highest value that monotonic constraints allow a node."""
    if batch.is_bounded:
        return batch.bounds[2 * record], batch.bounds[2 * record + 1]
    return -math.inf, math.inf


@inline
def centre(
    targets: Targets, medians: Medians | None, first: int, pairs: Pointer, rows: Pointer, n: int
) -> tuple[float, float]:
    """Return the mean or median of the target that starts at `first`, and the rows' weight.

    The mean of two classes is the share of the second.
    """
    values, step = (at(targets.values, first), 1) if first else (at(pairs, 1), 2)
    # Summing differences makes the mean of equal values exact.
    origin = 0.0 if targets.n_classes else values[step * rows[0]]
    weight, amount = 0.0, 0.0
    for i in range(n):
        weight += pairs[2 * rows[i]]
        amount += pairs[2 * rows[i]] * (values[step * rows[i]] - origin)
    if medians is not None:
        return median_of(medians, targets.values, first, pairs, rows, n), weight
    return origin + amount / weight, weight


@inline
def spread_about(
    middle: float, criterion: int, values: Pointer, pairs: Pointer, rows: Pointer, n: int
) -> float:
    """Return the weighted impurity of one target."""
    impurity = 0.0
    for i in range(n):
        value, weight = values[rows[i]], pairs[2 * rows[i]]
        if criterion == SQUARED:
            impurity += weight * (value - middle) * (value - middle)
        elif criterion == ABSOLUTE:
            impurity += weight * abs(value - middle)
        elif value > 0 and middle > 0:  # a row may weigh too little to lift the mean off 0
            impurity += weight * value * math.log(value / middle)
    return max(impurity, 0.0)


@inline
def class_impurity(share: float, criterion: int) -> float:
    """Return one class's part in the impurity of a unit of weight."""
    if criterion == LOG:
        return -share * math.log(share) if share > 0 else 0.0
    return share * (1 - share)
