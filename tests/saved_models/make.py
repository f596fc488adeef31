"""Save a small model of each kind, with its answers, for every later release to open.

Run `python tests/saved_models/make.py` when the saved format changes. It writes the folder
`format_N`. Once a release has written that format, never change or remove the folder.
"""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import ExtraTreeRegressor

import bagkit
from bagkit._ensemble.fitted import FORMAT
from bagkit.sampling import Blocks

N_ROWS, N_ASKED = 60, 8


def tables(columns):
    """Return the two forms of X that the models take, from plain lists."""
    messy = pd.DataFrame(columns).assign(day=lambda frame: pd.to_datetime(frame.day))
    return {"messy": messy, "numbers": messy[["a", "b", "c"]].to_numpy()}


def answer(model, method, X):
    """Call a method and return plain lists."""
    result = getattr(model, method)(X, *([[0.1, 0.9]] if method == "predict_quantiles" else []))
    return (np.hstack(result) if isinstance(result, list) else result).tolist()


def _columns(rng, n_rows, towns):
    columns = {name: rng.normal(size=n_rows).round(3).tolist() for name in "abc"}
    columns["gaps"] = [None if value < -0.5 else value for value in rng.normal(size=n_rows)]
    columns["town"] = [towns[i % len(towns)] for i in rng.permutation(n_rows)]
    columns["day"] = [f"2024-03-{day:02}" for day in rng.integers(1, 29, n_rows)]
    return columns


def _cases(X):
    """Yield a name, a model, its form of X, its y, and what it answers besides `predict`."""
    value = (X.a + X.gaps.isna() + 2 * (X.town == "Åre") + X.day.dt.day / 20).to_numpy()
    values = np.column_stack([value, X.b])
    two, three = value > 1.5, np.array(["low", "mid", "high"])[np.digitize(value, [0.7, 2])]
    shares, forest = ["predict_proba"], ["apply", "predict_contributions"]
    model = bagkit.RandomForestClassifier(min_samples_leaf=2, oob_score=True)
    yield "random_forest_classifier", model, "messy", three, [*shares, *forest, "predict_set"]
    model = bagkit.RandomForestClassifier(calibration="sigmoid", sampler="stratified")
    yield "calibrated_forest", model, "messy", two, shares
    model = bagkit.RandomForestRegressor(oob_score=True, keep_targets=True)
    methods = [*forest, "predict_interval", "predict_quantiles"]
    yield "random_forest_regressor", model, "messy", value, methods
    model = bagkit.ExtraTreesClassifier(voting="hard", max_depth=4)
    yield "extra_trees_classifier", model, "messy", np.column_stack([two, X.b > 0]), shares
    model = bagkit.ExtraTreesRegressor(aggregation="median", max_samples=0.5, sampler=Blocks(5))
    yield "extra_trees_regressor", model, "messy", values, []
    model = bagkit.BaggingClassifier(max_features=4, estimator_weights="oob")
    yield "bagged_tree_classifier", model, "messy", three, shares
    model = bagkit.BaggingRegressor(ExtraTreeRegressor(max_depth=3))
    yield "bagged_tree_regressor", model, "numbers", value, []
    model = bagkit.BaggingClassifier(KNeighborsClassifier(3))
    yield "bagged_neighbor_classifier", model, "numbers", three, shares
    model = bagkit.BaggingRegressor(KNeighborsRegressor(3))
    yield "bagged_neighbor_regressor", model, "numbers", value, []
    yield "bagged_ridge", bagkit.BaggingRegressor(Ridge(), max_features=2), "numbers", values, []
    grid = {"max_depth": [1, None], "min_samples_leaf": [1, 3]}
    model = bagkit.OOBSearch(bagkit.RandomForestClassifier(), grid, scoring="neg_brier_score")
    yield "search", model, "messy", two, [*shares, "predict_set"]


def make(folder):
    rng = np.random.default_rng(0)
    training = tables(_columns(rng, N_ROWS, ["Åre", "Bath", "Cork", None]))
    asked = _columns(rng, N_ASKED, ["Åre", "Cork", "unseen", None])
    folder.mkdir(exist_ok=True)
    models = {}
    for name, model, form, y, methods in _cases(training["messy"]):
        is_search = isinstance(model, bagkit.OOBSearch)
        ensemble = model.estimator if is_search else model
        ensemble.set_params(n_estimators=12 if is_search or model.oob_score else 6, random_state=0)
        joblib.dump(model.fit(training[form], y), folder / f"{name}.joblib", compress=True)
        answers = {m: answer(model, m, tables(asked)[form]) for m in ["predict", *methods]}
        models[name] = {"form": form, "answers": answers}
    (folder / "expected.json").write_text(json.dumps({"X": asked, "models": models}) + "\n")


if __name__ == "__main__":
    make(Path(__file__).parent / f"format_{FORMAT}")
