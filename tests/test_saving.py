import copy
import io
import pickle
import subprocess
import sys
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import skops.io
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier

import bagkit
from bagkit import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from bagkit._ensemble.checksum import checksum
from bagkit._ensemble.fitted import FORMAT
from bagkit.sampling import Blocks

FORESTS = [
    RandomForestClassifier(min_samples_leaf=3, oob_score=True, calibration="isotonic"),
    RandomForestRegressor(oob_score=True, keep_targets=True),
    ExtraTreesClassifier(voting="hard", max_samples=0.5, sampler="stratified"),
    ExtraTreesRegressor(max_samples=0.5, sampler=Blocks(5), estimator_weights="oob"),
]
BAGGING = [
    BaggingClassifier(max_features=2),
    BaggingClassifier(KNeighborsClassifier()),
    BaggingClassifier(LogisticRegression()),
    BaggingRegressor(Ridge(), max_features=2),
]


def fit(model):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "c"])
    y = X.a + X.b
    if model.get_params().get("estimator") is None:
        X = X.assign(town=rng.choice(["x", "y", "z"], 120)).mask(rng.random((120, 4)) < 0.1)
    if is_classifier(model):
        y = pd.Series(np.array(["low", "mid", "high"])[np.digitize(y, [-0.5, 0.5])])
    elif isinstance(model, ExtraTreesRegressor):
        y = np.column_stack([y, y > 0])
    return clone(model).set_params(n_estimators=16, random_state=0).fit(X, y), X, y


def outputs(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def through_joblib(model, path, mmap_mode=None, compress=0):
    joblib.dump(model, path, compress=compress)
    return joblib.load(path, mmap_mode=mmap_mode)


def through_skops(model, path):
    skops.io.dump(model, path)
    untrusted = skops.io.get_untrusted_types(file=path)
    assert set(untrusted) <= {f"bagkit.{type(model).__name__}", "bagkit.sampling.Blocks"}
    return skops.io.load(path, trusted=untrusted)


WAYS = {
    "joblib": through_joblib,
    "compressed": lambda model, path: through_joblib(model, path, compress=3),
    "memory-mapped": lambda model, path: through_joblib(model, path, mmap_mode="r"),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "skops": through_skops,
    "deepcopy": lambda model, _: copy.deepcopy(model),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("model", FORESTS + BAGGING, ids=lambda model: type(model).__name__)
def test_round_trip(model, way, tmp_path):
    assert repr(WAYS[way](model, tmp_path / "unfitted")) == repr(model)
    model, X, _ = fit(model)
    loaded = WAYS[way](model, tmp_path / "fitted")
    assert vars(loaded).keys() == vars(model).keys()
    assert repr(loaded.estimator_) == repr(model.estimator_)
    assert_array_equal(outputs(loaded, X), outputs(model, X))
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert_array_equal(loaded.estimators_samples_[-1], model.estimators_samples_[-1])
    assert_array_equal(outputs(pickle.loads(pickle.dumps(loaded)), X), outputs(model, X))


def test_a_loaded_forest_grows_on_as_if_never_saved(tmp_path):
    model, X, y = fit(RandomForestRegressor(warm_start=True))
    loaded = through_joblib(model, tmp_path / "model", mmap_mode="r")
    grown = [each.set_params(n_estimators=20).fit(X, y).predict(X) for each in (model, loaded)]
    assert_array_equal(*grown)


def test_a_new_process_predicts_the_same(tmp_path):
    fits = [fit(model)[:2] for model in FORESTS + BAGGING]
    joblib.dump(fits, tmp_path / "models")
    code = "import joblib; joblib.dump([m.predict(X) for m, X in joblib.load('models')], 'out')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    for (model, X), predicted in zip(fits, joblib.load(tmp_path / "out"), strict=True):
        assert_array_equal(predicted, model.predict(X))


def test_memory_mapped_trees_are_never_copied(tmp_path):
    X, y = make_regression(10_000, 4, random_state=0)
    model = ExtraTreesRegressor(100, random_state=0).fit(X, y)
    expected = model.predict(X[:50])
    joblib.dump(model, path := tmp_path / "model")
    tracemalloc.start()
    predicted = joblib.load(path, mmap_mode="r").predict(X[:50])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(predicted, expected)
    assert peak < path.stat().st_size / 8


@pytest.mark.parametrize("model", FORESTS, ids=lambda model: type(model).__name__)
def test_a_forest_names_only_public_classes_and_arrays(model):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(fit(model)[0]))).load()
    ours = {("bagkit", type(model).__name__), ("bagkit.sampling", "Blocks")}
    assert {module.partition(".")[0] for module, _ in named - ours} == {"numpy"}
    # These are how NumPy pickles any array, and it keeps reading them.
    assert {name for _, name in named - ours} <= {"_frombuffer", "_reconstruct", "dtype", "ndarray"}


def test_public_classes_pickle_under_the_package():
    classes = [kind for name in bagkit.__all__ if isinstance(kind := getattr(bagkit, name), type)]
    assert {kind.__module__ for kind in classes} == {"bagkit"}


