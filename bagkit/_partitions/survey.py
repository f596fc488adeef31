"""Line up the partitions of X, y and the weights, and learn what they hold without moving them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
from scipy import sparse

from bagkit._data.containers import shape_of
from bagkit._data.targets import as_values, read_target
from bagkit._data.weights import read_weights
from bagkit._members.base import Outputs
from bagkit._merge import unite_outputs
from bagkit._partitions.order import check_same_order, index_digest
from bagkit._typing import Array, Container, Floats, Ints

_POINTER_BYTES = 8
_OBJECT_BYTES = 56


class Partition(NamedTuple):
    """Some rows, or delayed values that stand for them."""

    X: Container
    y: Container
    weights: Container  # None without sample_weight


class _Contents(NamedTuple):
    n_rows: int
    n_bytes: int
    columns: list[Any]  # a frame's labels, or the shape of an array's row
    categories: dict[Any, pd.CategoricalDtype]


@dataclass(frozen=True)
class Survey:
    partitions: list[Partition]  # those that have rows of nonzero weight
    counts: Ints  # (n_partitions, n_strata): of those rows
    classes: Array | None  # the strata; None for a single stratum, as in regression
    outputs: Outputs  # with the classes of all partitions
    categories: dict[Any, pd.CategoricalDtype]  # with the levels of all partitions
    row_bytes: float
    drops_rows: bool  # some weights are zero


def survey(X: Container, y: Container, sample_weight: Container, *, classify: bool) -> Survey:
    """Read the data once, and bring back only counts, classes and category levels."""
    if not isinstance(X, dask.array.Array | dask.dataframe.DataFrame | dask.dataframe.Series):
        raise TypeError(
            f"X must be a Dask array or frame, but is a {type(X).__name__}. For data in memory, "
            "call the estimator's own fit."
        )
    if y is None:
        raise ValueError("fit_partitions requires y to be passed, but the target y is None.")
    xs, ys = _blocks(X), _blocks(y)
    ws = [] if sample_weight is None else _blocks(sample_weight)

    def tallies() -> list[Any]:
        pairs = zip(ys, ws or [None] * len(ys), strict=False)
        return [dask.delayed(_tally)(labels, weights, classify) for labels, weights in pairs]

    contents, y_sizes, w_sizes, found, digests = dask.compute(
        [dask.delayed(_describe)(x) for x in xs],
        [dask.delayed(_length)(block) for block in ys],
        [dask.delayed(_length)(block) for block in ws],
        tallies(),
        [[dask.delayed(index_digest)(block) for block in blocks] for blocks in (xs, ys, ws)],
    )
    check_same_order(digests[0], digests[1], "y")
    check_same_order(digests[0], digests[2], "sample_weight")
    sizes = [each.n_rows for each in contents]
    if y_sizes != sizes or (ws and w_sizes != sizes):
        ys = _recut(ys, y_sizes, sizes, "y")
        ws = ws and _recut(ws, w_sizes, sizes, "sample_weight")
        (found,) = dask.compute(tallies())
    filled = [i for i, tally in enumerate(found) if tally is not None]
    if not filled:
        raise ValueError("X has no rows, or sample_weight is zero for all of them.")
    for i in filled:
        if contents[i].columns != contents[filled[0]].columns:
            raise ValueError(
                f"Partition {i} of X has the columns {contents[i].columns}, but partition "
                f"{filled[0]} has {contents[filled[0]].columns}. Select the same ones in all."
            )

    outputs = unite_outputs([found[i][0] for i in filled])
    classes = _strata(outputs)
    counts = np.zeros((len(filled), 1 if classes is None else len(classes)), np.int64)
    for row, i in zip(counts, filled, strict=True):
        row[[0] if classes is None else classes.searchsorted(_strata(found[i][0]))] = found[i][1]
    return Survey(
        partitions=[Partition(xs[i], ys[i], ws[i] if ws else None) for i in filled],
        counts=counts,
        classes=classes,
        outputs=outputs,
        categories=_unite_categories([contents[i].categories for i in filled]),
        row_bytes=sum(each.n_bytes for each in contents) / sum(sizes),
        drops_rows=bool(counts.sum() < sum(sizes)),
    )


def kept_rows(y: Container, weights: Container) -> tuple[Ints, Array, Floats | None]:
    """Return the places of a partition's rows of nonzero weight, their targets and weights."""
    values = as_values(y)
    if weights is None:
        return np.arange(len(values)), values, None
    given = as_values(weights)
    checked = read_weights(given, len(values)) if (given != 0).any() else np.zeros(len(values))
    assert checked is not None
    rows = np.flatnonzero(checked)
    return rows, values[rows], checked[rows]


