"""Grow each subtree of a large tree on a compact copy of its rows.

Deep nodes have their rows scattered all over X, so that every read would miss the cache.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.entries import load_keys, load_weights
from bagkit._engine.jit import inline
from bagkit._engine.lanes import load, pick, store
from bagkit._engine.layout import NOT_LISTED, WIDTH, Ranks, Targets, Work, read_only
from bagkit._engine.memory import Pointer, at
from bagkit._typing import Array


class Nearby(NamedTuple):
    """Room for a subtree of up to `ranks.n_rows` rows. `ranks` and `targets` read what follows."""

    ranks: Ranks
    targets: Targets
    keys: Array  # int32, per column and row
    labels: Array
    values: Array
    row_weights: Array
    rows: Array  # the row of X that each one copies


def make_nearby(ranks: Ranks, targets: Targets, n_rows: int) -> Nearby:
    columns = ranks.columns.copy() if n_rows else ranks.columns[:0].copy()
    if n_rows:
        columns["start"], columns["size"] = np.arange(len(columns)) * 4 * n_rows, 4
        columns["mask"] = columns["n_listed"] = NOT_LISTED
        columns["is_categorical"] = False
    keys, labels = np.empty(len(columns) * n_rows, np.int32), np.empty(n_rows, np.int32)
    values = np.empty(targets.n_targets * n_rows)
    cells = read_only(keys.view(np.uint8))
    return Nearby(
        ranks._replace(n_rows=n_rows, columns=read_only(columns), cells=cells),
        targets._replace(labels=read_only(labels), values=read_only(values)),
        keys,
        labels,
        values,
        np.empty(n_rows, np.int64),
        np.empty(n_rows, np.int32),
    )


@inline
def move_in(
    work: Work,
    nearby: Nearby,
    ranks: Ranks,
    targets: Targets,
    places: Pointer,
    n_columns: int,
    rows: Pointer,
    n: int,
) -> None:
    """Copy a node's rows, and renumber them from 0."""
    room = nearby.ranks.n_rows
    load_weights(work, work.row_weights, rows, n)
    for i in range(0, n, WIDTH):
        store(nearby.rows, i, load(work.node_rows, i))
        store(nearby.row_weights, i, load(work.fields, i))
        if targets.n_classes:
            store(nearby.labels, i, pick(targets.labels, work.node_rows, i))
        for target in range(targets.n_targets):
            values = pick(at(targets.values, target * ranks.n_rows), work.node_rows, i)
            store(nearby.values, target * room + i, values)
    for c in range(n_columns):
        load_keys(work, ranks, ranks.columns[work.order[c]], places, n)
        for i in range(0, n, WIDTH):
            store(nearby.keys, work.order[c] * room + i, load(work.keys, i))
    for i in range(n):
        rows[i] = i


@inline
def move_out(nearby: Nearby, rows: Pointer, n: int) -> None:
    for i in range(n):
        rows[i] = nearby.rows[rows[i]]
