"""Shrink the least-squares problem of any bag to about as many rows as there are columns.

Let Z = [1, X, y], shifted by its means, and factor it once as Z = Q B with Q nearly orthonormal.
A bag with row weights W has Q'WQ = L L', so the few rows of L'B have the same inner products as
the many of sqrt(W) Z, and hence the same solutions. Q'WQ is close to the identity however
collinear or badly scaled X is, so nothing is lost as it would be in X'WX.
"""

from typing import NamedTuple

import numpy as np

from bagkit._typing import Array, Floats, Ints

_BLOCK_VALUES = 2**16  # a block of rows stays in the processor's cache
_NEGLIGIBLE = 1e-13  # a direction this much shorter than the longest is rounding error
_MAX_CONDITION = 1e4  # of Q'WQ; the answer loses at most this many rounding errors
_SHORTEST_KEPT = 1e-8  # beside the longest direction; a shorter one magnifies rounding too much
_HIGH_LEVERAGE = 0.1


class Basis(NamedTuple):
    """The factors that all bags share."""

    shift: Floats  # taken from the columns of [1, X, y]
    Q: Floats  # (n_rows, rank); zero in the rare rows
    B: Floats  # (rank, n_columns of Z)
    rare: Ints  # rows that are kept apart: outliers and the few rows of a rare level
    rare_values: Floats  # those rows of Z


class Problem(NamedTuple):
    """A small problem without weights or intercept."""

    values: Floats  # columns of X, then of y
    means: Floats  # the bag's, for the same columns; zero where no intercept is fitted


def shared_basis(X: Array, y: Floats, *, centre: bool) -> Basis | None:
    """Factor the data, or return None if its squares overflow."""
    if max(float(X.max()), -float(X.min()), np.abs(y).max()) > 1e100:
        return None
    basis = _factor(X, y, np.empty(0, np.intp), centre)
    # A bag that misses a row of high leverage loses a direction of Q.
    rare = np.flatnonzero(np.einsum("ij,ij->i", basis.Q, basis.Q) > _HIGH_LEVERAGE)
    return _factor(X, y, rare, centre) if 0 < len(rare) < len(X) / 10 else basis


def _blocks(n_rows: int, width: int) -> list[slice]:
    step = max(_BLOCK_VALUES // width, 8 * width)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _factor(X: Array, y: Floats, rare: Ints, centre: bool) -> Basis:
    Z = np.empty((len(X), 1 + X.shape[1] + y.shape[1]))
    Z[:, 0], Z[:, 1 : -y.shape[1]], Z[:, -y.shape[1] :] = centre, X, y
    rare_values = Z[rare]
    Z[rare] = 0.0
    shift = np.zeros(Z.shape[1])
    if centre:
        shift[1:] = Z.sum(axis=0)[1:] / (len(Z) - len(rare))
        Z -= shift
        Z[rare] = 0.0
    blocks = _blocks(*Z.shape)
    R = np.linalg.qr(np.vstack([np.linalg.qr(Z[rows], mode="r") for rows in blocks]), mode="r")
    lengths = np.linalg.norm(R, axis=0)
    scale = np.where(lengths > 0, lengths, 1.0)
    _, singular, Vt = np.linalg.svd(R / scale, full_matrices=False)
    rank = max(1, int((singular > _NEGLIGIBLE * singular[0]).sum()))
    singular, Vt = singular[:rank, None], Vt[:rank]
    to_basis = (Vt / scale / np.maximum(singular, _NEGLIGIBLE)).T
    return Basis(shift, Z @ to_basis, singular * Vt * lengths, rare, rare_values - shift)


def shrink(basis: Basis, weights: Floats) -> Problem | None:
    """Return the problem with a weight for each row, or None if it can't be had accurately."""
    drawn = np.flatnonzero(weights != 0)
    roots = np.sqrt(weights[drawn])[:, None]
    rank = len(basis.B)
    gram = np.zeros((rank, rank))
    for rows in _blocks(len(drawn), rank):
        block = basis.Q.take(drawn[rows], axis=0)
        block *= roots[rows]
        gram += block.T @ block
    eigenvalues = np.linalg.eigvalsh(gram)
    if not eigenvalues[0] * _MAX_CONDITION > eigenvalues[-1]:
        return None
    rare = np.sqrt(weights[basis.rare])[:, None] * basis.rare_values
    small = np.vstack([np.linalg.cholesky(gram).T @ basis.B, rare])
    ones, values = small[:, 0], small[:, 1:]
    if not ones.any():
        return Problem(values, basis.shift[1:])
    means = ones @ values / (ones @ ones)
    return Problem(values - np.outer(ones, means), basis.shift[1:] + means)


def solve_minimum_norm(
    A: Floats, b: Floats, cutoff: float, precision: float, noise: float
) -> tuple[Floats, Floats] | None:
    """Return the coefficients and singular values, ignoring those below `cutoff` x the largest.

    Return None if rounding decides on which side one falls, or would show in the result. It may
    move them by `precision` times the largest, plus `noise`.
    """
    U, singular, Vt = np.linalg.svd(A, full_matrices=False)
    limit = cutoff * singular[0]
    if (np.abs(singular - limit) <= precision * singular[0] + noise).any():
        return None
    kept = singular > limit
    if (singular[kept] < _SHORTEST_KEPT * singular[0]).any():
        return None
    return Vt[kept].T @ (U[:, kept].T @ b / singular[kept, None]), singular


def solve_ridge(A: Floats, b: Floats, alpha: float, precision: float) -> Floats | None:
    """Return the coefficients, or None if errors of relative size `precision` would show."""
    gram = A.T @ A + alpha * np.eye(A.shape[1])
    scale = np.sqrt(gram.diagonal())[:, None]
    if not scale.all():
        return None
    gram /= scale * scale.T
    if np.linalg.eigvalsh(gram)[0] < precision:
        return None
    coefficients: Floats = np.linalg.solve(gram, A.T @ b / scale) / scale
    return coefficients
