"""Ask a real member about a few rows, and get the answers it would give in the whole batch.

A tree treats each row alone. How scikit-learn's brute-force search breaks a tie also depends on
the size of the batch and on the shape of the matrix product that the row is part of.
"""

from functools import cache

import joblib
import numpy as np
from scipy.sparse import issparse
from sklearn import get_config

from bagkit._members.base import Outputs
from bagkit._members.dense import distinct
from bagkit._members.neighbor_search import uses_brute_force
from bagkit._members.one_thread import libraries, one_openmp_thread
from bagkit._typing import Estimator, Floats, Ints, Table


def ask(member: Estimator, data: Table, batch: Ints, tied: Ints, outputs: Outputs) -> Floats:
    """Return the rows `tied`, in rising order, of the member's outputs for `data[batch]`."""
    if issparse(data):
        return _outputs(member, data[batch], outputs)[tied]
    if not uses_brute_force(member, member.n_samples_fit_, member.n_features_in_):
        rows = data[batch[tied]]
        first, places = distinct(rows)
        return _outputs(member, rows[first], outputs)[places]
    # Fill whole chunks, and leave the rows of the last, shorter one together.
    chunk = get_config()["pairwise_dist_chunk_size"]
    last = len(batch) - len(batch) % chunk
    early, late = tied[tied < last], tied[tied >= last]
    first, places = distinct(data[batch[early]])
    filled = np.resize(early[first], -(-len(first) // chunk) * chunk)
    asked = np.concatenate([filled, np.arange(last, len(batch) if len(late) else last)])
    places = np.concatenate([places, len(filled) + late - last])
    if not threads_for(len(batch), member.n_samples_fit_):
        return _outputs(member, data[batch[asked]], outputs)[places]
    with one_openmp_thread():
        return _outputs(member, data[batch[asked]], outputs)[places]


def threads_for(batch_size: int, bag_size: int) -> int:
    """Return the number of threads among which a brute-force search would deal a batch.

    Return 0 if the batch is so small that the training rows would be dealt instead.
    """
    chunk = get_config()["pairwise_dist_chunk_size"]
    if min(batch_size, bag_size) <= chunk:
        return 0
    limits = [library.num_threads for library in libraries("openmp").lib_controllers]
    threads: int = min(_physical_cores(), min(limits, default=1))
    return threads if batch_size > min(bag_size, 4 * chunk * threads) else 0


def _outputs(member: Estimator, rows: Table, layout: Outputs) -> Floats:
    """Predict with a member that was fitted on the codes of its classes."""
    outputs = np.zeros((rows.shape[0], layout.width))
    if layout.classes is None:
        outputs[:] = member.predict(rows).reshape(outputs.shape)
        return outputs
    shares, seen = member.predict_proba(rows), member.classes_
    if layout.n_targets == 1:
        shares, seen = [shares], [seen]
    for span, share, codes in zip(layout.spans(), shares, seen, strict=True):
        outputs[:, span.start + codes] = share
    return outputs


@cache
def _physical_cores() -> int:
    return int(joblib.cpu_count(only_physical_cores=True))
