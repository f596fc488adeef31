"""Random streams that depend only on a seed and a member's place."""

import struct
import threading
from enum import IntEnum
from hashlib import blake2b
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from bagkit._typing import Ints


class Stream(IntEnum):
    """Each use has its own stream, so that changing one leaves the others as they were."""

    ROWS = 0
    COLUMNS = 1
    CLASS_STEP = 2
    MEMBER = 3
    REPEATS = 4


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.rng = np.random.Generator(np.random.PCG64(0))


_per_thread = _PerThread()


def read_seed(random_state: Any) -> int:
    """Return the seed of a whole ensemble."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def _hash(seed: int, member: int, stream: Stream) -> int:
    digest = blake2b(struct.pack("<3Q", seed, member, stream), digest_size=16).digest()
    return int.from_bytes(digest, "little")


def member_seed(seed: int, member: int) -> int:
    return _hash(seed, member, Stream.MEMBER) % (2**31 - 1)


def generator(seed: int, member: int, stream: Stream) -> np.random.Generator:
    """Return this thread's generator, set to the start of a stream until the next call.

    Making a new generator would take longer than drawing a small bag.
    """
    rng = _per_thread.rng
    rng.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": _hash(seed, member, stream), "inc": 0x5851F42D4C957F2D14057B7EF767814F},
        "has_uint32": 0,
        "uinteger": 0,
    }
    return rng


def pick(n: int, size: int, replace: bool, rng: np.random.Generator) -> Ints:
    """Draw `size` numbers below `n`, in time that depends on `size` alone."""
    if not replace:
        return rng.choice(n, size, replace=False)
    uniform = rng.random(size)  # quicker than `integers` for a small bag
    uniform *= n
    whole = uniform.view(np.int64)
    whole[:] = uniform  # in place, since fresh memory costs more than the numbers
    return whole
