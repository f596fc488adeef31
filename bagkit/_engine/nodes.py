"""Spell finished trees out node by node, for export and explanation."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bagkit._engine.jit import kernel
from bagkit._engine.layout import NODES, SHARES, Trees
from bagkit._engine.memory import raw
from bagkit._engine.trees import thresholds_of, unpack_links
from bagkit._typing import Array


class Nodes(NamedTuple):
    """An item per node of some trees."""

    left: Array  # int64: the left child, which the right one follows; -1 in a leaf
    columns: Array  # meaningless in a leaf, like the next two
    thresholds: Array  # values up to it go left; for a categorical column, ranks of levels
    missing_left: Array
    depths: Array
    n_rows: Array  # distinct training rows
    weights: Array
    impurities: Array
    values: Array  # (n_nodes, width); for a split, the weighted mean of its leaves


def leaf_values(trees: Trees, leaves: Array, width: int, scalar: bool) -> Array:
    """Return the outputs of some leaves, (len(leaves), width)."""
    tests = trees.tests[leaves]
    if scalar:
        value = tests.view(np.float64)
        return np.stack([1 - value, value], axis=1) if width == 2 else value[:, None]
    n, first = np.divmod(tests.view(np.int64), 2**32)
    values, pure = np.zeros((len(leaves), width)), np.flatnonzero(n == 0)
    values[pure, first[pure]] = 1.0
    first += trees.starts[np.searchsorted(trees.starts[:, NODES], leaves, "right") - 1, SHARES]
    stored = np.arange(n.sum()) + np.repeat(first - np.cumsum(n) + n, n)
    values[np.repeat(np.arange(len(leaves)), n), trees.outputs[stored]] = trees.shares[stored]
    return values


def spell_out(trees: Trees, n_columns: int, width: int, scalar: bool) -> Nodes:
    """Return every node, with the statistics of splits worked out from their leaves."""
    links, n_nodes = unpack_links(trees.links, n_columns), len(trees.links)
    leaves, splits = np.flatnonzero(links.distances == 0), np.flatnonzero(links.distances)
    left, depths = np.full(n_nodes, -1), np.zeros(n_nodes, np.int64)
    left[splits] = splits + links.distances[splits]
    n_rows, weights, impurities = np.empty(n_nodes, np.int64), np.empty(n_nodes), np.zeros(n_nodes)
    values = np.empty((n_nodes, width))
    n_rows[leaves], weights[leaves] = trees.leaf_rows, trees.leaf_weights
    impurities[splits], impurities[leaves[trees.leaf_rows > 1]] = trees.gains, trees.impurities
    values[leaves] = leaf_values(trees, leaves, width, scalar)
    _fill_splits(left, depths, n_rows, weights, impurities, values)

    roots = trees.starts[:-1, NODES]
    with np.errstate(invalid="ignore"):  # targets beyond 1e154 have an infinite variance
        impurities *= np.repeat(
            trees.root_impurities * weights[roots], np.diff(trees.starts[:, NODES])
        )
    impurities /= weights
    thresholds = thresholds_of(trees.tests)
    return Nodes(
        left,
        links.columns,
        thresholds,
        links.missing_left,
        depths,
        n_rows,
        weights,
        impurities,
        values,
    )


@kernel
def _fill_splits(
    left: Array, depths: Array, n_rows: Array, weights: Array, impurities: Array, values: Array
) -> None:
    for node in range(left.size):
        if left[node] > 0:
            depths[left[node]] = depths[left[node] + 1] = depths[node] + 1
    for node in range(left.size - 1, -1, -1):
        a, b = left[node], left[node] + 1
        if a > 0:
            n_rows[node], weights[node] = n_rows[a] + n_rows[b], weights[a] + weights[b]
            impurities[node] += impurities[a] + impurities[b]
            share_a, share_b = weights[a] / weights[node], weights[b] / weights[node]
            for k in range(values.shape[1]):
                values[node, k] = values[a, k] * share_a + values[b, k] * share_b


def paths(trees: Trees, n_columns: int, leaves: Array) -> Any:
    """Return a CSR matrix that marks the way to `leaves`, which is (n_rows, n_trees)."""
    distances = unpack_links(trees.links, n_columns).distances.astype(np.int64)
    parents, lengths = np.empty_like(distances), np.ones_like(distances)
    _find_parents(distances, parents, lengths)
    ends = np.add(leaves, trees.starts[:-1, NODES], order="C").ravel()
    row_sizes = lengths[ends].reshape(leaves.shape).sum(axis=1)
    index_dtype = np.int32 if max(row_sizes.sum(), len(parents)) < 2**31 else np.int64
    passed = np.empty(row_sizes.sum(), index_dtype)
    _climb(ends, parents, lengths, passed)
    row_starts = np.concatenate([[0], row_sizes.cumsum()], dtype=index_dtype)
    marks = np.ones(len(passed), np.intp)
    return sparse.csr_matrix((marks, passed, row_starts), shape=(len(leaves), len(parents)))


@kernel
def _find_parents(distances: Array, parents: Array, lengths: Array) -> None:
    for node in range(distances.size):
        if distances[node]:
            for child in range(node + distances[node], node + distances[node] + 2):
                parents[child], lengths[child] = node, lengths[node] + 1


@kernel
def _climb(ends: Array, parents: Array, lengths: Array, passed: Array) -> None:
    first = 0
    for end in ends:
        node, length = end, raw(lengths)[end]
        for i in range(first + length - 1, first - 1, -1):
            raw(passed)[i], node = node, raw(parents)[node]
        first += length
