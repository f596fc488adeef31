"""Turn the members' shares into probabilities that match how often each class occurs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit
from sklearn.isotonic import isotonic_regression

from bagkit._data.targets import joint_classes
from bagkit._data.training import Training
from bagkit._ensemble.conformal import ascending
from bagkit._members.base import Members, Outputs
from bagkit._typing import Array, Floats, Ints, Mask, State

METHODS = ("sigmoid", "isotonic")
_FOLDS = 5
#: Added to both sides of the odds. The largest makes the log-odds linear in the share.
_PADDINGS = np.array([1e-6, 0.003, 0.03, 0.2, 10])
_MOST_BINS = 1000
_TINY = 1e-15


@dataclass(frozen=True)
class Calibration:
    """A rising curve for each class, or only for the second of two.

    A sigmoid curve is (padding, slope, intercept). An isotonic one is a row of shares above a row
    of probabilities.
    """

    method: str
    curves: tuple[Floats, ...]
    layout: Outputs

    def apply(self, shares: Floats) -> Floats:
        """Return the probabilities, (n_rows, width)."""
        result = np.empty_like(shares)
        for place, curve in zip(_curved(self.layout), self.curves, strict=True):
            if self.method == "isotonic":
                result[:, place] = np.interp(shares[:, place], *curve)
            else:
                result[:, place] = expit(curve[1] * _odds(shares[:, place], curve[0]) + curve[2])
        result.clip(_TINY, 1 - _TINY, out=result)
        for span in self.layout.spans():
            part = result[:, span]
            if part.shape[1] == 2:
                part[:, 0] = 1 - part[:, 1]
            else:
                part /= part.sum(axis=1, keepdims=True)
        return result

    def to_state(self) -> State:
        return {"method": self.method, "curves": list(self.curves)}

    @classmethod
    def from_state(cls, state: State, members: Members) -> Self:
        method, layout = state["method"], members.outputs
        curves = tuple(np.asarray(curve, dtype=np.float64) for curve in state["curves"])
        if method not in METHODS or len(curves) != len(_curved(layout)):
            raise ValueError("its calibration does not fit its classes")
        for curve in curves:
            if method == "sigmoid":
                is_curve = curve.shape == (3,) and curve[0] > 0
            else:
                is_curve = len(curve) == 2 and all(len(ascending(c, "curves")) for c in curve)
            if not (is_curve and np.isfinite(curve).all()):
                raise ValueError(f"its calibration is not a set of {method} curves")
        return cls(method, curves, layout)


def calibrate(method: str, outputs: Floats, data: Training) -> Calibration:
    """Fit the curves to out-of-bag outputs, which are NaN for rows that have none."""
    return _fit(method, outputs, data, [_heard(outputs, data)])[0]


def cross_calibrate(method: str, outputs: Floats, data: Training) -> Floats:
    """Calibrate each row's out-of-bag outputs by curves that saw neither it nor its group."""
    heard, folds = _heard(outputs, data), _folds(data)
    rests = [heard & (folds != fold) for fold in range(_FOLDS)]
    result = outputs.copy()
    for rest, calibration in zip(rests, _fit(method, outputs, data, rests), strict=True):
        if rest.any():
            result[heard & ~rest] = calibration.apply(outputs[heard & ~rest])
    return result


def _heard(outputs: Floats, data: Training) -> Mask:
    heard: Mask = ~np.isnan(outputs[:, 0])
    if not heard.any():
        raise ValueError(
            f"calibration needs rows left out, but none ever was (n_samples={data.n_rows}). Raise "
            "n_estimators, or lower max_samples."
        )
    return heard


def _folds(data: Training) -> Ints:
    """Deal out the groups, or else each class's rows, in turn."""
    if data.groups is not None:
        return data.groups % _FOLDS
    order = joint_classes(data.target).argsort(kind="stable")
    if data.sample_weight is not None:
        order = order[data.sample_weight[order] > 0]
    folds = np.zeros(data.n_rows, dtype=np.intp)
    folds[order] = np.arange(len(order)) % _FOLDS
    return folds


def _curved(layout: Outputs) -> list[int]:
    spans = layout.spans()
    return [p for s in spans for p in range(s.start + (s.stop - s.start == 2), s.stop)]


