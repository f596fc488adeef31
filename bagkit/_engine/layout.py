"""The arrays and settings that the engine's stages hand to one another. Needs no Numba."""

from typing import NamedTuple

import numpy as np

from bagkit._typing import Array

#: Rows and ranks are 32-bit, and a tree has up to twice as many nodes as rows.
MAX_ROWS = 2**29
#: A column's number shares 64 bits with the distance to a node's children.
MAX_COLUMNS = 2**28
#: Numbers in a vector. Arrays that are read in vectors are padded to a multiple of it.
WIDTH = 8

# Criteria. Gini is SQUARED and entropy is LOG on the classes' 0/1 indicators. POISSON is LOG
# with the rule that no child may sum to zero.
SQUARED, LOG, POISSON, ABSOLUTE = range(4)

# See `keys`.
ZERO_KEY, NAN_KEY = np.uint64(2**63), np.uint64(2**64 - 1)

#: The rank of a missing value. The lowest value of a column has rank 1.
MISSING = 0
#: Within a tree, the levels of a categorical column have ranks up to this.
MAX_PLACE = 255

COLUMN = np.dtype(
    [
        ("start", np.int64),  # of its ranks, in bytes; within a tree's places if categorical
        ("values", np.int64),  # rank r has its value r places on from here
        ("listed", np.int64),  # start of its list of the rows that don't hold the common rank
        ("n_listed", np.int32),  # NOT_LISTED if it has no list
        ("common", np.int32),
        ("n_values", np.int32),  # the highest rank
        ("mask", np.int32),  # keeps `size` of four bytes
        ("is_categorical", np.bool_),
        ("is_lumpy", np.bool_),  # so many rows hold the common rank that they are better lumped
        ("size", np.int8),  # bytes per rank; 0 if the column has only its list
        ("direction", np.int8),  # of its monotonic constraint
    ],
    align=True,
)
NOT_LISTED = np.iinfo(np.int32).max


class Ranks(NamedTuple):
    """X with each value replaced by its dense rank within its column."""

    n_rows: int
    columns: Array  # COLUMN
    cells: Array  # uint8: ranks of `size` bytes, padded so that four can be read at any of them
    values: Array  # float64, padded so that rank 1 can be read in a column with no values
    listed_rows: Array  # int32, ascending within a column
    listed_ranks: Array  # int32


class Targets(NamedTuple):
    """y, as labels or as values."""

    n_classes: int  # 0 for values
    n_targets: int  # 0 for labels
    labels: Array  # int32
    values: Array  # float64, one target after another, scaled to about 1


class Problem(NamedTuple):
    """All that the trees of one fit share. Its arrays are read-only."""

    ranks: Ranks
    targets: Targets
    weights: Array  # float64, per row; positive. Empty if all are 1
    value_scale: float  # a power of two, from scaled targets back to the caller's
    impurity_unit: float  # likewise for impurities, which are reported as a mean over targets
    target_ranks: Array  # int32, laid out as `targets.values`; for absolute error only
    level_starts: Array  # int64, of each categorical column's codes among all of them
    level_codes: Array  # int32, per categorical column and row: its level plus 1, or MISSING
    is_whole: bool = True  # otherwise it has only the rows that one batch draws


class Rules(NamedTuple):
    """How to grow a tree. Gains are in the units of the scaled targets."""

    criterion: int
    random_cuts: bool
    n_tried: int  # columns per node
    max_depth: int
    min_split: int
    min_leaf: int
    min_leaf_share: float  # of the tree's weight
    min_gain: float  # per unit of the tree's weight
    max_leaves: int  # 0 for no limit
    prune_gain: float  # cost-complexity's price of a split, per unit of the tree's weight
    rows_are_drawn: bool  # then some trees may order categories otherwise than by the target


class Batch(NamedTuple):
    """The bags of some trees, one after another in each array."""

    n_trees: int
    n_columns: int  # per tree
    seeds: Array  # uint64
    columns: Array  # int32; one run that serves all trees, or a run for each
    column_step: int  # from one tree's run to the next
    pairs: Array  # float64, per tree and row of X: its weight, and its label or first value
    starts: Array  # int64, of each tree in `rows`
    rows: Array  # int32, distinct; growing sorts them by node. SMALL_NODE spare places follow
    places: Array  # uint8, per tree, categorical column and row: the rank of the row's level
    n_categorical: int
    places_step: int  # from one tree's to the next
    is_bounded: bool  # by monotonic constraints; only then are the next written
    bounds: Array  # float64, per record: the lowest and the highest value that it may take


#: A batch's first records are its roots. Children come after their parents.
NODE = np.dtype(
    [
        ("seed", np.uint64),
        ("gain", np.float64),
        ("threshold", np.float64),
        ("start", np.int32),  # its rows, within the batch's
        ("middle", np.int32),
        ("stop", np.int32),
        ("depth", np.int32),
        ("tree", np.int32),
        ("next", np.int32),  # the small node of its size that waits behind it, or NONE
        ("left", np.int32),  # NONE for a child that was known to be a leaf, like the next
        ("right", np.int32),
        ("column", np.int32),
        ("missing_left", np.bool_),
        ("is_split", np.bool_),
    ],
    align=True,
)
NONE = -1

# An *entry* is a row of the node at hand, or a lump of rows that share a rank. Its fields, and the
# planes of the table that sums them cut by cut, are its weight, its number of rows, and a
# *channel* for each target or class. All are integers, so sums are exact in any order.
WEIGHT, COUNT, CHANNELS = range(3)
MIN_BUCKETS, MAX_BUCKETS = 16, 1024
MAX_QUEUED = 256  # cuts that may wait in the table to be scored
TASK_HEAD = 3
# A cut's name is a multiple of DRAW for its column, MISSING_LEFT if they go left, and its key.
DRAW_BITS = 33
KEY, MISSING_LEFT, DRAW = 2**32 - 1, 2**32, 2**DRAW_BITS
#: Nodes of up to this many rows, a power of two, may be split a vector of nodes at a time.
SMALL_NODE = 256


