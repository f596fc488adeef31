"""Out-of-bag permutation importance beside scikit-learn's `permutation_importance`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import sklearn.ensemble
from sklearn.inspection import permutation_importance

import bagkit
from bagkit.inspection import oob_permutation_importance
from benchmarks.data import workloads
from benchmarks.harness import Options, Ratio, Seconds, Table, time_calls

_COLUMNS_TIMED = 10  # scikit-learn spends the same time on every column


def run(options: Options) -> Iterator[Table]:
    table = Table(f"Permutation importance ({options.trees} trees, 5 repeats, one thread)")
    generated = ("tiny", "tiny-regression", "binary", "regression", "columns-10000", "sparse")
    real = ("titanic", "boston", "magic", "california", "letter", "mnist_10k", "arcene")
    for work in workloads(options, generated, real):
        (X, y), numbers = work.train, work.numbers[: work.n_train]
        ours = work.forest(bagkit, options, bootstrap=True).fit(X, y).set_params(n_jobs=1)
        theirs = work.forest(sklearn.ensemble, options).fit(numbers, y).set_params(n_jobs=1)
        oob_permutation_importance(ours, X, y, n_repeats=1)  # loads the kernels
        n_columns = numbers.shape[1]
        if n_columns <= _COLUMNS_TIMED:
            peer, factor = partial(permutation_importance, theirs, numbers, y, n_repeats=5), 1
        else:
            peer, factor = partial(theirs.score, numbers, y), 1 + 5 * n_columns
        calls = {"bagkit": partial(oob_permutation_importance, ours, X, y), "sklearn": peer}
        times = time_calls(calls, options)
        row = {"bagkit": Seconds(times["bagkit"]), "sklearn": Seconds(times["sklearn"] * factor)}
        row["speed-up"] = Ratio(row["sklearn"] / row["bagkit"])
        table.add({"workload": work.name, "data": work.shape, **row})
    if table.rows:
        table.target("Lowest", min(table.column("speed-up")), least=10)
        table.notes.append(
            f"Both get the training rows. Beyond {_COLUMNS_TIMED} columns, scikit-learn's time is "
            "that of one `score`, times the number of scores that it computes."
        )
    yield table
    yield _noise(options)


def _noise(options: Options) -> Table:
    table = Table("A weak binary signal beside a continuous column of noise")
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=options.scaled(5000))
    X = np.column_stack([y ^ (rng.random(len(y)) < 0.2), rng.normal(size=len(y))])
    forest = bagkit.RandomForestClassifier(options.trees, random_state=0).fit(X, y)
    measures = {
        "feature_importances_": forest.feature_importances_,
        "oob_permutation_importance": oob_permutation_importance(forest, X, y).importances_mean,
    }
    for name, (signal, noise) in measures.items():
        table.add({"measure": name, "signal": signal, "noise": noise})
    return table
