"""Ways of drawing rows, for the `sampler` parameter of any bagkit estimator."""

from numbers import Integral
from typing import Protocol

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from bagkit._typing import Ints, Mask

__all__ = ["Blocks", "Sampler"]


class Sampler(Protocol):
    """What an object needs in order to serve as `sampler`. It need not inherit from this class.

    Only `draw` is required. If it has a further parameter named `y`, it gets the rows' targets,
    which the fitted model then keeps. By default a row is out of bag if it was not drawn; a
    method `left_out(rows, n_rows)` that returns a boolean mask can narrow that.

    Rows of zero weight are removed before a sampler counts them. With `groups`, each "row" is a
    whole group, in order of first appearance, and its target is that of its first row.
    """

    def draw(self, n_rows: int, size: int, replace: bool, rng: np.random.Generator) -> Ints:
        """Draw one member's rows.

        Bags are drawn again whenever they are needed, possibly on several threads, so the result
        must depend on the arguments alone.

        Parameters
        ----------
        n_rows : int
            The number of rows to draw from.
        size : int
            The number of rows that `max_samples` asks for.
        replace : bool
            The estimator's `bootstrap`.
        rng : numpy.random.Generator
            The only source of randomness to use. It is valid during this call.

        Returns
        -------
        ndarray of int
            At least one position below `n_rows`. A position may occur several times.
        """
        ...


class Blocks(BaseEstimator):
    """Draw runs of consecutive rows, for time series.

    This is the circular block bootstrap of Politis and Romano (1992): a run may wrap around from
    the last row to the first, so the newest rows are drawn as often as any. With
    `bootstrap=False` the runs do not overlap.

    Parameters
    ----------
    length : int
        The number of rows in a run. Choose it longer than the series' memory.
    gap : int, default=None
        A row this close to a drawn row is not out of bag, since it resembles that row. None is a
        quarter of `length`, and at least 1.

    Examples
    --------
    >>> from bagkit import BaggingRegressor
    >>> from bagkit.sampling import Blocks
    >>> model = BaggingRegressor(sampler=Blocks(24), oob_score=True)
    """

    def __init__(self, length: int, gap: int | None = None) -> None:
        self.length = length
        self.gap = gap

    def draw(self, n_rows: int, size: int, replace: bool, rng: np.random.Generator) -> Ints:
        """Draw `size` rows in runs, the last of which may be cut short."""
        length = check_scalar(self.length, "The length of Blocks", Integral, min_val=1)
        if self.gap is not None:
            check_scalar(self.gap, "The gap of Blocks", Integral, min_val=0)
        if length >= n_rows:
            raise ValueError(
                f"Blocks(length={length}) needs more rows than that, but n_samples={n_rows}. "
                "Choose a shorter length."
            )
        n_runs = -(-size // length)
        if replace:
            starts = rng.integers(n_rows, size=n_runs)
        else:
            # Cut the circle into runs from a random row. The short run is the last resort.
            n_whole = n_rows // length
            runs = np.append(rng.choice(n_whole, min(n_runs, n_whole), replace=False), n_whole)
            starts = rng.integers(n_rows) + length * runs[:n_runs]
        rows: Ints = (starts[:, None] + np.arange(length)).ravel()[:size] % n_rows
        return rows

    def left_out(self, rows: Ints, n_rows: int) -> Mask:
        """Mark the rows that are further than `gap` from every drawn row."""
        gap = max(1, self.length // 4) if self.gap is None else self.gap
        drawn_before = np.append(0, np.bincount(rows, minlength=n_rows).cumsum())
        place = np.arange(n_rows)
        first, last = np.maximum(place - gap, 0), np.minimum(place + gap + 1, n_rows)
        mask: Mask = drawn_before[first] == drawn_before[last]
        return mask
