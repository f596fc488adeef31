"""Grow a batch of trees: allocate for the kernels, and run them in order."""

from collections.abc import Sequence

import numpy as np

from bagkit._engine.grow import grow_trees
from bagkit._engine.jit import kernel
from bagkit._engine.layout import (
    ABSOLUTE,
    CHANNELS,
    COUNT,
    MAX_BUCKETS,
    MAX_PLACE,
    MAX_QUEUED,
    NODE,
    NOT_LISTED,
    SMALL_NODE,
    SMALL_RANDOM_NODE,
    TASK_HEAD,
    WIDTH,
    Batch,
    Medians,
    Problem,
    Ranks,
    Rules,
    Trees,
    Work,
)
from bagkit._engine.memory import at, raw
from bagkit._engine.nearby import make_nearby
from bagkit._engine.pack import Layout, Packed, pack_trees
from bagkit._typing import Array

_FEWEST_SCATTERED_ROWS, _NEARBY_ONE_IN = 100_000, 8
_DRAWS_PER_SUBTREE, _MOST_COPIED = (
    12,
    256,
)  # columns are copied if a subtree would read most of them
_MAX_BUCKET_DEPTH = 12  # each level of buckets settles at least three bits of a key


def build_trees(
    problem: Problem,
    rules: Sequence[Rules],
    draws: Sequence[Array],
    columns: Array | None,
    seeds: Array,
) -> list[Trees]:
    """Grow a tree on each draw of rows, and return them all as each of `rules` has them.

    The rules differ only in depth. `columns` has a row of column numbers for each tree, or is
    None for all columns.
    """
    deepest = max(rules, key=lambda each: each.max_depth)
    batch = _make_batch(problem, draws, columns, seeds)
    level_places = _place_levels(problem, batch, rules[0].rows_are_drawn)
    most_rows = int(np.diff(batch.starts).max())
    work = _make_work(problem, deepest, most_rows, batch.n_columns)
    medians = _make_medians(problem, work.region) if deepest.criterion == ABSOLUTE else None
    nearby = make_nearby(
        problem.ranks, problem.targets, _nearby_rows(problem.ranks, deepest, batch, work)
    )
    records, sizes = np.empty(2 * batch.starts[-1], NODE), np.empty(batch.n_trees, np.int64)
    grow_trees(
        problem.ranks, problem.targets, deepest, batch, work, nearby, medians, records, sizes
    )
    del work, nearby

    n_columns = len(problem.ranks.columns)
    layout = Layout(problem.ranks.n_rows, n_columns, n_columns.bit_length(), problem.value_scale)
    cut = []
    for at_depth in rules:
        out = _make_packed(problem, batch, sizes)
        pack_trees(
            records, sizes, problem.ranks, problem.targets, at_depth, batch, medians, layout, out
        )
        cut.append(_trim(out, level_places, problem.impurity_unit))
    return cut


def _make_batch(
    problem: Problem, draws: Sequence[Array], columns: Array | None, seeds: Array
) -> Batch:
    n_trees, n_rows, n_categorical = len(draws), problem.ranks.n_rows, len(problem.level_starts) - 1
    drawn = np.concatenate(draws, dtype=np.int64)
    if drawn.view(np.uint64).max() >= n_rows:
        raise ValueError(f"A bag holds a row outside the {n_rows} rows of X.")
    ends = np.cumsum([len(draw) for draw in draws], dtype=np.int64)
    weights, starts = np.zeros(n_trees * n_rows), np.zeros(n_trees + 1, np.int64)
    rows = np.zeros(min(len(drawn), n_trees * n_rows) + WIDTH, np.int32)
    _count_draws(drawn, ends, problem.weights, weights, rows, starts)
    if columns is None:
        runs, step = np.arange(len(problem.ranks.columns), dtype=np.int32)[None], 0
    else:
        runs, step = columns.astype(np.int32), columns.shape[1]
    places = np.empty(n_trees * n_categorical * n_rows + 3, np.uint8)
    return Batch(
        n_trees,
        runs.shape[1],
        seeds,
        runs.ravel(),
        step,
        weights,
        starts,
        rows,
        places,
        n_categorical,
    )


