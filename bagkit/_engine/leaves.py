"""What a leaf predicts, and how impure it is, from its rows."""

import math

from bagkit._engine.absolute import median_of
from bagkit._engine.jit import inline
from bagkit._engine.layout import ABSOLUTE, LOG, SQUARED, Medians, Targets
from bagkit._engine.memory import Pointer


@inline
def centre(
    targets: Targets, medians: Medians | None, first: int, weights: Pointer, rows: Pointer, n: int
) -> float:
    """Return the mean or median of the target that starts at `first`, or the share of class 1."""
    if medians is not None:
        return median_of(medians, targets.values, first, weights, rows, n)
    # Summing differences makes the mean of equal values exact.
    origin = 0.0 if targets.n_classes else targets.values[first + rows[0]]
    weight, amount = 0.0, 0.0
    for i in range(n):
        row = rows[i]
        value = targets.labels[row] if targets.n_classes else targets.values[first + row]
        weight += weights[row]
        amount += weights[row] * (value - origin)
    return origin + amount / weight


@inline
def spread_about(
    middle: float, criterion: int, values: Pointer, weights: Pointer, rows: Pointer, n: int
) -> float:
    """Return the weighted impurity of one target."""
    impurity = 0.0
    for i in range(n):
        value, weight = values[rows[i]], weights[rows[i]]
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
