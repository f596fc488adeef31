"""Forests on awkward numbers, layouts and degenerate data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bagkit
from bagkit._engine.layout import MAX_ROWS
from bagkit._engine.rank_kernels import rank_columns

CLASSIFIERS = [bagkit.RandomForestClassifier, bagkit.ExtraTreesClassifier]
REGRESSORS = [bagkit.RandomForestRegressor, bagkit.ExtraTreesRegressor]
FORESTS = CLASSIFIERS + REGRESSORS


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1.7e9), (1e-9, 0), (1e-300, 0), (1e307, 0)])
@pytest.mark.parametrize("forest", FORESTS)
def test_the_scale_and_origin_of_x_change_nothing(forest, scale, shift, rng):
    X, X_test = rng.normal(size=(2, 300, 3)).round(3)
    y, X_test = (X[:, 0] + X[:, 1] > 0) * 1, X_test + 0.00025  # off the midpoints
    plain, moved = forest(10, random_state=0), forest(10, random_state=0)
    plain.fit(X, y), moved.fit(X * scale + shift, y)
    assert_array_equal(outputs(moved, X_test * scale + shift), outputs(plain, X_test))
    assert_array_equal(moved[0].predict(X_test * scale + shift), plain[0].predict(X_test))


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e8), (1e-9, 0), (1e-250, 0), (1e300, 0)])
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("forest", REGRESSORS)
def test_the_scale_and_origin_of_y_change_nothing(forest, criterion, scale, shift, rng):
    X = rng.normal(size=(300, 3))
    y = np.round((X[:, 0] + rng.normal(size=300)) * 2**16) / 2**16
    plain, moved = (forest(10, criterion=criterion, random_state=0) for _ in range(2))
    plain.fit(X, y), moved.fit(X, y * scale + shift)
    assert_allclose((moved.predict(X + 0.1) - shift) / scale, plain.predict(X + 0.1), atol=1e-6)
    assert_allclose(moved.feature_importances_, plain.feature_importances_, atol=1e-6)


def test_one_huge_target_does_not_blur_the_rest(rng):
    X, y = rng.normal(size=(200, 2)), rng.normal(size=200)
    y[0] = 1e30
    assert_array_equal(bagkit.RandomForestRegressor(1, bootstrap=False).fit(X, y).predict(X), y)


@pytest.mark.parametrize("forest", FORESTS)
def test_any_two_different_values_can_be_told_apart(forest):
    largest = np.finfo(float).max
    x = [-np.inf, -largest, -1, -5e-324, 0, 5e-324, 1, np.nextafter(1, 2), largest, np.inf, np.nan]
    X, y = np.array(x)[:, None], np.arange(len(x))
    model = forest(8, bootstrap=False, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert_array_equal(model.predict([[-0.0], [-np.nan]]), [4, 10])


def test_thresholds_send_float32_and_float64_the_same_way(rng):
    X = rng.normal(size=(200, 1)) * 100
    model = bagkit.RandomForestRegressor(1, random_state=0).fit(X, rng.normal(size=200))
    tree = model[0].tree_
    near = tree.threshold[tree.feature == 0, None]
    near = np.vstack([np.nextafter(near, -np.inf), near, np.nextafter(near, np.inf)])
    assert_array_equal(model.apply(near), model.apply(near.astype(np.float32)))


def test_a_missing_value_follows_the_heavier_side_if_none_was_seen():
    model = bagkit.RandomForestRegressor(1, bootstrap=False)
    for weights, expected in [([3, 1], 10), ([1, 3], 20)]:
        assert model.fit([[0], [1]], [10, 20], weights).predict([[np.nan]]) == expected


def wide_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        wide_indices,
        np.asfortranarray,
        read_only,
        lambda X: X.astype(np.float32),
        lambda X: X.astype(">f8"),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        np.ndarray.tolist,
    ],
)
@pytest.mark.parametrize("forest", FORESTS)
def test_the_layout_of_x_changes_nothing(forest, convert, rng):
    X = rng.integers(-9, 20, size=(700, 8)) * (rng.random((700, 8)) < np.linspace(0.02, 1, 8)) / 4
    y = rng.integers(3, size=700)
    X[rng.random(X.shape) < 0.02], X[3, 2] = np.nan, np.inf
    expected = forest(5, random_state=0, bootstrap=True, oob_score=True).fit(X[:500], y[:500])
    model = forest(5, random_state=0, bootstrap=True, oob_score=True).fit(convert(X[:500]), y[:500])
    assert_array_equal(outputs(model, convert(X)), outputs(expected, X))
    assert model.oob_score_ == expected.oob_score_


def test_a_sparse_matrix_too_large_to_be_dense(rng):
    rows, columns = np.repeat(np.arange(3000), 3), rng.integers(1, 1_000_000, 9000)
    columns[: 3 * 1000 : 3] = 0
    X = sparse.csr_array((np.ones(9000), (rows, columns)), shape=(3000, 1_000_000))
    y = np.arange(3000) < 1000
    model = bagkit.RandomForestClassifier(2, max_features=None, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("forest", FORESTS)
def test_threads_and_batches_change_no_bit(forest, rng):
    X, y = rng.normal(size=(9000, 4)), rng.integers(3, size=9000)
    one, two = (forest(12, max_depth=9, random_state=0, n_jobs=n).fit(X, y) for n in (1, 2))
    expected = outputs(one, X)
    assert_array_equal(outputs(two, X), expected)
    for size in (1, 3, 100, 600):
        assert_array_equal(outputs(two, X[-size:]), expected[-size:])


@pytest.mark.parametrize("forest", FORESTS)
def test_whole_weights_equal_repeats_where_no_rows_are_drawn(forest, rng):
    X, y, counts = (
        rng.normal(size=(200, 5)).round(1),
        rng.integers(3, size=200),
        rng.integers(4, size=200),
    )
    X[rng.random(X.shape) < 0.05] = np.nan
    weighted = forest(5, bootstrap=False, random_state=0).fit(X, y, counts)
    repeated = forest(5, bootstrap=False, random_state=0).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_array_equal(weighted.apply(X + 0.03), repeated.apply(X + 0.03))
    assert_allclose(outputs(weighted, X + 0.03), outputs(repeated, X + 0.03), rtol=1e-14)


@pytest.mark.parametrize("forest", FORESTS)
def test_weights_of_any_size(forest, rng):
    X, y = rng.normal(size=(100, 2)), rng.integers(3, size=100)
    model = forest(2, bootstrap=False, random_state=0).fit(
        X, y, 10.0 ** rng.uniform(-300, 300, 100)
    )
    assert np.isfinite(outputs(model, X)).all()
    assert np.isfinite(model.feature_importances_).all()


def test_small_bags_ranked_alone_give_the_same_trees(tmp_path, rng):
    X, y = rng.normal(size=(4000, 3)).round(2), rng.normal(size=4000)
    np.save(tmp_path / "X.npy", X)
    for forest in REGRESSORS:
        in_memory, on_disk = (
            forest(5, max_samples=200, random_state=0).fit(each, y)
            for each in (X, np.load(tmp_path / "X.npy", mmap_mode="r"))
        )
        assert_array_equal(on_disk.predict(X), in_memory.predict(X))


def test_a_tree_thousands_of_levels_deep():
    X, y = np.arange(6000.0)[:, None], np.arange(6000) % 2
    model = bagkit.RandomForestClassifier(1, bootstrap=False).fit(X, y)
    assert model[0].get_depth() == 5999
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("forest", CLASSIFIERS)
def test_a_thousand_classes(forest, rng):
    y = np.arange(3000) % 1000
    X = rng.normal(size=(1000, 4))[y] + rng.normal(size=(3000, 4)) / 1000
    model = forest(1, bootstrap=False, random_state=0).fit(X, y)
    assert_array_equal(model.predict_proba(X), np.eye(1000)[y])


@pytest.mark.parametrize("X", [[[1.0, 2.0]], np.ones((5, 2)), np.full((5, 2), np.nan)])
@pytest.mark.parametrize("forest", FORESTS)
def test_nothing_to_split_on(forest, X):
    y = [1, 1, 0, 1, 0][: len(X)]
    model = forest(3, bootstrap=False).fit(X, y)
    assert_allclose(outputs(model, [[0.0, np.nan]]).ravel()[-1], np.mean(y))
    assert_array_equal(model.feature_importances_, [0, 0])


def test_too_many_rows_are_refused_at_once():
    X = np.broadcast_to(0.0, (MAX_ROWS + 1, 1))
    with pytest.raises(ValueError, match="at most 536,870,912 rows"):
        bagkit.RandomForestRegressor().fit(X, X[:, 0])


@pytest.mark.parametrize("n_values", [3, 40, 3000])
def test_ranks_agree_with_numpy(n_values, rng):
    """Some values differ only in their last bits, which the first sort leaves out."""
    close = 1 + rng.integers(-5000, 5000, n_values) * 2.0**-52
    pool = np.r_[close, -close, rng.normal(size=n_values), 0.0, -0.0, np.inf, np.nan, -np.nan]
    X = np.column_stack([rng.choice(pool, (4000, 3)), np.full(4000, np.nan), rng.random(4000)])
    columns, ranks, values = rank_columns(X)
    expected = [np.unique(x[~np.isnan(x)]) for x in X.T]
    assert_array_equal(values, np.concatenate(expected))
    for x, column, found, distinct in zip(X.T, columns, ranks, expected, strict=True):
        assert_array_equal(found, np.where(np.isnan(x), 0, distinct.searchsorted(x) + 1))
        assert (
            column["n_listed"]
            == (found != column["common"]).sum()
            == 4000 - np.bincount(found).max()
        )


@pytest.mark.parametrize("forest", FORESTS)
def test_subtrees_grown_on_copies_are_the_same(forest, rng, monkeypatch):
    X = rng.normal(size=(6000, 5)) * (rng.random((6000, 5)) < [1, 1, 1, 1, 0.05])
    X[:, 0], y = rng.integers(5, size=6000), rng.integers(3, size=6000)
    settings = {"n_estimators": 2, "categorical_features": [0], "random_state": 0}
    expected = forest(**settings).fit(X, y)
    monkeypatch.setattr("bagkit._engine.nearby._FEWEST_SCATTERED_ROWS", 1000)
    monkeypatch.setattr("bagkit._engine.nearby._NEARBY_ONE_IN", 2)
    assert_array_equal(outputs(forest(**settings).fit(X, y), X), outputs(expected, X))
