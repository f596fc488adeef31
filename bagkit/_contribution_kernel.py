"""Path-dependent SHAP values of trees, for eight rows at a time.

On the path to a leaf, let `z[j]` be the share of training weight that passes the splits on column
j, and `o[j]` be 1 if the row passes them too, else 0. The leaf adds its value times
`prod(o[j] if j is known else z[j])` to the expected output (Lundberg et al., 2020). The Shapley
value of a product is an integral along the diagonal (Owen, 1972):

    phi[i] = value * integral from 0 to 1 of (o[i] - z[i]) / f[i](t) * prod(f[j](t)) dt,
    f[j](t) = t * o[j] + (1 - t) * z[j].

With d columns on the path the integrand is a polynomial of degree d - 1, so Gauss-Legendre
quadrature with d / 2 points is exact. All of its terms have one sign: depth costs no accuracy.
"""

from typing import NamedTuple

import numpy as np

from bagkit._engine.jit import inline, kernel
from bagkit._engine.lanes import load, spread, store, where
from bagkit._engine.layout import MISSING, WIDTH
from bagkit._engine.memory import Pointer, at, raw
from bagkit._typing import Array


class Run(NamedTuple):
    """Some trees. Their nodes are numbered throughout."""

    roots: Array
    left: Array  # per node, as in `Nodes`, like the next four
    columns: Array
    thresholds: Array
    missing_left: Array
    depths: Array
    weights: Array
    value_starts: Array  # the leaves' nonzero values, times their tree's say, as a CSR matrix
    outputs: Array
    values: Array
    places: Array  # as in `Trees`
    categorical: Array
    level_starts: Array
    points: Array  # of the quadrature
    point_weights: Array
    n_points: int
    n_steps: int  # the most nodes on a path
    width: int


class Path(NamedTuple):
    """The steps from a root to the node at hand. Step 0 is the root, which every row passes."""

    n_rows: int  # a multiple of WIDTH
    waiting: Array  # a stack of nodes to visit
    nodes: Array  # per step: where it arrives
    earlier: Array  # per step: the step before it on the same column, or 0
    latest: Array  # per column: the last step on it, or 0
    distinct: Array  # the columns on the path
    shares: Array  # per step: z of its column
    passes: Array  # per step and row: o of its column
    products: Array  # per step, vector of rows and point: prod(f)
    gains: Array  # per step and point: the point's weight times (1 - z) / f, given o = 1
    factors: Array  # per point: what a step does to prod(f) if a row passes, and if it drops out


def new_path(run: Run, n_rows: int, n_columns: int) -> Path:
    n_steps = run.n_steps
    return Path(
        n_rows,
        waiting=np.empty(n_steps + 1, np.int64),
        nodes=np.empty(n_steps, np.int64),
        earlier=np.empty(n_steps, np.int64),
        latest=np.zeros(n_columns, np.int64),
        distinct=np.empty(n_steps, np.int64),
        shares=np.ones(n_steps),
        passes=_aligned_ones(n_steps * n_rows),
        products=_aligned_ones(n_steps * n_rows * run.n_points),
        gains=np.empty(n_steps * run.n_points),
        factors=np.empty(2 * run.n_points),
    )


