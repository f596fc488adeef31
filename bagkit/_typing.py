"""Names for the types that recur in signatures."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

#: Rows as the caller holds them: an array, a sparse matrix, a frame or a list.
Container: TypeAlias = Any
#: Numbers in two dimensions: a NumPy array of any real dtype and layout, or a CSR or CSC matrix.
Table: TypeAlias = Any
#: A scikit-learn estimator.
Estimator: TypeAlias = Any
#: Saved state: strings, numbers, None and arrays, in dicts and lists.
State: TypeAlias = dict[str, Any]
