"""Rewrite the leaves of finished trees for a wider set of classes. Needs no Numba."""

import numpy as np

from bagkit._engine.layout import NODES, SHARES, Trees
from bagkit._typing import Array


def relabel(trees: Trees, n_columns: int, places: Array, was_scalar: bool, scalar: bool) -> Trees:
    """Return trees whose output `i` has moved to `places[i]`, in a layout with more classes."""
    leaves, tests = np.flatnonzero(trees.links == n_columns), trees.tests.copy()
    if scalar:  # a lone class has become one of two
        tests.view(np.float64)[leaves] = places[0]
        return trees._replace(tests=tests)
    if not was_scalar:
        pure = leaves[tests[leaves] < 2**32]
        tests[pure] = places[tests[pure]]
        return trees._replace(tests=tests, outputs=places[trees.outputs].astype(np.int32))

    second = tests.view(np.float64)[leaves]
    tests[leaves] = np.where(second == 0, places[0], places[1])
    is_mixed = (second != 0) & (second != 1)
    mixed, second = leaves[is_mixed], second[is_mixed]
    before = mixed.searchsorted(trees.starts[:, NODES])  # mixed leaves ahead of each tree
    within_tree = np.arange(len(mixed)) - np.repeat(before[:-1], np.diff(before))
    tests[mixed] = 2 << 32 | 2 * within_tree.astype(np.int64)
    starts = trees.starts.copy()
    starts[:, SHARES] = 2 * before
    return trees._replace(
        starts=starts,
        tests=tests,
        outputs=np.tile(places.astype(np.int32), len(mixed)),
        shares=np.column_stack([1 - second, second]).ravel(),
    )
