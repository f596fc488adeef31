"""Pools: random samples of all partitions, each small enough for one task to fit members on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import dask
import numpy as np
import pandas as pd

from bagkit._checks import share_of
from bagkit._data.containers import as_container, shape_of, take_rows
from bagkit._data.targets import read_target
from bagkit._partitions.survey import Partition, Survey, concatenate, flatten, kept_rows
from bagkit._typing import Array, Container, Estimator, Ints

_LEAST_ROW_BYTES = 256  # about what growing a tree needs for a row, however narrow
_SURPLUS = 4  # pools this many times the size of all bags leave few rows drawn twice


@dataclass(frozen=True)
class Plan:
    """Which rows go to which pool. It depends on the data and the parameters, never the cluster."""

    seed: int
    n_pools: int
    classes: Array | None
    totals: Ints  # the rows of each stratum
    quotas: Ints  # how many of them each pool gets
    categories: dict[Any, pd.CategoricalDtype]
    max_samples: float | None  # what to draw from a pool

    @property
    def takes_all(self) -> bool:
        return bool((self.quotas == self.totals).all())


def plan_pools(model: Estimator, found: Survey, seed: int, pool_bytes: int) -> Plan:
    totals, n_members = found.counts.sum(axis=0), model.n_estimators
    n_rows = int(totals.sum())
    most_rows = max(1, int(pool_bytes / max(found.row_bytes, _LEAST_ROW_BYTES)))
    is_balanced = model.sampler == "balanced"

    bag_size, wanted = model.max_samples, n_rows
    if bag_size is not None:
        if not isinstance(bag_size, Integral):
            bag_size = share_of(
                int(totals.min()) * len(totals) if is_balanced else n_rows, bag_size
            )
        if min(bag_size, n_rows) > most_rows:
            raise ValueError(
                f"max_samples={model.max_samples} gives each member {bag_size:,} rows, but "
                f"pool_bytes={pool_bytes:,} holds {most_rows:,}. Lower max_samples, set it to "
                "None, or raise pool_bytes if the workers have the memory."
            )
        wanted = min(n_rows, _SURPLUS * int(bag_size) * n_members)
    size = min(wanted, most_rows)

    # Rounding up gives every pool every class.
    quotas = np.array([-(-size * total // n_rows) for total in totals.tolist()])
    if is_balanced and size < n_rows:  # a rare class goes to each pool whole
        quotas = np.minimum(totals, math.ceil(size / len(totals)))
    n_pools = min(n_members, math.ceil(wanted / size))
    max_samples = model.max_samples if size == n_rows else bag_size
    return Plan(seed, n_pools, found.classes, totals, quotas, found.categories, max_samples)


def fill_pools(plan: Plan, found: Survey, which: range) -> list[Any]:
    """Return some pools as delayed values, from one reading of each partition.

    Neighbouring partitions' rows are first bundled, to about the size of a pool. Sending every
    bundle's rows to every pool then takes pools² tasks, not pools times partitions.
    """
    shared = dask.delayed(plan, traverse=False)
    before = found.counts.cumsum(axis=0) - found.counts
    picks = [
        dask.delayed(_pick)(*partition, shared, i, before[i], found.counts[i], which)
        for i, partition in enumerate(found.partitions)
    ]
    taken = (before * (plan.quotas / plan.totals)).sum(axis=1) / plan.quotas.sum()
    bundle_of = (taken * len(which)).astype(int)
    bundles = [
        dask.delayed(_bundle)([picks[i] for i in np.flatnonzero(bundle_of == bundle)])
        for bundle in np.unique(bundle_of)
    ]
    return [dask.delayed(_stack)([bundle[i] for bundle in bundles]) for i in range(len(which))]


def _pick(
    X: Container,
    y: Container,
    weights: Container,
    plan: Plan,
    partition: int,
    before: Ints,
    counts: Ints,
    which: range,
) -> list[Partition]:
    """Return a partition's rows for each of some pools, in their own order.

    The n rows of a stratum are numbered through all partitions, at random within each. Number g
    stands at `g * quota % n` on a circle, so any arc of length `quota` holds exactly `quota` rows,
    evenly spread over the partitions. The pools' arcs start at equal distances.
    """
    rows, y, weights = kept_rows(y, weights)
    y = flatten(y)
    strata: Ints = np.zeros(len(rows), np.intp)
    if plan.classes is not None and len(rows):
        y = read_target(y, len(y), classify=True).y
        strata = np.asarray(plan.classes.searchsorted(y))
    if not np.array_equal(np.bincount(strata, minlength=len(counts)), counts):
        raise ValueError(
            "X or y changed between two readings. Seed any sampling that makes them, or persist "
            "them first."
        )
    shuffled = np.random.default_rng([plan.seed, partition]).permutation(len(rows))
    numbers = np.empty(len(rows), np.int64)
    numbers[shuffled[strata[shuffled].argsort(kind="stable")]] = np.arange(len(rows))
    numbers -= (counts.cumsum() - counts)[strata]
    firsts = (before.astype(object) * plan.quotas % plan.totals).astype(np.int64)  # no overflow
    totals, quotas = plan.totals[strata], plan.quotas[strata]
    spots = firsts[strata] + numbers * quotas

    X, pieces = as_container(X), []
    for pool in which:
        chosen = np.flatnonzero((spots + pool * totals // plan.n_pools) % totals < quotas)
        piece = _with_categories(take_rows(X, rows[chosen]), plan.categories)
        pieces.append(Partition(piece, y[chosen], None if weights is None else weights[chosen]))
    return pieces


def _with_categories(X: Container, categories: dict[Any, pd.CategoricalDtype]) -> Container:
    for label, dtype in categories.items():  # X is a copy
        column = X[label].astype("category")
        X[label] = column.cat.set_categories(dtype.categories, ordered=dtype.ordered)
    return X


def _bundle(picks: list[list[Partition]]) -> list[Partition]:
    return [_stack(pieces) for pieces in zip(*picks, strict=True)]


def _stack(pieces: Sequence[Partition]) -> Partition:
    xs, ys, ws = zip(*([p for p in pieces if shape_of(p.X)[0]] or pieces[:1]), strict=True)
    return Partition(concatenate(xs), concatenate(ys), None if ws[0] is None else concatenate(ws))
