"""Turn sample and class weights into repeats of drawn rows, and a weight for what remains.

A pure leaf ignores weights, so the part of a weight that a whole class shares must change how
often its rows occur. With `m` the mean weight of a row's class, the row's count is multiplied by
`m / (Σm² / Σm)` and rounded at random. The rest of the weight, `weight / m`, multiplies the count.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from bagkit._data.targets import as_values, check_length, joint_classes
from bagkit._members.base import Target
from bagkit._random import Stream, generator
from bagkit._typing import Array, Container, Floats, Ints, Mask

_MOST_REPEATS = 100  # larger whole weights are scaled down, since the copies would fill memory


def read_weights(weights: Container, n_rows: int) -> Floats | None:
    """Check `sample_weight`."""
    if weights is None:
        return None
    values = np.full(n_rows, weights) if isinstance(weights, Real) else as_values(weights)
    if values.ndim != 1:
        raise ValueError(f"sample_weight must have shape ({n_rows},), but has {values.shape}.")
    check_length(values, n_rows, "sample_weight")
    return check_weights(values, "sample_weight")


def check_weights(values: Any, name: str) -> Floats:
    """Return a copy of weights that are finite, not negative and not all zero."""
    try:
        weights = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, none of them missing ({error}).") from None
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(bad):
        raise ValueError(
            f"{name} must be finite and not negative, but holds {weights.flat[bad[0]]} at "
            f"position {bad[0]}. Use a weight of 0 to leave something out."
        )
    if not weights.any():
        raise ValueError(f"{name} is all zero. At least one weight must be above zero.")
    return weights


def count_rows(rows: Ints) -> tuple[Ints, Ints]:
    """Return the distinct rows in order, and how often each occurs."""
    if rows.max() > 16 * len(rows):  # a small bag must not cost as much as the whole data
        return np.unique(rows, return_counts=True)
    counts = np.bincount(rows)
    distinct = np.flatnonzero(counts)
    return distinct, counts[distinct]


def repeat_rows(rows: Ints, times: Floats, rng: np.random.Generator) -> Ints:
    """Repeat each row, rounding `times` up or down at random. At least one row remains."""
    counts = (times + rng.random(len(rows))).astype(np.intp)
    if not counts.any():
        counts[times.argmax()] = 1
    return np.repeat(rows, counts)


def rows_in_proportion(rows: Ints, weights: Floats | None, seed: int) -> Ints:
    """Repeat and drop a bag's rows, for a model that takes no weights."""
    if weights is None:
        return rows
    times = weights[rows]
    if times.max() <= _MOST_REPEATS and (times % 1 == 0).all():
        return np.repeat(rows, times.astype(np.intp))
    rows, counts = count_rows(rows)
    times = counts * (weights[rows] / times.max())
    return repeat_rows(
        rows, times * (counts.sum() / times.sum()), generator(seed, 0, Stream.REPEATS)
    )


@dataclass(frozen=True)
class ClassStep:
    """Thins out a bag's lighter classes."""

    classes: Ints  # of each row
    means: Floats  # of each class's weights
    scale: float  # Σm² / Σm
    balance: tuple[Ints, Floats] | None = None  # labels and row weights, to balance in each bag

    def apply(self, rows: Ints, rng: np.random.Generator) -> Ints:
        rows, counts = count_rows(rows)
        means, scale = self.means[self.classes[rows]], self.scale
        if self.balance is not None:
            labels, weights = self.balance
            means = means * _balancing(labels[rows], weights[rows] * counts)
            scale = _scale(means, counts)
        return repeat_rows(rows, counts * _settle(means / scale), rng)

    def __sizeof__(self) -> int:  # tells Dask to send it once
        return self.classes.nbytes


