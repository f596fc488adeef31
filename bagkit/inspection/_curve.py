"""The out-of-bag score as members are added."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bagkit._ensemble.combine import ORDER_STATISTICS
from bagkit._ensemble.docstrings import documented
from bagkit._plotting import Axes, as_label, get_axes
from bagkit._typing import Container, Estimator, Floats, Ints, Mask
from bagkit.inspection._subject import Subject
from bagkit.inspection._text import MODEL_AND_DATA, number, table

_JACKKNIFE_PARTS = 20
_COSTLY_POINTS = 30


@dataclass(frozen=True, repr=False, eq=False)
class OOBCurve:
    """The result of `oob_curve`.

    Attributes
    ----------
    n_estimators : ndarray of int
        Rising numbers of members, up to all of them.
    scores : ndarray
        The out-of-bag score of that many first members.
    standard_errors : dict
        For a few numbers of members, how much the score owes to the choice of rows.
    score_name : str
        What the scores measure.
    """

    n_estimators: Ints
    scores: Floats
    standard_errors: dict[int, float]
    score_name: str

    def _milestones(self) -> tuple[list[int], Floats, list[float]]:
        counts = list(self.standard_errors)
        scores = self.scores[self.n_estimators.searchsorted(counts)]
        return counts, scores, list(self.standard_errors.values())

    def __repr__(self) -> str:
        scale = self.scores[-1]
        rows = [
            (str(count), number(score, scale), number(error, scale))
            for count, score, error in zip(*self._milestones(), strict=True)
        ]
        return table([("members", f"out-of-bag {self.score_name}", "standard error"), *rows])

    def plot(self, ax: Axes | None = None, *, label: str | None = None) -> Axes:
        """Draw the curve, with bars of one standard error.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        label : str, default=None
            The curve's name in the legend, for several curves on the same axes.

        Returns
        -------
        matplotlib Axes
            The axes drawn on.
        """
        ax = get_axes(ax)
        (line,) = ax.plot(self.n_estimators, self.scores, label=label and as_label(label))
        ax.errorbar(*self._milestones(), fmt="o", color=line.get_color(), ms=3.5, lw=1, capsize=2)
        ax.set_xscale("log")
        ticks = _round_counts(int(ax.dataLim.x1))
        ax.set_xticks(ticks, map(str, ticks))
        ax.minorticks_off()
        ax.set(xlabel="Number of members", ylabel=f"Out-of-bag {as_label(self.score_name)}")
        ax.grid(axis="y", alpha=0.3)
        if label:
            ax.legend(frameon=False)
        return ax


@documented(model_and_data=MODEL_AND_DATA)
def oob_curve(
    model: Estimator,
    X: Container,
    y: Container,
    scoring: Any = None,
    *,
    sample_weight: Container = None,
) -> OOBCurve:
    """Score the first 1, 2, 3, ... members out of bag, to see whether more would help.

    Each score is the `oob_score_` of a fit with that many members and no `calibration`. A median,
    a mode and `estimator_weights="oob"` cannot be updated member by member, so they are scored at
    up to 30 sizes. The curve starts once rows of every class have been left out.

    Parameters
    ----------
    {model_and_data}

    Returns
    -------
    OOBCurve
        With `n_estimators` and `scores`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from bagkit import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = RandomForestClassifier(random_state=0).fit(X, y)
    >>> curve = oob_curve(forest, X, y)
    >>> bool(curve.scores[-1] > curve.scores[0])
    True
    """
    subject = Subject.of(model, X, y, sample_weight, scoring, "oob_curve")
    n_members = len(subject.fitted.members)
    milestones = _round_counts(n_members)
    scores: dict[int, float] = {}
    errors: dict[int, float] = {}
    for count, outputs in _stages(subject, milestones):
        if scores or count == n_members or _can_score(subject, ~np.isnan(outputs[:, 0])):
            scores[count] = subject.score(outputs)
            if count in milestones:
                errors[count] = _standard_error(subject, outputs)
    counts, values = np.array(list(scores)), np.array(list(scores.values()))
    return OOBCurve(counts, values, errors, subject.score_name)


def _round_counts(last: int) -> list[int]:
    """Return 1, 2, 5, 10, ... and `last`, without one that is close to it."""
    counts = (digit * 10**power for power in range(len(str(last))) for digit in (1, 2, 5))
    return [*(count for count in counts if 1.45 * count <= last), last]


def _stages(subject: Subject, milestones: list[int]) -> Iterator[tuple[int, Floats]]:
    """Yield numbers of members with their combined out-of-bag outputs."""
    oob, say = subject.oob, subject.fitted.combiner.say
    if oob.rule in ORDER_STATISTICS or subject.weighs_by_merit:
        spaced = np.geomspace(1, len(say), max(2, _COSTLY_POINTS - len(milestones))).round()
        for count in np.union1d(spaced.astype(int), milestones).tolist():
            if say[:count].any():
                yield count, subject.outputs(count)
        return
    tally = oob.new_tally()
    for member, (rows, outputs) in enumerate(oob.each(range(len(say)))):
        tally.total[rows] += say[member] * outputs
        tally.say[rows] += say[member]
        yield member + 1, tally.estimate().outputs


def _can_score(subject: Subject, rows: Mask) -> bool:
    """Tell whether there are several rows, of every class, as some scorers demand."""
    target = subject.data.target
    if rows.sum() < 2 or target.outputs.classes is None:
        return bool(rows.sum() >= 2)
    # A class of one row may never be left out, and must not hold up the whole curve.
    is_needed = (np.bincount(codes) > 1 for codes in target.encoded.T)
    return all(
        np.bincount(codes[rows], minlength=len(needed))[needed].all()
        for codes, needed in zip(target.encoded.T, is_needed, strict=True)
    )


def _standard_error(subject: Subject, outputs: Floats) -> float:
    """Return the jackknife's estimate, from leaving out a part of the rows or groups at a time."""
    is_scored = ~np.isnan(outputs[:, 0])
    order = np.random.default_rng(0).permutation(subject.units.max() + 1)
    parts = order[subject.units] % _JACKKNIFE_PARTS
    scores = []
    for part in np.unique(parts[is_scored]):
        rest = is_scored & (parts != part)
        try:
            if _can_score(subject, rest):
                scores.append(subject.score(np.where(rest[:, None], outputs, np.nan)))
        except ValueError:  # the scorer misses a class of one row
            continue
    return float(np.std(scores) * np.sqrt(len(scores) - 1)) if len(scores) > 1 else np.nan