def _aligned_ones(size: int) -> Array:
    """Return ones whose vectors never straddle two cache lines."""
    padded = np.ones(size + WIDTH)
    return padded[-(padded.ctypes.data // 8) % WIDTH :][:size]


@kernel
def add_contributions(run_: Run, path_: Path, cells_: Array, codes_: Array, out_: Array) -> None:
    """Add to `out`, laid out by column, output and row. `cells` is X, column after column.

    `codes` has the levels of the categorical columns, counted from 1, or MISSING.
    """
    run, path, cells, codes, out = raw(run_), raw(path_), raw(cells_), raw(codes_), raw(out_)
    n_categorical = run_.categorical.size
    for tree in range(run_.roots.size):
        for c in range(n_categorical):
            places = at(run.places, tree * run.level_starts[n_categorical] + run.level_starts[c])
            ranks = at(cells, run.categorical[c] * path.n_rows)
            for row in range(path.n_rows):
                place = places[codes[c * path.n_rows + row]]
                ranks[row] = np.nan if place == MISSING else place
        _add_tree(run, path, run.roots[tree], cells, out)


@inline
def _add_tree(run: Run, path: Path, root: int, cells: Pointer, out: Pointer) -> None:
    path.waiting[0], n_waiting, step, n_distinct = root, 1, 0, 0
    while n_waiting:
        n_waiting -= 1
        node = path.waiting[n_waiting]
        is_leaf = run.left[node] < 0
        if is_leaf and run.value_starts[node] == run.value_starts[node + 1]:
            continue
        n_distinct -= _back_up(run, path, step, run.depths[node])
        step = run.depths[node]
        path.nodes[step] = node
        if step:
            column = run.columns[path.nodes[step - 1]]
            path.earlier[step], path.latest[column] = path.latest[column], step
            path.distinct[n_distinct] = column
            n_distinct += path.earlier[step] == 0
            _take_step(run, path, step, at(cells, column * path.n_rows))
        if is_leaf:
            _add_leaf(run, path, step, n_distinct, out)
        else:
            path.waiting[n_waiting], path.waiting[n_waiting + 1] = (
                run.left[node] + 1,
                run.left[node],
            )
            n_waiting += 2
    _back_up(run, path, step, 1)


@inline
def _back_up(run: Run, path: Path, last: int, first: int) -> int:
    """Undo the steps from `last` back to `first`. Return how many columns leave the path."""
    n_gone = 0
    for step in range(last, max(first, 1) - 1, -1):
        path.latest[run.columns[path.nodes[step - 1]]] = path.earlier[step]
        n_gone += path.earlier[step] == 0
    return n_gone


@inline
def _take_step(run: Run, path: Path, step: int, cells: Pointer) -> None:
    """Replace the factor of the step's column in the product."""
    parent, node, earlier = path.nodes[step - 1], path.nodes[step], path.earlier[step]
    n_points, kept = run.n_points, run.weights[node] / run.weights[parent]
    share = path.shares[step] = path.shares[earlier] * kept
    for q in range(n_points):
        t = run.points[q]
        old, new = t + (1 - t) * path.shares[earlier], t + (1 - t) * share
        path.factors[2 * q], path.factors[2 * q + 1] = new / old, (1 - t) * share / old
        path.gains[step * n_points + q] = run.point_weights[q] * (1 - share) / new

    is_left, threshold = node == run.left[parent], run.thresholds[parent]
    if_missing = spread(1.0 * (run.missing_left[parent] == is_left))
    for row in range(0, path.n_rows, WIDTH):
        x, passed = load(cells, row), load(path.passes, earlier * path.n_rows + row)
        follows = where(x > threshold, 1.0 - is_left, if_missing)
        passes = passed * where(x <= threshold, 1.0 * is_left, follows)
        store(path.passes, step * path.n_rows + row, passes)
        before = at(path.products, ((step - 1) * path.n_rows + row) * n_points)
        after = at(before, path.n_rows * n_points)
        for q in range(n_points):
            factor = where(passed > 0.0, path.factors[2 * q + 1], spread(kept))
            factor = where(passes > 0.0, path.factors[2 * q], factor)
            store(after, q * WIDTH, load(before, q * WIDTH) * factor)


@inline
def _add_leaf(run: Run, path: Path, step: int, n_distinct: int, out: Pointer) -> None:
    leaf, n_points = path.nodes[step], run.n_points
    for q in range(n_points):  # given o = 0, (o - z) / f is the same for every column
        path.factors[q] = run.point_weights[q] / (run.points[q] - 1)
    for row in range(0, path.n_rows, WIDTH):
        products = at(path.products, (step * path.n_rows + row) * n_points)
        loss = _integral(products, path.factors, n_points)
        for i in range(n_distinct):
            column = path.distinct[i]
            last = path.latest[column]
            gain = _integral(products, at(path.gains, last * n_points), n_points)
            phi = where(load(path.passes, last * path.n_rows + row) > 0.0, gain, loss)
            for k in range(run.value_starts[leaf], run.value_starts[leaf + 1]):
                cell = (column * run.width + run.outputs[k]) * path.n_rows + row
                store(out, cell, load(out, cell) + phi * run.values[k])


@inline
def _integral(products: Pointer, weights: Pointer, n_points: int) -> Pointer:
    total = spread(0.0)
    for q in range(n_points):
        total += load(products, q * WIDTH) * weights[q]
    return total
