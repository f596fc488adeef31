"""Quantile regression forests (Meinshausen, 2006): the targets that share a row's leaves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bagkit._engine.layout import read_only
from bagkit._ensemble.conformal import ascending
from bagkit._members.base import Members
from bagkit._members.trees import TreeMembers
from bagkit._parallel import n_threads, thread_map
from bagkit._typing import Array, Floats, Ints, State, Table

_LEAVES_AT_ONCE = 2**20


class Column(NamedTuple):
    """One target of the training rows."""

    values: Floats  # ascending
    weights: Floats  # of a row with that value, which stands once for each distinct weight
    entries: Array  # per tree and leaf: the places of its rows in `values`, ascending


@dataclass(frozen=True)
class LeafTargets:
    sizes: Array  # per node of all trees: the training rows that end there
    columns: tuple[Column, ...]

    @classmethod
    def learn(
        cls,
        members: TreeMembers,
        table: Table,
        y: Floats,
        weights: Floats | None,
        n_jobs: int | None,
    ) -> Self:
        """Drop every row of nonzero weight down every tree."""
        from bagkit._ensemble.quantile_kernels import sort_by_leaf

        weights = np.ones(len(y)) if weights is None else weights / weights.max()
        if not weights.all():
            rows = np.flatnonzero(weights)
            table, y, weights = table[rows], y[rows], weights[rows]
        columns, orders = [], []
        for values in y.T:
            pairs, places = np.unique(values + 1j * weights, return_inverse=True)
            order = places.argsort()
            orders.append((order, places[order].astype(_entry_type(len(pairs)))))
            entries = np.empty(len(members) * len(y), orders[-1][1].dtype)
            columns.append(Column(pairs.real.copy(), pairs.imag.copy(), entries))
        sizes, n_nodes = [], np.diff(members.node_starts)
        each = members.leaves_each(table, range(len(members)), n_jobs=n_jobs)
        for tree, leaves in enumerate(each):
            counts = np.bincount(leaves, minlength=n_nodes[tree])
            sizes.append(counts.astype(np.min_scalar_type(counts.max())))
            for column, (order, places) in zip(columns, orders, strict=True):
                own = column.entries[tree * len(y) : (tree + 1) * len(y)]
                sort_by_leaf(leaves, order, places, counts.cumsum() - counts, own)
        return cls(np.concatenate(sizes), tuple(columns))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Put together the targets of forests whose trees follow one another."""
        columns = []
        for same in zip(*(part.columns for part in parts), strict=True):
            each = [column.values + 1j * column.weights for column in same]
            pairs = np.unique(np.concatenate(each))
            entries = [
                pairs.searchsorted(own).astype(_entry_type(len(pairs)))[column.entries]
                for own, column in zip(each, same, strict=True)
            ]
            columns.append(Column(pairs.real.copy(), pairs.imag.copy(), np.concatenate(entries)))
        return cls(np.concatenate([part.sizes for part in parts]), tuple(columns))

    @cached_property
    def _starts(self) -> Ints:
        starts = np.zeros(len(self.sizes) + 1, dtype=np.int64)
        starts[1:] = self.sizes
        return starts.cumsum(out=starts)

    @cached_property
    def _masses(self) -> list[Floats]:
        """Per target, the running sum of its entries' weights, or nothing if all are equal."""
        masses, filled = [], self.sizes > 0
        for column in self.columns:
            if (column.weights == column.weights[0]).all():
                masses.append(np.empty(0))
                continue
            weights = column.weights[column.entries]
            # Each leaf gets a sum of 1, so that a light one is not lost to rounding.
            totals = np.add.reduceat(weights, self._starts[:-1][filled])
            weights /= np.repeat(totals, self.sizes[filled].astype(np.intp))
            masses.append(np.append(0, weights.cumsum()))
        return masses

    def predict(
        self, members: TreeMembers, say: Floats, table: Table, levels: Floats, n_jobs: int | None
    ) -> Floats:
        """Return (n_rows, n_levels, n_targets)."""
        from bagkit._ensemble.quantile_kernels import DEPTHS, select

        n_rows, order, starts, masses = table.shape[0], levels.argsort(), self._starts, self._masses
        result = np.empty((n_rows, len(levels), len(self.columns)))
        step = max(1, min(_LEAVES_AT_ONCE // len(say), max(256, -(-n_rows // n_threads(n_jobs)))))

        def fill(first: int) -> None:
            rows = slice(first, first + step)
            nodes = np.ascontiguousarray(members.leaves(table[rows], 1) + members.node_starts[:-1])
            runs = (starts[nodes], starts[nodes + 1], read_only(say))
            places = np.empty((len(nodes), len(levels)), dtype=np.int64)
            scratch = (np.empty((DEPTHS, len(say) + 1, 3), np.int64), np.empty((DEPTHS, 2)))
            for target, (values, _, entries) in enumerate(self.columns):
                lists = (read_only(entries), masses[target], len(values).bit_length())
                select(*runs, *lists, levels[order], places, *scratch, np.empty(len(say)))
                result[rows, order, target] = values[places]
                for row in np.flatnonzero(places[:, :1] < 0):  # no training row ends where it does
                    result[first + row, order, target] = np.quantile(values, levels[order])

        for _ in thread_map(fill, range(0, n_rows, step), n_jobs):
            pass
        return result

    def to_state(self) -> State:
        return {"sizes": self.sizes, "columns": [column._asdict() for column in self.columns]}

    @classmethod
    def from_state(cls, state: State, members: Members) -> Self:
        sizes, columns = state["sizes"], []
        if not isinstance(members, TreeMembers) or len(state["columns"]) != members.outputs.width:
            raise ValueError("its kept targets do not fit its members")
        is_counts = sizes.dtype.kind == "u" and sizes.itemsize <= 4
        if not is_counts or sizes.shape != (members.node_starts[-1],):
            raise ValueError("its kept targets do not fit its trees")
        for saved in state["columns"]:
            values, entries = ascending(saved["values"], "kept targets"), saved["entries"]
            weights = np.asarray(saved["weights"], dtype=np.float64)
            if weights.shape != values.shape or not ((weights > 0) & (weights <= 1)).all():
                raise ValueError("its kept targets do not fit their weights")
            fits = entries.dtype.kind == "u" and entries.shape == (sizes.sum(dtype=np.int64),)
            if not fits or entries.max() >= len(values):
                raise ValueError("its kept targets do not fit its leaves")
            entries = np.ascontiguousarray(entries, _entry_type(len(values)))
            columns.append(Column(values, weights, entries))
        return cls(sizes, tuple(columns))


def check_quantiles(quantiles: Any) -> Floats:
    levels = np.atleast_1d(quantiles)
    is_numeric = levels.ndim == 1 and levels.dtype.kind in "iuf" and len(levels) > 0
    if not is_numeric or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(
            f"quantiles must be numbers from 0 to 1, such as [0.1, 0.5, 0.9]. Got {quantiles!r}."
        )
    return levels.astype(np.float64)


def _entry_type(n_values: int) -> Any:
    return np.uint16 if n_values <= 2**16 else np.uint32
