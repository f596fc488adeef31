"""Parameters, targets, warm starts, parallel fits and saved state."""

import pickle
import threading

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from bagkit import BaggingClassifier, BaggingRegressor
from bagkit._parallel import n_threads, thread_map


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n_estimators", [0, 2.0, "many", True]),
        ("max_samples", [0, -0.5, np.nan, "all"]),
        ("max_features", [0, 1.5, 7, "auto"]),
        ("bootstrap", ["no"]),
        ("oob_score", ["auc", 2]),
        ("n_jobs", [0, 1.5]),
        ("random_state", [-1, "0"]),
        ("voting", ["mean"]),
        ("sampler", ["blocks", 3]),
        ("estimator_weights", ["equal", [1, 2], [0] * 10, [-1] * 10]),
    ],
)
def test_bad_parameter_is_named(classification, name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            BaggingClassifier(**{name: value}).fit(*classification)


COLUMNS = [
    list,
    pd.Series,
    lambda values: pd.Series(values).convert_dtypes(),
    lambda values: pd.Series(values, dtype=object),
    pd.Categorical,
    pl.Series,
    pa.array,
    lambda values: pa.chunked_array([values]).dictionary_encode(),
]


@pytest.mark.parametrize("make", COLUMNS)
@pytest.mark.parametrize("labels", [["yes", "no"], [7, -2], [True, False]])
def test_labels_in_any_column(make, labels):
    X, y = np.arange(40.0)[:, None] % 2, labels * 20
    model = BaggingClassifier(KNeighborsClassifier(1), 2, random_state=0)
    assert model.fit(X, make(y)).predict(X).tolist() == y
    with pytest.raises(ValueError, match="missing values, in 1 of 40 rows, first at position 3"):
        model.fit(X, make([*y[:3], None, *y[4:]]))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_targets_in_a_frame(regression, make):
    X, y = regression
    with pytest.warns(DataConversionWarning):
        assert BaggingRegressor(Ridge()).fit(X, make({"a": y})).predict(X).shape == (240,)
    with pytest.raises(ValueError, match="column 'b'"):
        BaggingRegressor(Ridge()).fit(X, make({"a": y, "b": [None, *y[1:].tolist()]}))


@pytest.mark.parametrize("base", [None, GaussianNB(), KNeighborsClassifier()])
@pytest.mark.parametrize("seed", [lambda: 3, lambda: np.random.RandomState(3)])
def test_warm_start_equals_one_fit(classification, base, seed):
    X, y = classification
    warm = BaggingClassifier(base, 5, warm_start=True, oob_score=True, random_state=seed())
    warm = pickle.loads(pickle.dumps(warm.fit(X, y).set_params(n_estimators=8).fit(X, y)))
    cold = BaggingClassifier(base, 8, oob_score=True, random_state=seed()).fit(X, y)
    assert_array_equal(warm.estimators_samples_, cold.estimators_samples_)
    assert_allclose(warm.predict_proba(X), cold.predict_proba(X), rtol=1e-14)
    assert_allclose(warm.oob_decision_function_, cold.oob_decision_function_, rtol=1e-14)
    assert_array_equal(warm[-1].predict(X), cold[7].predict(X))


def test_warm_start_on_other_data(classification):
    X, y = classification
    model = BaggingClassifier(n_estimators=3, warm_start=True, oob_score=True).fit(X, y)
    model.set_params(n_estimators=5)
    for other, message in [
        ((X, y + 1), "same classes"),
        ((X[::-1], y[::-1]), "same rows"),
        ((X[::-1], y), "same rows"),
        ((X[:, 1:], y), "expecting 6 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*other)
    with pytest.raises(ValueError, match="same groups"):
        model.fit(X, y, groups=np.arange(240) // 2)
    model.set_params(oob_score=False).fit(X[:100], y[:100])
    assert [len(rows) for rows in model.estimators_samples_] == [240] * 3 + [100] * 2
    assert not hasattr(model, "oob_score_")
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(oob_score=True).fit(X, y)
    with pytest.raises(ValueError, match="only adds members"):
        model.set_params(n_estimators=2).fit(X, y)


def test_predictions_depend_on_fitted_state_alone(classification):
    X, y = classification
    model = BaggingClassifier(LogisticRegression()).fit(X, y)
    before = model.decision_function(X)
    model.set_params(n_estimators=20, voting="hard", estimator=None, estimator_weights="oob")
    assert_array_equal(model.decision_function(X), before)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_same_model_for_any_number_of_jobs(classification, backend):
    X, y = classification
    model = BaggingClassifier(LogisticRegression(), 5, oob_score=True, random_state=0).fit(X, y)
    with joblib.parallel_config(backend=backend, n_jobs=2):
        other = clone(model).fit(X, y)
        predicted = other.predict_proba(X)
    assert_array_equal(predicted, model.predict_proba(X))
    assert_array_equal(other.oob_decision_function_, model.oob_decision_function_)


def test_threads_follow_parallel_config_and_stop_at_an_error():
    with joblib.parallel_config(n_jobs=3):
        assert (n_threads(None), n_threads(2)) == (3, 2)
    started = []

    def invert(number):
        started.append(threading.current_thread())
        return 1 / number

    assert list(thread_map(invert, [1, 2, 4], 2)) == [1, 0.5, 0.25]
    with pytest.raises(ZeroDivisionError):
        list(thread_map(invert, range(1000), 2))
    assert len(started) < 20
    assert {thread for thread in started if thread.is_alive()} <= {threading.current_thread()}


def test_threads_keep_the_order_and_run_only_a_little_ahead():
    started, both = [], threading.Barrier(2, timeout=30)

    def note(number):
        started.append(number)
        if number < 2:
            both.wait()  # fails unless two threads work at once
        return number

    for number, result in enumerate(thread_map(note, range(200), 2)):
        assert result == number
        assert len(started) < number + 10


def test_an_error_on_another_thread_reaches_the_caller():
    caller, both = threading.current_thread(), threading.Barrier(2, timeout=30)

    def fail_elsewhere(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise OSError("elsewhere")

    with pytest.raises(OSError, match="elsewhere"):
        list(thread_map(fail_elsewhere, range(2), 2))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_failed_fit_changes_nothing(classification, error):
    X, y = classification
    calls = iter(range(100))

    class Fragile(GaussianNB):
        def fit(self, X, y):
            if next(calls) % 5 == 4:
                raise error
            return super().fit(X, y)

    model = BaggingClassifier(Fragile())
    with pytest.raises(error):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.set_params(n_estimators=2).fit(X, y).predict(X)
    with pytest.raises(error):
        model.set_params(n_estimators=9).fit(X[:, :2], y + 1)
    assert_array_equal(model.predict(X), before)


def test_progress_bar(regression, capsys):
    BaggingRegressor(Ridge(), 7).fit(*regression)
    assert capsys.readouterr().err == ""
    BaggingRegressor(Ridge(), 7, verbose=1).fit(*regression)
    assert "7/7" in capsys.readouterr().err


def test_saved_state_is_plain_and_holds_no_training_data(rng):
    X, y = rng.random((20_000, 2)), rng.integers(2, size=20_000)
    model = BaggingClassifier(GaussianNB(), 3).fit(X, y, rng.random(20_000))
    assert len(pickle.dumps(model)) < 5000
    assert b"bagkit" not in pickle.dumps(model.__getstate__())
    saved = skops.io.dumps(model)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.estimators_samples_, model.estimators_samples_)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.update(_format=99), "newer bagkit"),
        (lambda state: state.pop("_format"), "damaged"),
        (lambda state: state.pop("_fitted"), "damaged"),
        (lambda state: state["_fitted"].pop("bags"), "damaged: 'bags' is missing"),
        (lambda state: state["_fitted"].update(weights=np.ones(2)), "damaged"),
        (lambda state: state["_fitted"].update(rule="max"), "damaged"),
        (lambda state: state["_fitted"]["members"].update(kind="other"), "damaged"),
    ],
)
def test_damaged_or_newer_state(classification, change, message):
    state = BaggingClassifier(GaussianNB(), 3).fit(*classification).__getstate__()
    change(state)
    with pytest.raises(ValueError, match=message):
        BaggingClassifier().__setstate__(state)


def test_bad_base_parameter_is_found_though_the_first_bags_hold_one_class():
    X, y = np.arange(40.0)[:, None], np.arange(40) == 0
    model = BaggingClassifier(LogisticRegression(C=-1), 60, max_samples=4, random_state=0)
    with pytest.raises(ValueError, match="'C' parameter"):
        model.fit(X, y)