@kernel
def _count_draws(
    drawn: Array, ends: Array, row_weights: Array, weights: Array, rows: Array, starts: Array
) -> None:
    n_distinct, first = 0, 0
    for tree in range(ends.size):
        counts = at(raw(weights), tree * row_weights.size)
        for i in range(first, ends[tree]):
            counts[raw(drawn)[i]] += 1.0
        for row in range(row_weights.size):
            raw(rows)[n_distinct] = row
            n_distinct += counts[row] > 0
            counts[row] *= raw(row_weights)[row]
        starts[tree + 1], first = n_distinct, ends[tree]


def _place_levels(problem: Problem, batch: Batch, rows_are_drawn: bool) -> Array:
    level_places = np.zeros(batch.n_trees * problem.level_starts[-1], np.uint8)
    if batch.n_categorical:
        from bagkit._engine.categories import N_FOLDS, Levels, Scratch, place_levels

        n_codes = int(np.diff(problem.level_starts).max())
        scratch = Scratch(
            scores=np.empty(problem.ranks.n_rows),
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


def _make_work(problem: Problem, rules: Rules, most_rows: int, n_columns: int) -> Work:
    """Allocate for the worst case. Pages that stay untouched cost nothing."""
    n_rows, targets = problem.ranks.n_rows, problem.targets
    n_channels = targets.n_classes + targets.n_targets
    n_planes = CHANNELS + n_channels
    # Off a multiple of 4 KiB, so that the fields of an entry don't compete for one cache set.
    region = (most_rows + targets.n_classes + 4 * WIDTH + 511) // 512 * 512 + 2 * WIDTH
    max_cells = int(min(max(2**16 // n_channels, 2 * SMALL_NODE * WIDTH), 4096))
    stride = (max_cells + MAX_QUEUED + 2 * WIDTH) // WIDTH * WIDTH | WIDTH
    n_cuts = max(stride, region)
    n_tasks = min(_MAX_BUCKET_DEPTH * min(max_cells, MAX_BUCKETS), region)
    fields = _aligned((CHANNELS + targets.n_targets) * 4 * region, np.int64)
    if rules.min_leaf > 1:
        fields[COUNT * 4 * region :][:region] = 1
    return Work(
        region=region,
        field=4 * region,
        keys=_aligned(4 * region, np.int32),
        labels=_aligned(4 * region, np.int32),
        fields=fields,
        node_rows=_aligned(region, np.int32),
        residuals=_aligned(region * targets.n_targets, np.float64),
        chosen=_aligned(2 * region, np.int32),
        lane_keys=_aligned(SMALL_RANDOM_NODE * WIDTH, np.int32),
        lane_values=_aligned(SMALL_RANDOM_NODE * WIDTH, np.float64),
        lane_names=np.empty(WIDTH, np.int64),
        lane_chances=np.empty(WIDTH),
        row_weights=np.empty(n_rows, np.int64),
        tracks_positions=bool((problem.ranks.columns["n_listed"] != NOT_LISTED).any()),
        max_queued=0 if problem.ranks.columns["direction"].any() else MAX_QUEUED,
        positions=np.empty(n_rows, np.int32),
        class_sums=np.empty(n_channels + WIDTH, np.int64),
        totals=np.empty(n_planes + 1, np.int64),
        no_base=np.zeros(n_planes, np.int64),
        means=np.empty(n_channels),
        offsets=np.zeros(n_channels),
        lowest=np.empty(n_channels),
        highest=np.empty(n_channels),
        max_cells=max_cells,
        stride=stride,
        table=_aligned((n_planes + targets.n_targets) * stride, np.int64),
        cuts=_aligned(n_cuts, np.int64),
        gains=_aligned(n_cuts, np.float64),
        sizes=np.empty(stride, np.int32),
        buckets=np.empty(stride, np.int32),
        tasks=np.empty((n_tasks + 1) * (TASK_HEAD + n_planes), np.int64),
        order=np.empty(n_columns, np.int32),
        swaps=np.empty(n_columns, np.int32),
        drawn=np.empty(n_columns, np.int32),
        constant=np.zeros(2 * len(problem.ranks.columns), np.int32),
        pending=np.empty(region, np.int32),
        heap=np.empty(region, np.int32),
    )


def _aligned(n: int, dtype: type) -> Array:
    """Return an empty array that starts on a cache line, so that no vector straddles two."""
    room = np.empty(n * np.dtype(dtype).itemsize + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][: len(room) - 64].view(dtype)


def _nearby_rows(ranks: Ranks, rules: Rules, batch: Batch, work: Work) -> int:
    """Return the size of the subtrees to grow on copies of their rows, or 0 for none."""
    # The other ways of growing come back to a node's rows after they have left it, or need X's own.
    is_plain = rules.max_leaves == 0 and work.max_queued > 0 and rules.criterion != ABSOLUTE
    columns_are_reused = batch.n_columns <= min(_DRAWS_PER_SUBTREE * rules.n_tried, _MOST_COPIED)
    is_large = ranks.n_rows >= _FEWEST_SCATTERED_ROWS and len(ranks.cells) > len(ranks.listed_rows)
    n_rows = ranks.n_rows // _NEARBY_ONE_IN // WIDTH * WIDTH
    return n_rows if is_plain and columns_are_reused and is_large else 0


def _make_medians(problem: Problem, region: int) -> Medians:
    per_target = region * problem.targets.n_targets
    return Medians(
        target_ranks=problem.target_ranks,
        sorted=np.empty(region, np.int64),
        spare=np.empty(region, np.int64),
        places=np.empty(per_target, np.int32),
        before=np.empty(region, np.int32),
        after=np.empty(region, np.int32),
        weights=np.empty(per_target, np.int64),
        values=np.empty(per_target),
        middles=np.empty(2 * region),
    )


def _make_packed(problem: Problem, batch: Batch, sizes: Array) -> Packed:
    n_nodes, targets = int(sizes.sum()), problem.targets
    n_leaves = (n_nodes + batch.n_trees) // 2
    n_shares = (batch.starts[-1] if targets.n_classes else n_leaves * targets.n_targets) + 1
    return Packed(
        n_nodes=np.empty(batch.n_trees, np.int64),
        n_shares=np.empty(batch.n_trees, np.int64),
        root_impurities=np.empty(batch.n_trees),
        links=np.empty(n_nodes, np.int64),
        tests=np.empty(n_nodes, np.uint64),
        outputs=np.empty(n_shares, np.int32),
        shares=np.empty(n_shares),
        leaf_rows=np.empty(n_leaves, np.int64),
        leaf_weights=np.empty(n_leaves),
        gains=np.empty(n_leaves),
        impurities=np.empty(n_leaves),
        class_weights=np.zeros(targets.n_classes),
        places=np.empty(sizes.max(), np.int64),
        surplus=np.empty(sizes.max()),
    )


def _trim(out: Packed, level_places: Array, impurity_unit: float) -> Trees:
    """Keep what was written, each array in the narrowest type that serves."""
    n_trees, n_nodes, n_shares = len(out.n_nodes), out.n_nodes.sum(), out.n_shares.sum()
    n_leaves = (out.n_nodes + 1) // 2
    links, leaf_rows = out.links[:n_nodes], out.leaf_rows[: n_leaves.sum()]
    weights, has_rows = out.leaf_weights[: len(leaf_rows)], leaf_rows > 1
    whole = np.where(out.root_impurities > 0, out.root_impurities, 1.0)
    gains = out.gains[: n_nodes - len(leaf_rows)] / np.repeat(whole, n_leaves - 1)
    impurities = (out.impurities[: len(leaf_rows)] / np.repeat(whole, n_leaves))[has_rows]

    sizes = np.zeros((n_trees + 1, 4), np.int64)
    n_impure = np.add.reduceat(has_rows, np.cumsum(n_leaves) - n_leaves, dtype=np.int64)
    sizes[1:].T[:] = (
        out.n_nodes,
        out.n_shares,
        n_impure,
        np.full(n_trees, len(level_places) // n_trees),
    )
    if weights.max() < 2**32 and (weights == np.floor(weights)).all():
        weights = _narrowest(weights)
    else:
        weights = np.maximum(weights, np.finfo(np.float32).tiny).astype(np.float32)
    return Trees(
        starts=sizes.cumsum(axis=0),
        links=links.astype(np.uint32 if links.max() < 2**32 else np.uint64),
        tests=out.tests[:n_nodes],
        outputs=out.outputs[:n_shares].copy(),
        shares=out.shares[:n_shares].copy(),
        places=level_places,
        leaf_rows=_narrowest(leaf_rows),
        leaf_weights=weights,
        gains=gains.astype(np.float32),
        impurities=impurities.astype(np.float32),
        root_impurities=out.root_impurities * impurity_unit,
    )


def _narrowest(whole_numbers: Array) -> Array:
    return whole_numbers.astype(np.min_scalar_type(int(whole_numbers.max())))
