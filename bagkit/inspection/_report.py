"""Whether members are better than chance, and whether they make different mistakes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bagkit._ensemble.docstrings import documented
from bagkit._ensemble.scoring import perfect_outputs
from bagkit._plotting import Axes, as_label, get_axes
from bagkit._typing import Container, Estimator, Floats, Ints, Mask
from bagkit.inspection._subject import Subject
from bagkit.inspection._text import MODEL_AND_DATA, number, table

_STANDARD_ERRORS = 2.0  # by which a member must beat chance
_MOST_CELLS_COMPARED = 20_000  # of y, between two members
_ALIKE = 0.9


@dataclass(frozen=True, repr=False, eq=False)
class MemberReport:
    """The result of `member_report`. What could not be measured is NaN.

    Attributes
    ----------
    scores : ndarray of shape (n_members,)
        Each member's score on the rows that it left out.
    dummy_scores : ndarray of shape (n_members,)
        The score, on the same rows, of always predicting the mean or the classes' shares.
    beats_dummy : ndarray of bool
        Whether the member's score is the higher.
    beats_chance : ndarray of bool
        Whether the member's outputs follow y, by more than two standard errors. A deep tree on
        noisy data often does so while losing to the dummy, and is then still worth averaging.
    error_correlations : ndarray of shape (n_members, n_members)
        The correlation of two members' residuals or mistakes, on the rows that both left out.
    error_correlation : float
        Its mean over all pairs. Near 1, members err alike and averaging them gains little.
    ensemble_score : float
        The out-of-bag score of all members together, without `calibration`.
    score_name : str
        What the scores measure.
    """

    scores: Floats
    dummy_scores: Floats
    beats_dummy: Mask
    beats_chance: Mask
    error_correlations: Floats
    error_correlation: float
    ensemble_score: float
    score_name: str

    def __repr__(self) -> str:
        n_members, name, scale = len(self.scores), self.score_name, self.ensemble_score
        known = self.scores[~np.isnan(self.scores)]
        ends = (known.min(), known.max()) if len(known) else (np.nan, np.nan)
        rows = [
            (f"out-of-bag {name} of the ensemble", number(self.ensemble_score, scale)),
            ("  of the average member", number(_mean(self.scores), scale)),
            ("  of the worst member", number(ends[0], scale)),
            ("  of the best member", number(ends[1], scale)),
            ("  of a dummy model", number(_mean(self.dummy_scores), scale)),
            ("members that beat the dummy", f"{self.beats_dummy.sum()} of {n_members}"),
            ("members that beat chance", f"{self.beats_chance.sum()} of {n_members}"),
            ("correlation of their errors", number(self.error_correlation)),
        ]
        return f"{table(rows)}\n{self._verdict()}"

    def _verdict(self) -> str:
        if self.beats_chance.mean() < 0.5:
            return "Most members are not clearly better than chance."
        if np.isnan(self.error_correlation):
            return "Members beat chance. There are too few members or errors to compare."
        if self.error_correlation > _ALIKE:
            return "Members beat chance but err alike, so averaging them gains little."
        return "Members beat chance and make different mistakes, so averaging them can help."

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each member's score against how alike its errors are to the others'.

        The cross marks the members' mean and one standard deviation.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        matplotlib Axes
            The axes drawn on.
        """
        ax = get_axes(ax, (6.0, 4.2))
        others = ~np.eye(len(self.scores), dtype=bool)
        alike = np.array(
            [_mean(row[m]) for row, m in zip(self.error_correlations, others, strict=True)]
        )
        style = {"s": np.clip(2000 / len(alike), 9, 30), "alpha": 0.6, "linewidths": 0}
        for chosen, colour, marker, label in (
            (self.beats_chance, "C0", "o", "member, beats chance"),
            (~self.beats_chance, "C3", "v", "member, may be chance"),
        ):
            if chosen.any():
                points = alike[chosen], self.scores[chosen]
                ax.scatter(*points, color=colour, marker=marker, label=label, **style)
        known = ~np.isnan(alike + self.scores)
        if known.any():
            x, y = alike[known], self.scores[known]
            ax.errorbar(x.mean(), y.mean(), y.std(), x.std(), color="black", lw=1, capsize=2)
        else:
            note = "Too few members or errors to compare"
            ax.text(0.5, 0.5, note, ha="center", transform=ax.transAxes)
        levels = self.ensemble_score, _mean(self.dummy_scores)
        ax.axhline(levels[0], color="C2", label="ensemble")
        ax.axhline(levels[1], color="grey", linestyle="--", label="dummy model")
        ax.update_datalim([(0, level) for level in levels])
        ax.autoscale_view()
        ax.set(
            xlabel="Correlation of a member's errors with the others'",
            ylabel=f"Out-of-bag {as_label(self.score_name)}",
            xlim=(alike[known].min(initial=0) - 0.03, 1.03),
        )
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")
        return ax


