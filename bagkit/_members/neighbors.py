"""`KNeighborsClassifier` and `KNeighborsRegressor` members on one shared index.

Training rows with the same values and target are one *point*. A member's neighbours are the first
k points it drew in a longer list that all members share. Where a tie at the k-th place matters,
scikit-learn's pick depends on the layout of its index, so the real member is built and asked.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from bagkit._data.weights import rows_in_proportion
from bagkit._members.base import Bag, Members, Outputs, Target, Trainer
from bagkit._members.dense import Recipe, are_indices, distinct, read_training, require
from bagkit._members.neighbor_search import Lists, Search, power, uses_brute_force
from bagkit._members.neighbor_ties import ask, threads_for
from bagkit._members.one_thread import one_blas_thread
from bagkit._parallel import n_threads, thread_map
from bagkit._typing import Array, Container, Estimator, Floats, Ints, Mask, State, Table

_WIDENINGS = (1, 4, 16)  # a row whose list runs short gets one this many times as long
_LIST_ENTRIES = 2**22  # per query of the index
_BLOCK_ROWS = 2**16  # whose lists are held at once
_SMALL_BATCH = 256  # rows; not worth threads, nor building a member twice
_MIN_BAG_SHARE = 0.05  # of the rows; with less, the lists cost more than they save


class _Shared(NamedTuple):
    """What the search needs. Built on first use and never saved."""

    search: Search
    counts: Ints  # (n_members, n_points): how often each was drawn, up to k
    places: Ints  # (n_points, n_targets): where in an output a point adds its values
    values: Floats
    length: int  # of a list that seldom runs short


class NeighborMembers(Members):
    """Nearest-neighbour models that keep one copy of the training data between them."""

    kind = "neighbors"

    def __init__(
        self, recipe: Recipe, points: Array, targets: Array, bags: list[Ints], outputs: Outputs
    ) -> None:
        self.outputs = outputs
        self._recipe, self._points, self._targets, self._bags = recipe, points, targets, bags
        self._model = recipe.new()
        self._built: dict[int, Estimator] = {}

    def __len__(self) -> int:
        return len(self._bags)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._recipe, self._points, self._targets, self._bags, self.outputs)

    def read(self, X: Container) -> Table:
        return self._recipe.read(X)

    @cached_property
    def _shared(self) -> _Shared:
        k, n_points = self._model.n_neighbors, len(self._points)
        counts = np.empty((len(self), n_points), dtype=np.min_scalar_type(k))
        for drawn, bag in zip(counts, self._bags, strict=True):
            drawn[:] = np.bincount(bag, minlength=n_points).clip(max=k)
        starts = np.array([span.start for span in self.outputs.spans()], dtype=np.int32)
        if self.outputs.classes is None:
            places, values = np.tile(starts, (n_points, 1)), np.array(self._targets, order="C")
        else:
            places, values = np.add(starts, self._targets, order="C"), np.ones(self._targets.shape)
        search = Search(self._model, self._points, min(map(len, self._bags)))
        # The number drawn from a list is about Poisson: leave several standard deviations.
        length = int((k + 4.5 * np.sqrt(k) + 6) / min(1.0, counts.mean()))
        return _Shared(search, counts, places, values, length)

    def _lists(self, data: Table, rows: Ints, which: range, n_jobs: int | None) -> list[Lists]:
        """Return lists for those of `rows` that a long enough list can be found for."""
        from bagkit._members.neighbor_kernels import mark_short

        found, k = [], self._model.n_neighbors
        search, counts, _, _, length = self._shared
        counts = np.ascontiguousarray(counts[which.start : which.stop : which.step])
        for factor in _WIDENINGS:
            step = max(1, _LIST_ENTRIES // (factor * length))
            left = [rows[:0]]
            for start in range(0, len(rows), step):
                lists = search.lists(data, rows[start : start + step], factor * length, n_jobs)
                short = np.zeros(len(lists.rows), dtype=bool)
                if factor != _WIDENINGS[-1]:
                    mark_short(short, lists.nearest, lists.ends, counts, k)
                found.append(lists.only(~short) if short.any() else lists)
                left.append(lists.rows[short])
            rows = np.concatenate(left)
        return found

    def predict_each(
        self,
        data: Table,
        which: range,
        *,
        hard: bool = False,
        mask: Mask | None = None,
        n_jobs: int | None = None,
    ) -> Iterator[Floats]:
        from bagkit._members.neighbor_kernels import average_neighbors

        n_rows, k = data.shape[0], self._model.n_neighbors
        by_distance = self._model.weights == "distance"
        every_row = np.arange(n_rows)
        wanted = every_row if mask is None else np.flatnonzero(mask.any(axis=0))
        # The shared search costs about as much as that of two members with full bags.
        share = not issparse(data) and sum(map(len, self._bags)) >= 2 * len(self._points)
        with one_blas_thread():
            found = self._lists(data, wanted, which, n_jobs) if share else []

        def predict(i: int) -> Floats:
            picked, slots = every_row, every_row
            if mask is not None:
                picked, slots = np.flatnonzero(mask[i]), np.where(mask[i], mask[i].cumsum() - 1, -1)
            outputs = np.zeros((len(picked), self.outputs.width))
            settled = np.zeros(len(picked), dtype=bool)
            for rows, nearest, distances, ends in found:
                _, counts, places, values, _ = self._shared
                average_neighbors(
                    outputs, settled, slots[rows], nearest, distances, ends,
                    counts[which[i]], places, values, k, by_distance,
                )  # fmt: skip
            if hard and by_distance:
                settled &= self._has_clear_winners(outputs)
            if not settled.all():
                member = self._built.get(which[i]) or self._build(which[i])
                if n_rows <= _SMALL_BATCH:
                    self._built[which[i]] = member
                tied = np.flatnonzero(~settled)
                outputs[tied] = ask(member, data, picked, tied, self.outputs)
            return self.outputs.votes(outputs) if hard else outputs

        threads = n_threads(n_jobs) if n_rows > _SMALL_BATCH else 1
        if uses_brute_force(self._model, len(self._bags[0]), self._recipe.n_features):
            # That search takes all cores in scikit-learn, whatever `n_jobs` is.
            threads = max(threads, threads_for(n_rows, len(self._bags[0])))
        with one_blas_thread():
            yield from thread_map(predict, range(len(which)), threads)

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
        starts = range(0, max(1, len(total) - _BLOCK_ROWS // 2), _BLOCK_ROWS)
        for rows in map(slice, starts, [*starts[1:], None]):
            picks = None if mask is None else mask[:, rows]
            super().accumulate(
                total[rows], data[rows], which, say, hard=hard, mask=picks, n_jobs=n_jobs
            )

    def _has_clear_winners(self, shares: Floats) -> Mask:
        """Say in which rows no vote hangs on the order of a sum."""
        clear = np.ones(len(shares), dtype=bool)
        for span in self.outputs.spans():
            best = shares[:, span].max(axis=1, keepdims=True)
            clear &= (shares[:, span] > best - 1e-6).sum(axis=1) == 1
        return clear

    def _build(self, member: int) -> Estimator:
        """Fit the real member, on an array and with the codes of its classes."""
        bag = self._bags[member]
        y = self._targets[bag]
        return self._recipe.new().fit(self._points[bag], y[:, 0] if y.shape[1] == 1 else y)

    def estimator(self, member: int) -> Estimator:
        model, classes = self._build(member), self.outputs.classes
        if classes is not None and len(classes) == 1:
            model.classes_ = classes[0][model.classes_]
        elif classes is not None:
            pairs = zip(classes, model.classes_, strict=True)
            model.classes_ = [labels[codes] for labels, codes in pairs]
        return self._recipe.named(model, None)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        first, bags = parts[0], [bag for part in parts for bag in part._bags]
        return cls(first._recipe, first._points, first._targets, bags, first.outputs)

    def to_state(self) -> State:
        return {
            "recipe": self._recipe.to_state(),
            "points": self._points,
            "targets": self._targets,
            "bags": list(self._bags),
        }

    @classmethod
    def from_state(cls, state: State, outputs: Outputs) -> Self:
        try:
            recipe = Recipe.from_state(state["recipe"])
            points, targets, bags = state["points"], state["targets"], state["bags"]
            require(points.shape == (len(targets), recipe.n_features), "training rows")
            require(targets.shape[1:] == (outputs.n_targets,), "targets")
            require(targets.dtype == (np.int32 if outputs.classes else np.float64), "targets")
            for codes, labels in zip(targets.T, outputs.classes or (), strict=False):
                require(are_indices(codes, len(labels)), "classes")
            require(bags and all(are_indices(bag, len(points)) for bag in bags), "bags")
            require(recipe.params["n_neighbors"] >= 1, "parameters")
        except (AttributeError, KeyError, TypeError):
            require(False, "layout")
        return cls(recipe, points, targets, bags, outputs)


class NeighborTrainer(Trainer):
    """Turns bags of rows into bags of points."""

    prefer = "threads"

    def __init__(self, recipe: Recipe, X: Array, target: Target, weights: Floats | None) -> None:
        self.data, self.recipe, self.outputs, self.weights = X, recipe, target.outputs, weights
        # Rows of zero weight are never drawn, so the model doesn't keep them.
        rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
        place = distinct(X[rows])[1]
        first, point = distinct(np.column_stack([place, target.encoded[rows]]))
        self.points, self.targets = X[rows[first]], target.encoded[rows[first]]
        self.point_of_row = np.zeros(len(X), dtype=np.min_scalar_type(len(first)))
        self.point_of_row[rows] = point
        # The share of rows that have a copy with another target.
        self.disputed = float((np.bincount(place[first])[place] > 1).mean())

    def fit(self, bags: Sequence[Bag]) -> NeighborMembers:
        repeated = (rows_in_proportion(bag.rows, self.weights, bag.seed) for bag in bags)
        drawn = [self.point_of_row[rows] for rows in repeated]
        return NeighborMembers(self.recipe, self.points, self.targets, drawn, self.outputs)


def trainer_for(
    estimator: Estimator,
    X: Container,
    target: Target,
    weights: Floats | None,
    bag_size: int,
    n_jobs: int | None,
    n_columns: int | None = None,
) -> Trainer | None:
    """Prepare to fit bags of about `bag_size` rows, or return None.

    `n_columns` is None unless bags sample columns, which gives each member its own distances.
    """
    expected = KNeighborsRegressor if target.outputs.classes is None else KNeighborsClassifier
    if type(estimator) is not expected or n_columns is not None:
        return None
    if not isinstance(estimator.metric, str) or bag_size < _MIN_BAG_SHARE * len(target.y):
        return None
    exponent = power(estimator)
    if estimator.metric != "cosine" and not (isinstance(exponent, int | float) and exponent >= 1):
        return None
    training = read_training(estimator, X, bag_size)
    if training is None or not estimator.n_neighbors or bag_size < 2 * estimator.n_neighbors:
        return None
    trainer = NeighborTrainer(training[1], training[0], target, weights)
    # With so many ties, the real members would answer nearly every row.
    return None if trainer.disputed > 0.8 else trainer
