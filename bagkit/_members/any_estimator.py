"""Members that are ordinary estimators, each fitted on its own slice of the caller's X."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from bagkit._data.containers import as_container, shape_of, take_columns, take_rows
from bagkit._data.weights import count_rows, rows_in_proportion
from bagkit._members.base import Bag, Members, Outputs, Target, Trainer
from bagkit._members.one_thread import one_blas_thread, one_openmp_thread
from bagkit._members.recipe import Recipe, scale_kernel
from bagkit._parallel import run_tasks, thread_map
from bagkit._typing import Array, Container, Estimator, Floats, Ints, Mask, State

_TEXTS_FOR_PROCESSES = 1000  # rows from which text is worth sending to other processes
_CELLS_FOR_THREADS = 10_000
_NOT_PER_ROW = ("eval_set", "eval_metric", "callbacks", "categorical_feature", "feature_name")


class Member(NamedTuple):
    model: Estimator
    columns: Ints | None  # of X; with a precomputed kernel, these are the member's training rows
    codes: Ints | None  # the places of its classes, if it had to be fitted on 0, 1, ...


class AnyMembers(Members):
    kind = "any"

    def __init__(self, members: list[Member], outputs: Outputs, n_columns: int | None) -> None:
        self.members, self.outputs, self.n_columns = members, outputs, n_columns

    def __len__(self) -> int:
        return len(self.members)

    def read(self, X: Container) -> Container:
        return as_container(X, as_table=self.n_columns is not None)

    def predict_each(
        self,
        data: Container,
        which: range,
        *,
        hard: bool = False,
        mask: Mask | None = None,
        n_jobs: int | None = None,
    ) -> Iterator[Floats]:
        shared = (self.outputs, hard, dict(self.metadata))
        tasks = [
            (self.members[member], data, None if mask is None else mask[i], *shared)
            for i, member in enumerate(which)
        ]
        if self.n_columns is None and len(data) >= _TEXTS_FOR_PROCESSES:
            # Splitting text into words holds the interpreter lock, so threads would not help.
            yield from run_tasks(_predict_on_worker, tasks, n_jobs, "processes")
            return
        # On few cells a prediction is mostly Python, and threads would only contend for the lock.
        cells = shape_of(data)[0] * (self.n_columns or 1)
        if cells * _cost_per_cell(self.members[0].model) < _CELLS_FOR_THREADS:
            n_jobs = 1
        with one_blas_thread():
            predict = _predict if n_jobs == 1 else _predict_on_worker
            yield from thread_map(lambda task: predict(*task), tasks, n_jobs)

    def estimator(self, member: int) -> Estimator:
        return self.members[member].model

    def importances(self, say: Floats) -> Floats:
        if self.n_columns is None:
            return super().importances(say)
        total = np.zeros(self.n_columns)
        for (model, columns, _), weight in zip(self.members, say, strict=True):
            if isinstance(model, DummyClassifier):
                continue
            values = getattr(model, "feature_importances_", None)
            columns = np.arange(self.n_columns) if columns is None else columns
            if values is None or len(values) != len(columns):
                return super().importances(say)
            if values.sum() > 0:  # some libraries count splits, so members differ in scale
                np.add.at(total, columns, weight * values / values.sum())
        return total / total.sum() if total.any() else total

    def given(self, metadata: dict[str, Any]) -> Members:
        informed = AnyMembers(self.members, self.outputs, self.n_columns)
        informed.metadata = metadata
        return informed

    def can_join(self, other: Members) -> bool:
        return isinstance(other, AnyMembers)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        members = [member for part in parts for member in part.members]
        return cls(members, parts[0].outputs, parts[0].n_columns)

    def to_state(self) -> State:
        return {"members": [m._asdict() for m in self.members], "n_columns": self.n_columns}

    @classmethod
    def from_state(cls, state: State, outputs: Outputs) -> Self:
        members = [Member(**member) for member in state["members"]]
        for model, columns, _ in members:
            if not hasattr(model, "predict"):
                raise ValueError(f"a member is a {type(model).__name__}, not a model")
            if columns is not None and not 0 <= columns.min() <= columns.max() < state["n_columns"]:
                raise ValueError("a member's columns are out of range")
        return cls(members, outputs, state["n_columns"])


def _cost_per_cell(model: Estimator) -> float:
    """An SVM compares each row with every support vector, and does so without the lock."""
    while isinstance(model, Pipeline):
        model = model[-1]
    return 1 + len(model.support_) / 10 if hasattr(model, "n_support_") else 1


def _call(model: Estimator, method: str, X: Container, metadata: dict[str, Any]) -> Any:
    if metadata:
        mapping = MethodMapping().add(caller=method, callee=method)
        router = MetadataRouter(owner="Bagging").add(model=model, method_mapping=mapping)
        metadata = router.route_params(caller=method, params=metadata)["model"][method]
    return getattr(model, method)(X, **metadata)


def _predict_on_worker(*task: Any) -> Floats:
    with one_blas_thread():
        return _predict(*task)


def _predict(
    member: Member,
    X: Container,
    mask: Mask | None,
    outputs: Outputs,
    hard: bool,
    metadata: dict[str, Any],
) -> Floats:
    if mask is not None:
        if not mask.any():
            return np.empty((0, outputs.width))
        X = take_rows(X, np.flatnonzero(mask))
    X = take_columns(X, member.columns)
    if outputs.classes is None:
        return np.asarray(_call(member.model, "predict", X, metadata), dtype=np.float64).reshape(
            -1, outputs.width
        )

    def places(classes: Array, labels: Array) -> Ints:
        if member.codes is not None:
            return member.codes[np.asarray(labels, dtype=np.intp)]
        found = classes[:-1].searchsorted(labels)
        if (classes[found] != labels).any():
            raise ValueError(f"{type(member.model).__name__} predicts labels that are not in y.")
        return found

    n_rows = shape_of(X)[0]
    shares = np.zeros((n_rows, outputs.width))
    targets = [(shares[:, s], c) for s, c in zip(outputs.spans(), outputs.classes, strict=True)]
    if hard or not hasattr(member.model, "predict_proba"):
        predicted = np.asarray(_call(member.model, "predict", X, metadata)).reshape(
            n_rows, len(targets)
        )
        for (part, classes), labels in zip(targets, predicted.T, strict=True):
            part[np.arange(n_rows), places(classes, labels)] = 1.0
        return shares
    proba = _call(member.model, "predict_proba", X, metadata)
    if len(targets) == 1:
        classes = outputs.classes[0]
        shares[:, places(classes, getattr(member.model, "classes_", classes))] = proba
    elif isinstance(proba, list):
        for (part, classes), own, values in zip(targets, member.model.classes_, proba, strict=True):
            part[:, places(classes, own)] = values
    else:  # a multilabel model gives each label's chance of being present
        for (part, classes), chance in zip(targets, proba.T, strict=True):
            part[:] = np.column_stack([1 - chance, chance]) if len(classes) == 2 else 1.0
    return shares


class AnyTrainer(Trainer):
    prefer = "processes"

    def __init__(
        self, recipes: list[Recipe], X: Container, target: Target, weights: Floats | None
    ) -> None:
        is_objects = isinstance(X, np.ndarray) and X.dtype == object
        if is_objects and any(recipe.needs_numbers for recipe in recipes):
            X.astype(np.float64)  # raises for an unusable value, whether or not a bag draws it
        # Rows are slow to take from compressed columns.
        self.data = X.tocsr() if sparse.issparse(X) else X
        self.recipes, self.target, self.weights = recipes, target, weights

    def fit(self, bags: Sequence[Bag]) -> AnyMembers:
        members = []
        checked = set()  # recipes whose parameters have passed scikit-learn's slow checks
        for bag in bags:
            recipe = self.recipes[bag.member % len(self.recipes)]
            # Parameters can reach a nested model only through routing. Without any, it is switched
            # off, so that the same members come out whether it is on or not.
            routed = get_config()["enable_metadata_routing"] and bool(recipe.fit_params)
            skip = recipe in checked or None
            with (
                one_blas_thread(),
                config_context(enable_metadata_routing=routed, skip_parameter_validation=skip),
            ):
                members.append(self._fit_one(recipe, bag, routed))
            if not isinstance(members[-1].model, DummyClassifier):
                checked.add(recipe)
        return AnyMembers(members, self.target.outputs, shape_of(self.data)[1])

    def _fit_one(self, recipe: Recipe, bag: Bag, routed: bool) -> Member:
        weight_key = recipe.weight_key
        if routed and weight_key != "sample_weight":
            weight_key = None  # routing forbids addressing a pipeline's step
        rows, weights = self._rows_and_weights(recipe, bag, takes_weights=weight_key is not None)
        columns = rows if recipe.pairwise else bag.columns
        X, y = take_columns(take_rows(self.data, rows), columns), self.target.y[rows]
        model, codes = recipe.member(bag.seed, bag.columns, self.data), None

        if (classes := self.target.outputs.classes) is not None:
            encoded = self.target.encoded[rows]
            if not recipe.fits_one_class and (encoded == encoded[0]).all():
                return Member(DummyClassifier().fit(X, y), columns, None)
            if len(classes) == 1 and (recipe.by_class or recipe.needs_codes):
                present, places = np.unique(encoded[:, 0], return_inverse=True)
                if len(present) < len(classes[0]):
                    recipe.drop_classes(model, classes[0], present)
                if recipe.needs_codes:
                    y, codes = places, present

        params = {key: self._slice(key, value, rows) for key, value in recipe.fit_params.items()}
        if weights is not None and weight_key is not None:
            given = params.get(weight_key)
            params[weight_key] = weights if given is None else weights * np.asarray(given)
            scale_kernel(model, X, params[weight_key])
        with one_openmp_thread() if recipe.varies_with_threads else nullcontext():
            model.fit(X, y, **params)
        return Member(model, columns, codes)

    def _rows_and_weights(
        self, recipe: Recipe, bag: Bag, *, takes_weights: bool
    ) -> tuple[Ints, Floats | None]:
        if not takes_weights:
            rows = rows_in_proportion(bag.rows, self.weights, bag.seed)
            # A model that tests itself must not find copies of its training rows in the test.
            return (count_rows(rows)[0] if recipe.holds_rows_out else rows), None
        if not (recipe.takes_counts or recipe.holds_rows_out):
            return bag.rows, None if self.weights is None else self.weights[bag.rows]
        rows, counts = count_rows(bag.rows)
        if self.weights is not None:
            return rows, counts * self.weights[rows]
        return rows, None if len(rows) == len(bag.rows) else counts.astype(np.float64)

    def _slice(self, key: str, value: Any, rows: Ints) -> Any:
        """Return a bag's part of a fit parameter that has one entry per row."""
        is_sequence = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
        if not is_sequence or key.endswith(_NOT_PER_ROW):
            return value
        if shape_of(value)[0] != len(self.target.y):
            return value
        return take_rows(as_container(value, as_table=False), rows)
