"""Breiman's published error rates, beside bagkit and scikit-learn on the same splits.

The figures come from third-party transcriptions of "Bagging Predictors" (1996) and of table 2 in
"Random Forests" (2001), not from the papers themselves.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn.ensemble
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import bagkit
from benchmarks.data import Workload, load
from benchmarks.harness import Options, Table

BAGGING = {  # one tree, bagged
    "waveform": (29.1, 19.3),
    "breast_cancer": (5.9, 3.7),
    "ionosphere": (11.2, 7.9),
    "diabetes": (25.3, 23.9),
    "glass": (30.4, 23.6),
    "boston": (20.0, 11.6),
}
FORESTS = {
    "glass": 20.6,
    "breast_cancer": 2.9,
    "diabetes": 24.2,
    "sonar": 15.9,
    "vowel": 3.4,
    "ionosphere": 7.1,
    "vehicle": 25.8,
    "german_credit": 24.4,
    "segment": 2.1,
    "ecoli": 12.8,
    "votes": 4.1,
    "liver": 25.1,
}


def run(options: Options) -> Iterator[Table]:
    n_splits = options.scaled(100, least=2)
    for title, figures, models in (
        ("Bagging Predictors (1996)", BAGGING, _bagged),
        ("Random Forests (2001), Forest-RI", FORESTS, _forests),
    ):
        table = Table(f"Breiman, {title}: test error in percent over {n_splits} splits")
        for name, figure in figures.items():
            if (options.only and name not in options.only) or not (
                options.data or name == "waveform"
            ):
                continue
            found = [
                models(work, seed) for seed, work in enumerate(_splits(name, n_splits, options))
            ]
            names = ["published"] if models is _forests else ["published, one tree", "published"]
            row = {"data": name} | dict(zip(names, np.atleast_1d(figure).tolist(), strict=True))
            for model in found[0]:
                errors = [each[model] for each in found]
                row[model] = f"{np.mean(errors):.1f} ± {np.std(errors, ddof=1) / n_splits**0.5:.1f}"
            table.add(row)
        table.notes.append("± is the standard error. Published figures are from transcriptions.")
        if models is _bagged:
            table.notes.append(
                "boston is a mean squared error. Breiman pruned his trees; we don't."
            )
        if not options.data:
            table.notes.append("All sets but waveform need `--data`.")
        yield table


def _splits(name: str, n_splits: int, options: Options) -> Iterator[Workload]:
    rng = np.random.default_rng(0)
    if name == "waveform":
        yield from (_waveform(rng) for _ in range(n_splits))
        return
    work = load(options.data, name)
    for _ in range(n_splits):
        order = rng.permutation(len(work.y))
        yield replace(work, X=work.X.iloc[order], y=work.y[order], n_train=round(0.9 * len(order)))


def _waveform(rng: np.random.Generator) -> Workload:
    """Each class blends two of three triangular waves, under unit noise: 300 + 1,500 rows."""
    waves = np.maximum(0, 6 - np.abs(np.arange(1, 22) - np.array([[7], [11], [15]])))
    y, blend = rng.integers(3, size=1800), rng.random((1800, 1))
    X = blend * waves[y] + (1 - blend) * waves[(y + 1) % 3] + rng.normal(size=(1800, 21))
    return Workload("waveform", X, y, 3, 300)


def _fit(model: Any, X: Any, work: Workload) -> Any:
    return model.fit(X[: work.n_train], work.train[1])


def _error(model: Any, X: Any, work: Workload) -> float:
    predicted, y = model.predict(X[work.n_train :]), work.test[1]
    return float(100 * np.mean(predicted != y) if work.n_classes else np.mean((predicted - y) ** 2))


def _bagged(work: Workload, seed: int) -> dict[str, float]:
    if work.n_classes:  # the leaves of unpruned trees are pure, so scikit-learn's mean is a vote
        tree = DecisionTreeClassifier(random_state=seed)
        ours = bagkit.BaggingClassifier(tree, 50, voting="hard", random_state=seed)
        theirs = sklearn.ensemble.BaggingClassifier(tree, 50, random_state=seed)
    else:
        tree = DecisionTreeRegressor(random_state=seed)
        ours = bagkit.BaggingRegressor(tree, 25, random_state=seed)
        theirs = sklearn.ensemble.BaggingRegressor(tree, 25, random_state=seed)
    models, X = {"one tree": tree, "bagkit": ours, "sklearn": theirs}, work.numbers
    return {name: _error(_fit(model, X, work), X, work) for name, model in models.items()}


def _forests(work: Workload, seed: int) -> dict[str, float]:
    errors = {}
    inputs = {"bagkit": (bagkit, work.X), "sklearn": (sklearn.ensemble, work.numbers)}
    for name, (library, X) in inputs.items():
        forests = [
            library.RandomForestClassifier(100, max_features=n, oob_score=True, random_state=seed)
            for n in (1, int(np.log2(X.shape[1]) + 1))
        ]
        best = max((_fit(forest, X, work) for forest in forests), key=lambda f: f.oob_score_)
        errors[name] = _error(best, X, work)
    return errors
