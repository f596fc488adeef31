"""Fit an ensemble on a Dask array or frame. Needs the `dask` extra."""

import math
from dataclasses import replace
from typing import Any

import dask
import joblib
import numpy as np
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client
from distributed.system import MEMORY_LIMIT
from sklearn import clone, config_context, get_config
from sklearn.utils import get_tags

from bagkit._bags import Bags, Draw
from bagkit._checks import is_one_of, is_positive
from bagkit._data.weights import check_weights
from bagkit._ensemble.base import Ensemble
from bagkit._ensemble.combine import Combiner
from bagkit._ensemble.fitted import Fitted
from bagkit._ensemble.growing import cut, progress_bar
from bagkit._ensemble.parameters import require
from bagkit._members.base import join
from bagkit._merge import adopt, unite, unite_targets
from bagkit._partitions.pools import fill_pools, plan_pools
from bagkit._partitions.survey import Partition, survey
from bagkit._random import read_seed
from bagkit._typing import Container, Estimator

__all__ = ["fit_partitions"]

_MEMORY_PER_POOL = 8  # times its size: its pieces, their copies in transit, and the fit itself


def fit_partitions(
    estimator: Estimator,
    X: Container,
    y: Container,
    *,
    sample_weight: Container = None,
    pool_bytes: int | str = "256MB",
) -> Estimator:
    """Fit an ensemble on partitioned data, without bringing the data to this process.

    The workers deal the rows into *pools*: random samples of all partitions, with every class in
    proportion. Each member draws its bag from one pool, so the order of the rows does no harm.
    If one pool holds all rows, the result is the model that `fit` would give.

    Parameters
    ----------
    estimator : bagkit ensemble
        It is left as it is. `max_samples=None` stands for as many rows as a pool has, and a
        fraction is of all rows. `n_jobs` is the number of threads within each task. Settings that
        need out-of-bag rows, the order of the rows or an earlier fit are refused.
    X : Dask array, frame or series of shape (n_rows, n_features)
        The training rows. They are read at least twice, and must be the same each time.
    y : Dask array, series or frame of shape (n_rows,) or (n_rows, n_targets)
        Their labels or values, matched by position. It may be partitioned otherwise than X, but
        not have X's index in another order.
    sample_weight : Dask array or series of shape (n_rows,), default=None
        As in `fit`.
    pool_bytes : int or str, default="256MB"
        The largest size of a pool, in which a row counts as at least 256 bytes. Allow each worker
        thread eight times as much memory.

    Returns
    -------
    ensemble
        A fitted copy of `estimator`, which saves and predicts without Dask. It depends on the
        partitions and `random_state`, but not on the workers.

    Examples
    --------
    >>> import dask.array as da
    >>> from bagkit import RandomForestClassifier
    >>> from bagkit.distributed import fit_partitions
    >>> X = da.random.default_rng(0).normal(size=(2000, 4), chunks=(500, 4))
    >>> model = fit_partitions(RandomForestClassifier(10), X, X[:, 0] > 0)
    >>> model.predict([[2, 0, 0, 0]])
    array([ True])
    """
    _check_estimator(estimator)
    limit = _read_bytes(pool_bytes)
    model: Ensemble = clone(estimator)
    given = model.estimator_weights
    weights = np.ones(model.n_estimators) if given is None else given
    combiner = Combiner(model._rule(), check_weights(weights, "estimator_weights"))

    found = survey(X, y, sample_weight, classify=model._classifies)
    plan = plan_pools(model, found, read_seed(estimator.random_state), limit)
    per_pool = clone(model).set_params(
        n_estimators=math.ceil(model.n_estimators / plan.n_pools),
        estimator_weights=None,
        max_samples=plan.max_samples,
        random_state=plan.seed,
    )
    recipe = dask.delayed(per_pool, traverse=False)
    is_whole = plan.takes_all and not found.drops_rows

    # A round fills as many pools as the workers can hold at once.
    n_threads, memory = _capacity()
    n_rounds = math.ceil(plan.n_pools / max(n_threads, memory // (_MEMORY_PER_POOL * limit)))
    members_of = cut(range(model.n_estimators), plan.n_pools)
    fits: list[Fitted] = []
    runs: list[tuple[Draw, range]] = []
    by_pool = []
    with progress_bar(model.verbose, model.n_estimators, type(model).__name__) as progress:
        for pools in cut(range(plan.n_pools), n_rounds):
            # Members are shared among several tasks only to give every thread as many.
            n_tasks = n_threads // math.gcd(n_threads, len(pools))
            n_tasks = min(n_tasks, math.ceil(2 * n_threads / len(pools)))
            tasks = [
                [
                    dask.delayed(_fit_members)(recipe, pool, which, is_whole, get_config())
                    for which in cut(members_of[i], min(n_tasks, len(members_of[i])))
                ]
                for i, pool in zip(pools, fill_pools(plan, found, pools), strict=True)
            ]
            for parts in dask.compute(*tasks):
                fits += parts
                by_pool.append(join([part.members for part in parts]))
                runs.append((parts[0].bags.runs[0][0], members_of[len(runs)]))
                if progress:
                    progress(len(by_pool[-1]))

    members = unite(by_pool, found.outputs)
    fitted = replace(fits[0], members=members, combiner=combiner, bags=Bags(tuple(runs)))
    return adopt(model, replace(fitted, leaf_targets=unite_targets(fits)))


def _check_estimator(model: Estimator) -> None:
    if not isinstance(model, Ensemble):
        raise TypeError(
            "estimator must be one of bagkit's six ensembles, such as BaggingClassifier(model). "
            f"Got {model!r}."
        )
    model._check_parameters()
    if need := model._needs_out_of_bag():
        raise ValueError(
            f"fit_partitions makes no out-of-bag predictions, so it cannot honour {need}. Leave "
            "that at its default, and judge the model on partitions kept aside."
        )
    require(model, "warm_start", lambda value: not value, "False in fit_partitions (use merge)")
    require(
        model,
        "sampler",
        lambda value: is_one_of(value, None, "stratified", "balanced"),
        "None, 'stratified' or 'balanced' in fit_partitions, where no task sees all rows in order",
    )
    if get_tags(model).input_tags.pairwise:
        raise ValueError(
            "fit_partitions cannot bag an estimator that takes a precomputed kernel or distance "
            "matrix. Give it the rows themselves."
        )


def _read_bytes(pool_bytes: Any) -> int:
    try:
        size = parse_bytes(pool_bytes) if isinstance(pool_bytes, str) else pool_bytes
    except ValueError:
        size = None
    if not is_positive(size) or size < 1:
        raise ValueError(f"pool_bytes must be a size such as '1GB' or 10**9. Got {pool_bytes!r}.")
    return int(size)


def _capacity() -> tuple[int, int]:
    """Return the threads and the bytes of memory that Dask computes with."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    if not isinstance(client, Client):
        return dask.config.get("num_workers", None) or CPU_COUNT, MEMORY_LIMIT
    threads = client.nthreads()
    # The scheduler may describe only a few of its workers.
    limits = [worker["memory_limit"] or 0 for worker in client.scheduler_info()["workers"].values()]
    return max(1, sum(threads.values())), len(threads) * min(limits, default=0)


def _fit_members(
    model: Ensemble, pool: Partition, which: range, is_whole: bool, config: dict[str, Any]
) -> Fitted:
    """Fit some members on a pool. `is_whole` says that its rows are exactly those of X."""
    with config_context(**config), joblib.parallel_config(backend="threading"):
        job = model._prepare(pool.X, pool.y, pool.weights, None, {})
        members = job.grow(which)
    data, draw = job.data, job.draw
    fingerprint = data.fingerprint(draw.rows(0)) if is_whole else None
    if not is_whole:  # only the columns' draw is worth keeping
        draw = replace(draw, kept=None, strata=None, quotas=None, on_pool=True)
    combiner, bags = Combiner(model._rule(), np.ones(len(which))), Bags(((draw, which),))
    fitted = Fitted(members, combiner, bags, data.n_columns, data.labels, fingerprint)
    return model._study(job, job.out_of_bag(members, which, combiner.rule), fitted, None)[0]
