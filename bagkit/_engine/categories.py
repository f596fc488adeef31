"""Give each tree its own order of each categorical column's levels, from its own bag.

Levels are ranked by their mean target, so that cuts in that order include the best of all
partitions at the root (Breiman et al., 1984; Wright and König, 2019). With several classes or
targets, each tree ranks by a random blend of them.

Where levels have few rows each, that order would mostly repeat the rows' own targets. Such a
column is cross-fitted: a row is ranked by the shrunken mean of its level in the other folds of the
bag, and is missing if its level has no rows there.

Some trees keep the levels in the order of their values instead, where means say little: grades and
ticket numbers are ordered in ways that only show deeper in a tree.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.basics import first_above, fraction, mix, padded, sort
from bagkit._engine.jit import inline, kernel_as_written
from bagkit._engine.lanes import load, store
from bagkit._engine.layout import MAX_PLACE, MISSING, WIDTH, Batch, Targets
from bagkit._engine.memory import Pointer, at, raw
from bagkit._typing import Array

N_FOLDS = 5
_FEW_LEVELS = 10
_AMPLE_ROWS_PER_LEVEL = 50
# The share of trees that keep the order of values: for a column with under two rows to a level, and
# for one with few levels that explain none of the target.
_KEPT_FOR_IDENTIFIERS, _KEPT_FOR_FEW = 0.5, 0.4
_LOW_HALF = 2**32 - 1


class Levels(NamedTuple):
    n_rows: int
    starts: Array  # int64, of each categorical column's codes among all of them
    codes: Array  # int32, per categorical column and row: its level plus 1, or MISSING
    rows_are_drawn: bool  # if not, a column of few levels always gets its best order


class Scratch(NamedTuple):
    scores: Array  # float64, per row of the bag, like the next two
    weights: Array  # float64
    folds: Array  # uint8
    blend: Array  # float64, per class or target
    sums: Array  # float64, per code: its weight and its weighted scores
    fold_sums: Array  # float64, the same per fold and code
    fold_places: Array  # uint8, per fold and code
    seen: Array  # int64, the codes in the bag
    spare: Array  # int64
    edges: Array  # float64, per place: the mean at which it ends


class Bag(NamedTuple):
    rows: Pointer
    n: int
    variance: float  # of the scores


@kernel_as_written
def place_levels(
    levels_: Levels, targets_: Targets, batch_: Batch, scratch_: Scratch, level_places: Array
) -> None:
    """Fill `batch.places` for growing, and the zeros in `level_places` for predicting."""
    levels, targets, batch, scratch = raw(levels_), raw(targets_), raw(batch_), raw(scratch_)
    n_rows, n_all_codes = levels.n_rows, levels.starts[batch.n_categorical]
    for tree in range(batch.n_trees):
        rows, n = at(batch.rows, batch.starts[tree]), batch.starts[tree + 1] - batch.starts[tree]
        pairs, seed = at(batch.pairs, 2 * tree * n_rows), mix(batch.seeds[tree], -2)
        bag = Bag(rows, n, _score_rows(scratch, targets, pairs, rows, n, n_rows, seed))
        for c in range(batch.n_categorical):
            _place_column(
                scratch,
                bag,
                at(levels.codes, c * n_rows),
                levels.starts[c + 1] - levels.starts[c],
                levels.rows_are_drawn,
                fraction(mix(batch.seeds[tree], -3 - c)),
                at(raw(level_places), tree * n_all_codes + levels.starts[c]),
                at(batch.places, (tree * batch.n_categorical + c) * n_rows),
            )


@inline
def _score_rows(
    scratch: Scratch,
    targets: Targets,
    pairs: Pointer,
    rows: Pointer,
    n: int,
    n_rows: int,
    seed: np.uint64,
) -> float:
    """Give each row a fold, and reduce its target to one centred number. Return their variance."""
    for k in range(targets.n_classes + targets.n_targets):
        scratch.blend[k] = fraction(mix(seed, k)) - 0.5
    weight, amount, squares = 0.0, 0.0, 0.0
    for i in range(n):
        score = scratch.blend[targets.labels[rows[i]]] if targets.n_classes else 0.0
        for k in range(targets.n_targets):
            values = at(targets.values, k * n_rows)
            score += scratch.blend[k] * (values[rows[i]] - values[rows[0]])
        scratch.scores[i], scratch.folds[i] = score, int(fraction(mix(seed, -1 - i)) * N_FOLDS)
        own = scratch.weights[i] = pairs[2 * rows[i]]
        weight += own
        amount += own * score
    mean = amount / weight
    for i in range(n):
        score = scratch.scores[i] - mean
        scratch.scores[i] = scratch.weights[i] * score
        squares += scratch.scores[i] * score
    return squares / weight + 1e-300


@inline
def _sum_cells(scratch: Scratch, bag: Bag, codes: Pointer, n_codes: int) -> int:
    """Sum by fold and code, and by code alone. Return the number of rows not missing.

    Even where folds are not needed, they keep the rows of a common level from waiting in line.
    """
    fold_sums, per_fold, n_present = scratch.fold_sums, padded(2 * n_codes), 0
    for cell in range(0, N_FOLDS * per_fold, WIDTH):
        store(fold_sums, cell, 0.0)
    for i in range(bag.n):
        code = codes[bag.rows[i]]
        cell = at(fold_sums, scratch.folds[i] * per_fold + 2 * code)
        cell[0] += scratch.weights[i]
        cell[1] += scratch.scores[i]
        n_present += code != MISSING
    for cell in range(0, per_fold, WIDTH):
        sums = load(fold_sums, cell)
        for fold in range(1, N_FOLDS):
            sums += load(fold_sums, fold * per_fold + cell)
        store(scratch.sums, cell, sums)
    return n_present


@inline
def _place_column(
    scratch: Scratch,
    bag: Bag,
    codes: Pointer,
    n_codes: int,
    rows_are_drawn: bool,
    chance: float,
    places: Pointer,
    row_places: Pointer,
) -> None:
    sums, seen = scratch.sums, scratch.seen
    n_present, n_seen = _sum_cells(scratch, bag, codes, n_codes), 0
    for code in range(1, n_codes):
        seen[n_seen] = code
        n_seen += sums[2 * code] > 0
    weight, explained = 1e-300, 0.0
    is_identifier = n_present == n_seen > _FEW_LEVELS
    for i in range(0 if is_identifier else n_seen):
        weight += sums[2 * seen[i]]
        explained += sums[2 * seen[i] + 1] * sums[2 * seen[i] + 1] / sums[2 * seen[i]]
    explained /= weight * bag.variance

    if n_seen <= _FEW_LEVELS:
        by_mean, crossed = chance >= _KEPT_FOR_FEW * (1 - explained) * rows_are_drawn, False
    else:
        by_mean = n_present > n_seen and (
            n_present >= 2 * n_seen or chance >= _KEPT_FOR_IDENTIFIERS
        )
        crossed = by_mean and (n_seen > MAX_PLACE or n_present < _AMPLE_ROWS_PER_LEVEL * n_seen)
        if is_identifier and chance >= _KEPT_FOR_IDENTIFIERS:
            n_seen = 0  # no level has a row in another fold

    # Shrink by the ratio of the variance within levels to that between them, from a one-way ANOVA.
    within = max(1 - explained, 0.0) * n_present / (n_present - n_seen) if crossed else 0.0
    prior = weight / max(n_present, 1) * within / max(1 - within, 0.01)
    reach = bag.variance**0.5
    if by_mean:
        for i in range(n_seen):
            reach = max(reach, abs(_mean(sums, seen[i], prior)))
        for i in range(n_seen):  # rounding to 30 bits lets equal means tie despite rounding errors
            seen[i] |= int(_mean(sums, seen[i], prior) / reach * 2**30) << 32
        sort(seen, n_seen, scratch.spare)
    places_per_level = min(n_seen, MAX_PLACE) / max(n_seen, 1)
    for i in range(n_seen):
        code, place = seen[i] & _LOW_HALF, int((i + 0.5) * places_per_level)
        seen[i], places[code] = code, place + 1
        if crossed:
            scratch.edges[place] = _mean(sums, code, prior) + reach * 2.0**-28

    if crossed:
        _cross_fit(scratch, bag, codes, n_codes, n_seen, prior, places, row_places)
    else:
        for i in range(bag.n):
            row_places[bag.rows[i]] = places[codes[bag.rows[i]]]


@inline
def _mean(sums: Pointer, code: int, prior: float) -> float:
    return sums[2 * code + 1] / (sums[2 * code] + prior)


@inline
def _cross_fit(
    scratch: Scratch,
    bag: Bag,
    codes: Pointer,
    n_codes: int,
    n_seen: int,
    prior: float,
    places: Pointer,
    row_places: Pointer,
) -> None:
    """Place each row by the mean of its level outside its fold."""
    sums, fold_sums, last = scratch.sums, scratch.fold_sums, min(n_seen, MAX_PLACE) - 1
    for i in range(bag.n):
        code = codes[bag.rows[i]]
        cell = scratch.folds[i] * (padded(2 * n_codes) // 2) + code
        if fold_sums[2 * cell] > 0:  # the first row of its level and fold
            weight = sums[2 * code] - fold_sums[2 * cell]
            scratch.fold_places[cell] = MISSING
            if code != MISSING and weight > 0:
                mean = (sums[2 * code + 1] - fold_sums[2 * cell + 1]) / (weight + prior)
                scratch.fold_places[cell] = first_above(scratch.edges, 0, last, mean) + 1
            fold_sums[2 * cell] = 0.0
        row_places[bag.rows[i]] = scratch.fold_places[cell]
    # Levels with equal means must get the one place that their training rows got.
    for i in range(n_seen):
        mean = _mean(sums, scratch.seen[i], prior)
        place = places[scratch.seen[i]] - 1
        if place and scratch.edges[place - 1] > mean:
            places[scratch.seen[i]] = places[scratch.seen[i - 1]]
