"""SHAP values beside shap's, and how closely exported forests follow the original."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import onnxruntime
import shap
from sklearn.base import is_classifier

import bagkit
from benchmarks.data import workloads
from benchmarks.harness import Options, Ratio, Seconds, Table, time_calls

_NODES_TIMES_ROWS = 5_000_000  # shap takes about a second for these


def contributions(options: Options) -> Iterator[Table]:
    options = replace(options, threads=1)
    table = Table(f"`predict_contributions` against shap ({options.trees} trees, 1 thread)")
    for work in workloads(
        options, ("binary", "regression", "classes-10"), ("california", "letter", "magic", "sonar")
    ):
        X, X_test = work.numbers[: work.n_train], work.numbers[work.n_train :]
        for depth in (4, 8, None):
            model = work.forest(bagkit, options, max_depth=depth).fit(X, work.train[1])
            stock = bagkit.to_sklearn(model)
            n_rows = np.clip(_NODES_TIMES_ROWS // sum(t.tree_.node_count for t in stock), 8, 1000)
            rows, explainer = X_test[:n_rows], shap.TreeExplainer(stock)
            calls = {
                "bagkit": partial(model.predict_contributions, rows),
                "shap": partial(explainer.shap_values, rows, check_additivity=False),
            }
            gap = np.abs(calls["bagkit"]()[:1, :-1] - explainer.shap_values(rows[:1])).max()
            times = {name: Seconds(t) for name, t in time_calls(calls, options).items()}
            case = {"workload": work.name, "depth": depth or "full", "rows": len(rows)}
            ratio = Ratio(times["shap"] / times["bagkit"])
            table.add({**case, **times, "speed-up": ratio, "largest difference": float(gap)})
    if table.rows:
        table.target("Lowest", min(table.column("speed-up")), least=3)
    yield table


def fidelity(options: Options) -> Iterator[Table]:
    table = Table(f"Exported forests, on training and test rows ({options.trees} trees)")
    for work in workloads(
        options, ("tiny", "binary", "regression"), ("california", "give_me_credit", "magic")
    ):
        X = np.asarray(work.numbers, np.float64)
        model = work.forest(bagkit, options).fit(X[: work.n_train], work.train[1])
        moved = bagkit.to_sklearn(model).apply(X) != model.apply(X)
        session = onnxruntime.InferenceSession(bagkit.to_onnx(model).SerializeToString())
        expected = model.predict_proba(X) if is_classifier(model) else model.predict(X)
        gap = np.abs(session.run(None, {"X": X})[-1] - expected).max() / np.abs(expected).max()
        table.add(
            {
                "workload": work.name,
                "scikit-learn: share of leaves that differ": float(moved.mean()),
                "ONNX: largest relative error": float(gap),
            }
        )
    yield table