class Weights:
    """The weights of one fit."""

    def __init__(self, sample_weight: Floats | None, class_weight: Any, target: Target) -> None:
        self._target, self._given, self._class_weight = target, sample_weight, class_weight
        self.kept: Mask | None = None  # None if no weight is zero
        if sample_weight is None and class_weight is None:
            return
        self._given = np.ones(len(target.y)) if sample_weight is None else sample_weight
        scaled = self._given / self._given.max()
        self._by_class = class_weights(class_weight, target, scaled)
        kept = (scaled > 0) & (self._by_class > 0)
        if not kept.any():
            raise ValueError("class_weight and sample_weight leave no row a weight above zero.")
        if not kept.all():
            self.kept, self._given = kept, self._given * kept

    def split(self, *, draws_rows: bool) -> tuple[ClassStep | None, Floats | None]:
        """Return the class step and the rest of each row's weight, or None where one does nothing.

        Where no rows are drawn, only `class_weight` takes the class step.
        """
        if self._given is None:
            return None, None
        scaled, kept = self._given / self._given.max(), self._given > 0
        step, rest = None, scaled if draws_rows else self._given
        if self._target.outputs.classes is not None:
            step, rest = self._split_drawn(scaled) if draws_rows else self._split_whole(scaled)
        if draws_rows:
            rest = _settle(rest / rest[kept].mean())
        return step, None if (rest[kept] == 1).all() else rest

    def _split_drawn(self, scaled: Floats) -> tuple[ClassStep | None, Floats]:
        classes = joint_classes(self._target)
        sizes = np.bincount(classes, scaled > 0)
        means = _class_means(classes, scaled * self._by_class, sizes)
        step = ClassStep(classes, means, _scale(means, sizes))
        rest = _divide(scaled, _divide(np.bincount(classes, scaled), sizes)[classes])
        if self._class_weight == "balanced_subsample":
            return replace(step, balance=(self._target.encoded, scaled)), rest
        return step if (_settle(means[sizes > 0] / step.scale) != 1).any() else None, rest

    def _split_whole(self, scaled: Floats) -> tuple[ClassStep | None, Floats]:
        """Repeat or thin a class only as far as its class weight and its whole weight both ask.

        Where the sample weights offset the class weights, following the latter alone would drop a
        class of heavy rows, or repeat one of light rows without bound.
        """
        assert self._given is not None
        by_class = self._by_class
        if self._class_weight == "balanced_subsample":  # every bag is the whole data
            by_class = _balancing(self._target.encoded, scaled)
        classes = joint_classes(self._target)
        sizes = np.bincount(classes, scaled > 0)
        own = _class_means(classes, (scaled > 0) * by_class, sizes)
        whole = _class_means(classes, scaled * by_class, sizes)
        asked = [np.ones(len(sizes)), *(means / _scale(means, sizes) for means in (own, whole))]
        times = np.median(asked, axis=0)
        step = ClassStep(classes, times, 1.0) if (_settle(times[sizes > 0]) != 1).any() else None
        left = _divide(own, times)
        return step, self._given * _settle(left / left.max())[classes]


def _class_means(classes: Ints, weights: Floats, sizes: Array) -> Floats:
    """Return each class's mean weight, as a share of the largest."""
    means = _divide(np.bincount(classes, weights), sizes)
    return means / float(means.max())


def _scale(means: Floats, sizes: Array) -> float:
    return float((sizes * means**2).sum() / (sizes * means).sum())


def _divide(top: Array, bottom: Array) -> Floats:
    quotient: Floats = np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
    return quotient


def _settle(values: Floats) -> Floats:
    """Round to 32 bits, so that the last bits, which depend on the weights' scale, are gone."""
    fraction, exponent = np.frexp(values)
    settled: Floats = np.ldexp(np.rint(fraction * 2.0**32), exponent - 32)
    return settled


def _balancing(labels: Ints, weights: Floats) -> Floats:
    """Return the factor for each row that gives all of a target's classes the same weight."""
    factors = np.ones(len(labels))
    for codes in labels.T:
        totals = np.bincount(codes, weights)
        factors *= _divide(np.full(len(totals), totals[totals > 0].min()), totals)[codes]
        factors /= factors.max()
    return factors


def class_weights(class_weight: Any, target: Target, weights: Floats) -> Floats:
    """Return each row's class weight. With several targets, theirs multiply."""
    factors = np.ones(len(weights))
    classes = target.outputs.classes
    if class_weight is None or classes is None:
        return factors
    if isinstance(class_weight, str) and class_weight in ("balanced", "balanced_subsample"):
        return _balancing(target.encoded, weights) if class_weight == "balanced" else factors
    tables = [class_weight] if isinstance(class_weight, Mapping) else class_weight
    if not isinstance(tables, list | tuple) or not all(isinstance(t, Mapping) for t in tables):
        raise ValueError(
            "class_weight must be None, 'balanced', 'balanced_subsample', a dict from labels to "
            f"weights, or a list of such dicts. Got {class_weight!r}."
        )
    if len(tables) != len(classes):
        raise ValueError(
            f"class_weight needs a list of one dict for each of y's {len(classes)} targets, but "
            f"has {len(tables)}."
        )
    for table, labels, codes in zip(tables, classes, target.encoded.T, strict=True):
        known = labels.tolist()
        # A fold may lack a class, so a strange key is a mistake only if a class goes unnamed.
        strange = set(table) - set(known)
        if strange and set(known) - set(table):
            raise ValueError(
                f"class_weight names {sorted(strange, key=str)}, which y does not hold. Its "
                f"classes are {known}."
            )
        per_class = check_weights([table.get(label, 1.0) for label in known], "class_weight")
        factors *= (per_class / per_class.max())[codes]
    return factors
