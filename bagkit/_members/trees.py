"""Members that are trees on our engine."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bagkit._data.columns import Schema
from bagkit._engine import trees as packed
from bagkit._engine.layout import HARD, LEAF, NODES, SOFT, Trees
from bagkit._engine.relabel import relabel
from bagkit._members.base import Members, Outputs
from bagkit._parallel import n_threads, thread_map
from bagkit._typing import Array, Container, Estimator, Floats, Ints, Mask, State, Table

if TYPE_CHECKING:
    from bagkit._engine.nodes import Nodes
    from bagkit._engine.predict import Predictor

_WALKS_PER_THREAD = 10_000  # fewer take less time than starting a thread
_WALKS_PER_TASK = 2**22  # Ctrl-C is noticed between tasks
_CELLS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class TreeMembers(Members):
    """Trees whose splits name columns of the whole X, whatever their bags' columns."""

    kind = "trees"

    trees: Trees
    schema: Schema
    outputs: Outputs
    params: dict[str, Any]  # those of the scikit-learn tree that each member stands for
    seeds: Ints
    columns: Ints | None  # (n_members, n_drawn): each bag's columns, if it drew any
    in_forest: bool  # scikit-learn's forests give their trees no column names
    # Leading runs of members that were grown with other `params`, and where each of them stops.
    earlier: tuple[tuple[int, dict[str, Any]], ...] = ()

    def __len__(self) -> int:
        return len(self.seeds)

    def __reduce__(self) -> Any:
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @cached_property
    def scalar(self) -> bool:
        """Whether a leaf holds one float: the only target, or the second of two classes."""
        outputs = self.outputs
        return outputs.n_targets == 1 and (outputs.classes is None or outputs.width == 2)

    @cached_property
    def _predictor(self) -> "Predictor":
        from bagkit._engine.predict import Predictor

        return Predictor(self.trees, self.schema.n_levels, self.outputs.width, self.scalar)

    def read(self, X: Container) -> Table:
        return by_rows(self.schema.read(X))

    def accumulate(
        self,
        total: Floats,
        data: Table,
        which: range,
        say: Floats,
        *,
        hard: bool = False,
        mask: Mask | None = None,
        n_jobs: int | None = None,
    ) -> None:
        if hard and self.outputs.n_targets > 1:
            super().accumulate(total, data, which, say, hard=hard, mask=mask, n_jobs=n_jobs)
        else:
            self._walk(total, data, which.start, say, mask, HARD if hard else SOFT, n_jobs)

    def predict_each(
        self,
        data: Table,
        which: range,
        *,
        hard: bool = False,
        mask: Mask | None = None,
        n_jobs: int | None = None,
    ) -> Iterator[Floats]:
        for outputs in self._each(data, which, mask, SOFT, n_jobs):
            yield self.outputs.votes(outputs) if hard else outputs

    def leaves_each(
        self, data: Table, which: range, *, mask: Mask | None = None, n_jobs: int | None = None
    ) -> Iterator[Ints]:
        """Yield, for each tree, the node within it at which each picked row ends."""
        for leaves in self._each(data, which, mask, LEAF, n_jobs):
            yield leaves[:, 0].astype(np.intp)

    def leaves(self, data: Table, n_jobs: int | None = None) -> Ints:
        """Return the node at which each row ends in each tree, (n_rows, n_members)."""
        leaves = np.empty((len(self), data.shape[0]), np.intp)
        for member, each in enumerate(self._each(data, range(len(self)), None, LEAF, n_jobs)):
            leaves[member] = each[:, 0]
        return leaves.T

    def paths(self, data: Table, n_jobs: int | None = None) -> Any:
        """Return a CSR matrix that marks the nodes, of all members, that each row passes."""
        from bagkit._engine.nodes import paths

        return paths(self.trees, self.schema.n_columns, self.leaves(data, n_jobs))

    def _each(
        self, data: Table, which: range, mask: Mask | None, mode: int, n_jobs: int | None
    ) -> Iterator[Floats]:
        shape = (data.shape[0], 1 if mode == LEAF else self.outputs.width)
        step = max(1, _CELLS_AT_ONCE // max(1, shape[0] * shape[1]))
        for first in range(0, len(which), step):
            out = np.zeros((min(step, len(which) - first), *shape))
            picked = None if mask is None else mask[first : first + step]
            self._walk(out, data, which[first], np.ones(len(out)), picked, mode, n_jobs)
            yield from out if picked is None else map(np.compress, picked, out, [0] * len(out))

    def _walk(
        self,
        out: Floats,
        data: Table,
        first: int,
        say: Floats,
        mask: Mask | None,
        mode: int,
        n_jobs: int | None,
    ) -> None:
        n_rows, add = data.shape[0], self._predictor.add
        n_walks = n_rows * len(say)
        if n_walks < 2 * _WALKS_PER_THREAD:
            return add(out, data, first, say, mask, mode, 0, n_rows) if n_walks else None
        threads = min(n_threads(n_jobs), n_walks // _WALKS_PER_THREAD)
        n_tasks = min(n_rows, threads * -(-n_walks // (threads * _WALKS_PER_TASK)))
        ends = [n_rows * i // n_tasks for i in range(n_tasks + 1)]

        def add_rows(i: int) -> None:
            add(out, data, first, say, mask, mode, ends[i], ends[i + 1])

        list(thread_map(add_rows, range(n_tasks), threads))

    def take(self, first: int, stop: int) -> Self:
        """Return members `first:stop`, without copying them."""
        runs = [(end - first, params) for end, params in self._runs() if end > first]
        earlier = tuple(run for run in runs if run[0] < stop - first)
        return replace(
            self,
            params=runs[min(len(earlier), len(runs) - 1)][1] if runs else self.params,
            earlier=earlier[: len(runs) - 1],
            trees=packed.take(self.trees, first, stop),
            seeds=self.seeds[first:stop],
            columns=None if self.columns is None else self.columns[first:stop],
        )

    def _runs(self) -> list[tuple[int, dict[str, Any]]]:
        return [*self.earlier, (len(self), self.params)]

    def widen(self, outputs: Outputs) -> Self:
        """Return the same members in a layout that has their classes, and perhaps more."""
        wide = replace(self, outputs=outputs)
        if outputs.width == self.outputs.width:
            return wide
        places, n_columns = self.outputs.places_in(outputs), self.schema.n_columns
        return replace(wide, trees=relabel(self.trees, n_columns, places, self.scalar, wide.scalar))

    def nodes(self) -> "Nodes":
        """Return the nodes of all members; those of member `i` start at `node_starts[i]`."""
        from bagkit._engine.nodes import spell_out

        return spell_out(self.trees, self.schema.n_columns, self.outputs.width, self.scalar)

    @property
    def node_starts(self) -> Ints:
        return self.trees.starts[:, NODES]

    def estimator(self, member: int) -> Estimator:
        from bagkit._members.tree_estimators import tree_estimator

        return tree_estimator(self.take(member, member + 1))

    def importances(self, say: Floats) -> Floats:
        gains = packed.column_gains(self.trees, self.schema.n_columns, say)
        return gains / gains.sum() if gains.any() else gains

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Put members together. Their columns may have had different categories."""
        schema, n_members = parts[-1].schema, sum(map(len, parts))
        if not all(part.schema is schema or part.schema.matches(schema) for part in parts):
            schema, recodings = Schema.union([part.schema for part in parts])
            for i, (part, codes) in enumerate(zip(parts, recodings, strict=True)):
                levels = part.schema.n_levels, schema.n_levels
                trees = packed.recode_levels(part.trees, *levels, codes)
                parts[i] = replace(part, trees=trees, schema=schema)
        return cls.collect((parts.pop(0) for _ in range(len(parts))), n_members)

    @classmethod
    def collect(cls, parts: Iterable[Self], n_members: int) -> Self:
        """Put members with the same categories together as they come, keeping only the last."""
        seeds: list[Ints] = []
        drawn: list[Ints] = []
        runs: list[tuple[int, dict[str, Any]]] = []
        last: list[Self] = []

        def pieces() -> Iterator[Trees]:
            for part in parts:
                n_before = runs[-1][0] if runs else 0
                runs.extend((n_before + end, params) for end, params in part._runs())
                seeds.append(part.seeds)
                drawn.extend(() if part.columns is None else [part.columns])
                last[:] = [part]
                yield part.trees

        trees = packed.join(pieces(), n_members)
        return replace(
            last[0],
            trees=trees,
            seeds=np.concatenate(seeds),
            columns=np.concatenate(drawn) if drawn else None,
            earlier=tuple(run for run, following in pairwise(runs) if run[1] != following[1]),
        )

    def to_state(self) -> State:
        return {
            "trees": self.trees._asdict(),
            "schema": self.schema.to_state(),
            "params": json.dumps(self.params),
            "seeds": self.seeds,
            "columns": self.columns,
            "in_forest": self.in_forest,
            "earlier": json.dumps(self.earlier),
        }

    @classmethod
    def from_state(cls, state: State, outputs: Outputs) -> Self:
        try:
            members = cls(
                Trees(**{name: _native(array) for name, array in state["trees"].items()}),
                Schema.from_state(state["schema"]),
                outputs,
                dict(json.loads(state["params"])),
                state["seeds"],
                state["columns"],
                state["in_forest"],
                tuple((int(end), dict(p)) for end, p in json.loads(state.get("earlier", "[]"))),
            )
            packed.check(members.trees, members.schema.n_levels, outputs.width, members.scalar)
            if members.seeds.shape != (len(members.trees.starts) - 1,):
                raise ValueError("The saved model is damaged: its number of trees is wrong.")
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"The saved model is damaged: its trees lack {error}.") from error
        return members


def by_rows(table: Table) -> Table:
    """Return a table in a form whose rows can be sliced."""
    return table if isinstance(table, np.ndarray) else table.tocsr()


def _native(array: Array) -> Array:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))
