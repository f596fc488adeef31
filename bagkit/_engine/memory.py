"""Bare pointers for kernels.

Indexing a pointer needs no test for negative indices, and a pointer is one word where an array is
seven. Under NUMBA_BOUNDSCHECK=1 arrays stay arrays, so that every access is checked.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, types
from numba.extending import intrinsic

from bagkit._engine.jit import inline

Pointer: TypeAlias = Any


def _raw_type(kind: Any) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_raw_type(part) for part in kind], kind.instance_class)
    if isinstance(kind, types.Array) and not isinstance(kind.dtype, types.Record):
        assert (kind.ndim, kind.layout) == (1, "C")
        return kind if config.BOUNDSCHECK else types.CPointer(kind.dtype)
    return kind


def _raw_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if _raw_type(kind) == kind:
        return value
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    parts = [
        _raw_value(context, builder, part, builder.extract_value(value, i))
        for i, part in enumerate(kind)
    ]
    return context.make_tuple(builder, _raw_type(kind), parts)


@intrinsic
def raw(_: Any, value: Any) -> Any:
    """Turn a flat array of numbers, or each one in a named tuple, into a pointer."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _raw_value(context, builder, value, args[0])

    return _raw_type(value)(value), build


@intrinsic
def _advance(_: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.intp), lambda _, builder, __, a: builder.gep(a[0], [a[1]])


@inline
def _slice(array: Pointer, offset: int) -> Pointer:
    return array[offset:]


#: `at(pointer, offset)` points `offset` items further on.
at = _slice if config.BOUNDSCHECK else _advance


@intrinsic
def float_bits(_: Any, value: Any) -> Any:
    """Return the 64 bits of a float as an integer."""
    return types.int64(types.float64), lambda _, b, __, args: b.bitcast(args[0], ir.IntType(64))


@intrinsic
def bits_float(_: Any, bits: Any) -> Any:
    """Return the float that has these 64 bits."""
    return types.float64(types.int64), lambda _, b, __, args: b.bitcast(args[0], ir.DoubleType())
