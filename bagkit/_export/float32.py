"""Tell whether a forest still works once its input is rounded to float32.

Growing puts each threshold where rounding changes nothing, unless the training values on its two
sides are within a few float32 steps. Such a *blurred* threshold can misdirect only values that lie
within half a step of it. Continuous data leaves a few by chance, so the question is whether many
rows lie that close. The model holds no rows, but a column's thresholds follow their distribution.
"""

import numpy as np

from bagkit._engine.trees import survive_float32, thresholds_of, unpack_links
from bagkit._members.trees import TreeMembers
from bagkit._typing import Floats

_FEWEST_STEPS = 10_000  # so that a blurred split misdirects under 1 row in 20,000
_WHOLE_NUMBERS_MERGE = 2.0**24
_FEWEST_STEPS_IF_MERGED = 4_000_000  # timestamps and identifiers crowd into less than this
_FEWEST_FOR_A_PATTERN = 3


def unresolved_columns(members: TreeMembers) -> dict[int, float]:
    """Return the columns that float32 is too coarse for, each with a threshold that shows it."""
    trees = members.trees
    links = unpack_links(trees.links, members.schema.n_columns)
    splits = np.flatnonzero(links.distances)
    columns, thresholds = links.columns[splits], thresholds_of(trees.tests[splits])
    is_finite = np.isfinite(thresholds)
    columns, thresholds = columns[is_finite], thresholds[is_finite]
    n_rows = float(trees.leaf_rows.sum()) / len(members)
    examples = {
        column: _telling_threshold(np.unique(thresholds[columns == column]), n_rows)
        for column in np.unique(columns[~survive_float32(thresholds)]).tolist()
    }
    return {column: example for column, example in examples.items() if example is not None}


def _telling_threshold(thresholds: Floats, n_rows: float) -> float | None:
    """Judge one column by its sorted, distinct thresholds, of which some are blurred."""
    places = np.flatnonzero(~survive_float32(thresholds))
    blurred = thresholds[places]
    if np.abs(blurred).max() >= np.finfo(np.float32).max:
        return float(blurred[np.abs(blurred).argmax()])
    rounded, merges = blurred.astype(np.float32), np.abs(blurred) >= _WHOLE_NUMBERS_MERGE
    is_pattern = len(blurred) >= _FEWEST_FOR_A_PATTERN
    if is_pattern and (rounded == blurred).all() and not merges.any():
        return None  # all lie midway between float32 numbers: the data had no more digits to lose

    # The float32 steps that the column would span, were it everywhere as dense as it is here.
    reach = max(1, len(thresholds) // 20)
    low, high = (np.clip(places + shift, 0, len(thresholds) - 1) for shift in (-reach, reach))
    span = (thresholds[high] - thresholds[low]) * len(thresholds) / np.maximum(high - low, 1)
    n_steps = span / np.spacing(np.abs(rounded))
    room = n_steps / np.where(merges, _FEWEST_STEPS_IF_MERGED, _FEWEST_STEPS)
    if room.min() < 1:
        return float(blurred[room.argmin()])

    # More than chance explains means near ties, such as 0.1 + 0.2 beside 0.3.
    by_chance = 0.01 + 10 * n_rows / np.median(n_steps)
    return float(blurred[0]) if is_pattern and len(blurred) > by_chance * len(thresholds) else None
