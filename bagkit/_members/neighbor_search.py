"""One search for the nearest training points, on behalf of all members."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from bagkit._parallel import n_threads
from bagkit._typing import Array, Estimator, Floats, Ints, Mask

_POWERS = {
    "euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf,
}  # fmt: skip
_MAX_TREE_COLUMNS = 15  # above this, scikit-learn compares with every row
_ROWS_PER_THREAD = 256


class Lists(NamedTuple):
    """The nearest points to some rows, nearest first."""

    rows: Ints
    nearest: Ints
    distances: Floats
    ends: Mask  # true where the next point is farther by more than rounding could explain

    def only(self, kept: Mask) -> "Lists":
        return Lists(self.rows[kept], self.nearest[kept], self.distances[kept], self.ends[kept])


def power(model: Estimator) -> float | None:
    """Return the exponent of a model's Minkowski distance, or None if it has another kind."""
    return model.p if model.metric == "minkowski" else _POWERS.get(model.metric)


def uses_brute_force(model: Estimator, n_rows: int, n_columns: int) -> bool:
    """Say whether scikit-learn would fit `model` without a tree."""
    if model.algorithm != "auto":
        return bool(model.algorithm == "brute")
    few_rows = model.n_neighbors >= n_rows // 2
    return power(model) is None or n_columns > _MAX_TREE_COLUMNS or few_rows


class Search:
    """An index that also tells which distances a member might rank in another order."""

    def __init__(self, model: Estimator, points: Array, smallest_bag: int) -> None:
        self._n_points, self._n_columns = points.shape
        self._dtype = points.dtype
        self._power = power(model)
        self._members_use_brute_force = uses_brute_force(model, smallest_bag, self._n_columns)
        points = np.ascontiguousarray(points, dtype=np.float64)
        if uses_brute_force(model, 2**62, self._n_columns):
            metric = {"metric": "cosine"} if self._power is None else {"p": self._power}
            self._index = NearestNeighbors(algorithm="brute", **metric).fit(points)
        else:
            self._index = KDTree(points)

    def lists(self, data: Array, rows: Ints, length: int, n_jobs: int | None) -> Lists:
        """Return the `length` nearest points to each of `data[rows]`, or all points if fewer."""
        length = min(length, self._n_points)
        queries = np.ascontiguousarray(data[rows], dtype=np.float64)
        if isinstance(self._index, KDTree):
            workers = min(n_threads(n_jobs), 1 + len(rows) // _ROWS_PER_THREAD)
            found = self._index.query(queries, length, p=self._power, workers=workers)
        else:
            found = self._index.kneighbors(queries, length)
        distances, nearest = (np.ascontiguousarray(a).reshape(-1, length) for a in found)
        ends = np.empty(distances.shape, dtype=bool)
        with np.errstate(over="ignore", invalid="ignore"):
            ends[:, :-1] = distances[:, 1:] > self._reach(distances[:, :-1], queries, data)
        ends[:, -1] = length == self._n_points
        ends[~np.isfinite(distances[:, -1])] = False
        # A distance that overflows comes with no real point.
        return Lists(rows, nearest.clip(0, self._n_points - 1).astype(np.int32), distances, ends)

    def _reach(self, distances: Floats, queries: Floats, data: Array) -> Floats:
        """Return the largest distances that rounding could confuse with these."""
        double = 8 * (self._n_columns + 4) * np.finfo(np.float64).eps
        single = np.finfo(np.float32).eps if np.float32 in (self._dtype, data.dtype) else 0.0
        if self._power is None:  # one minus a cosine, summed in the precision of the data
            reach = distances + double + 4 * (np.sqrt(self._n_columns) + 2) * single
        elif self._power == 2 and self._members_use_brute_force:
            # |q|² - 2 q·x + |x|² has an error in proportion to |q|², however near x is.
            lengths = np.einsum("ij,ij->i", queries, queries)[:, None]
            reach = np.sqrt(distances**2 + double * lengths) * (1 + double + 4 * single)
        else:
            reach = distances * (1 + double + 4 * single)
        return np.asarray(reach)