@documented(model_and_data=MODEL_AND_DATA)
def member_report(
    model: Estimator,
    X: Container,
    y: Container,
    scoring: Any = None,
    *,
    sample_weight: Container = None,
) -> MemberReport:
    """Tell whether each member is better than chance, and whether members err differently.

    An ensemble needs both in order to beat its members. Errors are compared on a sample of the
    rows where y has more than 20,000 values.

    Parameters
    ----------
    {model_and_data}

    Returns
    -------
    MemberReport
        With `scores`, `beats_dummy`, `beats_chance` and `error_correlation`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from bagkit import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> report = member_report(RandomForestClassifier(random_state=0).fit(X, y), X, y)
    >>> bool(report.beats_dummy.all()), report.error_correlation < 0.5
    (True, True)
    """
    subject = Subject.of(model, X, y, sample_weight, scoring, "member_report")
    subject = subject.with_greater_better()
    n_members, weights = len(subject.fitted.members), subject.row_weights
    ensemble_score = subject.score(subject.outputs(n_members))
    layout, encoded = subject.data.target.outputs, subject.data.target.encoded
    truth, dummy = perfect_outputs(subject.data.target), subject.dummy
    unit = 1.0 if layout.classes else np.where((span := np.ptp(truth, axis=0)) > 0, span, 1)

    n_compared = max(1, _MOST_CELLS_COMPARED // layout.n_targets)
    compared = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:n_compared]
    errors = np.full((n_members, len(compared), layout.n_targets), np.nan)
    scores, dummy_scores, leads = np.full((3, n_members), np.nan)
    for member, (rows, own) in enumerate(subject.oob.each(range(n_members))):
        if len(rows) < 2:
            continue
        outputs = np.full(truth.shape, np.nan)
        outputs[rows] = dummy
        dummy_scores[member] = subject.score(outputs)
        outputs[rows] = own
        scores[member] = subject.score(outputs)
        leads[member] = _lead(own / unit, truth[rows] / unit, weights[rows], subject.units[rows])
        if layout.classes is None:
            errors[member] = (outputs[compared] - truth[compared]) / unit
        else:
            seen = ~np.isnan(outputs[compared, 0])
            errors[member, seen] = (layout.likeliest(outputs[compared]) != encoded[compared])[seen]

    alike = _correlations(errors.reshape(n_members, -1), weights[compared].repeat(layout.n_targets))
    return MemberReport(
        scores=scores,
        dummy_scores=dummy_scores,
        beats_dummy=scores > dummy_scores,
        beats_chance=leads > _STANDARD_ERRORS,
        error_correlations=alike,
        error_correlation=_mean(alike[np.triu_indices(n_members, 1)]),
        ensemble_score=ensemble_score,
        score_name=subject.score_name,
    )


def _mean(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def _lead(outputs: Floats, truth: Floats, weights: Floats, units: Ints) -> float:
    """Return the covariance of outputs and truth, in standard errors under their independence."""
    # Subtracting a row first leaves exact zeros where a member's outputs are constant.
    shifted = outputs - outputs[0], truth - truth[0]
    a, b = (values - np.average(values, axis=0, weights=weights) for values in shifted)
    terms = np.bincount(units, weights * (a * b).sum(axis=1))
    spread = np.linalg.norm(terms)
    return float(terms.sum() / spread) if spread else 0.0


def _correlations(errors: Floats, weights: Floats) -> Floats:
    """Correlate each pair of rows of `errors` where neither is NaN. Overwrites `errors`."""
    known = ~np.isnan(errors)
    errors[~known] = 0
    weighted = known * weights
    with np.errstate(invalid="ignore", divide="ignore"):
        totals = known @ weighted.T
        means = errors @ weighted.T / totals
        squares = np.square(errors) @ weighted.T / totals
        variances = squares - np.square(means)
        variances[variances <= 1e-12 * squares] = np.nan  # constant but for rounding
        covariances = errors @ (errors * weights).T / totals - means * means.T
        correlations: Floats = (covariances / np.sqrt(variances * variances.T)).clip(-1, 1)
    return correlations
