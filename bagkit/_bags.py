"""Bags as values: a member's rows and columns follow from a seed and its place."""

import inspect
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bagkit._checks import count_of
from bagkit._data.targets import joint_classes
from bagkit._data.weights import ClassStep
from bagkit._members.base import Bag, Target
from bagkit._random import Stream, generator, member_seed, pick
from bagkit._typing import Array, Ints, Mask, State


@dataclass(frozen=True)
class Draw:
    """How every bag of one fit is drawn. It draws *units*: the kept rows, or their groups."""

    seed: int
    n_rows: int
    n_units: int
    size: int  # units in a bag
    replace: bool
    n_columns: int | None = None
    columns_per_bag: int | None = None  # None for all, in their order
    replace_columns: bool = False
    kept: Ints | None = None  # the rows whose weight is not zero; None for all
    groups: Ints | None = None  # the unit of each kept row
    strata: Ints | None = None  # the class of each unit
    quotas: Ints | None = None  # units to draw from each stratum
    level: Ints | None = None  # the class of each kept row, if drawn groups must be evened out
    sampler: Any = None
    sampler_y: Array | None = None  # the units' targets, if the sampler asks for them
    on_pool: bool = False  # the rows were a sample of partitioned data, which is not recorded

    @property
    def draws_rows(self) -> bool:
        """Whether bags differ in their rows, and so leave some out."""
        return self.replace or self.size < self.n_units or self.sampler is not None

    @property
    def bag_size(self) -> int:
        """The usual number of rows in a bag."""
        if self.groups is None:
            return self.size
        return max(1, self.size * len(self.groups) // self.n_units)

    def bag(self, member: int, class_step: ClassStep | None = None) -> Bag:
        rows = self.rows(member)
        if class_step is not None:
            rows = class_step.apply(rows, generator(self.seed, member, Stream.CLASS_STEP))
        return Bag(rows, self.columns(member), member_seed(self.seed, member), member)

    def bags(self, which: range, class_step: ClassStep | None = None) -> list[Bag]:
        """Return the bags of a run of members. Plain ones are drawn in a single call."""
        is_plain = self._is_bootstrap and self.groups is None and self.kept is None
        if not is_plain or self.on_pool or class_step is not None or which.step != 1:
            return [self.bag(member, class_step) for member in which]
        drawn = pick(self.n_units, self.size * len(which), True, self._row_generator(which.start))
        return [
            Bag(rows, self.columns(member), member_seed(self.seed, member), member)
            for member, rows in zip(which, drawn.reshape(len(which), -1), strict=True)
        ]

    @property
    def _is_bootstrap(self) -> bool:
        return self.replace and self.sampler is None and self.quotas is None

    def _row_generator(self, member: int) -> np.random.Generator:
        if not self._is_bootstrap:
            return generator(self.seed, member, Stream.ROWS)
        rng = generator(self.seed, 0, Stream.ROWS)  # members take turns at one stream
        rng.bit_generator.advance(member * self.size)  # type: ignore[attr-defined]
        return rng

    def rows(self, member: int) -> Ints:
        """Return a member's drawn rows, with repeats."""
        if self.on_pool:
            raise AttributeError(
                "fit_partitions drew these members' rows from samples of X that it does not keep, "
                "so there is no estimators_samples_."
            )
        rng = self._row_generator(member)
        rows = self._units(rng)
        if self.groups is not None:
            order, bounds = self._rows_by_group
            sizes = bounds[rows + 1] - bounds[rows]
            ends = sizes.cumsum()
            rows = order[np.repeat(bounds[rows] - (ends - sizes), sizes) + np.arange(ends[-1])]
        if self.level is not None:
            rows = _even_out(rows, self.level[rows], rng)
        return rows if self.kept is None else self.kept[rows].astype(np.intp)

    def columns(self, member: int) -> Ints | None:
        if self.columns_per_bag is None or self.n_columns is None:
            return None
        rng = generator(self.seed, member, Stream.COLUMNS)
        return np.sort(pick(self.n_columns, self.columns_per_bag, self.replace_columns, rng))

    def left_out(self, member: int) -> Mask:
        """Mark a member's out-of-bag rows. A row of zero weight is never one."""
        units = self._units(self._row_generator(member))
        mask = np.ones(self.n_units, dtype=bool)
        mask[units] = False
        if hasattr(self.sampler, "left_out"):
            narrowed = np.asarray(self.sampler.left_out(units, self.n_units))
            if narrowed.dtype != bool or narrowed.shape != mask.shape:
                raise ValueError(f"sampler.left_out must return {self.n_units} booleans.")
            mask &= narrowed
        if self.groups is not None:
            mask = mask[self.groups]
        if self.kept is None:
            return mask
        spread = np.zeros(self.n_rows, dtype=bool)
        spread[self.kept] = mask
        return spread

    def units_of(self, rows: Ints) -> Ints:
        """Number some kept rows so that those which are drawn together share a number."""
        if self.groups is None:
            return np.arange(len(rows))
        return self.groups[rows if self.kept is None else self.kept.searchsorted(rows)]

    def check_leaves_rows_out(self, need: str) -> None:
        """Raise if the setting `need` would find no rows, or none of some class, out of bag."""
        if not self.draws_rows:
            raise ValueError(
                f"{need} needs rows that members leave out, but each member gets all of them "
                f"(n_samples={self.n_rows}). Set bootstrap=True, or lower max_samples."
            )
        if self.strata is not None and not self.replace:
            sizes = np.bincount(self.strata)
            if ((self.quotas == sizes) & (sizes > 1)).any():
                raise ValueError(
                    f"{need} needs rows of every class left out, but each member gets all of the "
                    "rarest class. Set bootstrap=True, or lower max_samples."
                )

    def _units(self, rng: np.random.Generator) -> Ints:
        if self.sampler is not None:
            return self._ask_sampler(rng)
        if not self.draws_rows:
            return np.arange(self.n_units)
        if self.quotas is None:
            return pick(self.n_units, self.size, self.replace, rng)
        order, bounds = self._units_by_stratum
        strata = zip(bounds[:-1], np.diff(bounds), self.quotas, strict=True)
        places = [start + pick(n, quota, self.replace, rng) for start, n, quota in strata]
        # Some base models learn badly from rows that are sorted by class.
        return rng.permutation(order[np.concatenate(places)])

    def _ask_sampler(self, rng: np.random.Generator) -> Ints:
        extra = {} if self.sampler_y is None else {"y": self.sampler_y}
        units = np.asarray(self.sampler.draw(self.n_units, self.size, self.replace, rng, **extra))
        is_positions = units.ndim == 1 and units.dtype.kind in "iu" and len(units) > 0
        if not is_positions or units.min() < 0 or units.max() >= self.n_units:
            raise ValueError(
                f"sampler.draw must return one or more integers from 0 to {self.n_units - 1}, in "
                f"one dimension. Got {units!r}."
            )
        return units.astype(np.intp)

    @cached_property
    def _rows_by_group(self) -> tuple[Ints, Ints]:
        return _sort_by(self.groups)

    @cached_property
    def _units_by_stratum(self) -> tuple[Ints, Ints]:
        return _sort_by(self.strata)

    def to_state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __sizeof__(self) -> int:  # tells Dask to send it once
        return sum(getattr(value, "nbytes", 8) for value in self.to_state().values())


def plan_rows(
    seed: int,
    target: Target,
    kept: Mask | None,
    groups: Ints | None,
    *,
    sampler: Any,
    max_samples: float | None,
    bootstrap: bool,
) -> Draw:
    """Decide how rows are drawn."""
    rows: Any = slice(None) if kept is None else np.flatnonzero(kept)
    n_rows = len(target.y)
    n_units = n_rows if kept is None else len(rows)
    firsts: Any = slice(None)
    n_given = n_rows if groups is None else int(groups.max()) + 1
    if groups is not None:
        _, firsts, groups = np.unique(groups[rows], return_index=True, return_inverse=True)
        n_units = len(firsts)
    size = count_of(max_samples, n_units)
    if size > n_given and not bootstrap:
        raise ValueError(
            f"max_samples={max_samples} asks for more than the {n_given} "
            f"{'rows' if groups is None else 'groups'} there are (n_samples={n_rows}). Lower it, "
            "or set bootstrap=True."
        )
    draw = Draw(
        seed,
        n_rows,
        n_units,
        size if bootstrap else min(size, n_units),  # zero weights may leave fewer
        bool(bootstrap),
        kept=None if kept is None else _narrow(rows),
        groups=None if groups is None else _narrow(groups),
    )
    if sampler is None:
        return draw
    if isinstance(sampler, str):
        if sampler == "balanced" and target.outputs.n_targets > 1:
            raise ValueError("sampler='balanced' needs a single target. Try 'stratified'.")
        return _stratify(draw, joint_classes(target)[rows], sampler == "balanced", max_samples)
    takes_y = "y" in inspect.signature(sampler.draw).parameters
    y = target.y[rows][firsts].copy() if takes_y else None
    return replace(draw, sampler=deepcopy(sampler), sampler_y=y)


def _stratify(draw: Draw, classes: Ints, balanced: bool, max_samples: float | None) -> Draw:
    strata, is_mixed = classes, False
    if draw.groups is not None:
        # A group stands for the rarest class that it holds.
        rarity = np.bincount(classes).argsort(kind="stable").argsort()[classes]
        strata = np.full(draw.n_units, rarity.max())
        np.minimum.at(strata, draw.groups, rarity)
        is_mixed = bool((strata[draw.groups] != rarity).any())
    _, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    level = _narrow(classes) if balanced and is_mixed else None
    if balanced and not is_mixed:
        rarest = int(sizes.min())
        quota = max(1, count_of(max_samples, rarest * len(sizes)) // len(sizes))
        if quota > rarest and not draw.replace:
            raise ValueError(
                f"max_samples={max_samples} asks for {quota} of each class, but the rarest has "
                f"{rarest}. Lower it, or set bootstrap=True."
            )
        quotas = np.full(len(sizes), quota)
    else:
        quotas = _apportion(draw.size, sizes)
    return replace(draw, size=int(quotas.sum()), strata=_narrow(strata), quotas=quotas, level=level)


def _apportion(total: int, sizes: Ints) -> Ints:
    """Share out `total` in proportion to `sizes`, giving each at least 1."""
    exact = sizes * total / sizes.sum()
    quotas: Ints = np.maximum(exact.astype(np.intp), 1)
    quotas[np.argsort(quotas - exact, kind="stable")[: max(0, total - quotas.sum())]] += 1
    while quotas.sum() > max(total, len(sizes)):
        quotas[quotas.argmax()] -= 1
    return quotas


def _even_out(rows: Ints, classes: Ints, rng: np.random.Generator) -> Ints:
    """Keep as many rows of each class as the rarest has."""
    parts = [rows[classes == label] for label in np.unique(classes)]
    fewest = min(map(len, parts))
    chosen = [rng.choice(part, fewest, replace=False) for part in parts]
    return rng.permutation(np.concatenate(chosen))


def _sort_by(codes: Any) -> tuple[Ints, Ints]:
    return codes.argsort(kind="stable"), np.append(0, np.bincount(codes).cumsum())


def _narrow(codes: Ints) -> Ints:
    return codes.astype(np.min_scalar_type(-int(codes.max()) - 1))


@dataclass(frozen=True)
class Bags:
    """The bags of a fitted ensemble. A warm start adds a run, perhaps drawn in another way."""

    runs: tuple[tuple[Draw, range], ...]

    @property
    def seed(self) -> int:
        return self.runs[-1][0].seed

    def __len__(self) -> int:
        return sum(len(members) for _, members in self.runs)

    def __iter__(self) -> Iterator[tuple[Draw, int]]:
        return ((draw, member) for draw, members in self.runs for member in members)

    def left_out(self, which: range) -> Mask:
        """Mark the out-of-bag rows of a run of members: (len(which), n_rows)."""
        masks, start = [], 0
        for draw, members in self.runs:
            chosen = members[max(0, which.start - start) : max(0, which.stop - start)]
            masks += [draw.left_out(member) for member in chosen]
            start += len(members)
        return np.array(masks)

    def to_state(self) -> list[State]:
        return [
            {"draw": draw.to_state(), "start": members.start, "stop": members.stop}
            for draw, members in self.runs
        ]

    @classmethod
    def from_state(cls, state: list[State]) -> Self:
        return cls(tuple((Draw(**run["draw"]), range(run["start"], run["stop"])) for run in state))
