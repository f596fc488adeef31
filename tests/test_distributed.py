"""The joblib backends and `fit_partitions`, on one cluster of two processes."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from bagkit import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    OOBSearch,
    RandomForestClassifier,
    RandomForestRegressor,
)
from bagkit._members.tree_trainer import TreeTrainer
from bagkit.distributed import fit_partitions
from bagkit.sampling import Blocks

ROW = 256  # bytes that a narrow row counts as
MODELS = [
    RandomForestClassifier(class_weight="balanced"),
    RandomForestRegressor(max_samples=5),
    ExtraTreesClassifier(sampler="balanced"),
    ExtraTreesRegressor(estimator_weights=list(range(7))),
    BaggingClassifier([("a", LogisticRegression()), ("b", SVC())], max_features=0.7),
    BaggingClassifier(KNeighborsClassifier()),
    BaggingRegressor(Ridge(), aggregation="median"),
    BaggingRegressor(max_samples=0.4, bootstrap=False),
]


@pytest.fixture(scope="module")
def client():
    RandomForestRegressor(1).fit([[0], [1]], [0, 1])  # the workers then find the engine compiled
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or it claims port 8787
    with (
        LocalCluster(n_workers=2, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    with client.as_current(), dask.config.set(scheduler="distributed"):
        yield client


@pytest.fixture(params=["loky", "dask"])
def backend(request):
    extra = {"client": request.getfixturevalue("client")} if request.param == "dask" else {}
    return lambda: joblib.parallel_config(request.param, n_jobs=2, **extra)


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def make_spy():
    class Spy(RegressorMixin, BaseEstimator):  # local, so that it reaches the workers by value
        def __init__(self, fuse=None):
            self.fuse = fuse

        def fit(self, X, y):
            if self.fuse and Path(self.fuse).exists():
                try:
                    Path(self.fuse).unlink()
                    os._exit(1)
                except FileNotFoundError:
                    pass
            self.X_, self.y_, self.pid_ = X, y, os.getpid()
            return self

        def predict(self, X):
            return np.full(len(X), self.y_.mean())

    return Spy


# Backends


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_backends_give_the_local_model(model, backend, classification):
    X, y = classification
    model = clone(model).set_params(n_estimators=7, random_state=0)
    with backend():
        remote = clone(model).fit(X, y)
    assert_array_equal(outputs(remote, X), outputs(model.fit(X, y), X))


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (RandomForestClassifier(), {"max_depth": [2, None], "max_features": [1, 3]}),
        (BaggingClassifier(LogisticRegression()), {"estimator__fit_intercept": [False, True]}),
    ],
)
def test_backends_give_the_local_search(model, grid, backend, classification):
    X, y = classification
    search = OOBSearch(clone(model).set_params(n_estimators=12, random_state=0), grid)
    with backend():
        remote = clone(search).fit(X, y)
    search.fit(X, y)
    assert_array_equal(remote.cv_results_["mean_test_score"], search.cv_results_["mean_test_score"])
    assert_array_equal(remote.predict_proba(X), search.predict_proba(X))


def test_members_are_fitted_on_the_workers(backend, regression):
    with backend():
        model = BaggingRegressor(make_spy()(), 6).fit(*regression)
    assert os.getpid() not in {member.pid_ for member in model}


@pytest.mark.filterwarnings("ignore:Too few members")
def test_data_goes_to_dask_once_and_in_few_tasks(client, rng, monkeypatch):
    sent, scatter = [], client.scatter

    def spy(data, **options):
        sent.extend(data if isinstance(data, list) else [])
        return scatter(data, **options)

    monkeypatch.setattr(client, "scatter", spy)
    X = rng.normal(size=(20_000, 5))
    forest = RandomForestRegressor(60, max_depth=2, random_state=0)
    with joblib.parallel_config("dask", client=client), get_task_stream(client) as stream:
        remote = forest.fit(X, X[:, 0]).predict(X)
    assert 2 <= len(stream.data) <= 6
    assert_array_equal(remote, forest.fit(X, X[:, 0]).predict(X))

    large = [array.nbytes for array in sent if array.nbytes > len(X) * 8]  # X and its ranks
    sent.clear()
    with joblib.parallel_config("dask", client=client):
        OOBSearch(forest, {"max_features": [1, 2, 3], "n_estimators": [4, 8]}).fit(X, X[:, 0])
    assert len(large) > 1
    assert [array.nbytes for array in sent if array.nbytes > len(X) * 8] == large


def test_data_goes_ranked_to_each_process_once(regression, monkeypatch):
    sent = []
    monkeypatch.setattr(TreeTrainer, "__getstate__", lambda t: sent.append(t) or vars(t))
    with joblib.parallel_config("loky", n_jobs=2):
        RandomForestRegressor(600, max_depth=2).fit(*regression)
    assert [trainer.problem is not None for trainer in sent] == [True, True]


def test_workers_need_no_other_compiled_code(regression):
    from bagkit._engine.grow import grow_trees

    job = RandomForestRegressor()._prepare(*regression, None, None, {})
    job.grow(range(1))
    known = list(grow_trees.signatures)
    pickle.loads(pickle.dumps(job.trainer, protocol=4)).fit([job.draw.bag(0)])
    assert grow_trees.signatures == known


# Partitions


@pytest.mark.parametrize("model", [m for m in MODELS if m.max_samples != 5], ids=repr)
def test_data_that_fits_one_pool_gives_the_local_model(model, on_cluster, classification, rng):
    X, y = classification
    weights = rng.integers(3, size=len(y))
    model = clone(model).set_params(n_estimators=7, random_state=0)
    fitted = fit_partitions(
        model,
        da.from_array(X, chunks=((100, 0, 1, 139), (4, 2))),
        da.from_array(y, chunks=70),
        sample_weight=weights,
    )
    assert not hasattr(model, "estimators_")
    assert_allclose(outputs(fitted, X), outputs(model.fit(X, y, weights), X), atol=1e-12)


@pytest.fixture
def sorted_frame(rng):
    """Sorted by label, with a class and a level that only the last rows have."""
    label = np.repeat(["a", "b", "c", "rare"], [1000, 1000, 997, 3])
    x = rng.normal(size=3000) * 0.2 + np.searchsorted(["a", "b", "c"], label)
    city = np.where(np.arange(3000) < 2900, rng.choice(["Oslo", "Rome"], 3000), "Bern")
    return pd.DataFrame({"x": x, "city": city, "shop": city, "label": label})


@pytest.mark.parametrize(("n_partitions", "n_members"), [(3, 12), (12, 3)])
def test_sorted_messy_frames(n_partitions, n_members, sorted_frame, on_cluster):
    frame = dd.from_pandas(sorted_frame, npartitions=n_partitions)
    frame = dd.concat([frame[frame["x"] > 99], frame]).astype({"city": "category"})  # some empty
    assert not frame["city"].cat.known
    X, y = frame.drop(columns="label"), frame["label"]
    estimator = RandomForestClassifier(n_members, max_features=None, random_state=0)
    model = fit_partitions(estimator, X, y, pool_bytes=500 * ROW)

    rows, labels = sorted_frame.drop(columns="label"), sorted_frame["label"].to_numpy()
    assert len(model) == n_members
    assert model.classes_.tolist() == ["a", "b", "c", "rare"]
    assert (model.predict_members(rows) == labels).mean(axis=1).min() > 0.95
    assert not hasattr(model, "estimators_samples_")
    with dask.config.set(scheduler="sync", num_workers=5):
        alone = fit_partitions(estimator, X, y, pool_bytes=500 * ROW)
    assert_array_equal(alone.predict_proba(rows), model.predict_proba(rows))


def test_the_result_loads_without_dask(classification, tmp_path):
    X, y = (da.from_array(values, chunks=50) for values in classification)
    joblib.dump(
        fit_partitions(RandomForestClassifier(4), X, y, pool_bytes=99 * ROW), tmp_path / "m"
    )
    code = "import sys, joblib; sys.modules['dask'] = sys.modules['distributed'] = None; "
    code += "print(joblib.load('m').predict_proba([[0] * 6]).sum())"
    assert float(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)) == 1


@pytest.mark.filterwarnings("error:All members")
def test_pools_are_small_even_and_cover_all_rows(on_cluster):
    times = da.arange(4000, chunks=300)
    times = times[times >= 0]  # the chunks' sizes are now unknown
    with pytest.raises(ValueError, match=r"max_samples=0\.5 gives each member 2,000 rows"):
        fit_partitions(BaggingRegressor(max_samples=0.5), times[:, None], times, pool_bytes=ROW)
    estimator = BaggingRegressor(make_spy()(), 5, bootstrap=False, random_state=0)
    with dask.config.set(scheduler="sync"):
        model = fit_partitions(estimator, times[:, None], times, pool_bytes=900 * ROW)
    for member in model:
        assert_array_equal(member.X_[:, 0], member.y_)
        assert len(set(member.y_)) == 900
        assert set(np.bincount(member.y_.astype(int) // 300)[:-1]) <= {67, 68}
    assert len(np.unique([member.y_ for member in model])) == 4000

    estimator.set_params(max_samples=0.1)
    model = fit_partitions(estimator, times[:, None], times, pool_bytes=900 * ROW)
    assert {len(member.y_) for member in model} == {400}
    assert os.getpid() not in {member.pid_ for member in model}


def test_members_get_the_levels_of_all_partitions(sorted_frame):
    frame = dd.from_pandas(sorted_frame, npartitions=6).astype({"city": "category"})
    estimator = BaggingRegressor(make_spy()(), 4, max_samples=5)
    for member in fit_partitions(estimator, frame[["city"]], frame["x"]):
        assert member.X_["city"].cat.categories.tolist() == ["Bern", "Oslo", "Rome"]


def test_ordered_levels_keep_their_order():
    def levels(*each):
        parts = [pd.DataFrame({"c": pd.Categorical(own, own, ordered=True)}) for own in each]
        X = dd.from_delayed(list(map(dask.delayed, parts)), verify_meta=False)
        estimator = BaggingRegressor(make_spy()(), 1)
        model = fit_partitions(estimator, X, np.ones(sum(map(len, each))))
        return model[0].X_["c"].cat.categories.tolist()

    assert levels([2, 3], [1, 2]) == [1, 2, 3]
    assert levels(["mid", "high"], ["low", "mid", "high"]) == ["low", "mid", "high"]
    with pytest.raises(ValueError, match="ordered levels of column 'c'"):
        levels(["mid", "high"], ["low", "mid"])


@pytest.mark.parametrize("base", [None, KNeighborsClassifier()], ids=repr)
@pytest.mark.parametrize("n_members", [1, 2])
def test_a_label_that_no_pool_has_is_still_a_class(base, n_members, rng):
    X = rng.normal(size=(3000, 1))
    y = np.column_stack([X[:, 0] > 0, np.arange(3000) == 0])
    estimator = BaggingClassifier(base, n_members, random_state=0)
    model = fit_partitions(estimator, da.from_array(X, chunks=500), y, pool_bytes=30 * ROW)
    model = pickle.loads(pickle.dumps(model))
    assert [classes.tolist() for classes in model.classes_] == [[False, True]] * 2
    assert_array_equal(model.predict_proba(X[:2])[1], [[1, 0]] * 2)


def test_rows_that_dask_has_reordered_are_refused(rng):
    table = pd.DataFrame({"x": rng.normal(size=200)}, rng.permutation(200))
    X, y, model = dd.from_pandas(table, npartitions=3), table["x"], RandomForestRegressor(5)
    with pytest.raises(ValueError, match="X and y have the same index labels in different orders"):
        fit_partitions(model, X, y)
    with pytest.raises(ValueError, match="X and sample_weight have the same index"):
        fit_partitions(model, X, X["x"], sample_weight=y.abs())
    for matching in (y.sort_index(), dd.from_pandas(y, npartitions=7), X["x"].values):
        assert fit_partitions(model, X, matching).score(table, y) > 0.9


def test_quantiles(rng):
    X = da.from_array(rng.random((4000, 1)), chunks=900)
    estimator = RandomForestRegressor(12, min_samples_leaf=50, keep_targets=True, random_state=0)
    y = X[:, 0] + rng.normal(size=4000)
    model = fit_partitions(estimator, X, y, pool_bytes=1500 * ROW)
    assert_allclose(model.predict_quantiles([[0.5]], [0.16, 0.84]), [[-0.5, 1.5]], atol=0.3)


def test_balanced_bags_get_all_of_a_rare_class():
    y = da.arange(5000, chunks=500) < 40
    estimator = RandomForestClassifier(6, sampler="balanced", bootstrap=False)
    for tree in fit_partitions(estimator, y[:, None] * 1.0, y, pool_bytes=300 * ROW):
        assert tree.tree_.n_node_samples.tolist() == [80, 40, 40]


def test_texts_sparse_blocks_and_several_targets(rng):
    texts = pd.Series(["good fine"] * 60 + ["bad poor"] * 60)
    estimator = BaggingClassifier(make_pipeline(CountVectorizer(), MultinomialNB()), 4)
    X, y = dd.from_pandas(texts, npartitions=4), np.arange(120) < 60
    model = fit_partitions(estimator, X, y, pool_bytes=50 * ROW)
    assert model.predict(["good", "poor"]).tolist() == [True, False]

    values = rng.integers(2, size=(400, 3))
    X = da.from_array(values, chunks=90)
    blocks = X.map_blocks(sparse.csr_matrix)
    model = fit_partitions(ExtraTreesClassifier(4), blocks, X[:, :2], pool_bytes=150 * ROW)
    assert_array_equal(model.predict(values), values[:, :2])


def test_the_graph_does_not_grow_as_members_times_partitions(rng):
    X, keys = da.from_array(rng.normal(size=(6000, 2)), chunks=60), []
    with Callback(pretask=lambda key, *_: keys.append(key)):
        fit_partitions(BaggingRegressor(Ridge(), 100), X, X[:, 0], pool_bytes=600 * ROW)
    assert 100 < len(keys) < 1300  # against 10,000


def test_losing_a_worker_changes_nothing(on_cluster, tmp_path):
    times, fuse = da.arange(2000.0, chunks=200), tmp_path / "fuse"
    estimator = BaggingRegressor(make_spy()(str(fuse)), 8, random_state=0)
    calm = fit_partitions(estimator, times[:, None], times, pool_bytes=500 * ROW)
    fuse.touch()
    shaken = fit_partitions(estimator, times[:, None], times, pool_bytes=500 * ROW)
    assert not fuse.exists()
    assert_array_equal([m.X_ for m in shaken], [m.X_ for m in calm])
    on_cluster.wait_for_workers(2, timeout=60)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("oob_score", RandomForestClassifier(oob_score=True)),
        ("estimator_weights", RandomForestClassifier(estimator_weights="oob")),
        ("n_estimators", RandomForestClassifier("auto")),
        ("calibration", RandomForestClassifier(calibration="sigmoid")),
        ("warm_start", RandomForestClassifier(warm_start=True)),
        ("sampler", RandomForestRegressor(sampler=Blocks(3))),
        ("max_depth", RandomForestRegressor(max_depth=0)),
        ("precomputed", BaggingClassifier(SVC(kernel="precomputed"))),
        ("bagkit's six", SVC()),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(name, model):
    with pytest.raises((TypeError, ValueError), match=name):
        fit_partitions(model, da.ones((10, 2)), da.ones(10))


def test_bad_data_is_refused():
    X, model = da.ones((10, 2), chunks=4), RandomForestRegressor(2)
    with pytest.raises(TypeError, match="X must be a Dask"):
        fit_partitions(model, X.compute(), X[:, 0])
    with pytest.raises(ValueError, match="X has 10 rows and y has 9"):
        fit_partitions(model, X, X[1:, 0])
    with pytest.raises(ValueError, match="y contains NaN"):
        fit_partitions(model, X, X[:, 0] * np.nan)
    with pytest.raises(ValueError, match="no rows"):
        fit_partitions(model, X[:0], X[:0, 0])
    with pytest.raises(ValueError, match="pool_bytes"):
        fit_partitions(model, X, X[:, 0], pool_bytes="plenty")
