"""Eight numbers at a time, for loops that are too short or irregular to vectorise by themselves.

Lanes take Python's arithmetic, bitwise and comparison operators, with each other or with a number.
LLVM maps them to whatever vector registers the processor has.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from bagkit._engine.jit import intrinsic
from bagkit._engine.layout import WIDTH
from bagkit._engine.memory import address_of

Lanes: TypeAlias = Any


class LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        item = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(item, WIDTH))


def _indices(indices: Any) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), list(indices))


def vector_of(builder: Any, items: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(items[0].type, WIDTH), ir.Undefined)
    for lane, item in enumerate(items):
        vector = builder.insert_element(vector, item, ir.IntType(32)(lane))
    return vector


def as_lanes(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    if isinstance(kind, LanesType):
        return value
    first = vector_of(builder, [context.cast(builder, value, kind, dtype)])
    return builder.shuffle_vector(first, first, _indices([0] * WIDTH))


def _shared_dtype(*kinds: Any) -> Any:
    dtypes = {kind.dtype for kind in kinds if isinstance(kind, LanesType)}
    return dtypes.pop() if len(dtypes) == 1 else None


def _define(operation: Any, on_integers: Any, on_floats: Any, result: Any = None) -> None:
    def typer(a: Any, b: Any) -> Any:
        dtype = _shared_dtype(a, b)
        return dtype and LanesType(result or dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = _shared_dtype(*signature.args)
        pairs = zip(args, signature.args, strict=True)
        a, b = (as_lanes(context, builder, value, kind, dtype) for value, kind in pairs)
        if on_integers is ir.IRBuilder.ashr and dtype == types.uint64:
            return builder.lshr(a, b)
        return (on_floats if isinstance(dtype, types.Float) else on_integers)(builder, a, b)

    type_callable(operation)(lambda _: typer)
    for other in (LanesType, types.Number, types.Boolean):
        lower_builtin(operation, LanesType, other)(build)
    lower_builtin(operation, types.Number, LanesType)(build)


def _fusing(name: str) -> Any:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparisons(symbol: str) -> tuple[Any, Any]:
    return (
        lambda builder, a, b: builder.icmp_signed(symbol, a, b),
        lambda builder, a, b: builder.fcmp_ordered(symbol, a, b),
    )


def _choosing(compare: Any) -> Any:
    return lambda builder, a, b: builder.select(compare(builder, a, b), a, b)


def maximum(a: Lanes, b: Lanes) -> Lanes:
    """Return the larger in each lane; `b` where `a` is NaN."""


def minimum(a: Lanes, b: Lanes) -> Lanes:
    """Return the smaller in each lane; `b` where `a` is NaN."""


for _name, _on_integers, _on_floats in [
    ("add", ir.IRBuilder.add, _fusing("fadd")),
    ("sub", ir.IRBuilder.sub, _fusing("fsub")),
    ("mul", ir.IRBuilder.mul, _fusing("fmul")),
    ("truediv", None, ir.IRBuilder.fdiv),
    ("and", ir.IRBuilder.and_, None),
    ("or", ir.IRBuilder.or_, None),
    ("lshift", ir.IRBuilder.shl, None),
    ("xor", ir.IRBuilder.xor, None),
    ("rshift", ir.IRBuilder.ashr, None),
]:
    _define(getattr(operator, f"__{_name}__"), _on_integers, _on_floats)
    _define(getattr(operator, f"__i{_name}__"), _on_integers, _on_floats)
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define(getattr(operator, _name), *_comparisons(_symbol), types.boolean)
_define(maximum, *map(_choosing, _comparisons(">")))
_define(minimum, *map(_choosing, _comparisons("<")))


def lanes_address(context: Any, builder: Any, kind: Any, args: Any) -> Any:
    address = address_of(context, builder, kind, args[0], args[1], WIDTH)
    return builder.bitcast(address, context.get_value_type(LanesType(kind.dtype)).as_pointer())


@intrinsic
def load(_: Any, source: Any, index: Any) -> Any:
    """Return `source[index : index + WIDTH]`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(lanes_address(context, builder, source, args), align=1)

    return LanesType(source.dtype)(source, types.intp), build


