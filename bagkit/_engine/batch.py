"""Turn some bags into a batch: distinct rows with weights, and an order for each tree's levels."""

from collections.abc import Sequence

import numpy as np

from bagkit._engine.jit import kernel_as_written
from bagkit._engine.layout import MAX_PLACE, SMALL_NODE, WIDTH, Batch, Problem, Targets
from bagkit._engine.memory import at, raw
from bagkit._engine.room import Room
from bagkit._typing import Array


def make_batch(
    room: Room, problem: Problem, draws: Sequence[Array], columns: Array | None, seeds: Array
) -> Batch:
    """Count each tree's draws. Its `places` are left to `order_levels`."""
    n_trees, n_rows, n_categorical = len(draws), problem.ranks.n_rows, len(problem.level_starts) - 1
    ends = np.cumsum([len(draw) for draw in draws], dtype=np.int64)
    drawn = np.concatenate(draws, out=room.empty(ends[-1], np.int32), casting="same_kind")
    pairs, starts = room.empty(2 * n_trees * n_rows), np.zeros(n_trees + 1, np.int64)
    rows = room.empty(n_trees * n_rows + SMALL_NODE, np.int32)
    if not _count_draws(drawn, ends, n_rows, problem.weights, problem.targets, pairs, rows, starts):
        raise ValueError(f"A bag holds a row outside the {n_rows} rows of X.")
    if columns is None:
        runs, step = np.arange(len(problem.ranks.columns), dtype=np.int32)[None], 0
    else:
        runs, step = columns.astype(np.int32), columns.shape[1]
    is_bounded = bool(problem.ranks.columns["direction"].any())
    return Batch(
        n_trees=n_trees,
        n_columns=runs.shape[1],
        seeds=seeds,
        columns=runs.ravel(),
        column_step=step,
        pairs=pairs,
        starts=starts,
        rows=rows,
        places=room.empty(n_trees * n_categorical * n_rows + 4, np.uint8),
        n_categorical=n_categorical,
        places_step=n_categorical * n_rows,
        is_bounded=is_bounded,
        bounds=room.empty(4 * starts[-1] * is_bounded),
    )


@kernel_as_written
def _count_draws(
    drawn: Array,
    ends: Array,
    n_rows: int,
    weights: Array,
    targets_: Targets,
    pairs: Array,
    rows: Array,
    starts: Array,
) -> bool:
    """Fill in `pairs`, `rows` and `starts`. Return whether all draws are rows of X."""
    targets, n_distinct, first = raw(targets_), 0, 0
    for tree in range(ends.size):
        counts = at(raw(rows), n_distinct)  # the distinct rows never overtake their counts
        for row in range(n_rows):
            counts[row] = 0
        for i in range(first, ends[tree]):
            if not 0 <= raw(drawn)[i] < n_rows:
                return False
            counts[raw(drawn)[i]] += 1
        for row in range(n_rows):
            count, pair = counts[row], at(raw(pairs), 2 * (tree * n_rows + row))
            pair[0] = count * (raw(weights)[row] if weights.size else 1.0)
            pair[1] = targets.labels[row] if targets.n_classes else targets.values[row]
            raw(rows)[n_distinct] = row
            n_distinct += count > 0
        starts[tree + 1], first = n_distinct, ends[tree]
    return True


def order_levels(problem: Problem, batch: Batch, rows_are_drawn: bool) -> Array:
    """Fill in `batch.places`, and return the same for all levels, as `Trees.places`."""
    level_places = np.zeros(batch.n_trees * problem.level_starts[-1], np.uint8)
    if batch.n_categorical:
        from bagkit._engine.categories import N_FOLDS, Levels, Scratch, place_levels

        n_codes = int(np.diff(problem.level_starts).max()) + WIDTH
        scratch = Scratch(
            scores=np.empty(problem.ranks.n_rows),
            weights=np.empty(problem.ranks.n_rows),
            folds=np.empty(problem.ranks.n_rows, np.uint8),
            blend=np.empty(problem.targets.n_classes + problem.targets.n_targets),
            sums=np.empty(2 * n_codes),
            fold_sums=np.empty(2 * n_codes * N_FOLDS),
            fold_places=np.empty(n_codes * N_FOLDS, np.uint8),
            seen=np.empty(n_codes, np.int64),
            spare=np.empty(n_codes, np.int64),
            edges=np.empty(MAX_PLACE),
        )
        levels = Levels(
            problem.ranks.n_rows, problem.level_starts, problem.level_codes, rows_are_drawn
        )
        place_levels(levels, problem.targets, batch, scratch, level_places)
    return level_places
