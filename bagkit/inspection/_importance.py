"""Permutation importance, measured on the rows that members left out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_scalar, get_tags

from bagkit._ensemble.combine import CELLS_AT_ONCE, ORDER_STATISTICS, order_statistic
from bagkit._ensemble.docstrings import documented
from bagkit._plotting import Axes, as_label, get_axes, shorten
from bagkit._random import read_seed
from bagkit._typing import Array, Container, Estimator, Floats, Ints, Mask
from bagkit.inspection._subject import Subject
from bagkit.inspection._swaps import rows_at_stake, swapped
from bagkit.inspection._text import MODEL_AND_DATA, number, table

_PRINTED = 15
_CELLS_PER_BATCH = 2**22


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

    def __repr__(self) -> str:
        means, scale = self.importances_mean, np.abs(self.importances_mean).max()
        names, spreads = self.feature_names, self.importances_std
        rows = [
            (shorten(names[j]), number(means[j], scale), number(spreads[j], scale))
            for j in self._top(_PRINTED)
        ]
        text = table([("column", f"fall in {self.score_name}", "std"), *rows])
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
        ax = get_axes(ax, (5.2 + 0.07 * max(map(len, names)), 1.2 + 0.23 * len(top)))
        places, whiskers = np.arange(len(top)), {"linewidth": 1, "capsize": 2}
        means, spreads = self.importances_mean[top], self.importances_std[top]
        ax.barh(places, means, 0.7, xerr=spreads, error_kw=whiskers)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set_yticks(places, names)
        ax.set(
            xlabel=f"Fall in out-of-bag {as_label(self.score_name)} when shuffled",
            ylabel="Column"
            if len(top) == n_columns
            else f"Top {len(top)} of {n_columns:,} columns",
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
    fitted = subject.fitted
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
        cycle, donors = rng.permutation(np.flatnonzero(eligible)), np.arange(len(eligible))
        donors[cycle] = np.roll(cycle, 1)
        falls[:, repeat] = _falls(subject, donors, left_out & left_out.take(donors, axis=1))
    labels = [f"x{j}" for j in range(len(falls))] if fitted.labels is None else fitted.labels
    names = np.array([str(label) for label in labels], dtype=object)
    return PermutationImportance(
        falls, falls.mean(axis=1), falls.std(axis=1), names, subject.score_name
    )


def _falls(subject: Subject, donors: Ints, mask: Mask) -> Floats:
    """Return each column's fall in score for one shuffle. `mask` picks each member's rows."""
    oob, n_columns = subject.oob, subject.fitted.n_columns or 0
    members, scored = oob.members, np.flatnonzero(mask.any(axis=0))
    if len(scored) < 2:
        raise ValueError(
            "oob_permutation_importance needs pairs of rows that a member left out, but found too "
            "few. Raise n_estimators, or lower max_samples."
        )
    is_sparse = sparse.issparse(oob.data)
    data = oob.data.tocsr() if is_sparse else oob.data
    row_cells = data.nnz // data.shape[0] if is_sparse else n_columns
    step = max(1, _CELLS_PER_BATCH // (row_cells + members.outputs.width + len(members) // 8))
    total_say = np.einsum("m,mr->r", subject.fitted.combiner.say, mask)

    def predict(rows: Ints, sources: Ints, columns: Ints) -> Floats:
        parts = []
        for start in range(0, len(rows), step):
            own, *swap = (each[start : start + step] for each in (rows, sources, columns))
            some = swapped(members, data, own, *swap)
            parts.append(_combine(subject, some, mask.take(own, axis=1), total_say[own]))
        return np.concatenate(parts)

    outputs = np.full((len(donors), members.outputs.width), np.nan)
    outputs[scored] = predict(scored, scored, np.zeros_like(scored))
    baseline, falls = subject.score(outputs), np.zeros(n_columns)
    at_stake = rows_at_stake(members, data, donors, mask, oob.n_jobs)
    for batch in _batches(at_stake, n_columns, step):
        rows, sizes = np.concatenate(list(batch.values())), list(map(len, batch.values()))
        changed = predict(rows, donors[rows], np.repeat(list(batch), sizes))
        for column, after in zip(batch, np.split(changed, np.cumsum(sizes)[:-1]), strict=True):
            if not np.array_equal(after, before := outputs[batch[column]]):
                outputs[batch[column]] = after
                falls[column] = baseline - subject.score(outputs)
                outputs[batch[column]] = before
    return falls


def _batches(
    at_stake: Callable[[int], Ints], n_columns: int, size: int
) -> Iterator[dict[int, Ints]]:
    """Gather columns with up to about `size` rows between them: a call to a member is costly."""
    batch: dict[int, Ints] = {}
    n_rows = 0
    for column in range(n_columns):
        if len(rows := at_stake(column)):
            if batch and n_rows + len(rows) > size:
                yield batch
                batch, n_rows = {}, 0
            batch[column], n_rows = rows, n_rows + len(rows)
    if batch:
        yield batch


def _combine(subject: Subject, data: Container, mask: Mask, total_say: Floats) -> Floats:
    """Combine, for each row, the members that `mask` picks."""
    oob, say = subject.oob, subject.fitted.combiner.say
    members, everyone = oob.members, range(len(say))
    outputs = np.zeros((mask.shape[1], members.outputs.width))
    if oob.rule not in ORDER_STATISTICS:
        hard = oob.rule == "hard"
        members.accumulate(outputs, data, everyone, say, hard=hard, mask=mask, n_jobs=oob.n_jobs)
        # The two sums may round differently, and scorers refuse a probability above 1.
        outputs /= total_say[:, None]
        return outputs if members.outputs.classes is None else outputs.clip(max=1)

    # Each row's few members are packed to the left, which leaves far less to sort.
    counts, filled = mask.sum(axis=0), np.zeros(len(outputs), np.intp)
    weights = np.zeros((len(outputs), counts.max()))
    values = np.zeros((members.outputs.width, *weights.shape))
    each = members.predict_each(data, everyone, mask=mask, n_jobs=oob.n_jobs)
    for rows, own, weight in zip(map(np.flatnonzero, mask), each, say, strict=True):
        values[:, rows, filled[rows]], weights[rows, filled[rows]] = own.T, weight
        filled[rows] += 1
    step = max(1, CELLS_AT_ONCE // weights.shape[1])
    for start in range(0, len(outputs), step):
        part = slice(start, start + step)
        for target, own in enumerate(values):
            outputs[part, target] = order_statistic(oob.rule, own[part], weights[part])
    return outputs
