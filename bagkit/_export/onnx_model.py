"""A forest as an ONNX graph."""

import json
from importlib.util import find_spec
from typing import Any

import numpy as np

from bagkit._engine.trees import runs
from bagkit._ensemble.combine import Combiner
from bagkit._export.exportable import exportable
from bagkit._members.base import Outputs
from bagkit._members.trees import TreeMembers
from bagkit._typing import Array, Estimator, Floats

# The oldest versions with float64 thresholds, so that the most runtimes can load the model.
_IR_VERSION, _OPSETS = 8, {"": 15, "ai.onnx.ml": 3}
_MOST_BYTES = 2**31  # in a protobuf message
_BYTES_PER_NODE, _BYTES_PER_VALUE = 42, 18
_VALUES_PER_RUN = 2**20


def to_onnx(forest: Estimator) -> Any:
    """Return an ONNX model with the same predictions, missing values included.

    Its input, ``X``, is a float64 matrix with the training columns in their order and NaN for
    missing values. A regressor's output is ``prediction``. A classifier's are ``label`` and
    ``probabilities``, or for several targets ``probabilities_0``, ``probabilities_1`` and so on.
    Rows reach the same leaves as in the forest; ONNX rounds their sum to seven digits.

    Parameters
    ----------
    forest : estimator
        A fitted random forest or extra-trees model from bagkit.

    Returns
    -------
    onnx.ModelProto
        For `onnx.save`, or through `SerializeToString` for ONNX Runtime.

    Raises
    ------
    ValueError
        If the predictions would differ: for columns of categories, dates or durations, a median or
        mode, or calibration. Also if the model would exceed ONNX's limit of 2 GB.
    """
    members, combiner = exportable(forest, "ONNX")
    if find_spec("onnx") is None:
        raise ImportError("to_onnx needs the onnx package. Install it with `pip install onnx`.")
    layout, graph = members.outputs, _Graph(members.schema.n_columns)
    n_nodes = len(members.trees.links)
    n_values = max(n_nodes // 2, len(members.trees.shares))
    if n_nodes * _BYTES_PER_NODE + n_values * _BYTES_PER_VALUE > _MOST_BYTES:
        raise ValueError(
            f"Cannot export this forest to ONNX: its {n_nodes:,} nodes would exceed the format's "
            "limit of 2 GB. Refit it with fewer trees or a larger min_samples_leaf."
        )

    mean = _add_trees(graph, members, combiner)
    if layout.classes is None:
        _add_output(graph, mean, "prediction", np.dtype(np.float64), layout.n_targets)
    else:
        _add_classes(graph, mean, layout)
    return graph.model(type(forest).__name__, members.schema.names)


class _Graph:
    """An ONNX graph under construction. Values go by name; an array stands for a constant."""

    def __init__(self, n_columns: int) -> None:
        import onnx

        self.onnx, self.helper = onnx, onnx.helper
        self._model = onnx.helper.make_model(
            onnx.GraphProto(),
            ir_version=_IR_VERSION,
            opset_imports=[onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            producer_name="bagkit",
        )
        self._graph = self._model.graph
        self._graph.input.append(self._describe("X", np.dtype(np.float64), [n_columns]))

    def add(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add an operation and return the name of its result."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(self.helper.make_node(operator, names, [result], **attributes))
        return result

    def attach(self, name: str, array: Array) -> None:
        """Give the last operation a long attribute, without `make_node`'s check of each item."""
        attribute = self._graph.node[-1].attribute.add(name=name)
        if array.dtype.kind == "f":
            attribute.type = attribute.TENSOR
            attribute.t.CopyFrom(self.onnx.numpy_helper.from_array(array))
        elif array.dtype.kind == "O":
            attribute.type = attribute.STRINGS
            attribute.strings.extend(array.tolist())
        else:
            attribute.type = attribute.INTS
            attribute.ints.extend(array.tolist())

    def output(self, value: str, name: str, dtype: np.dtype[Any], row_shape: list[int]) -> None:
        self._graph.node.append(self.helper.make_node("Identity", [value], [name]))
        self._graph.output.append(self._describe(name, dtype, row_shape))

    def model(self, name: str, column_names: tuple[str, ...] | None) -> Any:
        self._graph.name = name
        if column_names is not None:
            self.helper.set_model_props(self._model, {"feature_names": json.dumps(column_names)})
        return self._model

    def _constant(self, array: Array) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def _describe(self, name: str, dtype: np.dtype[Any], row_shape: list[int]) -> Any:
        kind = self.helper.np_dtype_to_tensor_dtype(dtype)
        return self.helper.make_tensor_value_info(name, kind, ["n_rows", *row_shape])


def _add_trees(graph: _Graph, members: TreeMembers, combiner: Combiner) -> str:
    """Add the trees' weighted mean, (n_rows, width)."""
    width = members.outputs.width
    pieces = [
        _attributes(members.take(first, stop), first, hard=combiner.rule == "hard")
        for first, stop in runs(members.trees, _VALUES_PER_RUN // width + 1)
    ]
    arrays = {name: np.concatenate([each.pop(name) for each in pieces]) for name in [*pieces[0]]}
    values, targets = arrays.pop("values"), arrays["target_ids"]

    # The operator returns float32, so a target's offset and scale are applied outside it.
    offsets, scales = np.zeros(width), np.ones(width)
    if members.outputs.classes is None:
        per_leaf = values.reshape(-1, width)
        offsets = np.clip(0.0, per_leaf.min(axis=0), per_leaf.max(axis=0))
        scales = np.ldexp(0.5, np.frexp(np.abs(per_leaf - offsets).max(axis=0))[1])
    say = combiner.say[arrays["target_treeids"]]
    arrays["target_weights_as_tensor"] = (values - offsets[targets]) / scales[targets] * say

    total = graph.add("TreeEnsembleRegressor", "X", domain="ai.onnx.ml", n_targets=width)
    for name, array in arrays.items():
        graph.attach(name, array)
    total = graph.add("Cast", total, to=graph.onnx.TensorProto.DOUBLE)
    mean = graph.add("Div", total, np.array(combiner.total_say))
    if members.outputs.classes is not None:
        return graph.add("Min", mean, np.ones(1))  # rounding must not lift a share above 1
    return graph.add("Add", graph.add("Mul", mean, scales), offsets)


def _attributes(members: TreeMembers, first: int, *, hard: bool) -> dict[str, Array]:
    """Return the operator's lists for the trees numbered from `first`, and the leaves' values."""
    nodes, starts = members.nodes(), members.node_starts
    owners = np.repeat(np.arange(len(members)), np.diff(starts))
    numbers, is_split = np.arange(starts[-1]) - starts[owners], nodes.left > 0
    left, leaves = nodes.left - starts[owners], np.flatnonzero(~is_split)
    values: Floats = members.outputs.votes(nodes.values[leaves]) if hard else nodes.values[leaves]
    holders, targets = np.nonzero((values != 0) | (members.outputs.classes is None))
    return {
        "nodes_treeids": owners + first,
        "nodes_nodeids": numbers,
        "nodes_modes": np.array([b"LEAF", b"BRANCH_LEQ"], object)[is_split.astype(np.intp)],
        "nodes_featureids": nodes.columns * is_split,
        "nodes_values_as_tensor": np.where(is_split, nodes.thresholds, 0.0),
        "nodes_missing_value_tracks_true": nodes.missing_left.astype(np.int8),
        "nodes_truenodeids": left * is_split,
        "nodes_falsenodeids": (left + 1) * is_split,
        "target_treeids": owners[leaves[holders]] + first,
        "target_nodeids": numbers[leaves[holders]],
        "target_ids": targets,
        "values": values[holders, targets],
    }


def _add_classes(graph: _Graph, shares: str, layout: Outputs) -> None:
    labels, places, per_target = _labels(layout), [], []
    for span in layout.spans():
        start, stop = np.array([span.start], np.int64), np.array([span.stop], np.int64)
        per_target.append(graph.add("Slice", shares, start, stop, np.ones(1, np.int64)))
        places.append(graph.add("Add", graph.add("ArgMax", per_target[-1], axis=1), start))
    chosen = graph.add("Gather", labels, graph.add("Concat", *places, axis=1))
    _add_output(graph, chosen, "label", labels.dtype, layout.n_targets)
    for target, (value, span) in enumerate(zip(per_target, layout.spans(), strict=True)):
        name = "probabilities" if layout.n_targets == 1 else f"probabilities_{target}"
        graph.output(value, name, np.dtype(np.float64), [span.stop - span.start])


def _add_output(graph: _Graph, value: str, name: str, dtype: np.dtype[Any], n_targets: int) -> None:
    """Add an output with the shape that `predict` has."""
    if n_targets == 1:
        value = graph.add("Squeeze", value, np.ones(1, np.int64))
    graph.output(value, name, dtype, [] if n_targets == 1 else [n_targets])


def _labels(layout: Outputs) -> Array:
    """Return all targets' classes, side by side, in a type that ONNX has."""
    labels = np.concatenate(layout.classes or ())
    kinds = {isinstance(label, str) for label in labels}
    if kinds == {True}:
        return labels.astype(object)
    labels = np.array(labels.tolist()) if labels.dtype == object else labels
    if labels.dtype.kind not in "biuf":
        raise ValueError(
            "Cannot export this forest to ONNX, whose labels are all numbers or all text: its "
            f"classes are such as {labels[0]!r}. Convert y to one of those, and refit."
        )
    return labels
