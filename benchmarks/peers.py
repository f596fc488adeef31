"""Each library's forest behind one interface, with the same settings.

Peers get their data converted beforehand to the form they are quickest on: categories as codes,
gaps filled if they refuse them, their own float type and layout. bagkit gets it as it comes
and, if that is a frame, also converted.
"""

import logging
from collections.abc import Callable
from functools import cached_property
from logging.handlers import BufferingHandler
from typing import Any

import numpy as np
import pandas as pd
import sklearn.ensemble
from scipy import sparse

from benchmarks.data import Workload
from benchmarks.harness import Options


class Unsupported(Exception):
    """A library cannot grow this workload's forest. The message says why, in a word or two."""


class Contender:
    """One library on one workload. `predict` gives probabilities in classification."""

    grows_trees = True

    def __init__(self, work: Workload, options: Options) -> None:
        self.work, self.options = work, options
        self.X, self.X_test = self.prepare()
        self.y = work.train[1]
        self.model: Any = None

    def prepare(self) -> tuple[Any, Any]:
        """Return the training and test rows."""
        return self.work.train[0], self.work.test[0]

    def library(self) -> Any:
        import bagkit

        return bagkit

    def fit(self, n_trees: int) -> None:
        self.model = self.work.forest(self.library(), self.options, n_estimators=n_trees)
        self.model.fit(self.X, self.y, sample_weight=self.work.weights)

    def predict(self) -> np.ndarray:
        method = self.model.predict_proba if self.work.n_classes else self.model.predict
        return method(self.X_test)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """scikit-learn's parameters, with `max_features` as a count."""
        settings = self.work.forest(sklearn.ensemble, self.options).get_params()
        n_columns = self.work.X.shape[1]
        if not isinstance(settings["max_features"], int):
            settings["max_features"] = int(n_columns**0.5) if self.work.n_classes else n_columns
        return settings

    def dense(self, dtype: Any, order: Any, *, fill_gaps: bool = False) -> tuple[Any, Any]:
        X, n_train = self.work.numbers, self.work.n_train
        X = X.toarray() if sparse.issparse(X) else X
        if fill_gaps and np.isnan(X).any():
            X = np.where(np.isnan(X), np.nanmedian(X[:n_train], axis=0), X)
        return np.asarray(X[:n_train], dtype, order), np.asarray(X[n_train:], dtype, "C")


class OnArrays(Contender):
    """bagkit on a frame's numbers, converted beforehand as for its peers."""

    def prepare(self) -> tuple[Any, Any]:
        if not isinstance(self.work.X, pd.DataFrame):
            raise Unsupported("")
        return self.dense(np.float32, "C")


class Sklearn(Contender):
    def prepare(self) -> tuple[Any, Any]:
        if sparse.issparse(self.work.X):
            return self.work.train[0].tocsc(), self.work.test[0]
        return self.dense(np.float32, "F")

    def library(self) -> Any:
        return sklearn.ensemble


class Intelex(Contender):
    def prepare(self) -> tuple[Any, Any]:
        return self.dense(np.float32, "C", fill_gaps=True)

    def library(self) -> Any:
        import sklearnex.ensemble

        return sklearnex.ensemble

    def fit(self, n_trees: int) -> None:
        self._accelerated(super().fit, n_trees)

    def predict(self) -> np.ndarray:
        return self._accelerated(super().predict)

    def _accelerated(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Make a call, and confirm from intelex's log that it ran its own code."""
        self.library()
        logger, log = logging.getLogger("sklearnex"), BufferingHandler(1000)
        logger.handlers, logger.propagate = [log], False
        logger.setLevel(logging.INFO)
        result = call(*arguments)
        said = " ".join(record.getMessage() for record in log.buffer)
        if "accelerated" not in said or "fallback" in said:
            raise Unsupported("falls back")
        return result


class Ydf(Contender):
    """YDF always splits classes by entropy."""

    def prepare(self) -> tuple[Any, Any]:
        if self.work.extra_trees:
            raise Unsupported("no extra-trees")
        X, X_test = self.dense(np.float32, "F")
        train = {"x": X, "y": self.work.train[1]}
        if self.work.weights is not None:
            train["weight"] = self.work.weights
        return train, {"x": np.asfortranarray(X_test)}

    def fit(self, n_trees: int) -> None:
        import ydf

        ydf.verbose(0)
        depth = self.settings["max_depth"]
        self.model = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.CLASSIFICATION if self.work.n_classes else ydf.Task.REGRESSION,
            weights=None if self.work.weights is None else "weight",
            num_trees=n_trees,
            max_depth=-1 if depth is None else depth + 1,  # YDF counts the root
            min_examples=self.settings["min_samples_leaf"],
            num_candidate_attributes=self.settings["max_features"],
            winner_take_all=False,
            compute_oob_performances=False,
            num_threads=self.settings["n_jobs"],
        ).train(self.X)

    def predict(self) -> np.ndarray:
        return self.model.predict(self.X_test, num_threads=self.settings["n_jobs"])


