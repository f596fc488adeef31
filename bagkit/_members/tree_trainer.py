"""Fit members on our tree engine."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from bagkit._data.columns import Schema
from bagkit._data.containers import is_mapped
from bagkit._engine.layout import ABSOLUTE, Problem, check_shape, read_only
from bagkit._engine.room import Room
from bagkit._members.base import Bag, Members, Target, Trainer
from bagkit._members.tree_params import (
    TREE_PARAMS,
    columns_tried,
    criterion_of,
    directions_of,
    rules_of,
    tree_params,
)
from bagkit._members.trees import TreeMembers, by_rows
from bagkit._parallel import thread_map
from bagkit._typing import Array, Container, Estimator, Floats, Table

# Summed over a batch's trees: enough to hide the cost of a call from Python, and few enough that
# Ctrl-C, which waits for the call, is answered within some tens of milliseconds.
_ROWS_PER_BATCH, _CUTS_PER_BATCH = 2**17, 2**21
#: Bags this many times smaller than X are ranked one by one. In memory, ranking all of X once is
#: quicker unless they are tiny; on disk, it would read what no bag draws.
_SMALL_BAG, _SMALL_BAG_ON_DISK = 100, 4


class TreeTrainer(Trainer):
    """Grows the trees that `params`, as from `tree_params`, describes."""

    prefer = "threads"

    def __init__(
        self,
        params: dict[str, Any],
        X: Container,
        target: Target,
        weights: Floats | None,
        bag_size: int,
        n_jobs: int | None,
        *,
        categorical_features: Any = "from_dtype",
        n_kept: int | None = None,
        rows_are_drawn: bool = False,
        in_forest: bool = False,
    ) -> None:
        from bagkit._engine.problem import tame_weights

        check_shape(getattr(X, "shape", ()))
        self.schema, table = Schema.learn(X, categorical_features)
        self.params, self.in_forest, self.outputs = params, in_forest, target.outputs
        self.data, self.y = by_rows(table), target.encoded
        self.weights = None if weights is None else tame_weights(weights)  # alike for all batches
        self.n_kept = n_kept or len(self.y)  # the rows of nonzero weight, for fractions of X
        self.rows_are_drawn = rows_are_drawn
        self.criterion = criterion_of(params, target)
        self.directions = directions_of(params, self.schema, target.outputs)
        smaller = _SMALL_BAG_ON_DISK if is_mapped(table) else _SMALL_BAG
        self.rooms: list[Room] = []  # those that no thread is using
        self.problem: Problem | None = None
        if bag_size * smaller > len(self.y):
            self.problem = self._prepare(table, slice(None), n_jobs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"rooms": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays may reach a worker writable, which would have it compile the engine again.
        vars(self).update(state, problem=_locked(state["problem"]))

    def _prepare(self, table: Table, rows: Array | slice, n_jobs: int | None) -> Problem:
        from bagkit._engine.problem import make_problem

        classes = self.outputs.classes
        return make_problem(
            table,
            self.schema.n_levels,
            self.directions,
            self.y[rows],
            None if classes is None else [len(labels) for labels in classes],
            None if self.weights is None else self.weights[rows],
            self.criterion,
            partial(thread_map, n_jobs=n_jobs),
        )

    def batch_size(self, bag_size: int) -> int:
        n_rows = bag_size if self.problem is None else len(self.y)
        n_tried = columns_tried(self.params["max_features"], self.schema.n_columns)
        cuts_per_row = n_tried * self.outputs.n_targets * (16 if self.criterion == ABSOLUTE else 1)
        n_trees = min(_ROWS_PER_BATCH, _CUTS_PER_BATCH // cuts_per_row) // n_rows
        if self.problem is None:  # each tree has a weight for the rows of all the batch's bags
            n_trees = min(n_trees, math.isqrt(4 * _ROWS_PER_BATCH // n_rows))
        return max(1, n_trees)

    def fit(self, bags: Sequence[Bag]) -> TreeMembers:
        return self.fit_depths(bags, [self.params["max_depth"]])[0]

    def collect(self, parts: Iterator[Members], n_members: int) -> TreeMembers:
        """Copy each part's trees while the next are growing, and let its memory be used again."""
        members = TreeMembers.collect(cast(Iterator[TreeMembers], parts), n_members)
        self.rooms.clear()
        return members

    def fit_depths(
        self, bags: Sequence[Bag], depths: Sequence[int | None], **changes: Any
    ) -> list[TreeMembers]:
        """Return the members for each `max_depth`, from one growth.

        `changes` replace other parameters, but not the criterion or the constraints. With
        `max_leaf_nodes`, a shallow tree is no longer the top of a deep one: give one depth.
        """
        from bagkit._engine.build import build_trees

        problem, draws = self.problem, [bag.rows for bag in bags]
        if problem is None:
            rows, places = np.unique(np.concatenate(draws), return_inverse=True)
            problem = self._prepare(self.data[rows], rows, 1)._replace(is_whole=False)
            draws = np.split(places, np.cumsum([len(draw) for draw in draws[:-1]], dtype=int))
        drawn = [bag.columns for bag in bags if bag.columns is not None]
        columns = np.array(drawn, dtype=np.int32) if drawn else None
        n_columns = self.schema.n_columns if columns is None else columns.shape[1]
        seeds = np.array([bag.seed for bag in bags], dtype=np.uint32)

        each = [{**self.params, **changes, "max_depth": depth} for depth in depths]
        shared = (self.criterion, self.n_kept, n_columns, problem.impurity_unit)
        rules = [rules_of(params, *shared, self.rows_are_drawn) for params in each]
        try:
            room = self.rooms.pop()
        except IndexError:
            room = Room()
        built = build_trees(room, problem, rules, draws, columns, seeds.astype(np.uint64))
        self.rooms.append(room)
        return [
            TreeMembers(trees, self.schema, self.outputs, params, seeds, columns, self.in_forest)
            for trees, params in zip(built, each, strict=True)
        ]


def _locked(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_locked, value))
    return read_only(value) if isinstance(value, np.ndarray) and value.flags.writeable else value


def trainer_for(
    estimator: Estimator,
    X: Container,
    target: Target,
    weights: Floats | None,
    bag_size: int,
    n_jobs: int | None,
    n_columns: int | None,
) -> TreeTrainer | None:
    """Return a trainer for one of scikit-learn's trees, unless it asks for more than ours do."""
    given, defaults = estimator.get_params(deep=False), vars(type(estimator)())
    others = set(given) - {*TREE_PARAMS, "random_state"}
    if any(given[name] is not defaults[name] for name in others):
        return None
    params = tree_params(type(estimator).__name__, given)
    return TreeTrainer(params, X, target, weights, bag_size, n_jobs)
