"""Members round alike whatever threads their libraries were given, and give those back."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import clone
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info, threadpool_limits

from bagkit import BaggingClassifier, BaggingRegressor


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize(
    "base", [LogisticRegression(), make_pipeline(KMeans(3, max_iter=2), LogisticRegression())]
)
def test_the_same_bits_as_in_a_worker_with_one_thread(rng, base):
    X = rng.normal(size=(30_000, 60))
    y = X[:, 0] > rng.normal(size=len(X))
    model, found = BaggingClassifier(base, 2, random_state=0), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append(clone(model).fit(X, y).predict_proba(X))
    assert_array_equal(*found)


def test_predictions_that_overlap_keep_the_limit_and_then_lift_it(regression):
    entered, released = [Event(), Event()], [Event(), Event()]

    class Waits(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            return self

        def predict(self, X):
            entered[len(X) - 1].set()
            released[len(X) - 1].wait(30)
            return np.full(len(X), max(blas_threads(), default=1))

    X, y = regression
    model = BaggingRegressor(Waits(), 1).fit(X, y)
    with ThreadPoolExecutor(2) as pool:
        before, calls = blas_threads(), []
        for i in (0, 1):
            calls.append(pool.submit(model.predict, X[: i + 1]))
            entered[i].wait(30)
        for i in (0, 1):  # the first to come leaves first
            released[i].set()
            assert_array_equal(calls[i].result(), 1)
        assert blas_threads() == before
