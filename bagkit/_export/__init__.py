"""Hand a fitted forest to other libraries."""

from bagkit._export.onnx_model import to_onnx
from bagkit._export.sklearn_forest import to_sklearn

__all__ = ["to_onnx", "to_sklearn"]