class Work(NamedTuple):
    """One thread's scratch space for growing."""

    most_small: int  # the rows of a small node, at most SMALL_NODE; 0 if none counts as small
    tracks_positions: bool  # only columns with lists need them
    weight_scales: Array  # float64, per tree: from its weights to those of entries
    tree_weights: Array  # int64, per tree, in the units of entries
    positions: Array  # int32, per row of X: its place in the batch's rows, or -1
    pending: Array  # int32, nodes to examine
    heap: Array  # int32, examined nodes that wait for their children
    waiting: Array  # int32, per number of rows: the first small node, or NONE
    group: Array  # int32, per lane: the node at hand
    chosen_lanes: Array  # int32

    region: int  # entries lie in four regions: the node's own, a column's list, two for buckets
    field: int  # from one field to the next
    keys: Array  # int32, per entry: its rank in the column at hand
    labels: Array  # int32, per entry: its channel
    fields: Array  # int64
    pairs: Array  # int64, per entry of small nodes: its weight, and its label or first field
    node_rows: Array  # int32, padded with the first
    values: Array  # float64, per channel and entry
    chosen: Array  # int32, two regions for lists of entries or rows

    # These have a vector for each plane or channel, with a node's figure in each of its lanes.
    totals: Array  # int64, per plane, like the next two
    missing: Array  # of the entries that lack a value in the column at hand
    class_sums: Array
    means: Array  # float64, per channel, like the next three
    offsets: Array  # what was subtracted to centre it
    lowest: Array
    highest: Array

    max_queued: int  # 0 with monotonic constraints, which differ from column to column
    max_cells: int
    stride: int  # from one plane of the table to the next
    table: Array  # int64
    no_base: Array  # int64, a zero per plane
    cuts: Array  # int64, per cut: its name
    gains: Array  # float64, per cut
    sizes: Array  # int32, per bucket
    buckets: Array  # int32, those worth searching
    tasks: Array  # int64, a stack of buckets still to search

    order: Array  # int32, per lane: the places in a tree's run of columns, to draw from
    swaps: Array  # int32, per draw and lane: where in `order` it came from
    drawn: Array  # int32, per draw and lane: its column
    constant: Array  # int32, per column: start and stop of rows on which it doesn't vary


class Medians(NamedTuple):
    """What absolute error needs besides."""

    target_ranks: Array  # int32, laid out as Targets.values
    sorted: Array  # int64, a rank or key in the high half and an entry in the low
    spare: Array  # int64
    places: Array  # int32, per target and entry: its place in the order of that target, from 1
    before: Array  # int32, a doubly linked list of places
    after: Array  # int32
    weights: Array  # int64, per target and place
    values: Array  # float64, per target and place, less the median
    middles: Array  # float64, per side and cut: its median


class Trees(NamedTuple):
    """Finished trees, one after another. Parents come before children; siblings are adjacent.

    A node's link is `(distance to its left child, missing values go left, column)`, from high
    bits to low; with `n` columns, the last takes `n.bit_length()` bits. A leaf has distance 0 and
    column `n`, so it leads to itself.

    A split's test is its threshold as a key (see `keys`). A leaf's test is its value: the bits of
    one float for a single target or for the second of two classes; otherwise `(n, first)` in 32
    bits each, for a run of `n` outputs and shares, or for all of class `first` if `n` is 0.
    """

    starts: Array  # int64, (n_trees + 1, 4): of nodes, shares, impurities and places
    links: Array  # uint32 where that holds them, else uint64
    tests: Array  # uint64
    outputs: Array  # int32
    shares: Array  # float64
    places: Array  # uint8, per tree and categorical column: MISSING, then each level's rank
    # The rest describes the trees and plays no part in predicting.
    leaf_rows: Array  # unsigned integers
    leaf_weights: Array  # unsigned integers, or float32
    gains: Array  # float32, per split, as a share of the root's weighted impurity
    impurities: Array  # float32, likewise, per leaf with more than one row
    root_impurities: Array  # float64, per tree


class Model(NamedTuple):
    """The part of `Trees` that predicts, with flat, read-only arrays."""

    starts: Array
    links: Array
    tests: Array
    outputs: Array
    shares: Array
    places: Array
    categorical: Array  # int64: each categorical column, then where it starts in a tree's places
    n_categorical: int
    n_columns: int
    column_bits: int
    width: int  # of an output
    scalar: bool  # leaves hold one float
    first_steps: int  # few walks are shorter


NODES, SHARES, IMPURITIES, PLACES = range(4)
# What a prediction takes from a leaf: its shares, a vote for the greatest, or its number.
SOFT, HARD, LEAF = range(3)


def check_shape(shape: tuple[int, ...]) -> None:
    """Refuse data that the engine's indices cannot number."""
    if any(size > limit for size, limit in zip(shape, (MAX_ROWS, MAX_COLUMNS), strict=False)):
        raise ValueError(
            f"X has shape {shape}, but trees take at most {MAX_ROWS:,} rows and {MAX_COLUMNS:,} "
            "columns. Drop columns, or fit forests on parts of the rows and merge them."
        )


def level_starts(n_levels: Array) -> Array:
    """Return where each categorical column starts in a tree's `places`, and their end."""
    return np.concatenate([[0], np.cumsum(n_levels[n_levels > 0] + 1)], dtype=np.int64)


def read_only(array: Array) -> Array:
    """Return a view that can't be written, so that loaded and fresh arrays share compiled code."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view
