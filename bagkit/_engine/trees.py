"""Join, slice, check and unpack finished trees. Needs no Numba."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from bagkit._engine.layout import (
    IMPURITIES,
    MISSING,
    NODES,
    PLACES,
    SHARES,
    ZERO_KEY,
    Trees,
    level_starts,
)
from bagkit._typing import Array

_DTYPES = {
    "starts": ["i8"],
    "links": ["u4", "u8"],
    "tests": ["u8"],
    "outputs": ["i4"],
    "shares": ["f8"],
    "places": ["u1"],
    "leaf_rows": ["u1", "u2", "u4"],
    "leaf_weights": ["u1", "u2", "u4", "f4", "f8"],
    "gains": ["f4"],
    "impurities": ["f4"],
    "root_impurities": ["f8"],
}
_NODES_PER_CHECK = 2**16


class Links(NamedTuple):
    """Links taken apart."""

    distances: Array  # to the left child; 0 in a leaf
    missing_left: Array
    columns: Array


def unpack_links(links: Array, n_columns: int) -> Links:
    bits = n_columns.bit_length()
    signed = links.view(f"i{links.itemsize}")
    distances = (links >> links.dtype.type(bits + 1)).view(signed.dtype)
    return Links(distances, signed & (1 << bits) != 0, signed & (1 << bits) - 1)


def thresholds_of(tests: Array) -> Array:
    """Return the thresholds whose keys these are."""
    steps = (tests ^ ZERO_KEY).view(np.int64)
    thresholds: Array = np.copysign(np.abs(steps).view(np.float64), steps)
    return thresholds


def survive_float32(thresholds: Array) -> Array:
    """Return whether each threshold sends a value the same way once it is rounded to float32."""
    with np.errstate(over="ignore"):
        next_up = np.nextafter(thresholds, np.inf).astype(np.float32)
        survive: Array = (thresholds.astype(np.float32) <= thresholds) & (next_up > thresholds)
    return survive | (thresholds == np.inf)


def join(parts: Iterable[Trees], n_trees: int) -> Trees:
    """Put `n_trees` trees end to end as they come, so that no part need be kept."""
    parts = iter(parts)
    first = next(parts)
    if len(first.starts) - 1 == n_trees:
        return (first, *parts)[0]  # the source may have tidying up to do
    arrays = [piece[:0].copy() for piece in first[1:]]
    ends, sizes, n_joined = [0] * (len(Trees._fields) - 1), [np.zeros((1, 4), np.int64)], 0
    for part in chain([first], parts):
        sizes.append(part.starts[1:] - part.starts[:-1])
        n_joined += len(sizes[-1])
        for i, piece in enumerate(part[1:]):
            end, dtype = ends[i] + len(piece), np.promote_types(arrays[i].dtype, piece.dtype)
            if end > len(arrays[i]) or dtype != arrays[i].dtype:
                # Room for the rest, and a quarter more. Untouched pages cost nothing.
                roomier = np.empty(end + 5 * end * (n_trees - n_joined) // (4 * n_joined), dtype)
                roomier[: ends[i]] = arrays[i][: ends[i]]
                arrays[i] = roomier
            arrays[i][ends[i] : end], ends[i] = piece, end
    for array, end in zip(arrays, ends, strict=True):
        array.resize(end, refcheck=False)
    return Trees(np.concatenate(sizes).cumsum(axis=0), *arrays)


def take(trees: Trees, first: int, stop: int) -> Trees:
    """Return trees `first:stop`, as views."""
    low, high = trees.starts[first], trees.starts[stop]
    nodes, shares, impurities, places = map(slice, low.tolist(), high.tolist())
    leaves = slice((nodes.start + first) // 2, (nodes.stop + stop) // 2)
    return Trees(
        starts=trees.starts[first : stop + 1] - low,
        links=trees.links[nodes],
        tests=trees.tests[nodes],
        outputs=trees.outputs[shares],
        shares=trees.shares[shares],
        places=trees.places[places],
        leaf_rows=trees.leaf_rows[leaves],
        leaf_weights=trees.leaf_weights[leaves],
        gains=trees.gains[nodes.start - leaves.start : nodes.stop - leaves.stop],
        impurities=trees.impurities[impurities],
        root_impurities=trees.root_impurities[first:stop],
    )


def renumber_columns(tree: Trees, n_levels: Array, drawn: Array) -> Trees:
    """Return one tree, which splits only on the `drawn` columns, as a tree over just those."""
    links, bits = unpack_links(tree.links, len(n_levels)), len(drawn).bit_length()
    numbers = np.full(len(n_levels) + 1, len(drawn))
    numbers[drawn[::-1]] = np.arange(len(drawn))[::-1]
    high = links.distances.astype(np.int64) << 1 | links.missing_left
    by_column = np.split(tree.places, level_starts(n_levels)[1:-1])
    places = [by_column[i] for i in (np.cumsum(n_levels > 0) - 1)[drawn[n_levels[drawn] > 0]]]
    starts = tree.starts.copy()
    starts[1, PLACES] = sum(map(len, places))
    return tree._replace(
        starts=starts,
        links=(high << bits | numbers[links.columns]).view(np.uint64),
        places=np.concatenate([tree.places[:0], *places]),
    )


def recode_levels(trees: Trees, old: Array, new: Array, codes: dict[int, Array]) -> Trees:
    """Return trees for columns with `new` numbers of levels, given the new code of each old one.

    To a tree, a level that it has not seen is missing.
    """
    n_trees = len(trees.starts) - 1
    old_starts = dict(zip(np.flatnonzero(old).tolist(), level_starts(old), strict=False))
    new_starts = dict(zip(np.flatnonzero(new).tolist(), level_starts(new), strict=False))
    before = trees.places.reshape(n_trees, level_starts(old)[-1])
    after = np.full((n_trees, level_starts(new)[-1]), MISSING, np.uint8)
    for column, start in old_starts.items():
        after[:, new_starts[column] + 1 + codes[column]] = before[:, start + 1 :][:, : old[column]]
    starts = trees.starts.copy()
    starts[:, PLACES] = np.arange(n_trees + 1) * after.shape[1]
    return trees._replace(starts=starts, places=after.ravel())


def runs(trees: Trees, n_nodes: int) -> list[tuple[int, int]]:
    """Cut the trees into runs of about `n_nodes`, so that temporaries stay small."""
    firsts = np.flatnonzero(np.diff(trees.starts[:-1, NODES] // n_nodes, prepend=-1)).tolist()
    return list(zip(firsts, [*firsts[1:], len(trees.starts) - 1], strict=True))


def column_gains(trees: Trees, n_columns: int, say: Array) -> Array:
    """Return each column's share of a tree's gains, summed over trees in proportion to `say`."""
    total = np.zeros(n_columns + 1)
    for first, stop in runs(trees, max(_NODES_PER_CHECK, n_columns)):
        some = take(trees, first, stop)
        columns = unpack_links(some.links, n_columns).columns
        owners = np.repeat(np.arange(stop - first), np.diff(some.starts[:, NODES]) // 2)
        sums = np.bincount(owners, some.gains, minlength=stop - first)
        weights = some.gains * (say[first:stop] / np.where(sums > 0, sums, 1))[owners]
        total += np.bincount(np.compress(columns < n_columns, columns), weights, n_columns + 1)
    return total[:-1]


def check(trees: Trees, n_levels: Array, width: int, scalar: bool) -> None:
    """Raise ValueError unless every walk ends at a leaf and every index is in range."""
    for name, array in zip(Trees._fields, trees, strict=True):
        _require(
            isinstance(array, np.ndarray)
            and array.dtype in map(np.dtype, _DTYPES[name])
            and array.ndim == (2 if name == "starts" else 1),
            f"{name} is not an array of the right type",
        )
    n_trees = len(trees.starts) - 1
    _require(n_trees > 0 and trees.starts.shape[1] == 4, "the index of trees has the wrong shape")
    sizes, ends = np.diff(trees.starts, axis=0), trees.starts[-1]
    n_leaves = (ends[NODES] + n_trees) // 2
    _require(
        not trees.starts[0].any()
        and (trees.starts >= 0).all()
        and (sizes >= 0).all()
        and (sizes[:, NODES] % 2 == 1).all()
        and (sizes[:, PLACES] == level_starts(n_levels)[-1]).all()
        and len(trees.links) == len(trees.tests) == ends[NODES]
        and len(trees.outputs) == len(trees.shares) == ends[SHARES]
        and len(trees.places) == ends[PLACES]
        and len(trees.leaf_rows) == len(trees.leaf_weights) == n_leaves
        and len(trees.gains) == n_leaves - n_trees
        and len(trees.impurities) == ends[IMPURITIES]
        and len(trees.root_impurities) == n_trees,
        "the sizes of its arrays disagree",
    )
    for first, stop in runs(trees, _NODES_PER_CHECK):
        _check_nodes(take(trees, first, stop), len(n_levels), width, scalar)


def _check_nodes(trees: Trees, n_columns: int, width: int, scalar: bool) -> None:
    links, starts = unpack_links(trees.links, n_columns), trees.starts[:, NODES]
    is_leaf = trees.links == n_columns
    splits = np.flatnonzero(~is_leaf)
    _require((is_leaf | (links.columns < n_columns)).all(), "a split's column is out of range")
    _require(
        (np.searchsorted(splits, starts) == (starts - np.arange(len(starts))) // 2).all(),
        "a tree has the wrong number of leaves",
    )
    # Each node but the root must be the child of one earlier node of its tree.
    distances, n_splits = links.distances[splits], np.diff(starts) // 2
    children = splits + distances
    _require(
        (distances > 0).all() and (children + 1 < np.repeat(starts[1:], n_splits)).all(),
        "a split's children are out of range",
    )
    has_parent = np.zeros(len(is_leaf), np.bool_)
    has_parent[children] = has_parent[children + 1] = has_parent[starts[:-1]] = True
    _require(has_parent.all(), "two splits share a child")
    n_impure = np.add.reduceat(
        trees.leaf_rows > 1, np.cumsum(n_splits + 1) - n_splits - 1, dtype=int
    )
    _require((n_impure == np.diff(trees.starts[:, IMPURITIES])).all(), "impurities are missing")
    _require((trees.leaf_weights > 0).all(), "a leaf has no weight")
    if not scalar:
        tests = np.compress(is_leaf, trees.tests)
        n, first = tests >> np.uint64(32), tests & np.uint64(2**32 - 1)
        n_shares = np.repeat(np.diff(trees.starts[:, SHARES]), n_splits + 1)
        _require(
            np.where(n == 0, first < width, (first + n).view(np.int64) <= n_shares).all()
            and ((trees.outputs >= 0) & (trees.outputs < width)).all(),
            "a leaf's outputs are out of range",
        )


def _require(holds: bool | np.bool_, problem: str) -> None:
    if not holds:
        raise ValueError(f"The saved model is damaged: in its trees, {problem}.")
