"""Turn grown trees into the layout that predicts, cut to a depth and pruned."""

from typing import Any, NamedTuple

from bagkit._engine.jit import inline, kernel_as_written
from bagkit._engine.keys import key_of
from bagkit._engine.layout import Batch, Medians, Ranks, Rules, Targets
from bagkit._engine.leaves import centre, class_impurity, spread_about
from bagkit._engine.memory import Pointer, at, float_bits, integer, raw
from bagkit._engine.partition import fetch_values, threshold_of
from bagkit._typing import Array

_AHEAD = 16  # nodes


class Packed(NamedTuple):
    """Room for a batch of trees. The first arrays are those of `Trees`, in their widest types."""

    n_nodes: Array  # per tree, like the next two
    n_shares: Array
    root_impurities: Array
    links: Array
    tests: Array
    outputs: Array
    shares: Array
    leaf_rows: Array
    leaf_weights: Array
    gains: Array
    impurities: Array  # for every leaf
    class_weights: Array  # zeros, per class
    places: Array  # per grown node: where it was packed, or -1
    surplus: Array  # per grown node: what its splits gain beyond their price


class Layout(NamedTuple):
    n_rows: int
    n_columns: int
    column_bits: int
    value_scale: float  # undoes the scaling of the targets


@kernel_as_written
def pack_trees(
    all_records: Array,
    n_grown: Array,
    ranks_: Ranks,
    targets_: Targets,
    rules: Rules,
    batch_: Batch,
    medians_: Medians | None,
    layout: Layout,
    out_: Packed,
) -> None:
    targets, batch, medians, out = raw(targets_), raw(batch_), raw(medians_), raw(out_)
    n_nodes, n_shares, n_leaves = 0, 0, 0
    for tree in range(batch.n_trees):
        records, rows = all_records[2 * batch.starts[tree] :], at(batch.rows, batch.starts[tree])
        weights = at(batch.weights, tree * layout.n_rows)
        first_node, first_share, first_leaf = n_nodes, n_shares, n_leaves
        _mark_splits(records, n_grown[tree], rules, out.surplus)
        tree_weight, leaf_impurity, all_gains = 0.0, 0.0, 0.0
        for index in range(n_grown[tree]):
            record = records[index]
            if index + _AHEAD < n_grown[tree]:
                fetch_values(records[index + _AHEAD], raw(ranks_))
            if index:
                parent = out.places[record.parent]
                if parent < 0 or out.surplus[record.parent] <= 0:
                    out.places[index] = -1
                    continue
                if index & 1:
                    out.links[parent] |= (n_nodes - parent) << layout.column_bits + 1
            out.places[index] = n_nodes
            if out.surplus[index] > 0:
                out.links[n_nodes] = record.missing_left << layout.column_bits | record.column
                out.tests[n_nodes] = key_of(threshold_of(record, raw(ranks_), rules.random_cuts))
                out.gains[n_nodes - n_leaves] = record.gain
                all_gains += record.gain
            else:
                out.links[n_nodes] = layout.n_columns
                test, n, impurity = _pack_leaf(
                    record, targets, rules, medians, layout, weights, rows, out, n_leaves, n_shares
                )
                out.tests[n_nodes] = n << 32 | n_shares - first_share if n else test
                out.impurities[n_leaves] = impurity
                leaf_impurity += impurity
                tree_weight += out.leaf_weights[n_leaves]
                n_shares += n
                n_leaves += 1
            n_nodes += 1
        for leaf in range(first_leaf, n_leaves):
            out.impurities[leaf] /= tree_weight
        out.root_impurities[tree] = all_gains + leaf_impurity / tree_weight
        out.n_nodes[tree], out.n_shares[tree] = n_nodes - first_node, n_shares - first_share


@inline
def _mark_splits(records: Array, size: int, rules: Rules, surplus: Pointer) -> None:
    """Give a positive surplus to the splits that stay.

    Minimal cost-complexity pruning (Breiman et al., 1984) at one price keeps a split if it and
    the splits kept below it gain more than they cost.
    """
    for index in range(size - 1, -1, -1):
        record = records[index]
        if record.left == 0 or record.depth >= rules.max_depth:
            surplus[index] = 0.0
        elif rules.prune_gain == 0:
            surplus[index] = 1.0
        else:
            below = surplus[record.left] + surplus[record.left + 1]
            surplus[index] = max(record.gain - rules.prune_gain + below, 0.0)


@inline
def _pack_leaf(
    record: Any,
    targets: Targets,
    rules: Rules,
    medians: Medians | None,
    layout: Layout,
    weights: Pointer,
    tree_rows: Pointer,
    out: Packed,
    leaf: int,
    first_share: int,
) -> tuple[int, int, float]:
    """Return a leaf's test, or else the number of shares written for it, and its impurity."""
    rows, n_rows, weight = at(tree_rows, record.start), record.stop - record.start, 0.0
    for i in range(n_rows):
        weight += weights[rows[i]]
    out.leaf_rows[leaf], out.leaf_weights[leaf] = n_rows, weight
    outputs, shares = at(out.outputs, first_share), at(out.shares, first_share)
    n, impurity = 0, 0.0

    if targets.n_classes == 1 or targets.n_classes > 2:
        for i in range(n_rows):
            label = outputs[n] = targets.labels[rows[i]]
            n += out.class_weights[label] == 0
            out.class_weights[label] += weights[rows[i]]
        for i in range(n):
            shares[i], out.class_weights[outputs[i]] = out.class_weights[outputs[i]] / weight, 0.0
            impurity += weight * class_impurity(shares[i], rules.criterion)
        return (integer(outputs[0]), 0, 0.0) if n == 1 else (0, n, impurity)

    for target in range(max(targets.n_targets, 1)):
        first = target * layout.n_rows
        value = centre(targets, medians, first, weights, rows, n_rows)
        if targets.n_classes:
            impurity += weight * class_impurity(value, rules.criterion)
            impurity += weight * class_impurity(1 - value, rules.criterion)
        else:
            values = at(targets.values, first)
            impurity += spread_about(value, rules.criterion, values, weights, rows, n_rows)
        value = min(max(value, record.floor), record.ceiling) * layout.value_scale
        if targets.n_targets <= 1:
            return float_bits(value), 0, impurity
        outputs[n], shares[n] = target, value
        n += value != 0
    return 0, max(n, 1), impurity
