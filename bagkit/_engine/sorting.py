"""Sort each lane of a run of vectors by itself, without a branch that depends on the numbers.

Blocks of vectors are sorted in registers, and then merged in pairs. The steps within a block and
those between blocks are both Batcher's (1968) odd-even networks.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from bagkit._engine.jit import inline, intrinsic
from bagkit._engine.lanes import lanes_address, store
from bagkit._engine.layout import SMALL_NODE, WIDTH
from bagkit._engine.memory import Pointer

_VECTORS_PER_BLOCK = 8
_BLOCK = _VECTORS_PER_BLOCK * WIDTH
_LAST = np.iinfo(np.int32).max


def _merging(places: range) -> Iterator[tuple[int, int]]:
    """Yield the pairs to put in order, to merge the sorted halves of `places`."""
    if len(places) == 2:
        yield places[0], places[1]
    else:
        yield from _merging(places[::2])
        yield from _merging(places[1::2])
        yield from zip(places[1:-1:2], places[2::2], strict=True)


def _sorting(places: range) -> Iterator[tuple[int, int]]:
    """Yield the pairs to put in order, to sort `places`, whose number is a power of two."""
    if len(places) > 1:
        yield from _sorting(places[: len(places) // 2])
        yield from _sorting(places[len(places) // 2 :])
        yield from _merging(places)


def _network(pairs: list[tuple[int, int]]) -> Any:
    """Make `run(items, a, b)`, which puts each of these pairs of vectors in order, lane by lane.

    Vectors are numbered through the block at `items[a:]`, and on through that at `items[b:]`.
    """

    def run(_: Any, items: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            addresses = []
            for i in range(max(map(max, pairs)) + 1):
                block, vector = divmod(i, _VECTORS_PER_BLOCK)
                index = builder.add(args[1 + block], args[1].type(vector * WIDTH))
                addresses.append(lanes_address(context, builder, items, (args[0], index)))
            vectors = [builder.load(address, align=1) for address in addresses]
            for i, j in pairs:
                is_less = builder.icmp_signed("<", vectors[i], vectors[j])
                both = vectors[i], vectors[j]
                vectors[i] = builder.select(is_less, *both)
                vectors[j] = builder.select(is_less, *both[::-1])
            for vector, address in zip(vectors, addresses, strict=True):
                builder.store(vector, address, align=1)
            return context.get_dummy_value()

        return types.none(items, types.intp, types.intp), build

    return intrinsic(run)


_sort_block = _network(list(_sorting(range(_VECTORS_PER_BLOCK))))
_merge_blocks = _network(list(_merging(range(2 * _VECTORS_PER_BLOCK))))

# For each number of blocks, the pairs to merge: those of the largest network that it has.
_MOST_BLOCKS = SMALL_NODE // _VECTORS_PER_BLOCK
_ALL = np.array(list(_sorting(range(_MOST_BLOCKS))), np.uint8)
_EACH = [_ALL[_ALL[:, 1] < n_blocks].ravel() for n_blocks in range(_MOST_BLOCKS + 1)]
_PAIRS, _ENDS = np.concatenate(_EACH), np.cumsum([len(pairs) for pairs in _EACH])


@inline
def sort_lanes(items: Pointer, n: int) -> None:
    """Sort `n` 32-bit integers, at most SMALL_NODE to a lane. A block after them is overwritten."""
    for i in range(0, _BLOCK, WIDTH):
        store(items, n + i, _LAST)
    for i in range(0, n, _BLOCK):
        _sort_block(items, i, i)
    last = np.uint64((n - 1) // _BLOCK)
    for i in range(_ENDS[last], _ENDS[last + np.uint64(1)], 2):
        _merge_blocks(items, _PAIRS[np.uint64(i)] * _BLOCK, _PAIRS[np.uint64(i + 1)] * _BLOCK)
