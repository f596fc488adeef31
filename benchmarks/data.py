"""The workloads: generated ones, or a folder of real data sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score

from benchmarks.harness import Options

# In other files, a target of floats means regression.
REGRESSION_ON_INTEGERS = {"abalone", "bike", "diamonds"}


@dataclass(frozen=True)
class Recipe:
    rows: int
    columns: int
    classes: int = 2  # 0 for regression
    values: str = "continuous"  # or few, categorical, missing, zeros, sparse
    frame: bool = False
    weights: bool = False
    extra_trees: bool = False
    params: dict[str, Any] = field(default_factory=dict)


GENERATED = {
    "tiny": Recipe(200, 10),
    "tiny-regression": Recipe(500, 12, 0, frame=True),
    "small-multiclass": Recipe(2_000, 20, 5),
    "binary": Recipe(30_000, 20),
    "narrow": Recipe(100_000, 5),
    "regression": Recipe(15_000, 10, 0),
    "classes-10": Recipe(15_000, 30, 10),
    "classes-100": Recipe(8_000, 20, 100),
    "columns-500": Recipe(4_000, 500),
    "columns-10000": Recipe(200, 10_000),
    "few-valued": Recipe(40_000, 30, values="few"),
    "few-valued-regression": Recipe(20_000, 12, 0, values="few"),
    "mostly-zeros": Recipe(10_000, 100, values="zeros"),
    "categorical": Recipe(30_000, 14, values="categorical", frame=True),
    "missing": Recipe(25_000, 20, values="missing", frame=True),
    "sparse": Recipe(5_000, 4_000, values="sparse"),
    "weights": Recipe(20_000, 20, weights=True),
    "entropy": Recipe(15_000, 20, 4, params={"criterion": "entropy"}),
    "shallow": Recipe(100_000, 20, params={"max_depth": 6}),
    "leaves-of-20": Recipe(30_000, 15, 0, params={"min_samples_leaf": 20, "max_features": 5}),
    "extra-trees": Recipe(30_000, 20, extra_trees=True),
    "extra-trees-regression": Recipe(15_000, 10, 0, extra_trees=True),
    "one-thread": Recipe(15_000, 20, params={"n_jobs": 1}),
    # Huge ones run only when asked for.
    "rows-200k": Recipe(200_000, 10),
    "rows-2m": Recipe(2_000_000, 10),
}


@dataclass
class Workload:
    """Data as a user would hold it, in random order, and the forest to grow on it."""

    name: str
    X: Any
    y: np.ndarray  # classes are 0, 1, ...
    n_classes: int  # 0 for regression
    n_train: int
    weights: np.ndarray | None = None  # of the training rows
    extra_trees: bool = False
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> str:
        task = f"{self.n_classes} classes" if self.n_classes else "regression"
        return f"{self.n_train:,} x {self.X.shape[1]:,}, {task}"

    @cached_property
    def train(self) -> tuple[Any, np.ndarray]:
        return self.X[: self.n_train], self.y[: self.n_train]

    @cached_property
    def test(self) -> tuple[Any, np.ndarray]:
        return self.X[self.n_train :], self.y[self.n_train :]

    @cached_property
    def categorical(self) -> list[str]:
        is_frame = isinstance(self.X, pd.DataFrame)
        return list(self.X.select_dtypes(exclude=["number", "bool"])) if is_frame else []

    @cached_property
    def numbers(self) -> Any:
        """X for libraries that take only numbers: categories as codes, NaN where missing."""
        if not isinstance(self.X, pd.DataFrame):
            return self.X
        codes = {name: pd.factorize(self.X[name], sort=True)[0] for name in self.categorical}
        return np.ascontiguousarray(self.X.assign(**codes).to_numpy(np.float64))

    def forest(self, library: Any, options: Options, **params: Any) -> Any:
        """Return this workload's forest from a module with scikit-learn's class names."""
        name = "ExtraTrees" if self.extra_trees else "RandomForest"
        name += "Classifier" if self.n_classes else "Regressor"
        usual = {"n_estimators": options.trees, "n_jobs": options.threads, "random_state": 0}
        return getattr(library, name)(**usual | self.params | params)

    def score(self, predictions: np.ndarray) -> float:
        """Return test accuracy, from labels or probabilities, or test R²."""
        if not self.n_classes:
            return float(r2_score(self.test[1], predictions))
        if predictions.ndim == 2 and predictions.shape[1] > 1:
            predictions = np.unique(self.train[1])[predictions.argmax(axis=1)]
        return float(accuracy_score(self.test[1], predictions.ravel().round()))


def workloads(
    options: Options, generated: Sequence[str] = (), real: Sequence[str] = ()
) -> Iterator[Workload]:
    """Yield the workloads in `--only`; failing that a suite's own choice; failing that all.

    "small" and "large" part at 2,000 rows or 1,000 columns. "huge" is 200,000 generated rows on.
    """
    paths = sorted(options.data.glob("*.parquet")) if options.data else []
    known = [path.stem for path in paths] if options.data else list(GENERATED)
    groups = {"small", "large", "huge"}
    if unknown := set(options.only) - set(known) - groups:
        raise SystemExit(f"No workload {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    wanted = set(options.only or (real if options.data else generated)) or {"small", "large"}
    for name in known:
        if name not in wanted and not wanted & groups:
            continue
        if options.data:
            work = load(options.data, name)
            if name in wanted or _group(*work.X.shape) in wanted:
                yield work
        else:
            recipe = GENERATED[name]
            group = "huge" if recipe.rows >= 200_000 else _group(recipe.rows, recipe.columns)
            if name in wanted or group in wanted:
                yield generate(name, options)


def _group(n_rows: int, n_columns: int) -> str:
    return "large" if n_rows >= 2_000 or n_columns >= 1_000 else "small"


def load(folder: Path, name: str) -> Workload:
    """Read NAME.parquet, shuffle it, and keep a fifth for testing."""
    X = pd.read_parquet(folder / f"{name}.parquet").sample(
        frac=1, random_state=0, ignore_index=True
    )
    target = X.pop("target")
    if name in REGRESSION_ON_INTEGERS or target.dtype.kind == "f":
        y, n_classes = target.to_numpy(np.float64), 0
    else:
        y, n_classes = pd.factorize(target, sort=True)[0], target.nunique()
    if X.shape[1] >= 1_000 and np.mean(X.to_numpy() != 0) < 0.02:  # word counts
        return Workload(
            name, sparse.csr_matrix(X.to_numpy(np.float32)), y, n_classes, len(y) * 4 // 5
        )
    return Workload(name, X.copy(), y, n_classes, len(y) * 4 // 5)


def generate(name: str, options: Options, recipe: Recipe | None = None) -> Workload:
    """Make a named workload, or one from another recipe: a noisy, curved signal in few columns."""
    recipe = recipe or GENERATED[name]
    rng = np.random.default_rng(0)
    n_train = options.scaled(recipe.rows, least=200)
    shape = (n_train + int(np.clip(n_train // 2, 500, 20_000)), recipe.columns)
    if recipe.values == "sparse":  # word counts: a few common words and many rare ones
        rows = np.repeat(np.arange(shape[0]), 20)
        words = (shape[1] ** rng.random(len(rows))).astype(int) - 1
        X = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, words)), shape=shape)
        signals = X[:, :200] @ rng.normal(size=(200, 3))
    else:
        X = _draw_values(rng, shape, recipe.values)
        n_useful = min(shape[1], max(8, shape[1] // 20))
        signals = X[:, :n_useful] @ rng.normal(size=(n_useful, 3))
        if shape[1] > 100:  # wide data has columns that move together, or nothing could be learnt
            X[:, :n_useful] += np.outer(
                signals[:, 0] / signals[:, 0].std(), rng.normal(size=n_useful)
            )
    a, b, c = ((signals - signals.mean(axis=0)) / signals.std(axis=0)).T
    y = a + np.sin(2 * b) + 0.5 * b * c + rng.normal(scale=0.3, size=len(a))
    if recipe.classes > 2:  # the nearest of some random centres
        centres = rng.normal(size=(3, recipe.classes))
        points = np.column_stack([a, b, c]) + rng.normal(scale=0.15, size=(len(a), 3))
        y = np.argmax(points @ centres - (centres**2).sum(axis=0) / 2, axis=1)
    elif recipe.classes:
        y = (y > np.quantile(y, 0.6)).astype(np.int64)

    if recipe.values == "missing":
        X[rng.random(shape) < 0.15] = np.nan
    if recipe.frame:
        X = pd.DataFrame(X).add_prefix("x")
    if recipe.values == "categorical":
        for column, n_levels in zip(X.columns[::2], [2, 5, 12, 40, 3, 200, 8], strict=False):
            texts = rng.permutation([f"level {i}" for i in range(n_levels)])
            X[column] = texts[pd.qcut(X[column], n_levels, labels=False)]
    weights = rng.lognormal(size=n_train) if recipe.weights else None
    return Workload(name, X, y, recipe.classes, n_train, weights, recipe.extra_trees, recipe.params)


def _draw_values(rng: np.random.Generator, shape: tuple[int, int], values: str) -> np.ndarray:
    if values == "few":
        return rng.integers(np.resize([2, 5, 3, 10, 2, 24], shape[1]), size=shape).astype(float)
    if values == "zeros":
        return rng.exponential(size=shape).round(2) * (rng.random(shape) < 0.15)
    return rng.normal(size=shape)