@intrinsic
def store(_: Any, target: Any, index: Any, value: Any) -> Any:
    """Set `target[index : index + WIDTH]` to lanes of its dtype, or to a number."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes = as_lanes(context, builder, args[2], value, target.dtype)
        builder.store(lanes, lanes_address(context, builder, target, args), align=1)
        return context.get_dummy_value()

    return types.none(target, types.intp, value), build


@intrinsic
def item(_: Any, lanes: Any, lane: Any) -> Any:
    """Return the number in one lane."""
    return lanes.dtype(lanes, types.intp), lambda _, builder, __, a: builder.extract_element(*a)


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """Return lanes that all hold `number`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return as_lanes(context, builder, args[0], number, number)

    return LanesType(number)(number), build


@intrinsic
def lane_numbers(_: Any) -> Any:
    """Return 0, 1, ..., WIDTH - 1."""
    return LanesType(types.int32)(), lambda *_: _indices(range(WIDTH))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """Return `a` in the lanes of `mask`, and `b` in the others."""
    dtype = _shared_dtype(a, b)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        chosen = as_lanes(context, builder, args[1], a, dtype)
        return builder.select(args[0], chosen, as_lanes(context, builder, args[2], b, dtype))

    return LanesType(dtype)(mask, a, b), build


def _conversion(instruction: str, dtype: Any) -> Any:
    result = LanesType(dtype)

    def convert(_: Any, lanes: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return getattr(builder, instruction)(args[0], context.get_value_type(result))

        return result(lanes), build

    return intrinsic(convert)


narrow = _conversion("trunc", types.int32)
to_single = _conversion("fptrunc", types.float32)
to_double = _conversion("fpext", types.float64)
widen_unsigned = _conversion("zext", types.int64)
widen = _conversion("sext", types.int64)
to_floats = _conversion("sitofp", types.float64)
to_integers = _conversion("fptosi", types.int64)
view_floats = _conversion("bitcast", types.float64)
view_integers = _conversion("bitcast", types.int64)


@intrinsic
def unsigned(_: Any, integers: Any) -> Any:
    """Return a 64-bit integer, or lanes of them, without a sign."""
    is_lanes = isinstance(integers, LanesType)
    signature = LanesType(types.uint64)(integers) if is_lanes else types.uint64(types.int64)
    return signature, lambda *arguments: arguments[-1][0]


def _reductions(operation: Any) -> tuple[Any, Any]:
    def everywhere(context: Any, builder: Any, lanes: Any, vector: Any) -> Any:
        combine = context.get_function(operation, lanes(lanes, lanes))
        for step in (4, 2, 1):
            swapped = _indices(lane ^ step for lane in range(WIDTH))
            vector = combine(builder, (vector, builder.shuffle_vector(vector, vector, swapped)))
        return vector

    def reduce(_: Any, lanes: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            vector = everywhere(context, builder, lanes, args[0])
            return builder.extract_element(vector, ir.IntType(32)(0))

        return lanes.dtype(lanes), build

    def pool(_: Any, lanes: Any, apart: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.select(args[1], args[0], everywhere(context, builder, lanes, args[0]))

        return lanes(lanes, types.boolean), build

    return intrinsic(reduce), intrinsic(pool)


# `total(lanes)` is a number. `pool_total(lanes, apart)` has it in every lane, unless `apart`.
total, pool_total = _reductions(operator.add)
largest, pool_largest = _reductions(maximum)
smallest, pool_smallest = _reductions(minimum)
_, pool_bits = _reductions(operator.or_)


@intrinsic
def count_bits(_: Any, integers: Any) -> Any:
    """Return the number of bits set in each 64-bit lane."""

    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        signature = ir.FunctionType(args[0].type, [args[0].type])
        name = f"llvm.ctpop.v{WIDTH}i64"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)

    return integers(integers), build


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    """Return whether any lane is set."""

    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), build


@intrinsic
def running_sum(_: Any, integers: Any) -> Any:
    """Return the sum of each lane and those before it."""

    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        vector, zeros = args[0], ir.Constant(args[0].type, None)
        for step in (1, 2, 4):
            earlier = _indices(range(WIDTH - step, 2 * WIDTH - step))
            vector = builder.add(vector, builder.shuffle_vector(zeros, vector, earlier))
        return vector

    return integers(integers), build


@intrinsic
def spread_last(_: Any, lanes: Any) -> Any:
    """Return lanes that all hold the last one's number."""
    last = _indices([WIDTH - 1] * WIDTH)
    return lanes(lanes), lambda _, builder, __, a: builder.shuffle_vector(a[0], a[0], last)
