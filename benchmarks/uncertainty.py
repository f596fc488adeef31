"""Intervals, sets, calibration, quantiles and `n_estimators="auto"`, beside their peers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, mean_pinball_loss
from sklearn.tree import DecisionTreeRegressor

import bagkit
from benchmarks.data import Workload, workloads
from benchmarks.harness import Options, Ratio, Seconds, Table, mean_ratio, time_calls

COVERAGES = (0.8, 0.9, 0.95)
QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]
REGRESSION = ("regression", "few-valued-regression"), ("bike", "california", "diamonds")
CLASSIFICATION = ("binary", "classes-10"), ("adult", "give_me_credit", "letter", "magic")


def _split(work: Workload, options: Options, most: int) -> tuple[Any, Any, Any, Any]:
    """Return numeric training rows, few enough for the slowest peer, and test rows."""
    n_train = min(work.n_train, options.scaled(most, least=200))
    X, test = work.numbers, slice(n_train, n_train + options.scaled(10_000, least=200))
    return X[:n_train], work.y[:n_train], X[test], work.y[test]


def _covers(ends: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


def _worst_fifth(ends: np.ndarray, y: np.ndarray, predictions: np.ndarray) -> float:
    fifths = np.array_split(_covers(ends, y)[predictions.argsort()], 5)
    return float(100 * min(fifth.mean() for fifth in fifths))


def coverage(options: Options) -> Iterator[Table]:
    table, misses = Table("Test coverage of intervals and sets, in percent"), []
    names = (a + b for a, b in zip(REGRESSION, CLASSIFICATION, strict=True))
    for work in workloads(options, *names):
        bagging = bagkit.BaggingClassifier if work.n_classes else bagkit.BaggingRegressor
        extra = bagkit.ExtraTreesClassifier if work.n_classes else bagkit.ExtraTreesRegressor
        models = {
            "forest": work.forest(bagkit, options),
            "extra-trees": extra(options.trees, bootstrap=True),
            "default bagging": bagging(),
        }
        X, y = work.test
        for name, model in models.items():
            model.set_params(oob_score=True, random_state=0, n_jobs=options.threads)
            model.fit(*work.train)
            if work.n_classes:
                places = np.arange(len(y)), model.classes_.searchsorted(y)
                hits = [model.predict_set(X, c)[places] for c in COVERAGES]
                rarest = min(np.unique(y), key=lambda label, y=y: np.sum(y == label))
                more = {"rarest class at 90": 100 * hits[1][y == rarest].mean()}
            else:
                ends = [model.predict_interval(X, c) for c in COVERAGES]
                hits = [_covers(each, y) for each in ends]
                more = {"worst fifth at 90": _worst_fifth(ends[1], y, model.predict(X))}
            found = {100 * c: 100 * hit.mean() for c, hit in zip(COVERAGES, hits, strict=True)}
            misses += [abs(asked - got) for asked, got in found.items()]
            cells = {f"at {asked:.0f}": got for asked, got in found.items()}
            table.add({"workload": work.name, "model": name, **cells, **more})
    if misses:
        table.target("Largest miss, in points", float(max(misses)), most=2)
    yield table


def intervals(options: Options) -> Iterator[Table]:
    from mapie.regression import JackknifeAfterBootstrapRegressor

    table = Table(f"90% intervals: fit and predict ({options.trees} trees), against MAPIE")
    for work in workloads(options, REGRESSION[0], ("california", "diamonds")):
        if work.n_classes:
            continue
        X, y, X_test, y_test = _split(work, options, 16_000)
        X, X_test, y_test = np.nan_to_num(X), np.nan_to_num(X_test[:4000]), y_test[:4000]
        found: dict[str, Any] = {}

        def ours(work=work, X=X, y=y, X_test=X_test, found=found) -> None:
            model = work.forest(bagkit, options, oob_score=True, bootstrap=True).fit(X, y)
            found["bagkit"] = model.predict_interval(X_test, 0.9)

        def theirs(X=X, y=y, X_test=X_test, found=found) -> None:
            model = JackknifeAfterBootstrapRegressor(
                DecisionTreeRegressor(random_state=0),
                resampling=options.trees,
                n_jobs=options.threads,
                random_state=0,
            )
            found["mapie"] = model.fit_conformalize(X, y).predict_interval(X_test)[1][..., 0]

        ours()
        times = time_calls({"bagkit": ours, "mapie": theirs}, options)
        row: dict[str, Any] = {"workload": work.name}
        for name, ends in found.items():
            row[name] = Seconds(times[name])
            row[f"{name} covers"] = 100 * _covers(ends, y_test).mean()
            row[f"{name} worst fifth"] = _worst_fifth(ends, y_test, found["bagkit"].mean(axis=1))
        narrower = 100 * (1 - np.diff(found["bagkit"]).mean() / np.diff(found["mapie"]).mean())
        table.add(row | {"% narrower": narrower, "speed-up": Ratio(row["mapie"] / row["bagkit"])})
    if table.rows:
        table.target("Lowest speed-up", min(table.column("speed-up")), least=10)
        table.target("Worst fifth", min(table.column("bagkit worst fifth")), least=80)
        if options.data:  # generated data are equally noisy everywhere
            table.target("Least % narrower", min(table.column("% narrower")), least=12)
    yield table


def calibration(options: Options) -> Iterator[Table]:
    table = Table("Test log loss of `calibration`, and of `CalibratedClassifierCV`")
    table.notes.append('"sklearn" averages five forests; "one forest" has `ensemble=False`.')
    for work in workloads(options, CLASSIFICATION[0], (*CLASSIFICATION[1], "german_credit")):
        if not work.n_classes:
            continue
        X, y, X_test, y_test = _split(work, options, 16_000)
        plain = work.forest(bagkit, options, bootstrap=True).fit(X, y)  # compiles what it needs
        for method in ("sigmoid", "isotonic"):
            models = {
                "none": plain,
                "bagkit": clone(plain).set_params(calibration=method),
                "sklearn": CalibratedClassifierCV(plain, method=method),
                "one forest": CalibratedClassifierCV(plain, method=method, ensemble=False),
            }
            times = time_calls({name: partial(m.fit, X, y) for name, m in models.items()}, options)
            known = np.isin(y_test, y)
            losses = {
                name: log_loss(y_test[known], m.predict_proba(X_test[known]), labels=m.classes_)
                for name, m in models.items()
            }
            table.add(
                {"workload": work.name, "method": method, **losses}
                | {"loss ratio": Ratio(losses["bagkit"] / losses["sklearn"])}
                | {"cost in fits": Ratio(times["bagkit"] / times["none"])}
            )
    if table.rows:
        table.target("Mean loss ratio", mean_ratio(table.column("loss ratio")), most=1.01)
    yield table


def quantiles(options: Options) -> Iterator[Table]:
    from quantile_forest import RandomForestQuantileRegressor

    table = Table(f"Five quantiles: fit and predict ({options.trees} trees), and pinball loss")
    for work in workloads(options, *REGRESSION):
        if work.n_classes:
            continue
        X, y, X_test, y_test = _split(work, options, 16_000)
        X, X_test = np.nan_to_num(X), np.nan_to_num(X_test)
        shared = {"n_estimators": options.trees, "n_jobs": options.threads, "random_state": 0}
        ours = bagkit.RandomForestRegressor(keep_targets=True, **shared)
        theirs = RandomForestQuantileRegressor(**shared)
        losses: dict[str, float] = {}

        def run(name, model, predict, data=(X, y, X_test, y_test), losses=losses) -> None:
            model.fit(*data[:2])
            columns = zip(QUANTILES, predict(data[2], QUANTILES).T, strict=True)
            losses[name] = np.mean([mean_pinball_loss(data[3], c, alpha=q) for q, c in columns])

        calls = {
            "bagkit": partial(run, "bagkit loss", ours, ours.predict_quantiles),
            "quantile-forest": partial(run, "their loss", theirs, theirs.predict),
        }
        calls["bagkit"]()
        times = {name: Seconds(t) for name, t in time_calls(calls, options).items()}
        table.add(
            {"workload": work.name, **times, **losses}
            | {"loss ratio": Ratio(losses["bagkit loss"] / losses["their loss"])}
            | {"speed-up": Ratio(times["quantile-forest"] / times["bagkit"])}
        )
    if table.rows:
        table.target("Mean loss ratio", mean_ratio(table.column("loss ratio")), most=1.01)
        table.target("Lowest speed-up", min(table.column("speed-up")), least=5)
    yield table


def auto(options: Options) -> Iterator[Table]:
    table = Table('Test Brier score or squared error of `n_estimators="auto"`')
    real = ("abalone", "adult", "bike", "california", "letter", "magic", "satellite", "spambase")
    for work in workloads(options, ("binary", "regression", "small-multiclass"), real):
        X, y, X_test, y_test = _split(work, options, 8_000)
        losses, sizes = [], []
        for size in ("auto", 1000):
            model = work.forest(bagkit, options, n_estimators=size, bootstrap=True).fit(X, y)
            if work.n_classes:
                errors = model.predict_proba(X_test) - (y_test[:, None] == model.classes_)
            else:
                errors = model.predict(X_test) - y_test
            losses.append(np.square(errors).sum() / len(errors))
            sizes.append(model.n_estimators_)
        table.add(
            {"workload": work.name, "members": sizes[0], "loss": losses[0]}
            | {"with 1,000": losses[1], "% above": 100 * (losses[0] / losses[1] - 1)}
        )
    if table.rows:
        table.target("Most % above", max(table.column("% above")), most=1)
    yield table
