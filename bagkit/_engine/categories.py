"""Give each tree its own order of each categorical column's levels, from its own bag.

Levels are ranked by their mean target, so that cuts in that order include the best of all
partitions at the root (Breiman et al., 1984; Wright and König, 2019). With several classes or
targets, each tree ranks by a random blend of them.

Where levels have few rows each, that order would mostly repeat the rows' own targets. Such a
column is cross-fitted: a row is ranked by the shrunken mean of its level in the other folds of the
bag, and is missing if its level has no rows there. A column of identifiers thus turns constant.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.basics import first_above, fraction, mix, sort
from bagkit._engine.jit import inline, kernel
from bagkit._engine.layout import MAX_PLACE, MISSING, Batch, Targets
from bagkit._engine.memory import Pointer, at, raw
from bagkit._typing import Array

N_FOLDS = 5
_FEW_LEVELS = 10
_AMPLE_ROWS_PER_LEVEL = 30
_LOW_HALF = 2**32 - 1


class Levels(NamedTuple):
    n_rows: int
    starts: Array  # int64, of each categorical column's codes among all of them
    codes: Array  # int32, per categorical column and row: its level plus 1, or MISSING


class Scratch(NamedTuple):
    scores: Array  # float64, per row of the bag
    blend: Array  # float64, per class or target
    weights: Array  # float64, per code and fold, like the next two; the last fold is all of them
    amounts: Array
    places: Array  # uint8
    means: Array  # float64, per code
    sorted: Array  # int64
    spare: Array  # int64
    edges: Array  # float64, per place: the mean at which it ends


@kernel
def place_levels(
    levels_: Levels, targets_: Targets, batch_: Batch, scratch_: Scratch, level_places: Array
) -> None:
    """Fill `batch.places` for growing, and each tree's `level_places` for predicting."""
    levels, targets, batch, scratch = raw(levels_), raw(targets_), raw(batch_), raw(scratch_)
    n_rows, n_codes = levels.n_rows, levels.starts[batch.n_categorical]
    for tree in range(batch.n_trees):
        rows, n = at(batch.rows, batch.starts[tree]), batch.starts[tree + 1] - batch.starts[tree]
        weights, seed = at(batch.weights, tree * n_rows), mix(batch.seeds[tree], -2)
        variance = _score_rows(scratch, targets, weights, rows, n, n_rows, seed)
        for c in range(batch.n_categorical):
            n_levels, codes = (
                levels.starts[c + 1] - levels.starts[c] - 1,
                at(levels.codes, c * n_rows),
            )
            folds = _place_column(scratch, codes, n_levels, weights, rows, n, variance, seed)
            row_places = at(batch.places, (tree * batch.n_categorical + c) * n_rows)
            for i in range(n):
                fold = _fold(seed, i) if folds else N_FOLDS
                row_places[rows[i]] = scratch.places[codes[rows[i]] * (N_FOLDS + 1) + fold]
            kept = at(raw(level_places), tree * n_codes + levels.starts[c])
            for code in range(n_levels + 1):
                kept[code] = scratch.places[code * (N_FOLDS + 1) + N_FOLDS]


@inline
def _fold(seed: np.uint64, i: int) -> int:
    return int(fraction(mix(seed, -1 - i)) * N_FOLDS)


@inline
def _score_rows(
    scratch: Scratch,
    targets: Targets,
    weights: Pointer,
    rows: Pointer,
    n: int,
    n_rows: int,
    seed: np.uint64,
) -> float:
    """Reduce each row's target to one centred number. Return their variance."""
    width = targets.n_classes + targets.n_targets
    for k in range(width):
        scratch.blend[k] = fraction(mix(seed, k)) - 0.5
    weight, amount, squares, origin = 0.0, 0.0, 0.0, 0.0
    for i in range(n):
        score = scratch.blend[targets.labels[rows[i]]] if targets.n_classes else 0.0
        for k in range(targets.n_targets):
            values = at(targets.values, k * n_rows)
            score += scratch.blend[k] * (values[rows[i]] - values[rows[0]])
        scratch.scores[i] = score
        weight += weights[rows[i]]
        amount += weights[rows[i]] * score
    origin = amount / weight
    for i in range(n):
        scratch.scores[i] -= origin
        squares += weights[rows[i]] * scratch.scores[i] * scratch.scores[i]
    return squares / weight


@inline
def _place_column(
    scratch: Scratch,
    codes: Pointer,
    n_levels: int,
    weights: Pointer,
    rows: Pointer,
    n: int,
    variance: float,
    seed: np.uint64,
) -> bool:
    """Fill `scratch.places`. Return whether the column is cross-fitted."""
    step = N_FOLDS + 1
    for cell in range((n_levels + 1) * step):
        scratch.weights[cell], scratch.amounts[cell], scratch.places[cell] = 0.0, 0.0, MISSING
    n_present = 0
    for i in range(n):
        code, weight = codes[rows[i]], weights[rows[i]]
        cell = code * step + (_fold(seed, i) if n_levels > _FEW_LEVELS else 0)
        scratch.weights[cell] += weight
        scratch.amounts[cell] += weight * scratch.scores[i]
        n_present += code != MISSING

    n_seen, whole, between = 0, 0.0, 0.0
    for code in range(1, n_levels + 1):
        cell = code * step + N_FOLDS
        for fold in range(code * step, cell):
            scratch.weights[cell] += scratch.weights[fold]
            scratch.amounts[cell] += scratch.amounts[fold]
        if scratch.weights[cell] > 0:
            scratch.sorted[n_seen] = code
            n_seen += 1
            whole += scratch.weights[cell]
            between += scratch.amounts[cell] ** 2 / scratch.weights[cell]
    folds = n_seen > MAX_PLACE or (
        n_seen > _FEW_LEVELS and n_present < _AMPLE_ROWS_PER_LEVEL * n_seen
    )
    # Shrink by the ratio of the variance within levels to that between them, from a one-way ANOVA.
    prior = 0.0
    if folds and n_present > n_seen:
        within = max(variance - between / whole, 0.0) * n_present / (n_present - n_seen)
        prior = whole / n_present * within / max(variance - within, variance / 100 + 1e-300)

    reach = 1e-300
    for i in range(n_seen):
        code = scratch.sorted[i]
        cell = code * step + N_FOLDS
        scratch.means[code] = scratch.amounts[cell] / (scratch.weights[cell] + prior)
        reach = max(reach, abs(scratch.means[code]))
    reach = max(reach, variance**0.5)
    for i in range(n_seen):  # rounding to 30 bits lets equal means tie despite rounding errors
        scratch.sorted[i] |= int(scratch.means[scratch.sorted[i]] / reach * 2**30) << 32
    sort(scratch.sorted, n_seen, scratch.spare)

    n_places = min(n_seen, MAX_PLACE)
    for i in range(n_seen):
        code, place = scratch.sorted[i] & _LOW_HALF, i * n_places // n_seen
        scratch.places[code * step + N_FOLDS] = place + 1
        scratch.edges[place] = scratch.means[code]
    for i in range(n_seen if folds else 0):
        first = (scratch.sorted[i] & _LOW_HALF) * step
        for cell in range(first, first + step):
            held_out = cell < first + N_FOLDS
            weight = scratch.weights[first + N_FOLDS] - scratch.weights[cell] * held_out
            amount = scratch.amounts[first + N_FOLDS] - scratch.amounts[cell] * held_out
            if weight > 0 and (scratch.weights[cell] > 0):
                mean = amount / (weight + prior) - reach * 2.0**-28
                scratch.places[cell] = first_above(scratch.edges, 0, n_places - 1, mean) + 1
    return folds
