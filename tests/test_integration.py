"""All six estimators inside scikit-learn's tools, and the examples as users run them."""

import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bagkit

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"
NAMES = [
    f"{kind}{task}"
    for kind in ("Bagging", "RandomForest", "ExtraTrees")
    for task in ("Classifier", "Regressor")
]


@pytest.fixture(params=NAMES)
def case(request, rng):
    """A model, and data in which only the first two columns matter."""
    model = getattr(bagkit, request.param)(n_estimators=15, random_state=0)
    X = rng.normal(size=(300, 5))
    y = X[:, 0] + X[:, 1]
    return model, X, np.where(y > 0, "yes", "no") if is_classifier(model) else y


def test_search_in_a_pipeline_on_two_processes(case):
    model, X, y = case
    pipeline, name = make_pipeline(StandardScaler(), model), type(model).__name__.lower()
    search = GridSearchCV(pipeline, {f"{name}__n_estimators": [1, 15]}, cv=3, n_jobs=2).fit(X, y)
    assert search.best_score_ == pytest.approx(cross_val_score(clone(pipeline), X, y, cv=3).mean())
    assert search.best_score_ > 0.8


def test_stacking_and_calibration(case):
    model, X, y = case
    stack = StackingClassifier if is_classifier(model) else StackingRegressor
    wrappers = [stack([("bag", model)])] + [CalibratedClassifierCV(model)] * is_classifier(model)
    for wrapper in wrappers:
        assert wrapper.fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.8


def test_feature_selection(case):
    model, X, y = case
    for selector in (SelectFromModel(model), RFE(model, n_features_to_select=2)):
        assert_array_equal(selector.fit(X, y).get_support(indices=True), [0, 1])


def run(*arguments, cwd):
    command = [sys.executable, "-W", "error::UserWarning", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_quickstart(tmp_path):
    result = run(EXAMPLES / "quickstart.py", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "90% intervals cover" in result.stdout


def test_the_titanic_example_saves_a_model_that_another_process_can_use(tmp_path, rng):
    sex = rng.choice(["male", "female"], 150)
    X = pd.DataFrame(
        {
            "Name": [f"Passenger, No. {i}" for i in range(150)],
            "Sex": sex,
            "Age": np.where(rng.random(150) < 0.2, np.nan, rng.integers(80, size=150)),
            "Cabin": rng.choice(["A1", "B2", None], 150),
        }
    )
    X.assign(Survived=(sex == "female") * 1).to_csv(tmp_path / "train.csv", index=False)
    result = run(EXAMPLES / "titanic.py", "train.csv", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert_array_equal(joblib.load(tmp_path / "model.joblib").predict(X), sex == "female")

    X.to_csv(tmp_path / "test.csv", index=False)
    assert "a column Survived" in run(EXAMPLES / "titanic.py", "test.csv", cwd=tmp_path).stderr
