"""Turn grown trees into the layout that predicts, cut to a depth and pruned."""

import math
from typing import NamedTuple

import numpy as np

from bagkit._engine.jit import inline, kernel_as_written
from bagkit._engine.keys import key_of
from bagkit._engine.layout import IMPURITIES, NODES, NONE, SHARES, Batch, Medians, Rules, Targets
from bagkit._engine.leaves import bounds_of, centre, class_impurity, spread_about
from bagkit._engine.memory import Pointer, at, float_bits, integer, raw
from bagkit._typing import Array


class Packed(NamedTuple):
    """Room for a batch of trees. The first arrays are those of `Trees`, flat and in wide types."""

    starts: Array
    links: Array
    tests: Array
    outputs: Array
    shares: Array
    leaf_rows: Array
    leaf_weights: Array
    gains: Array
    impurities: Array
    root_impurities: Array

    class_weights: Array  # zeros, per class
    surplus: Array  # per record: what its splits gain beyond their price; only for pruning
    # The rest is for the tree at hand.
    nodes: Array  # int32, per node: its record or NONE, its first row, and its number of rows
    splits: Array  # int32, which of the nodes are splits
    leaves: Array  # int32, and which are leaves
    own_gains: Array  # float64, not yet as shares of the root's impurity, like the next
    own_impurities: Array


class Layout(NamedTuple):
    """What packing needs to know of the problem."""

    n_rows: int
    n_columns: int
    column_bits: int
    value_scale: float  # undoes the scaling of the targets


@kernel_as_written
def pack_trees(
    records: Array,
    targets_: Targets,
    rules: Rules,
    batch_: Batch,
    medians_: Medians | None,
    layout: Layout,
    out_: Packed,
) -> tuple[int, int, float]:
    """Lay each tree out level by level, whatever the order in which its nodes were split.

    Return a bound on the links, a leaf's most rows, and its most weight: infinite unless all are
    whole numbers.
    """
    targets, batch, medians, out = raw(targets_), raw(batch_), raw(medians_), raw(out_)
    if rules.prune_gain:
        _find_surplus(records, rules, out.surplus)
    all_links, most_rows, most_weight = 0, 0, 0.0
    for tree in range(batch.n_trees):
        starts, ends = at(out.starts, 4 * tree), at(out.starts, 4 * tree + 4)
        links, tests = at(out.links, starts[NODES]), at(out.tests, starts[NODES])
        n_splits, all_gains, link_bits = _pack_splits(
            records, rules, layout, out, tree, links, tests
        )

        pairs, first_leaf = at(batch.pairs, 2 * tree * layout.n_rows), (starts[NODES] + tree) // 2
        n_shares, n_impure, tree_weight, all_impurities = 0, 0, 0.0, 0.0
        for leaf in range(n_splits + 1):
            node, first = out.leaves[leaf], starts[SHARES] + n_shares
            listed = at(out.nodes, 3 * node)
            test, n, weight, impurity = _pack_leaf(
                listed, targets, rules, batch, medians, layout, pairs, out, first
            )
            links[node], tests[node] = layout.n_columns, n << 32 | n_shares if n else test
            out.leaf_rows[first_leaf + leaf], most_rows = listed[2], max(most_rows, listed[2])
            out.leaf_weights[first_leaf + leaf], out.own_impurities[n_impure] = weight, impurity
            most_weight = max(most_weight, weight if weight == np.floor(weight) else math.inf)
            n_shares, n_impure = n_shares + n, n_impure + (listed[2] > 1)
            tree_weight, all_impurities = tree_weight + weight, all_impurities + impurity

        whole = out.root_impurities[tree] = all_gains + all_impurities / tree_weight
        whole = whole if whole > 0 else 1.0
        for split in range(n_splits):
            out.gains[first_leaf - tree + split] = out.own_gains[split] / whole
        for i in range(n_impure):
            out.impurities[starts[IMPURITIES] + i] = out.own_impurities[i] / tree_weight / whole
        ends[NODES], ends[SHARES] = starts[NODES] + 2 * n_splits + 1, starts[SHARES] + n_shares
        ends[IMPURITIES], all_links = starts[IMPURITIES] + n_impure, all_links | link_bits
    return all_links, most_rows, most_weight


