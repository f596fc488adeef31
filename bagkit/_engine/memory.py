"""Bare pointers for kernels.

Indexing a pointer needs no test for negative indices, and a pointer is one word where an array is
seven. Under NUMBA_BOUNDSCHECK=1 arrays stay arrays, so that every access is checked.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed

from bagkit._engine.jit import inline, intrinsic

Pointer: TypeAlias = Any

#: Numba's `int` keeps the width and sign of an integer; this always gives 64 signed bits.
integer: Callable[[Any], int] = np.int64  # type: ignore[assignment]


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
        result = _raw_value(context, builder, value, args[0])
        return impl_ret_borrowed(context, builder, _raw_type(value), result)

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


def address_of(context: Any, builder: Any, kind: Any, source: Any, index: Any, span: int) -> Any:
    """Emit the address of `span` items. An array's are checked, where bounds are."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, source)
        for end in (index, builder.add(index, index.type(span - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
        source = array.data
    return builder.gep(source, [index])


def load_at_byte(context: Any, builder: Any, kind: Any, source: Any, index: Any, item: Any) -> Any:
    """Emit the load of an `item` that starts at any byte."""
    address = address_of(context, builder, kind, source, index, context.get_abi_sizeof(item))
    return builder.load(builder.bitcast(address, item.as_pointer()), align=1)


@intrinsic
def prefetch(_: Any, source: Any, index: Any) -> Any:
    """Start to fetch `source[index]` into the second-level cache."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = address_of(context, builder, source, args[0], args[1], 1)
        operands = [builder.bitcast(address, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 2, 1))]
        signature = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        hint = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(hint, operands)
        return context.get_dummy_value()

    return types.none(source, types.intp), build
