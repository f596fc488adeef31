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
from bagkit._engine.memory import address_of, load_at_byte

Lanes: TypeAlias = Any


class _LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        item = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(item, WIDTH))


def _indices(indices: Any) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), list(indices))


def _vector(builder: Any, items: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(items[0].type, WIDTH), ir.Undefined)
    for lane, item in enumerate(items):
        vector = builder.insert_element(vector, item, ir.IntType(32)(lane))
    return vector


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    if isinstance(kind, _LanesType):
        return value
    first = _vector(builder, [context.cast(builder, value, kind, dtype)])
    return builder.shuffle_vector(first, first, _indices([0] * WIDTH))


def _shared_dtype(*kinds: Any) -> Any:
    dtypes = {kind.dtype for kind in kinds if isinstance(kind, _LanesType)}
    return dtypes.pop() if len(dtypes) == 1 else None


def _define(operation: Any, on_integers: Any, on_floats: Any, result: Any = None) -> None:
    def typer(a: Any, b: Any) -> Any:
        dtype = _shared_dtype(a, b)
        return dtype and _LanesType(result or dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = _shared_dtype(*signature.args)
        pairs = zip(args, signature.args, strict=True)
        a, b = (_as_lanes(context, builder, value, kind, dtype) for value, kind in pairs)
        return (on_floats if isinstance(dtype, types.Float) else on_integers)(builder, a, b)

    type_callable(operation)(lambda _: typer)
    for other in (_LanesType, types.Number, types.Boolean):
        lower_builtin(operation, _LanesType, other)(build)
    lower_builtin(operation, types.Number, _LanesType)(build)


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


def _lanes_address(context: Any, builder: Any, kind: Any, args: Any) -> Any:
    address = address_of(context, builder, kind, args[0], args[1], WIDTH)
    return builder.bitcast(address, context.get_value_type(_LanesType(kind.dtype)).as_pointer())


@intrinsic
def load(_: Any, source: Any, index: Any) -> Any:
    """Return `source[index : index + WIDTH]`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_lanes_address(context, builder, source, args), align=1)

    return _LanesType(source.dtype)(source, types.intp), build


@intrinsic
def store(_: Any, target: Any, index: Any, value: Any) -> Any:
    """Set `target[index : index + WIDTH]` to lanes of its dtype, or to a number."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes = _as_lanes(context, builder, args[2], value, target.dtype)
        builder.store(lanes, _lanes_address(context, builder, target, args), align=1)
        return context.get_dummy_value()

    return types.none(target, types.intp, value), build


def _places(context: Any, builder: Any, kind: Any, places: Any, index: Any) -> list[Any]:
    first = address_of(context, builder, kind, places, index, WIDTH)
    loaded = (builder.load(builder.gep(first, [ir.IntType(32)(lane)])) for lane in range(WIDTH))
    return [context.cast(builder, place, kind.dtype, types.intp) for place in loaded]


@intrinsic
def pick_four_bytes(_: Any, source: Any, step: Any, places: Any, index: Any) -> Any:
    """Return the 32-bit integers that start at bytes `step * places[index : index + WIDTH]`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        starts = [builder.mul(p, args[1]) for p in _places(context, builder, places, *args[2:])]
        return _vector(
            builder,
            [load_at_byte(context, builder, source, args[0], s, ir.IntType(32)) for s in starts],
        )

    return _LanesType(types.int32)(source, types.intp, places, types.intp), build


@intrinsic
def pick(_: Any, source: Any, places: Any, index: Any) -> Any:
    """Return `source[places[index : index + WIDTH]]`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        # Plain loads beat the gather instruction on most processors.
        chosen = _places(context, builder, places, *args[1:])
        addresses = [address_of(context, builder, source, args[0], place, 1) for place in chosen]
        return _vector(builder, list(map(builder.load, addresses)))

    return _LanesType(source.dtype)(source, places, types.intp), build


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """Return lanes that all hold `number`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _as_lanes(context, builder, args[0], number, number)

    return _LanesType(number)(number), build


@intrinsic
def lane_numbers(_: Any) -> Any:
    """Return 0, 1, ..., WIDTH - 1."""
    return _LanesType(types.int32)(), lambda *_: _indices(range(WIDTH))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """Return `a` in the lanes of `mask`, and `b` in the others."""
    dtype = _shared_dtype(a, b)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        chosen = _as_lanes(context, builder, args[1], a, dtype)
        return builder.select(args[0], chosen, _as_lanes(context, builder, args[2], b, dtype))

    return _LanesType(dtype)(mask, a, b), build


def _conversion(instruction: str, dtype: Any) -> Any:
    result = _LanesType(dtype)

    def convert(_: Any, lanes: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return getattr(builder, instruction)(args[0], context.get_value_type(result))

        return result(lanes), build

    return intrinsic(convert)


widen = _conversion("sext", types.int64)
to_floats = _conversion("sitofp", types.float64)
to_integers = _conversion("fptosi", types.int64)
view_floats = _conversion("bitcast", types.float64)
view_integers = _conversion("bitcast", types.int64)


def _reduction(operation: Any) -> Any:
    def reduce(typing: Any, lanes: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            combine = context.get_function(operation, lanes(lanes, lanes))
            vector = args[0]
            for step in (4, 2, 1):
                swapped = _indices(lane ^ step for lane in range(WIDTH))
                vector = combine(builder, (vector, builder.shuffle_vector(vector, vector, swapped)))
            return builder.extract_element(vector, ir.IntType(32)(0))

        return lanes.dtype(lanes), build

    return intrinsic(reduce)


total = _reduction(operator.add)
largest = _reduction(maximum)
smallest = _reduction(minimum)


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    """Return whether any lane is set."""

    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), build


@intrinsic
def append(_: Any, target: Any, index: Any, integers: Any, mask: Any) -> Any:
    """Write the 32-bit lanes of `mask` to `target[index:]`, and return how many they are.

    Up to WIDTH items are overwritten.
    """

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, vector, chosen = _lanes_address(context, builder, target, args), args[2], args[3]
        if "+avx512vl" in context.codegen().magic_tuple()[2]:
            signature = ir.FunctionType(vector.type, [vector.type, vector.type, chosen.type])
            name = "llvm.x86.avx512.mask.compress.v8i32"
            compress = cgutils.get_or_insert_function(builder.module, signature, name)
            builder.store(builder.call(compress, [vector, vector, chosen]), address, align=1)
            count = builder.ctpop(builder.bitcast(chosen, ir.IntType(WIDTH)))
            return builder.zext(count, ir.IntType(64))
        first, count = builder.bitcast(address, ir.IntType(32).as_pointer()), ir.IntType(64)(0)
        for lane in map(ir.IntType(32), range(WIDTH)):
            builder.store(builder.extract_element(vector, lane), builder.gep(first, [count]))
            count = builder.add(
                count, builder.zext(builder.extract_element(chosen, lane), count.type)
            )
        return count

    return types.int64(target, types.intp, integers, mask), build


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
