import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from bagkit._data.names import align_columns, column_labels, column_names

pytestmark = pytest.mark.filterwarnings("error")
each_library = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
NAMES = np.array(["a", "b", "c"], dtype=object)


def cells(names):
    return {name: [1.0, 2.0] for name in names}


@each_library
def test_string_labels_are_names(make):
    X = make(cells("abc"))
    names = column_names(X)
    assert names.dtype == object
    assert names.tolist() == ["a", "b", "c"]
    assert align_columns(X, names, 3, "Model") is X


@pytest.mark.parametrize(
    "X", [np.ones((2, 3)), [[1, 2, 3]], sparse.eye(3), pd.DataFrame(np.ones((2, 3)))]
)
def test_other_input_has_no_names_and_is_counted(X):
    assert column_names(X) is None
    assert align_columns(X, None, 3, "Model") is X
    with pytest.raises(ValueError, match="X has 3 features, but Model is expecting 4 features"):
        align_columns(X, None, 4, "Model")


@each_library
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("ab", "now missing:\n- c\n"),
        ("abcd", "unseen at fit time:\n- d\n"),
        ("acb", "same order as they were in fit.\n- c stands where b was"),
    ],
)
def test_changed_columns_are_named(make, given, message):
    with pytest.raises(ValueError, match=message):
        align_columns(make(cells(given)), NAMES, 3, "Model")


def test_names_on_one_side_only_warn():
    with pytest.warns(UserWarning, match="X does not have valid feature names, but Model"):
        align_columns(np.ones((2, 3)), NAMES, 3, "Model")
    with pytest.warns(UserWarning, match="X has feature names, but Model"):
        align_columns(pd.DataFrame(cells("abc")), None, 3, "Model")


@pytest.mark.parametrize("labels", [[7, 3, 5], [("a", 1), ("a", 2), ("b", 1)], [0.5, 1.5, 2.5]])
def test_labels_that_are_not_names_must_keep_their_order(labels):
    X = pd.DataFrame(cells(labels))
    fitted = column_labels(X)
    assert align_columns(X, fitted, 3, "Model") is X
    assert align_columns(X.to_numpy(), fitted, 3, "Model").shape == (2, 3)
    with pytest.raises(ValueError, match="same order"):
        align_columns(X.iloc[:, ::-1], fitted, 3, "Model")


def test_shuffled_positions_warn_after_a_fit_on_an_array():
    with pytest.warns(UserWarning, match="by position"):
        align_columns(pd.DataFrame(cells([2, 0, 1])), None, 3, "Model")


@pytest.mark.parametrize("X", [np.ones(3), [1, 2, 3], pd.Series([1, 2, 3]), 1.0])
def test_one_dimension_is_refused_if_columns_were_counted(X):
    with pytest.raises(ValueError, match="Reshape your data"):
        align_columns(X, None, 3, "Model")
    assert align_columns(X, None, None, "Model") is X


def test_unusable_frames_are_refused():
    with pytest.raises(ValueError, match=r"duplicate column names: \['a'\]"):
        column_names(pd.DataFrame([[1, 2, 3]], columns=list("aba")))
    with pytest.raises(ValueError, match=r"duplicate column names: \['a'\]"):
        column_names(pa.table([[1], [2]], names=["a", "a"]))
    with pytest.raises(TypeError, match="all input features have string names"):
        column_names(pd.DataFrame(cells(["a", 1])))
    with pytest.raises(TypeError, match=r"lazy frame \(polars LazyFrame\).*collect"):
        column_names(pl.LazyFrame(cells("ab")))
    with pytest.raises(TypeError, match=r"lazy frame \(dask DataFrame\).*fit_partitions"):
        column_names(dd.from_pandas(pd.DataFrame(cells("ab"))))
