"""Split a forest's predictions among the columns, as exact path-dependent SHAP values."""

from functools import cache

import numpy as np
from scipy import sparse
from scipy.special import roots_sh_legendre

from bagkit._contribution_kernel import Run, add_contributions, new_path
from bagkit._engine.layout import MISSING, WIDTH, level_starts, read_only
from bagkit._engine.trees import runs
from bagkit._ensemble.combine import ORDER_STATISTICS
from bagkit._ensemble.fitted import Fitted
from bagkit._members.trees import TreeMembers
from bagkit._parallel import n_threads, thread_map
from bagkit._typing import Floats, Table

_NODES_PER_RUN = 2**15  # Ctrl-C is noticed between runs
_VALUES_PER_RUN = 2**21
_MOST_ROWS = 128  # in a block, which shares all work that doesn't depend on the row
_CELLS_PER_BLOCK = 2**17  # a block's scratch space should fit the second-level cache
_quadrature = cache(roots_sh_legendre)


def contributions(fitted: Fitted, table: Table, n_jobs: int | None) -> Floats | list[Floats]:
    """Return each column's SHAP value and, last, the base value, for a table from `members.read`.

    The shape is (n_rows, n_columns + 1), with a third axis for classes or for several targets.
    Several targets that each have classes give a list, as `predict_proba` does.
    """
    members, combiner = fitted.members, fitted.combiner
    assert isinstance(members, TreeMembers)
    if combiner.rule in ORDER_STATISTICS:
        raise ValueError(
            f"Contributions add up to a mean of the trees, but this forest was fitted with "
            f"aggregation={combiner.rule!r}. Refit it with aggregation='mean'."
        )
    layout, say = members.outputs, combiner.say / combiner.total_say
    n_rows, n_columns = table.shape
    out = np.empty((n_rows, n_columns + 1, layout.width))
    mirrored = members.scalar and layout.width == 2  # the first class loses what the second gains
    base, pieces = np.zeros(layout.width), []
    for first, stop in runs(members.trees, min(_NODES_PER_RUN, _VALUES_PER_RUN // len(base) + 1)):
        some = members.take(first, stop)
        run, mean = _prepare(some, say[first:stop], combiner.rule == "hard", mirrored)
        pieces.append(run)
        base += mean

    cells_per_row = max(run.n_steps * run.n_points + n_columns * run.width for run in pieces)
    step = min(_MOST_ROWS, _CELLS_PER_BLOCK // cells_per_row, n_rows // n_threads(n_jobs))
    step = _whole_vectors(max(step, 1))

    def explain(low: int) -> None:
        out[low : low + step, :-1, int(mirrored) :] = _explain(pieces, table[low : low + step])

    for _ in thread_map(explain, range(0, n_rows, step), n_jobs):
        pass
    if mirrored:
        np.subtract(0.0, out[:, :-1, 1], out=out[:, :-1, 0])
    out[:, -1] = base
    if layout.classes is None:
        return out[..., 0] if layout.n_targets == 1 else out
    return out if layout.n_targets == 1 else [out[..., span] for span in layout.spans()]


def _prepare(members: TreeMembers, say: Floats, hard: bool, mirrored: bool) -> tuple[Run, Floats]:
    """Return some trees as the kernel takes them, and their part of the base value."""
    nodes, starts, n_levels = members.nodes(), members.node_starts, members.schema.n_levels
    leaves = np.flatnonzero(nodes.left < 0)
    owners = np.repeat(np.arange(len(say)), np.diff(leaves.searchsorted(starts)))
    values = members.outputs.votes(nodes.values[leaves]) if hard else nodes.values[leaves]
    values *= say[owners, None]
    mean = np.einsum("i,ij->j", nodes.weights[leaves] / nodes.weights[starts[owners]], values)
    values = values[:, int(mirrored) :]
    holders, outputs = np.divmod(np.flatnonzero(values != 0), values.shape[1])
    value_starts = np.bincount(leaves[holders] + 1, minlength=starts[-1] + 1).cumsum()

    depth = int(nodes.depths.max())
    points, point_weights = _quadrature(max(1, (min(depth, len(n_levels)) + 1) // 2))
    arrays = (
        starts[:-1],
        nodes.left,
        nodes.columns.astype(np.int64),
        nodes.thresholds,
        nodes.missing_left.view(np.uint8),
        nodes.depths,
        nodes.weights,
        value_starts,
        outputs,
        values[holders, outputs],
        members.trees.places,
        np.flatnonzero(n_levels),
        level_starts(n_levels),
        points,
        point_weights,
    )
    flat = [read_only(np.ascontiguousarray(array)) for array in arrays]
    return Run._make([*flat, len(points), depth + 1, values.shape[1]]), mean


def _explain(pieces: list[Run], block: Table) -> Floats:
    """Return the contributions to a few rows, (n_rows, n_columns, width)."""
    n_rows, n_columns = block.shape
    cells = np.zeros((n_columns, _whole_vectors(n_rows)))
    cells[:, :n_rows] = (block.toarray() if sparse.issparse(block) else block).T
    codes = np.nan_to_num(cells[pieces[0].categorical] + 1, nan=MISSING).astype(np.int64)
    out = np.zeros((n_columns, pieces[0].width, cells.shape[1]))
    for run in pieces:
        path = new_path(run, cells.shape[1], n_columns)
        add_contributions(run, path, cells.ravel(), codes.ravel(), out.ravel())
    return out[..., :n_rows].transpose(2, 0, 1)


def _whole_vectors(n_rows: int) -> int:
    return -(-n_rows // WIDTH) * WIDTH