@inline
def _pack_splits(
    records: Array,
    rules: Rules,
    layout: Layout,
    out: Packed,
    tree: int,
    links: Pointer,
    tests: Pointer,
) -> tuple[int, float, int]:
    """Write a tree's splits and list its leaves. Return their number, gain and links' bits.

    A level's nodes are told apart without a branch, so that many records are fetched at once.
    """
    root, nodes, n_splits, all_gains, link_bits = records[tree], out.nodes, 0, 0.0, 0
    nodes[0], nodes[1], nodes[2] = tree, root.start, root.stop - root.start
    first, stop = 0, 1
    while first < stop:
        first_split = n_splits
        for node in range(first, stop):
            index = np.uint64(max(nodes[3 * node], 0))
            is_split = records[index].is_split & (records[index].depth < rules.max_depth)
            if rules.prune_gain:
                is_split &= out.surplus[index] > 0
            out.splits[n_splits] = out.leaves[node - n_splits] = node
            n_splits += is_split & (nodes[3 * node] != NONE)
        for split in range(first_split, n_splits):
            node, left = out.splits[split], 2 * split + 1
            record, children = records[np.uint64(nodes[3 * node])], at(nodes, 3 * left)
            high_bits = (left - node) << 1 | record.missing_left
            links[node] = high_bits << layout.column_bits | record.column
            tests[node], out.own_gains[split] = key_of(record.threshold), record.gain
            all_gains, link_bits = all_gains + record.gain, link_bits | links[node]
            start, middle = record.start, record.middle
            children[0], children[1], children[2] = record.left, start, middle - start
            children[3], children[4], children[5] = record.right, middle, record.stop - middle
        first, stop = stop, 2 * n_splits + 1
    return n_splits, all_gains, link_bits


@inline
def _find_surplus(records: Array, rules: Rules, surplus: Pointer) -> None:
    """Give a positive surplus to the splits that stay.

    Minimal cost-complexity pruning (Breiman et al., 1984) at one price keeps a split if it and
    the splits kept below it gain more than they cost.
    """
    for index in range(records.size - 1, -1, -1):
        record, surplus[index] = records[index], 0.0
        if record.is_split and record.depth < rules.max_depth:
            below = 0.0 if record.left == NONE else surplus[record.left]
            below += 0.0 if record.right == NONE else surplus[record.right]
            surplus[index] = max(record.gain - rules.prune_gain + below, 0.0)


@inline
def _pack_leaf(
    listed: Pointer,
    targets: Targets,
    rules: Rules,
    batch: Batch,
    medians: Medians | None,
    layout: Layout,
    pairs: Pointer,
    out: Packed,
    first_share: int,
) -> tuple[int, int, float, float]:
    """Return a leaf's test or else how many shares were written, its weight and its impurity."""
    rows, n_rows = at(batch.rows, listed[1]), listed[2]
    outputs, shares = at(out.outputs, first_share), at(out.shares, first_share)
    n, weight, impurity = 0, 0.0, 0.0

    if targets.n_classes == 1 or targets.n_classes > 2:
        only_label, is_pure = pairs[2 * rows[0] + 1], True
        for i in range(n_rows):
            weight += pairs[2 * rows[i]]
            is_pure &= pairs[2 * rows[i] + 1] == only_label
        if is_pure:
            return integer(only_label), 0, weight, 0.0
        for i in range(n_rows):
            label = outputs[n] = targets.labels[rows[i]]
            n += out.class_weights[label] == 0
            out.class_weights[label] += pairs[2 * rows[i]]
        for i in range(n):
            shares[i], out.class_weights[outputs[i]] = out.class_weights[outputs[i]] / weight, 0.0
            impurity += weight * class_impurity(shares[i], rules.criterion)
        return 0, n, weight, impurity

    floor, ceiling = bounds_of(batch, listed[0])
    for target in range(max(targets.n_targets, 1)):
        first = target * layout.n_rows
        value, weight = centre(targets, medians, first, pairs, rows, n_rows)
        if targets.n_classes:
            impurity += weight * class_impurity(value, rules.criterion)
            impurity += weight * class_impurity(1 - value, rules.criterion)
        elif n_rows > 1:
            values = at(targets.values, first)
            impurity += spread_about(value, rules.criterion, values, pairs, rows, n_rows)
        value = min(max(value, floor), ceiling) * layout.value_scale
        if targets.n_targets <= 1:
            return float_bits(value), 0, weight, impurity
        outputs[n], shares[n] = target, value
        n += value != 0
    return 0, max(n, 1), weight, impurity
