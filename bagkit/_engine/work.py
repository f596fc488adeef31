"""Allocate a thread's scratch space for growing."""

import numpy as np

from bagkit._engine.layout import (
    ABSOLUTE,
    CHANNELS,
    MAX_BUCKETS,
    MAX_PLACE,
    MAX_QUEUED,
    NONE,
    NOT_LISTED,
    SMALL_NODE,
    TASK_HEAD,
    WIDTH,
    Batch,
    Medians,
    Problem,
    Rules,
    Work,
)
from bagkit._engine.room import Room

_MAX_BUCKET_DEPTH = 12  # each level of buckets settles at least three bits of a key


def make_work(room: Room, problem: Problem, rules: Rules, batch: Batch, most_rows: int) -> Work:
    """Size every array for the worst case of a bag with `most_rows` distinct rows."""
    n_rows, targets, columns = problem.ranks.n_rows, problem.targets, problem.ranks.columns
    n_channels = targets.n_classes + targets.n_targets
    n_planes = CHANNELS + n_channels
    max_cells = min(max(2**16 // n_channels, 256), 4096)
    most_small = 0 if batch.is_bounded else min(_most_small(problem, rules), max_cells // WIDTH)
    n_entries = max(most_rows + targets.n_classes, min(most_rows, most_small) * WIDTH)
    # Off a multiple of 4 KiB, so that the fields of an entry don't compete for one cache set.
    region = (n_entries + 8 * WIDTH + 511) // 512 * 512 + 2 * WIDTH
    stride = (2 * (max_cells + 2 * WIDTH) + MAX_QUEUED + 2 * WIDTH) // WIDTH * WIDTH | WIDTH
    n_cuts = max(stride, region)
    n_tasks = min(_MAX_BUCKET_DEPTH * min(max_cells, MAX_BUCKETS), region)
    totals, missing, class_sums = room.empty(3 * n_planes * WIDTH, np.int64).reshape(3, -1)
    figures = room.empty(4 * n_channels * WIDTH, np.float64).reshape(4, -1)
    figures[:] = 0
    return Work(
        most_small=most_small,
        tracks_positions=bool((columns["n_listed"] != NOT_LISTED).any()),
        weight_scales=np.empty(batch.n_trees),
        tree_weights=room.empty(batch.n_trees, np.int64),
        positions=room.empty(n_rows, np.int32),
        pending=room.empty(region, np.int32),
        heap=room.empty(region, np.int32),
        waiting=np.full(SMALL_NODE + 1, NONE, np.int32),
        group=np.empty(WIDTH, np.int32),
        chosen_lanes=np.empty(2 * WIDTH, np.int32),
        region=region,
        field=4 * region,
        keys=room.empty(4 * region, np.int32),
        labels=room.empty(4 * region, np.int32),
        fields=room.empty((CHANNELS + targets.n_targets) * 4 * region, np.int64),
        pairs=room.empty(2 * SMALL_NODE * WIDTH, np.int64),
        node_rows=room.empty(region, np.int32),
        values=room.empty(region * targets.n_targets, np.float64),
        chosen=room.empty(2 * region, np.int32),
        totals=totals,
        missing=missing,
        class_sums=class_sums,
        means=figures[0],
        offsets=figures[1],
        lowest=figures[2],
        highest=figures[3],
        max_queued=0 if batch.is_bounded else MAX_QUEUED,
        max_cells=max_cells,
        stride=stride,
        table=room.empty((n_planes + targets.n_targets) * stride, np.int64),
        no_base=np.zeros(n_planes, np.int64),
        cuts=room.empty(n_cuts, np.int64),
        gains=room.empty(n_cuts, np.float64),
        sizes=np.empty(stride, np.int32),
        buckets=np.empty(stride, np.int32),
        tasks=room.empty((n_tasks + 1) * (TASK_HEAD + n_planes), np.int64),
        order=np.tile(np.arange(batch.n_columns, dtype=np.int32), WIDTH if most_small else 1),
        swaps=room.empty(batch.n_columns * WIDTH, np.int32),
        drawn=room.empty(batch.n_columns * WIDTH, np.int32),
        constant=np.zeros(2 * len(columns), np.int32),
    )


def _most_small(problem: Problem, rules: Rules) -> int:
    """Return how many rows a node may have and still be split beside others.

    Small and large nodes round differently, so the answer must not depend on the batch.
    """
    columns = problem.ranks.columns
    if rules.max_leaves or rules.criterion == ABSOLUTE or not columns["size"].all():
        return 0
    # Nodes that lie apart read all their rows, even where a column's list is shorter.
    fullness = np.minimum(columns["n_listed"], SMALL_NODE).mean() / SMALL_NODE
    fullness = fullness if problem.is_whole else 1.0
    key_bits = (max(int(columns["n_values"].max()), MAX_PLACE) + 1).bit_length()
    return min(int(SMALL_NODE * fullness**3), 2**31 >> key_bits)  # a key and a row share 32 bits


def make_medians(room: Room, problem: Problem, region: int) -> Medians:
    per_target = region * problem.targets.n_targets
    return Medians(
        target_ranks=problem.target_ranks,
        sorted=room.empty(region, np.int64),
        spare=room.empty(region, np.int64),
        places=room.empty(per_target, np.int32),
        before=room.empty(region, np.int32),
        after=room.empty(region, np.int32),
        weights=room.empty(per_target, np.int64),
        values=room.empty(per_target),
        middles=room.empty(2 * region),
    )
