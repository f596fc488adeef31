"""Every release must open the models in saved_models/, and get the same answers from them."""

import json
import pickle
import runpy
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from bagkit import BaggingClassifier, OOBSearch
from bagkit._ensemble.fitted import FORMAT

FOLDER = Path(__file__).parent / "saved_models"
MAKE = runpy.run_path(str(FOLDER / "make.py"))


def test_every_format_has_saved_models():
    found = {path.parent.name for path in FOLDER.glob("*/*.joblib")}
    assert found == {f"format_{number}" for number in range(1, FORMAT + 1)}


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.joblib")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_saved_model_gives_its_old_answers(path, recwarn):
    model = joblib.load(path)
    # Only Bagging holds a scikit-learn object, its base model, which warns of another version.
    assert path.stem.startswith("bagged") or not recwarn.list
    expected = json.loads((path.parent / "expected.json").read_text())
    case = expected["models"][path.stem]
    X = MAKE["tables"](expected["X"])[case["form"]]
    for method, old in case["answers"].items():
        new = MAKE["answer"](model, method, X)
        if np.asarray(old).dtype.kind == "f":
            assert_allclose(new, old, rtol=1e-9, atol=1e-12, err_msg=method)
        else:
            assert new == old, method
    if isinstance(model, OOBSearch):
        assert model.cv_results_["params"][model.best_index_] == model.best_params_
        assert model.score(X, model.predict(X)) > -0.25
        model = model.best_estimator_
    assert len(list(model)) == len(model.estimators_samples_) == model.n_estimators
    assert clone(model).get_params().keys() == model.get_params().keys()


@pytest.mark.parametrize("nested", [False, True])
def test_base_model_from_before_a_parameter_existed(classification, nested):
    tree = DecisionTreeClassifier(max_depth=2)
    base = [("piped", make_pipeline(tree))] if nested else tree
    model = BaggingClassifier(base, 3, random_state=0).fit(*classification)
    expected, shown = model.predict_proba(classification[0]), repr(model)
    del tree.ccp_alpha
    loaded = pickle.loads(pickle.dumps(model))
    assert repr(loaded) == shown
    assert_allclose(clone(loaded).fit(*classification).predict_proba(classification[0]), expected)
