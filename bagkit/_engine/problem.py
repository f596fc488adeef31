"""Prepare X, y and the weights once for all the trees of a fit."""

import math

import numpy as np
from scipy import sparse

from bagkit._engine.layout import (
    ABSOLUTE,
    LOG,
    MISSING,
    SQUARED,
    Problem,
    Targets,
    level_starts,
    read_only,
)
from bagkit._engine.ranks import Mapper, rank
from bagkit._typing import Array, Table

_SMALLEST_WEIGHT = 1e-200


def make_problem(
    X: Table,
    n_levels: Array,
    directions: Array,
    y: Array,
    n_classes: list[int] | None,
    weights: Array | None,
    criterion: int,
    map_blocks: Mapper = map,
) -> Problem:
    """`y` has a column per target, of values or, given `n_classes`, of class numbers.

    `weights` come from `tame_weights`.
    """
    n_rows, n_targets = y.shape
    targets, value_scale = _make_targets(y, n_classes)
    impurity_unit = value_scale * value_scale if criterion == SQUARED else value_scale
    impurity_unit /= n_targets * (math.log(2) if criterion == LOG else 1)
    values = targets.values.reshape(-1, n_rows) if criterion == ABSOLUTE else np.empty((0, 0))
    target_ranks = values.argsort(axis=1, kind="stable").argsort(axis=1).astype(np.int32)

    categorical = np.flatnonzero(n_levels)
    codes = X[:, categorical].toarray() if sparse.issparse(X) else X[:, categorical]
    level_codes = np.nan_to_num(codes.T + 1.0, nan=MISSING).astype(np.int32).ravel()
    return Problem(
        rank(X, n_levels, directions, map_blocks),
        targets,
        read_only(np.empty(0) if weights is None else weights),
        value_scale,
        impurity_unit,
        read_only(target_ranks.ravel()),
        read_only(level_starts(n_levels)),
        read_only(level_codes),
    )


def _make_targets(y: Array, n_classes: list[int] | None) -> tuple[Targets, float]:
    no_labels, no_values = read_only(np.empty(0, np.int32)), read_only(np.empty(0))
    if n_classes is not None and len(n_classes) == 1:
        return Targets(n_classes[0], 0, read_only(y[:, 0].astype(np.int32)), no_values), 1.0
    if n_classes is None:
        scale = _power_of_two(float(np.abs(y).max()))
        values = np.divide(y.T, scale, dtype=np.float64, order="C")
    else:  # Gini and entropy over several targets are those of all their classes' indicators
        indicators = [y[:, i] == np.arange(n)[:, None] for i, n in enumerate(n_classes)]
        scale, values = 1.0, np.concatenate(indicators, dtype=np.float64)
    return Targets(0, len(values), no_labels, read_only(values.ravel())), scale


def _power_of_two(size: float) -> float:
    """Return the largest that is at most `size`. Scaling by it loses nothing."""
    return math.ldexp(0.5, math.frexp(size)[1])


def tame_weights(weights: Array) -> Array:
    """Bring weights of extreme size near 1. Others stay, to be reported as they were given."""
    top = float(weights.max())
    scale = 1.0 if 1e-12 < top < 1e12 else _power_of_two(top)
    tamed: Array = np.maximum(weights / scale, _SMALLEST_WEIGHT, dtype=np.float64)
    return tamed
