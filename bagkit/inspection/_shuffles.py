"""The ensemble's outputs with one column shuffled at a time."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from bagkit._ensemble.combine import CELLS_AT_ONCE, ORDER_STATISTICS, order_statistic
from bagkit._members.trees import TreeMembers
from bagkit._typing import Container, Floats, Ints, Mask
from bagkit.inspection._subject import Subject
from bagkit.inspection._swaps import rows_at_stake, swapped

_CELLS_PER_BATCH = 2**22
_MOST_DETOUR_COLUMNS = 62

Shuffled = Iterator[tuple[int, Floats]]


def shuffled_outputs(subject: Subject, donors: Ints, mask: Mask) -> Shuffled:
    """Yield the outputs as they are, as column -1, and then each column whose shuffle alters them.

    `mask` picks each member's rows; a row without members has NaN. An array may be reused.
    """
    oob = subject.oob
    total_say = np.einsum("m,mr->r", subject.fitted.combiner.say, mask)
    if (
        isinstance(oob.members, TreeMembers)
        and oob.rule not in ORDER_STATISTICS
        and (oob.rule != "hard" or oob.members.outputs.n_targets == 1)
        and isinstance(oob.data, np.ndarray)
        and oob.data.shape[1] <= _MOST_DETOUR_COLUMNS
    ):
        return _by_detours(subject, oob.members, donors, mask, total_say)
    return _by_swaps(subject, donors, mask, total_say)


def _mean(subject: Subject, total: Floats, total_say: Floats) -> Floats:
    """Turn a weighted sum into a mean, in place."""
    total /= np.where(total_say > 0, total_say, np.nan)[:, None]
    # Sums round, and scorers refuse a probability that is a hair out of range.
    return total.clip(0, 1, out=total) if subject.data.target.outputs.classes else total


def _by_detours(
    subject: Subject, members: TreeMembers, donors: Ints, mask: Mask, total_say: Floats
) -> Shuffled:
    from bagkit.inspection._detours import shuffled_totals

    data, say, n_jobs = subject.oob.data, subject.fitted.combiner.say, subject.oob.n_jobs
    hard = subject.oob.rule == "hard"
    step = max(4, 4 * _CELLS_PER_BATCH // (len(data) * members.outputs.width))
    for first in range(0, data.shape[1], step):
        columns = range(data.shape[1])[first : first + step]
        total, changes = shuffled_totals(members, data, donors, mask, columns, say, hard, n_jobs)
        if first == 0:
            yield -1, _mean(subject, total.copy(), total_say)
        for column, change in zip(columns, changes, strict=True):
            if change.any():
                yield column, _mean(subject, np.add(total, change, out=change), total_say)


def _by_swaps(subject: Subject, donors: Ints, mask: Mask, total_say: Floats) -> Shuffled:
    oob, n_columns = subject.oob, subject.fitted.n_columns or 0
    members, scored = oob.members, np.flatnonzero(total_say)
    is_sparse = sparse.issparse(oob.data)
    data = oob.data.tocsr() if is_sparse else oob.data
    row_cells = data.nnz // data.shape[0] if is_sparse else n_columns
    step = max(1, _CELLS_PER_BATCH // (row_cells + members.outputs.width + len(members) // 8))

    def predict(rows: Ints, sources: Ints, columns: Ints) -> Floats:
        parts = []
        for start in range(0, len(rows), step):
            own, *swap = (each[start : start + step] for each in (rows, sources, columns))
            some = swapped(members, data, own, *swap)
            parts.append(_combine(subject, some, mask.take(own, axis=1), total_say[own]))
        return np.concatenate(parts)

    outputs = np.full((len(donors), members.outputs.width), np.nan)
    outputs[scored] = predict(scored, scored, np.zeros_like(scored))
    yield -1, outputs
    at_stake = rows_at_stake(members, data, donors, mask, oob.n_jobs)
    for batch in _batches(at_stake, n_columns, step):
        rows, sizes = np.concatenate(list(batch.values())), list(map(len, batch.values()))
        changed = predict(rows, donors[rows], np.repeat(list(batch), sizes))
        for column, after in zip(batch, np.split(changed, np.cumsum(sizes)[:-1]), strict=True):
            if not np.array_equal(after, before := outputs[batch[column]]):
                outputs[batch[column]] = after
                yield column, outputs
                outputs[batch[column]] = before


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
        return _mean(subject, outputs, total_say)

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
