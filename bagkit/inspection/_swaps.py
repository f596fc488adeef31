"""Give rows another row's value in one column, and find the swaps that could change an output."""

from collections.abc import Callable
from functools import partial

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from bagkit._data.containers import take_rows
from bagkit._engine.trees import unpack_links
from bagkit._members.base import Members
from bagkit._members.chain import ChainMembers
from bagkit._members.trees import TreeMembers
from bagkit._typing import Container, Ints, Mask, Table

_MARKS_AT_ONCE = 2**24
_WALKS_AT_ONCE = 2**23
_FEW_COLUMNS = 40  # with no more, a row's paths through the trees pass most of them


def swapped(
    members: Members, data: Container, rows: Ints, donors: Ints, columns: Ints
) -> Container:
    """Return rows of `data`, each with its donor's value in its own entry of `columns`."""
    if isinstance(members, ChainMembers):
        pairs = zip(members.parts, data, strict=True)
        return [swapped(part, own, rows, donors, columns) for part, own in pairs]
    data = data.tocsr() if sparse.issparse(data) else data
    taken = take_rows(data, rows)
    if isinstance(data, np.ndarray):
        taken[np.arange(len(rows)), columns] = data[donors, columns]
        return taken
    if sparse.issparse(data):
        given = data[donors]
        taken.data[_lies_in(taken, columns)] = 0
        given.data[~_lies_in(given, columns)] = 0
        return taken + given
    sources = {j: np.where(columns == j, donors, rows) for j in np.unique(columns).tolist()}
    if is_pandas_dataframe(data):
        taken = taken.reset_index(drop=True)
        for j, source in sources.items():
            taken.isetitem(j, data.iloc[source, j].reset_index(drop=True))
        return taken
    frame = nw.from_native(data, eager_only=True)
    changed = (frame.get_column(frame.columns[j])[source] for j, source in sources.items())
    return nw.from_native(taken, eager_only=True).with_columns(*changed).to_native()


def _lies_in(matrix: Table, columns: Ints) -> Mask:
    """Mark the stored values of a CSR matrix that lie in their row's entry of `columns`."""
    marks: Mask = matrix.indices == np.repeat(columns, np.diff(matrix.indptr))
    return marks


def rows_at_stake(
    members: Members, data: Container, donors: Ints, mask: Mask, n_jobs: int | None
) -> Callable[[int], Ints]:
    """Return a function that lists the rows whose outputs a swap in a column could change.

    `mask` picks each member's rows. On wide data this leaves a small part of the work.
    """
    picked = np.flatnonzero(mask.any(axis=0))
    candidates: Callable[[int], Ints] = lambda _: picked  # noqa: E731
    if isinstance(members, TreeMembers) and data.shape[1] > _FEW_COLUMNS:
        candidates = partial(_stored_rows, _columns_read(members, data, mask, n_jobs))
    if sparse.issparse(data):
        differences = (data != data[donors]).tocsc()
        return lambda j: np.intersect1d(candidates(j), _stored_rows(differences, j), True)
    if not isinstance(data, np.ndarray) or data.ndim != 2 or data.dtype == object:
        return candidates

    def differing(column: int) -> Ints:
        rows = candidates(column)
        return rows.compress(data[rows, column] != data[donors[rows], column])

    return differing


def _stored_rows(matrix: Table, column: int) -> Ints:
    rows: Ints = matrix.indices[matrix.indptr[column] : matrix.indptr[column + 1]]
    return rows


def _columns_read(members: TreeMembers, data: Table, mask: Mask, n_jobs: int | None) -> Table:
    """Return a CSC matrix that marks the columns on each row's paths through its trees."""
    (n_rows, n_columns), everyone = data.shape, range(len(members))
    links = unpack_links(members.trees.links, n_columns)
    splits = np.flatnonzero(links.distances)
    parents = np.full(len(links.distances), -1)
    parents[splits + links.distances[splits]] = parents[splits + links.distances[splits] + 1] = (
        splits
    )

    blocks, step = [], max(1, min(_MARKS_AT_ONCE // n_columns, _WALKS_AT_ONCE // len(members)))
    for start in range(0, n_rows, step):
        picked = mask[:, start : start + step]
        each = members.leaves_each(data[start : start + step], everyone, mask=picked, n_jobs=n_jobs)
        trees, rows = picked.nonzero()
        nodes = parents[np.concatenate(list(each)) + members.node_starts[trees]]
        marks = np.zeros((picked.shape[1], n_columns), dtype=bool)
        while len(nodes):
            rows, nodes = rows[nodes >= 0], nodes[nodes >= 0]
            marks[rows, links.columns[nodes]] = True
            nodes = parents[nodes]
        cells = np.divmod(np.flatnonzero(marks), n_columns)
        blocks.append(sparse.csr_array((np.ones(len(cells[0]), bool), cells), shape=marks.shape))
    return sparse.vstack(blocks).tocsc()