def concatenate(blocks: Sequence[Container]) -> Container:
    if len(blocks) == 1:
        return blocks[0]
    if isinstance(blocks[0], pd.DataFrame | pd.Series):
        return pd.concat(blocks, ignore_index=True)
    if sparse.issparse(blocks[0]):
        return sparse.vstack(blocks, format="csr")
    return np.concatenate(blocks)


def _blocks(data: Container) -> list[Any]:
    if not dask.is_dask_collection(data):
        return [
            dask.delayed(data if isinstance(data, pd.Series | pd.DataFrame) else as_values(data))
        ]
    if isinstance(data, dask.array.Array):
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    # Optimised one by one, X and y would no longer share the tasks that read or shuffle them.
    blocks = data.to_delayed(optimize_graph=False)
    return list(blocks.ravel() if isinstance(blocks, np.ndarray) else blocks)


def _length(block: Container) -> int:
    return shape_of(block)[0]


def _describe(X: Container) -> _Contents:
    # Sizes decide the pools, and so must follow from the values, not from how they are stored.
    if sparse.issparse(X):
        return _Contents(X.shape[0], X.nnz * (X.dtype.itemsize + 4), list(X.shape[1:]), {})
    if isinstance(X, np.ndarray):
        return _Contents(len(X), _size(X.ravel() if X.dtype == object else X), [*X.shape[1:]], {})
    if isinstance(X, pd.Series):
        return _Contents(len(X), _size(X), [], {})
    categories = {k: t for k, t in X.dtypes.items() if isinstance(t, pd.CategoricalDtype)}
    n_bytes = sum(_size(column) for _, column in X.items())
    return _Contents(len(X), n_bytes, X.columns.tolist(), categories)


def _size(values: Any) -> int:
    if values.dtype == object:
        return sum(len(str(value)) + _OBJECT_BYTES for value in values)
    if isinstance(values, pd.Series) and pd.api.types.is_string_dtype(values.dtype):
        return int(values.str.len().sum()) + _POINTER_BYTES * len(values)
    return int(values.size * getattr(values.dtype, "itemsize", _POINTER_BYTES))


def _tally(y: Container, weights: Container, classify: bool) -> tuple[Outputs, Any] | None:
    """Check a partition's targets. Return their layout and each stratum's count, if it has any."""
    if weights is not None and _length(weights) != _length(y):
        return None  # they will be cut anew
    _, values, _ = kept_rows(y, weights)
    if not len(values):
        return None
    target = read_target(flatten(values), len(values), classify=classify)
    if _strata(target.outputs) is None:
        return target.outputs, len(values)
    return target.outputs, np.bincount(target.encoded[:, 0])


def _strata(outputs: Outputs) -> Any:
    return outputs.classes[0] if outputs.classes and outputs.n_targets == 1 else None


def flatten(y: Array) -> Array:
    return y[:, 0] if y.shape[1:] == (1,) else y


def _recut(blocks: list[Any], sizes: list[int], wanted: list[int], name: str) -> list[Any]:
    """Return the same rows in blocks of the `wanted` sizes."""
    if sum(sizes) != sum(wanted):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {sum(wanted)} "
            f"rows and {name} has {sum(sizes)}."
        )
    starts, ends = np.cumsum([0, *sizes]), np.cumsum(wanted)
    result = []
    for low, high in zip(ends - wanted, ends, strict=True):
        reached = range(starts.searchsorted(low, "right") - 1, starts.searchsorted(high))
        pieces = [
            dask.delayed(_slice)(blocks[i], max(0, low - starts[i]), high - starts[i])
            for i in reached
            if sizes[i]
        ]
        result.append(dask.delayed(concatenate)(pieces) if pieces else np.empty(0))
    return result


def _slice(block: Container, start: int, stop: int) -> Array:
    return as_values(block.iloc[start:stop] if hasattr(block, "iloc") else block[start:stop])


def _unite_categories(each: list[dict[Any, pd.CategoricalDtype]]) -> dict[Any, pd.CategoricalDtype]:
    united = {}
    for label in dict.fromkeys(label for dtypes in each for label in dtypes):
        found = [dtypes[label] for dtypes in each if label in dtypes]
        known = [t.categories for t in found if len(t.categories)] or [found[0].categories]
        levels, longest = known[0].append(known[1:]).unique(), max(known, key=len)
        if len(longest) == len(levels):
            levels = longest
        elif all(own.is_monotonic_increasing for own in known):  # as pandas infers them
            levels = pd.Categorical(levels).categories
        elif found[0].ordered:
            raise ValueError(
                f"The partitions of X disagree on the ordered levels of column {label!r}. Give it "
                "one CategoricalDtype that lists them all."
            )
        united[label] = pd.CategoricalDtype(levels, found[0].ordered)
    return united
