"""Bagging around common base models, against scikit-learn's: time, and memory in prediction."""

import tracemalloc
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import sklearn.ensemble
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import bagkit
from benchmarks.data import Recipe, Workload, generate
from benchmarks.harness import Bytes, Options, Ratio, Seconds, Table, progress, time_calls, verdict

LIBRARIES = {"bagkit": bagkit, "sklearn": sklearn.ensemble}
STEPS = ("fit", "predict", "fit and predict", "one row")
TREE = {"fit": 10, "predict": 5}
NEIGHBORS = {"fit and predict": 15, "one row": 1}
NO_SLOWER = {"fit": 1, "predict": 1, "one row": 1}


@dataclass(frozen=True)
class Case:
    model: Any
    data: Recipe
    targets: dict[str, float]  # the least speed-up of each step
    params: dict[str, Any] = field(default_factory=dict)

    def ensemble(self, library: Any, n_members: int, options: Options, **params: Any) -> Any:
        make = library.BaggingClassifier if self.data.classes else library.BaggingRegressor
        usual = {"n_jobs": options.threads, "random_state": 0}
        return make(self.model, n_members, **usual | self.params | params)


PIPELINE = make_pipeline(StandardScaler(), LogisticRegression())
CASES = {
    "tree": Case(DecisionTreeClassifier(), Recipe(20_000, 20), TREE),
    "tree-regression": Case(DecisionTreeRegressor(), Recipe(20_000, 10, 0), TREE),
    "neighbors": Case(KNeighborsClassifier(), Recipe(20_000, 8), NEIGHBORS),
    "neighbors-wide": Case(KNeighborsClassifier(), Recipe(20_000, 100, 5), NEIGHBORS),
    "neighbors-regression": Case(KNeighborsRegressor(), Recipe(20_000, 3, 0), NEIGHBORS),
    # Where ties decide, each member has to be built and asked.
    "neighbors-ties": Case(KNeighborsClassifier(), Recipe(20_000, 8, values="few"), {}),
    "neighbors-200": Case(KNeighborsClassifier(), Recipe(200, 10), {"fit and predict": 1}),
    "linear": Case(LinearRegression(), Recipe(100_000, 50, 0), {"fit": 5, "predict": 100}),
    "linear-200": Case(LinearRegression(), Recipe(200, 10, 0), NO_SLOWER),
    "ridge": Case(Ridge(), Recipe(100_000, 50, 0), NO_SLOWER),
    "ridge-wide": Case(Ridge(), Recipe(200, 2_000, 0), NO_SLOWER),
    # A full bag would take each SVC several seconds.
    "svc": Case(SVC(), Recipe(20_000, 20), NO_SLOWER, {"max_samples": 0.05}),
    "svc-200": Case(SVC(), Recipe(200, 10), NO_SLOWER),
    "logistic": Case(LogisticRegression(), Recipe(20_000, 20), NO_SLOWER),
    "logistic-200": Case(LogisticRegression(), Recipe(200, 10), NO_SLOWER),
    "bayes": Case(GaussianNB(), Recipe(20_000, 20), NO_SLOWER),
    "bayes-200": Case(GaussianNB(), Recipe(200, 10), NO_SLOWER),
    "pipeline": Case(PIPELINE, Recipe(20_000, 20), NO_SLOWER),
    "pipeline-200": Case(PIPELINE, Recipe(200, 10), NO_SLOWER),
}


def _cases(options: Options, usual: Any) -> Iterator[tuple[str, Case, Workload]]:
    """Yield the cases that `--only` names, or the usual ones. All are on generated data."""
    for name in [name for name in CASES if name in options.only] or usual:
        work = generate(name, options, CASES[name].data)
        progress(f"{name}: {work.shape}")
        yield name, CASES[name], work


def speed(options: Options) -> Iterator[Table]:
    times = Table(f"Bagging ({options.trees} members, {options.threads} jobs)")
    scores = Table("Test scores of those ensembles (accuracy or R²)")
    for name, case, work in _cases(options, CASES):
        (X, y), X_test = work.train, work.test[0]
        for library in LIBRARIES.values():  # compiles, and starts the workers
            case.ensemble(library, 4, options).fit(X, y).predict(X_test[:500])
        models = {n: case.ensemble(lib, options.trees, options) for n, lib in LIBRARIES.items()}

        fit = time_calls({n: partial(model.fit, X, y) for n, model in models.items()}, options)
        # The first prediction is timed apart, since it may finish work that the fit put off.
        first, found = {}, {}
        for n, model in models.items():
            start = perf_counter()
            predictions = model.predict(X_test)
            first[n], found[n] = perf_counter() - start, work.score(predictions)
        seconds = {"fit": fit, "fit and predict": {n: fit[n] + first[n] for n in models}}
        for step, rows in (("predict", X_test), ("one row", X_test[:1])):
            calls = {n: partial(model.predict, rows) for n, model in models.items()}
            seconds[step] = time_calls(calls, options)

        for step in STEPS:
            if step in case.targets or (step == "fit and predict" and not case.targets):
                ratio = Ratio(seconds[step]["sklearn"] / seconds[step]["bagkit"])
                least = case.targets.get(step)
                goal = least and f"{Ratio(least)}: {verdict(ratio >= least)}"
                cells = {n: Seconds(t) for n, t in seconds[step].items()}
                row = {"workload": f"{name}, {step}", "data": work.shape}
                times.add(row | cells | {"speed-up": ratio, "target": goal})
        scores.add({"workload": name} | found)
    times.notes.append("`svc` draws 5% of the rows for each member; all others draw full bags.")
    yield from (times, scores)


def memory(options: Options) -> Iterator[Table]:
    table = Table("Peak memory that a prediction allocates, as members grow")
    few, many = options.trees // 5 + 2, 2 * options.trees
    for name, case, work in _cases(options, ("tree", "neighbors", "linear", "bayes")):
        for voting in ("soft", "hard") if case.data.classes else ("mean",):
            params = {"voting": voting} if case.data.classes else {}
            peaks = {}
            for n_members in (few, many):
                model = case.ensemble(bagkit, n_members, options, **params).fit(*work.train)
                model.predict(work.test[0][:1])  # compiles, and builds what the model keeps
                peaks[n_members] = _peak(partial(model.predict, work.test[0]))
            added = (peaks[many] - peaks[few]) / ((many - few) * len(work.test[1]))
            cells = {f"{n_members} members": peak for n_members, peak in peaks.items()}
            table.add({"workload": f"{name}, {voting}"} | cells | {"bytes added": added})
    what = "Most bytes added per member and row, where an array of predictions would add 8"
    table.target(what, max(table.column("bytes added")), most=1)
    yield table


def _peak(call: Any) -> Bytes:
    tracemalloc.start()
    try:
        call()
        return Bytes(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
