"""Notice when X and y have the same index in different orders, without gathering either.

Rows are matched by position, but Dask reorders them silently: `from_pandas` sorts by the index.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bagkit._typing import Container

_MODULUS = 2**64


class Digest(NamedTuple):
    n_rows: int
    labels: int  # the sum of the labels' hashes, which ignores their order
    places: int  # the sum of each hash times its position


def index_digest(block: Container) -> Digest | None:
    if not isinstance(block, pd.Series | pd.DataFrame):
        return None
    hashes = pd.util.hash_pandas_object(block.index).to_numpy()
    places = np.arange(len(hashes), dtype=np.uint64)
    return Digest(len(hashes), int(hashes.sum()), int(hashes @ places))


def check_same_order(of_x: list[Digest | None], of_other: list[Digest | None], name: str) -> None:
    """Raise if two indexes, given block by block, have the same labels in different orders."""
    x, other = _total(of_x), _total(of_other)
    if x and other and x[:2] == other[:2] and x.places != other.places:
        raise ValueError(
            f"X and {name} have the same index labels in different orders, and rows are matched "
            "by position (Dask's from_pandas sorts them by index). Take both from one Dask frame "
            f"or, if the positions do match, pass {name}.values."
        )


def _total(digests: list[Digest | None]) -> Digest | None:
    n_rows = labels = places = 0
    for digest in digests:
        if digest is None:
            return None
        places += digest.places + n_rows * digest.labels
        n_rows, labels = n_rows + digest.n_rows, labels + digest.labels
    return Digest(n_rows, labels % _MODULUS, places % _MODULUS)
