"""The interface between an ensemble and its members.

A member's *output* for a row is one flat vector: a value per target in regression, or a share per
class in classification, with the classes of several targets side by side.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from bagkit._typing import Array, Container, Estimator, Floats, Ints, Mask, State


class Bag(NamedTuple):
    """What one member is fitted on."""

    rows: Ints  # never empty, in any order; a row that counts twice stands twice
    columns: Ints | None  # None for all columns in their order; may hold repeats
    seed: int  # below 2**31
    member: int  # its place in the ensemble


@dataclass(frozen=True)
class Outputs:
    """The layout of a member's output."""

    n_targets: int
    classes: tuple[Array, ...] | None  # the sorted labels of each target; None in regression

    @property
    def width(self) -> int:
        return self.n_targets if self.classes is None else sum(map(len, self.classes))

    def spans(self) -> list[slice]:
        """Return where each target lies in an output."""
        sizes = [1] * self.n_targets if self.classes is None else list(map(len, self.classes))
        ends = accumulate(sizes)
        return [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]

    def places_in(self, wider: "Outputs") -> Ints:
        """Return where each part of an output lies in a layout that has these classes and more."""
        if self.classes is None or wider.classes is None:
            return np.arange(self.width)
        each = zip(self.classes, wider.classes, wider.spans(), strict=True)
        return np.concatenate([s.start + full.searchsorted(own) for own, full, s in each])

    def likeliest(self, shares: Floats) -> Ints:
        """Return the place of each target's likeliest class: (n_rows, n_targets)."""
        return np.column_stack([shares[:, span].argmax(axis=1) for span in self.spans()])

    def votes(self, shares: Floats) -> Floats:
        """Give all of each target's share to its likeliest class."""
        votes = np.zeros_like(shares)
        for span in self.spans():
            votes[np.arange(len(shares)), span.start + shares[:, span].argmax(axis=1)] = 1.0
        return votes


@dataclass(frozen=True)
class Target:
    """A checked y."""

    outputs: Outputs
    y: Array  # the caller's labels or values; one-dimensional for a single target
    encoded: Array  # (n_rows, n_targets): int32 places in `outputs.classes`, or float64 values


class Members(ABC):
    """Fitted members of one kind. Immutable, so that many threads may predict at once.

    In the methods below `data` comes from `read`, `which` is a run of members, and `mask`, of
    shape (len(which), n_rows), picks the rows that each of them predicts. No result depends on
    `n_jobs`.
    """

    kind: ClassVar[str]  # names the class in saved state
    outputs: Outputs
    metadata: Mapping[str, Any] = MappingProxyType({})  # for one prediction; never saved

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, X: Container) -> Container:
        """Check X's values and return its rows and columns in the form these members take."""

    @abstractmethod
    def predict_each(
        self,
        data: Container,
        which: range,
        *,
        hard: bool = False,
        mask: Mask | None = None,
        n_jobs: int | None = None,
    ) -> Iterator[Floats]:
        """Yield each member's outputs, (n_picked_rows, width); with `hard`, its one-hot votes."""

    def accumulate(
        self,
        total: Floats,
        data: Container,
        which: range,
        say: Floats,
        *,
        hard: bool = False,
        mask: Mask | None = None,
        n_jobs: int | None = None,
    ) -> None:
        """Add `say[i]` times the outputs of member `which[i]` to the C-ordered `total`, in turn."""
        each = self.predict_each(data, which, hard=hard, mask=mask, n_jobs=n_jobs)
        for i, outputs in enumerate(each):
            total[slice(None) if mask is None else mask[i]] += say[i] * outputs

    @abstractmethod
    def estimator(self, member: int) -> Estimator:
        """Return one member as a fitted estimator that takes the columns of its bag."""

    def importances(self, say: Floats) -> Floats:
        """Return the members' mean importances, over all columns."""
        raise AttributeError("The members of this ensemble have no feature_importances_.")

    def given(self, metadata: dict[str, Any]) -> "Members":
        """Return members that pass on to their models what these request of `metadata`."""
        return self

    def can_join(self, other: "Members") -> bool:
        """Tell whether `join` also takes these members of another fit."""
        return False

    @classmethod
    @abstractmethod
    def join(cls, parts: list[Self]) -> Self:
        """Put together members fitted on the same data. May empty `parts`, to release memory."""

    @abstractmethod
    def to_state(self) -> State:
        """Return all that `from_state` needs, with no instance of a private class in it."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: State, outputs: Outputs) -> Self:
        """Rebuild saved members, or raise ValueError if the state is damaged."""


class Trainer(ABC):
    """The training data, prepared once for one kind of member. It travels to the workers."""

    prefer: ClassVar[Literal["threads", "processes"]]
    data: Container  # the training rows as `Members.read` would return them

    @abstractmethod
    def fit(self, bags: Sequence[Bag]) -> Members:
        """Fit a member on each bag. Several threads may call this at once."""

    def batch_size(self, bag_size: int) -> int | None:
        """Return the most bags that one call of `fit` should get, or None for any number."""
        return None

    def collect(self, parts: Iterator[Members], n_members: int) -> Members:
        """Put together the results of `fit`, which may still be arriving."""
        return join(list(parts))

    def __sizeof__(self) -> int:
        # Dask sends an argument to each worker once, not with each task, if it looks large.
        return sum(_size(value) for value in vars(self).values())


def join(parts: list[Members]) -> Members:
    return parts[0] if len(parts) == 1 else type(parts[0]).join(parts)


def _size(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_size, value))
    if isinstance(value, Target):
        return value.encoded.nbytes
    return int(getattr(value, "nbytes", None) or value.__sizeof__())
