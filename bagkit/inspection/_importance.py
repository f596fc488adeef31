"""Permutation importance, measured on the rows that members left out."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar, get_tags

from bagkit._ensemble.docstrings import documented
from bagkit._plotting import Axes, as_label, get_axes, shorten
from bagkit._random import read_seed
from bagkit._typing import Array, Container, Estimator, Floats, Ints, Mask
from bagkit.inspection._shuffles import shuffled_outputs
from bagkit.inspection._subject import Subject
from bagkit.inspection._text import MODEL_AND_DATA, number, table

_PRINTED = 15


@dataclass(frozen=True, repr=False, eq=False)
class PermutationImportance:
    """The result of `oob_permutation_importance`. Its arrays follow the columns of X.

    Attributes
    ----------
    importances : ndarray of shape (n_features, n_repeats)
        How far the score fell in each shuffle.
    importances_mean, importances_std : ndarray of shape (n_features,)
        Their mean and standard deviation.
    feature_names : ndarray of str
        The columns' names; "x0", "x1", ... if X has none.
    score_name : str
        What the score measures.
    """

    importances: Floats
    importances_mean: Floats
    importances_std: Floats
    feature_names: Array
    score_name: str

    def _top(self, count: int | None) -> Ints:
        return np.argsort(-self.importances_mean, kind="stable")[:count]

    def _change(self) -> str:
        name = self.score_name.removeprefix("neg_")
        return f"{'fall' if name == self.score_name else 'rise'} in {name.replace('_', ' ')}"

    def __repr__(self) -> str:
        means, scale = self.importances_mean, np.abs(self.importances_mean).max()
        names, spreads = self.feature_names, self.importances_std
        rows = [
            (shorten(names[j]), number(means[j], scale), number(spreads[j], scale))
            for j in self._top(_PRINTED)
        ]
        text = table([("column", self._change(), "std"), *rows])
        return text + (
            f"\n... and {len(means) - len(rows):,} more" if len(means) > _PRINTED else ""
        )

    def plot(self, ax: Axes | None = None, *, max_features: int | None = 20) -> Axes:
        """Draw the most important columns, with bars of one standard deviation.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        max_features : int or None, default=20
            The most columns to show. None shows all.

        Returns
        -------
        matplotlib Axes
            The axes drawn on.
        """
        if max_features is not None:
            check_scalar(max_features, "max_features", Integral, min_val=1)
        top, n_columns = self._top(max_features), len(self.feature_names)
        names = [as_label(name) for name in self.feature_names[top]]
        ax = get_axes(ax, (5.2 + 0.07 * max(map(len, names)), max(2.4, 1.2 + 0.23 * len(top))))
        places, whiskers = np.arange(len(top)), {"linewidth": 1, "capsize": 2}
        means, spreads = self.importances_mean[top], self.importances_std[top]
        ax.barh(places, means, 0.7, xerr=spreads, error_kw=whiskers)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set_yticks(places, names)
        part = f" (top {len(top)} of {n_columns:,})" if len(top) < n_columns else ""
        ax.set(
            xlabel=f"Out-of-bag {as_label(self._change(), 50)}",
            ylabel=f"Shuffled column{part}",
            ylim=(len(top) - 0.4, -0.6),
            axisbelow=True,
        )
        ax.locator_params(axis="x", nbins=6)
        ax.grid(axis="x", alpha=0.3)
        return ax


@documented(model_and_data=MODEL_AND_DATA)
def oob_permutation_importance(
    model: Estimator,
    X: Container,
    y: Container,
    scoring: Any = None,
    *,
    sample_weight: Container = None,
    n_repeats: int = 5,
    random_state: Any = 0,
) -> PermutationImportance:
    """Measure how far the out-of-bag score falls when each column is shuffled.

    A shuffle gives each row the value of another row. Before and after it, a row is predicted by
    the members that left out both rows. No member then meets a value that it could have learnt by
    heart, so noise gets about zero, even in a column of identifiers. A categorical column is one
    feature. Scores are those of the ensemble without `calibration`.

    Parameters
    ----------
    {model_and_data}
    n_repeats : int, default=5
        The number of shuffles of each column.
    random_state : int, RandomState, Generator or None, default=0
        Decides the shuffles.

    Returns
    -------
    PermutationImportance
        With `importances_mean`, `importances_std` and `feature_names`.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from bagkit import RandomForestRegressor
    >>> X, y = make_friedman1(500, random_state=0)  # only the first five columns matter
    >>> forest = RandomForestRegressor(random_state=0).fit(X, y)
    >>> result = oob_permutation_importance(forest, X, y)
    >>> result.feature_names[result.importances_mean > 0.02].tolist()
    ['x0', 'x1', 'x2', 'x3', 'x4']
    """
    check_scalar(n_repeats, "n_repeats", Integral, min_val=1)
    subject = Subject.of(model, X, y, sample_weight, scoring, "oob_permutation_importance")
    subject, fitted = subject.with_greater_better(), subject.fitted
    if fitted.n_columns is None or get_tags(model).input_tags.pairwise:
        raise ValueError(
            "oob_permutation_importance shuffles features, but this X is a sequence or a "
            "precomputed kernel. Fit on a table with a column for each feature."
        )
    left_out = fitted.bags.left_out(range(len(fitted.members)))
    left_out[fitted.combiner.say == 0] = False
    rng, eligible = np.random.default_rng(read_seed(random_state)), left_out.any(axis=0)
    falls = np.empty((fitted.n_columns, n_repeats))
    for repeat in range(n_repeats):
        # One cycle through the rows, so that none is its own donor.
        cycle, donors = rng.permutation(np.flatnonzero(eligible)), np.arange(eligible.size)
        donors[cycle] = np.roll(cycle, 1)
        falls[:, repeat] = _falls(subject, donors, left_out & left_out.take(donors, axis=1))
    labels = [f"x{j}" for j in range(len(falls))] if fitted.labels is None else fitted.labels
    names = np.array([str(label) for label in labels], dtype=object)
    return PermutationImportance(
        falls, falls.mean(axis=1), falls.std(axis=1), names, subject.score_name
    )


def _falls(subject: Subject, donors: Ints, mask: Mask) -> Floats:
    """Return each column's fall in score for one shuffle. `mask` picks each member's rows."""
    if mask.any(axis=0).sum() < 2:
        raise ValueError(
            "oob_permutation_importance needs pairs of rows that a member left out, but found too "
            "few. Raise n_estimators, or lower max_samples."
        )
    each = shuffled_outputs(subject, donors, mask)
    baseline, falls = subject.score(next(each)[1]), np.zeros(subject.fitted.n_columns or 0)
    for column, outputs in each:
        falls[column] = baseline - subject.score(outputs)
    return falls