@pytest.mark.parametrize("model", [RandomForestRegressor(max_depth=3), BaggingRegressor(Ridge())])
def test_no_training_data_is_saved(model, rng):
    sizes = []
    for n_rows in (2_000, 20_000):
        X, y, weights = rng.normal(size=(n_rows, 3)), rng.normal(size=n_rows), rng.random(n_rows)
        saved = pickle.dumps(model.set_params(n_estimators=5).fit(X, y, sample_weight=weights))
        assert not any(value.tobytes() in saved for value in [*X[:50].flat, *weights[:50]])
        sizes.append(len(saved))
    assert sizes[1] < sizes[0] + 1000


@pytest.mark.parametrize(("n_classes", "factor"), [(0, 4), (2, 4), (26, 10)])
def test_smaller_than_scikit_learn(n_classes, factor):
    X, y = make_classification(3000, 10, n_informative=8, n_classes=n_classes or 2, random_state=0)
    name, y = ("RandomForestClassifier", y) if n_classes else ("RandomForestRegressor", X[:, 0] + y)
    ours, theirs = (
        len(pickle.dumps(getattr(library, name)(10, random_state=0).fit(X, y)))
        for library in (bagkit, sklearn.ensemble)
    )
    assert ours * factor < theirs


# Damage


def restore(model, state):
    restored = object.__new__(type(model))
    restored.__setstate__(state)
    return restored


def entries(holder):
    """Yield every (container, key) in nested state."""
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from entries(holder[key])


def damaged(value, rng):
    """Yield some wrong versions of a value."""
    yield from (v for v in (None, -1, 2**70, 1.5, "?", [], {}) if repr(v) != repr(value))
    if isinstance(value, str) and value:
        yield value[:-1]
    elif type(value) is int:
        yield from (value + 1, value - 1, float(value))
    elif isinstance(value, np.ndarray) and value.size:
        yield from (value[:-1], value[None], np.concatenate([value, value]))
        if value.dtype.kind in "iuf":
            yield from (value.astype(np.float16 if value.itemsize == 1 else bool), value.tolist())
            yield from (flip_bit(value, rng) for _ in range(4))


def flip_bit(array, rng):
    array = array.copy()
    octets = array.reshape(-1).view(np.uint8)
    octets[rng.integers(len(octets))] ^= 1 << rng.integers(8)
    return array


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("model", FORESTS, ids=lambda model: type(model).__name__)
def test_any_damage_is_refused_on_load(model, rng):
    model = fit(model)[0]
    state = model.__getstate__()
    for holder, key in [(state, "_fitted"), (state, "_format"), *entries(state["_fitted"])]:
        value = holder[key]
        for holder[key] in [] if isinstance(value, Blocks) else damaged(value, rng):
            with pytest.raises(ValueError, match=r"is damaged|newer bagkit"):
                restore(model, state)
        holder[key] = value
    for name in state:
        with pytest.raises(ValueError, match="is damaged"):
            restore(model, {key: value for key, value in state.items() if key != name})
    restore(model, state)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("model", FORESTS, ids=lambda model: type(model).__name__)
def test_trees_that_pass_the_checksum_still_cannot_crash(model, rng):
    model, X, _ = fit(model)
    state, X, n_refused = model.__getstate__(), X[:16], 0
    trees = state["_fitted"]["members"]["state"]["trees"]
    names = [name for name in trees if trees[name].size] + ["links", "tests"] * 3
    for name in rng.choice(names, 250):
        sound = trees[name]
        trees[name] = flip_bit(sound, rng)
        if rng.random() < 0.4:  # a valid entry in the wrong place makes cycles and shared children
            trees[name] = sound.copy()
            trees[name][rng.integers(len(sound))] = sound[rng.integers(len(sound))]
        try:
            restored = restore(model, state | {"_checksum": checksum(state)})
        except ValueError:
            n_refused += 1
        else:
            assert len(restored.predict(X)) == restored.decision_path(X)[0].shape[0] == len(X)
            assert len(restored.predict_contributions(X)) == len(X)
        trees[name] = sound
    assert 25 < n_refused < 225


def test_names_that_pass_the_checksum_must_still_fit_the_columns():
    model = fit(FORESTS[0])[0]
    state = model.__getstate__()
    state["_fitted"]["labels"] = state["_fitted"]["labels"][:-1]
    with pytest.raises(ValueError, match="damaged: its column names"):
        restore(model, state | {"_checksum": checksum(state)})


def test_a_newer_format_asks_for_an_upgrade():
    model = fit(FORESTS[0])[0]
    with pytest.raises(ValueError, match=r"newer bagkit.*Upgrade"):
        restore(model, model.__getstate__() | {"_format": FORMAT + 1})


def test_a_flipped_bit_in_the_file_is_noticed():
    model = fit(FORESTS[1])[0]
    saved = bytearray(pickle.dumps(model))
    saved[saved.index(model._fitted.members.trees.tests.tobytes())] ^= 1
    with pytest.raises(ValueError, match="damaged: its checksum"):
        pickle.loads(saved)


def test_state_from_a_machine_of_the_other_byte_order():
    model, X, _ = fit(RandomForestClassifier())
    state = model.__getstate__()
    for holder, key in entries(state["_fitted"]):
        if isinstance(holder[key], np.ndarray):
            holder[key] = holder[key].astype(holder[key].dtype.newbyteorder())
    assert_array_equal(outputs(restore(model, state), X), outputs(model, X))
