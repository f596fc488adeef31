"""Members from several fits, which may differ in kind, training data and classes."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from bagkit._members.base import Members, Outputs
from bagkit._members.choose import load_members, save_members
from bagkit._typing import Container, Estimator, Floats, Mask, State


class ChainMembers(Members):
    kind = "chain"

    def __init__(self, parts: list[Members], outputs: Outputs | None = None) -> None:
        """`outputs` must have the classes of all parts. By default it is that of the first."""
        self.parts: list[Members] = []
        for part in parts:
            self.parts += part.parts if isinstance(part, ChainMembers) else [part]
        self.outputs = outputs or parts[0].outputs
        self._places = [
            None
            if part.outputs.width == self.outputs.width
            else part.outputs.places_in(self.outputs)
            for part in self.parts
        ]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def read(self, X: Container) -> Container:
        return [part.read(X) for part in self.parts]

    def _split(self, which: range) -> Iterator[tuple[int, range, slice]]:
        """Yield each part that `which` reaches, its own members there, and their place in it."""
        start = 0
        for i, part in enumerate(self.parts):
            first, stop = max(which.start, start), min(which.stop, start + len(part))
            if first < stop:
                own = range(first - start, stop - start)
                yield i, own, slice(first - which.start, stop - which.start)
            start += len(part)

    def predict_each(
        self,
        data: Container,
        which: range,
        *,
        hard: bool = False,
        mask: Mask | None = None,
        n_jobs: int | None = None,
    ) -> Iterator[Floats]:
        for i, own, place in self._split(which):
            rows = None if mask is None else mask[place]
            each = self.parts[i].predict_each(data[i], own, hard=hard, mask=rows, n_jobs=n_jobs)
            for outputs in each:
                if self._places[i] is None:
                    yield outputs
                else:
                    wide = np.zeros((len(outputs), self.outputs.width))
                    wide[:, self._places[i]] = outputs
                    yield wide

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
        for i, own, place in self._split(which):
            rows = None if mask is None else mask[place]
            places = self._places[i]
            narrow = total if places is None else total.take(places, axis=1)
            self.parts[i].accumulate(
                narrow, data[i], own, say[place], hard=hard, mask=rows, n_jobs=n_jobs
            )
            if places is not None:
                total[:, places] = narrow

    def estimator(self, member: int) -> Estimator:
        i, own, _ = next(self._split(range(member, member + 1)))
        return self.parts[i].estimator(own.start)

    def importances(self, say: Floats) -> Floats:
        shares = [
            say[place].sum() * self.parts[i].importances(say[place] / say[place].sum())
            for i, _, place in self._split(range(len(self)))
            if say[place].any()
        ]
        total: Floats = np.sum(shares, axis=0)
        return total / total.sum() if total.any() else total

    def given(self, metadata: dict[str, Any]) -> Members:
        informed = ChainMembers([part.given(metadata) for part in self.parts], self.outputs)
        informed.metadata = metadata
        return informed

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(list(parts))

    def to_state(self) -> State:
        classes = [part.outputs.classes and list(part.outputs.classes) for part in self.parts]
        return {"parts": [save_members(part) for part in self.parts], "classes": classes}

    @classmethod
    def from_state(cls, state: State, outputs: Outputs) -> Self:
        parts = []
        for part, classes in zip(state["parts"], state["classes"], strict=True):
            for own, full in zip(classes or (), outputs.classes or (), strict=True):
                if not len(own) or own.tolist() != full[np.isin(full, own)].tolist():
                    raise ValueError("some members have classes that the ensemble lacks")
            parts.append(load_members(part, Outputs(outputs.n_targets, classes and tuple(classes))))
        return cls(parts, outputs)