class Biosphere(Contender):
    """biosphere only regresses, which on labels 0 and 1 makes the same splits as Gini."""

    def prepare(self) -> tuple[Any, Any]:
        lacks = {
            "no multiclass": self.work.n_classes > 2,
            "no extra-trees": self.work.extra_trees,
            "no weights": self.work.weights is not None,
            "no entropy": "criterion" in self.work.params,
        }
        if any(lacks.values()):
            raise Unsupported(max(lacks, key=lacks.get))
        return self.dense(np.float64, "F", fill_gaps=True)

    def fit(self, n_trees: int) -> None:
        import biosphere

        shared = ("max_depth", "max_features", "min_samples_leaf", "n_jobs")
        self.model = biosphere.RandomForest(n_trees, **{k: self.settings[k] for k in shared})
        self.model.fit(self.X, self.y.astype(np.float64))

    def predict(self) -> np.ndarray:
        return self.model.predict(self.X_test)


class OnnxRuntime(Sklearn):
    """Predicts with scikit-learn's trees."""

    grows_trees = False

    def prepare(self) -> tuple[Any, Any]:
        return super().prepare()[0], self.dense(np.float32, "C")[1]

    def fit(self, n_trees: int) -> None:
        super().fit(n_trees)
        self.model = onnx_session(self.model, self.settings["n_jobs"])

    def predict(self) -> np.ndarray:
        outputs = self.model.run(None, {"X": self.X_test})[0]
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def onnx_session(forest: Any, n_threads: int) -> Any:
    """Load a scikit-learn forest into ONNX Runtime.

    skl2onnx takes minutes over large forests and loses the side that missing values take. This
    graph stores no zero shares, and one share for two classes, so it asks less of the runtime.
    """
    import onnxruntime
    from onnx import TensorProto, helper

    node = helper.make_node("TreeEnsembleRegressor", ["X"], ["Y"], domain="ai.onnx.ml")
    columns: dict[str, list[np.ndarray]] = {}
    for i, member in enumerate(forest.estimators_):
        tree = member.tree_
        is_leaf = tree.children_left < 0
        values = tree.value[:, 0, 1:] if tree.value.shape[2] == 2 else tree.value[:, 0]
        leaves, targets = np.nonzero(values * is_leaf[:, None])
        for name, column in {
            "nodes_treeids": np.full(tree.node_count, i),
            "nodes_nodeids": np.arange(tree.node_count),
            "nodes_featureids": tree.feature.clip(0),
            "nodes_values": np.where(is_leaf, 0, tree.threshold),  # a leaf with no share gives this
            "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
            "nodes_truenodeids": tree.children_left.clip(0),
            "nodes_falsenodeids": tree.children_right.clip(0),
            "nodes_missing_value_tracks_true": tree.missing_go_to_left,
            "target_treeids": np.full(len(leaves), i),
            "target_nodeids": leaves,
            "target_ids": targets,
            "target_weights": values[leaves, targets] / len(forest.estimators_),
        }.items():
            columns.setdefault(name, []).append(column)
    node.attribute.append(helper.make_attribute("n_targets", values.shape[1]))
    for name, parts in columns.items():
        field = {"f": "floats", "S": "strings"}.get(parts[0].dtype.kind, "ints")
        node.attribute.add(name=name, type=field.upper(), **{field: np.concatenate(parts).tolist()})

    X = helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, forest.n_features_in_])
    Y = helper.make_tensor_value_info("Y", TensorProto.FLOAT, [None, values.shape[1]])
    model = helper.make_model(
        helper.make_graph([node], "forest", [X], [Y]),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)],
        ir_version=8,
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = n_threads
    # Threads that spin on after a call would slow whichever library is timed next.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), settings)


PEERS = {
    "sklearn": Sklearn,
    "intelex": Intelex,
    "ydf": Ydf,
    "biosphere": Biosphere,
    "onnxruntime": OnnxRuntime,
}
