"""All that a fitted ensemble predicts from, and its saved form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any, Self

import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe
from sklearn.base import BaseEstimator

from bagkit._bags import Bags
from bagkit._data.weights import check_weights
from bagkit._ensemble.calibration import Calibration
from bagkit._ensemble.checksum import checksum
from bagkit._ensemble.combine import AVERAGES, ORDER_STATISTICS, Combiner
from bagkit._ensemble.intervals import Errors
from bagkit._ensemble.quantiles import LeafTargets
from bagkit._ensemble.sets import Thresholds
from bagkit._members.base import Members, Outputs
from bagkit._members.choose import load_members, save_members
from bagkit._typing import Array, Container, Estimator, State

#: Raise this whenever saved state changes, and keep reading the earlier formats.
FORMAT = 1
_OPTIONAL: dict[str, Any] = {
    "errors": Errors,
    "thresholds": Thresholds,
    "calibration": Calibration,
    "leaf_targets": LeafTargets,
}


@dataclass(frozen=True)
class Fitted:
    """One immutable value, so that a prediction never mixes two fits or reads a parameter."""

    members: Members
    combiner: Combiner
    bags: Bags
    n_columns: int | None
    labels: Array | None  # of the training frame's columns
    fingerprint: State | None  # None if the members did not all see the same data
    # These three are learnt out of bag, and hold only for these very members and weights.
    errors: Errors | None = None
    thresholds: Thresholds | None = None
    calibration: Calibration | None = None
    leaf_targets: LeafTargets | None = None

    def has_pandas_names(self, X: Container) -> bool:
        """Tell, without making an object of each, that X's `str` columns are those of the fit."""
        if self.labels is None or not is_pandas_dataframe(X):
            return False
        return X.columns.dtype.type is str and bool(X.columns.equals(self._pandas_labels))

    @cached_property
    def _pandas_labels(self) -> Any:
        return get_pandas().Index(self.labels)

    def to_state(self) -> State:
        layout = self.members.outputs
        return {
            "n_targets": layout.n_targets,
            "classes": None if layout.classes is None else list(layout.classes),
            "members": save_members(self.members),
            "rule": self.combiner.rule,
            "weights": self.combiner.weights,
            "bags": self.bags.to_state(),
            "n_columns": self.n_columns,
            "labels": self.labels,
            "fingerprint": self.fingerprint,
            **{name: part.to_state() for name in _OPTIONAL if (part := getattr(self, name))},
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        n_targets, classes = state["n_targets"], state["classes"]
        if type(n_targets) is not int or n_targets < 1:
            raise ValueError("its number of targets is wrong")
        if classes is not None:
            classes = tuple(map(np.asarray, classes))
            if len(classes) != n_targets or any(c.ndim != 1 or not len(c) for c in classes):
                raise ValueError("its classes do not fit its targets")
        members = load_members(state["members"], Outputs(n_targets, classes))
        bags = Bags.from_state(state["bags"])
        weights = check_weights(state["weights"], "estimator_weights_")
        if weights.shape != (len(members),) or len(bags) != len(members):
            raise ValueError("it has different numbers of members, weights and bags")
        if state["rule"] not in AVERAGES + ORDER_STATISTICS:
            raise ValueError(f"it combines members by the unknown rule {state['rule']!r}")
        combiner = Combiner(state["rule"], weights)
        n_columns, labels = state["n_columns"], state["labels"]
        if labels is not None and labels.shape != (n_columns,):
            raise ValueError("its column names do not fit its columns")
        optional = {
            name: kind.from_state(state[name], members)
            for name, kind in _OPTIONAL.items()
            if name in state
        }
        return cls(members, combiner, bags, n_columns, labels, state["fingerprint"], **optional)


def save_attributes(attributes: Mapping[str, Any]) -> State:
    """Return an estimator's attributes as plain state."""
    state: State = {**attributes, "_format": FORMAT}
    if "_fitted" in state:
        state["_fitted"] = state["_fitted"].to_state()
    return state | {"_checksum": checksum(state)}


def load_attributes(state: State, owner: str) -> dict[str, Any]:
    """Undo `save_attributes`, or say why that cannot be done."""
    attributes = dict(state)
    version = attributes.pop("_format", None)
    if isinstance(version, int) and version > FORMAT:
        raise ValueError(
            f"This {owner} was saved by a newer bagkit, in format {version}; this one reads up to "
            f"format {FORMAT}. Upgrade bagkit to load it."
        )
    try:
        if version != FORMAT:
            raise ValueError("it has no format version")
        if "_fitted" in attributes or "n_estimators_" in attributes:
            attributes["_fitted"] = Fitted.from_state(attributes["_fitted"])
        if attributes.pop("_checksum") != checksum(state):
            raise ValueError("its checksum does not match")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        cause = cause.removeprefix("The saved model is damaged: ")
        raise ValueError(
            f"This saved {owner} is damaged: {cause}. Restore it from a copy, or fit it again."
        ) from error
    _add_new_params([attributes.get("estimator"), attributes.get("estimator_")])
    return attributes


def _add_new_params(value: Any) -> None:
    """Give base models the parameters that scikit-learn has gained since they were saved.

    Without them, `repr`, `clone` and `fit` would fail on an ensemble that still predicts.
    """
    if isinstance(value, list | tuple):
        for item in value:
            _add_new_params(item)
    elif isinstance(value, BaseEstimator) and type(value).__module__.startswith("sklearn."):
        for name, param in signature(type(value)).parameters.items():
            if param.default is not param.empty and not hasattr(value, name):
                setattr(value, name, param.default)
            _add_new_params(getattr(value, name, None))


class Estimators(Sequence[Estimator]):
    """An ensemble's members as scikit-learn estimators, each built when it is asked for."""

    def __init__(self, members: Members) -> None:
        self._members = members

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: Any) -> Any:
        try:
            chosen = range(len(self))[index]
        except IndexError:
            raise IndexError(f"There is no member {index} among {len(self)}.") from None
        if isinstance(chosen, range):
            return [self._members.estimator(member) for member in chosen]
        return self._members.estimator(chosen)

    def __add__(self, others: Iterable[Estimator]) -> list[Estimator]:
        return [*self, *others]

    def __radd__(self, others: Iterable[Estimator]) -> list[Estimator]:
        return [*others, *self]

    def copy(self) -> list[Estimator]:
        """Return all members in a list."""
        return list(self)

    def __repr__(self) -> str:
        return f"<{len(self)} fitted members, the first {self[0]!r}>"
