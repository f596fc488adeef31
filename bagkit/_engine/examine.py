"""Size up the nodes at hand before they are searched, and start their children after."""

from typing import Any

from bagkit._engine.absolute import load_medians
from bagkit._engine.basics import mix
from bagkit._engine.entries import Group, Node, Source, load_labels, load_values, load_weights
from bagkit._engine.gathers import pick
from bagkit._engine.jit import inline
from bagkit._engine.lanes import load, spread, to_floats, to_integers, where
from bagkit._engine.layout import CHANNELS, SQUARED, WEIGHT, Batch, Medians, Rules, Work
from bagkit._engine.leaves import bounds_of

_TIE = 1e-11  # gains that differ by less than this share of the node's impurity


@inline
def examine(
    work: Work, medians: Medians | None, source: Source, rules: Rules, batch: Batch, group: Group
) -> Node:
    """Make the entries. A node's impurity is 0 if it is pure or too light to be split."""
    targets, n_rows = source.targets, source.ranks.n_rows
    load_weights(work, group, batch.rows, source, rules.min_leaf > 1)
    n_channels, scale = targets.n_targets, spread(1.0)
    if medians is not None:
        impurity = spread(load_medians(work, medians, targets, n_rows, group.n))
    elif targets.n_classes:
        n_channels, impurity = load_labels(work, group, targets, rules.criterion)
    else:
        n_channels, scale, impurity = load_values(work, group, targets, n_rows, rules.criterion)
    tree_weights = to_floats(pick(work.tree_weights, group.trees))
    min_weight = to_integers(tree_weights * (rules.min_leaf_share * (1 - 1e-13))) + 1
    impurity = where(load(work.totals, WEIGHT) >= 2 * min_weight, impurity, 0.0)
    # How a node's gains are rounded must not depend on the classes in other lanes.
    n_classes = targets.n_classes if group.apart or not targets.n_classes else n_channels
    floor, ceiling = bounds_of(batch, work.group[0])
    return Node(
        apart=group.apart,
        n_channels=n_channels,
        first_channel=int(n_classes == 2 and rules.criterion == SQUARED),
        labelled=targets.n_classes > 0,
        n_fields=CHANNELS + (0 if targets.n_classes else n_channels),
        criterion=rules.criterion,
        min_leaf=rules.min_leaf,
        min_weight=min_weight,
        gain_unit=tree_weights * scale * (scale if rules.criterion == SQUARED else spread(1.0)),
        floor=floor * scale,
        ceiling=ceiling * scale,
        impurity=impurity,
        tolerance=impurity * _TIE,
    )


@inline
def start_child(child: Any, parent: Any, side: int) -> None:
    child.seed, child.depth, child.tree = mix(parent.seed, side), parent.depth + 1, parent.tree
    child.start = parent.middle if side else parent.start
    child.stop = parent.stop if side else parent.middle
    child.is_split = False


@inline
def may_split(rules: Rules, n: int, depth: int) -> bool:
    return (depth < rules.max_depth) & (n >= max(rules.min_split, 2 * rules.min_leaf))