def _fit(method: str, outputs: Floats, data: Training, subsets: list[Mask]) -> list[Calibration]:
    """Fit the curves on each subset of the rows."""
    layout, rows = data.target.outputs, np.flatnonzero(_heard(outputs, data))
    given = np.ones(data.n_rows) if data.sample_weight is None else data.sample_weight
    given, subsets = given / given.max(), [subset[rows] for subset in subsets]
    fit_curve = _fit_sigmoid if method == "sigmoid" else _fit_isotonic
    curves: list[list[Floats]] = [[] for _ in subsets]
    curved = set(_curved(layout))
    for span, labels in zip(layout.spans(), data.target.encoded.T, strict=True):
        # A sampler may leave one class out less often than another. Restore their shares.
        totals = np.bincount(labels[given > 0], given[given > 0])
        labels, weights = labels[rows], given[rows]
        weights = weights * totals[labels] / np.bincount(labels, weights)[labels]
        weights *= weights.sum() / np.square(weights).sum()  # they add up to the effective size
        for place in sorted(curved.intersection(range(span.start, span.stop))):
            shares, bins = _bin(outputs[rows, place])
            cells = 2 * bins + (labels == place - span.start)
            for own, subset in zip(curves, subsets, strict=True):
                table = np.bincount(cells, weights * subset, 2 * len(shares)).reshape(-1, 2)
                own.append(fit_curve(*_smoothed(shares, table)))
    return [Calibration(method, tuple(own), layout) for own in curves]


def _bin(shares: Floats) -> tuple[Floats, Ints]:
    """Return at most about `_MOST_BINS` ascending shares, and the one that stands for each row."""
    distinct, bins = np.unique(shares, return_inverse=True)
    if len(distinct) <= _MOST_BINS:
        return distinct, bins
    # Narrow bins at both ends, where a rare class and the surest predictions lie.
    place = np.arcsin(np.sqrt(np.linspace(0, 1, len(distinct)))) * (2 / np.pi)
    _, first, merged = np.unique((place * _MOST_BINS).round(), True, True)
    return distinct[(first + np.append(first[1:], len(distinct)) - 1) // 2], merged[bins]


def _smoothed(shares: Floats, table: Array) -> tuple[Floats, Floats, Floats]:
    """Return the shares in use, their rates of positives and their weights.

    As in Platt (1999), the labels stop short of 0 and 1 by what so many rows cannot rule out.
    """
    sizes, (negatives, positives) = table.sum(axis=1), table.sum(axis=0)
    used = sizes > 0
    if not used.any():
        return shares[:1], np.array([0.5]), np.ones(1)
    low = 1 / (negatives + 2)
    high = (positives + 1) / (positives + 2)
    return shares[used], (table[used] * [low, high]).sum(axis=1) / sizes[used], sizes[used]


def _fit_isotonic(shares: Floats, rates: Floats, sizes: Floats) -> Floats:
    """Join the centres of the pooled steps, so that the curve ties fewer rows than steps would."""
    fitted = isotonic_regression(rates, sample_weight=sizes)
    heights, steps = np.unique(fitted, return_inverse=True)
    centres = np.bincount(steps, sizes * shares) / np.bincount(steps, sizes)
    return np.array([np.maximum.accumulate(centres), heights])


def _odds(shares: Floats, padding: Floats) -> Floats:
    odds: Floats = np.log((shares + padding) / (1 - np.minimum(shares, 1) + padding))
    return odds


def _fit_sigmoid(shares: Floats, rates: Floats, sizes: Floats) -> Floats:
    """Fit a logistic curve to the log-odds by Newton's method, for all paddings at once."""
    sizes = sizes / sizes.sum()
    flat = logit((sizes * rates).sum())
    odds = _odds(shares, _PADDINGS[:, None])
    means = (odds * sizes).sum(axis=1)
    design = np.stack([odds - means[:, None], np.ones_like(odds)], axis=1)

    def losses(lines: Floats) -> Floats:
        margins = np.einsum("pi,pin->pn", lines, design)
        each: Floats = (sizes * (np.logaddexp(0, margins) - rates * margins)).sum(axis=1)
        return each

    lines = np.tile([0.0, flat], (len(odds), 1))
    best, stride = losses(lines), np.ones(len(odds))
    for _ in range(100):
        fitted = expit(np.einsum("pi,pin->pn", lines, design))
        slope = np.einsum("pin,pn->pi", design, sizes * (fitted - rates))
        bend = np.einsum("pin,pjn->pij", design * (sizes * fitted * (1 - fitted))[:, None], design)
        step = np.linalg.solve(bend + 1e-12 * np.eye(2), slope[..., None])[..., 0]
        if (stride * (step * slope).sum(axis=1)).max() < 1e-9:
            break
        trial = lines - stride[:, None] * step
        loss = losses(trial)
        gains = loss < best
        lines[gains], best[gains] = trial[gains], loss[gains]
        stride = np.where(gains, np.minimum(2 * stride, 1), stride / 4)
    chosen = best.argmin()
    steepness, middle = lines[chosen]
    # Leaving a row out lowers its own class's share, so a falling curve would read the label.
    if steepness <= 0:
        return np.array([1.0, 0.0, flat])
    return np.array([_PADDINGS[chosen], steepness, middle - steepness * means[chosen]])
