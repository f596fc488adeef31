"""A heap of nodes with the greatest gain on top, for growing best first."""

from bagkit._engine.jit import inline
from bagkit._engine.memory import Pointer
from bagkit._typing import Array


@inline
def push(heap: Pointer, size: int, index: int, records: Array) -> None:
    hole = size
    while hole and records[heap[(hole - 1) >> 1]].gain < records[index].gain:
        heap[hole] = heap[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heap[hole] = index


@inline
def pop(heap: Pointer, size_after: int, records: Array) -> int:
    """Take out the node with the greatest gain: sink the hole to the bottom, and refill it."""
    top, hole = heap[0], 0
    while 2 * hole + 2 <= size_after:
        child = 2 * hole + 1
        child += records[heap[child + 1]].gain > records[heap[child]].gain
        heap[hole], hole = heap[child], child
    if hole != size_after:
        push(heap, hole, heap[size_after], records)
    return top
