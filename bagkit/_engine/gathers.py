"""Move lanes from and to scattered places in memory.

Plain loads beat the gather instruction on most processors, so that is what these emit.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from bagkit._engine.jit import intrinsic
from bagkit._engine.lanes import LanesType, as_lanes, lanes_address, vector_of
from bagkit._engine.layout import WIDTH
from bagkit._engine.memory import address_of, load_at_byte


def _each_lane(builder: Any, vector: Any) -> list[Any]:
    """Emit the lanes as 64-bit integers."""
    items = (builder.extract_element(vector, cgutils.int32_t(lane)) for lane in range(WIDTH))
    return [builder.sext(item, cgutils.intp_t) for item in items]


def _shuffle(builder: Any, a: Any, b: Any, indices: Iterable[int]) -> Any:
    order = list(indices)
    return builder.shuffle_vector(a, b, ir.VectorType(cgutils.int32_t, len(order))(order))


@intrinsic
def pick(_: Any, source: Any, places: Any) -> Any:
    """Return `source[places]`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        each = _each_lane(builder, args[1])
        addresses = [address_of(context, builder, source, args[0], place, 1) for place in each]
        return vector_of(builder, list(map(builder.load, addresses)))

    return LanesType(source.dtype)(source, places), build


@partial(intrinsic, prefer_literal=True)
def pick_field(_: Any, records: Any, places: Any, name: Any) -> Any:
    """Return `records[places][name]`, for a literal name. A boolean comes as a byte."""
    dtype, offset = records.dtype.fields[name.literal_value][:2]
    dtype = types.int8 if dtype == types.boolean else dtype

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        items, item = [], context.get_value_type(dtype)
        for place in _each_lane(builder, args[1]):
            record = address_of(context, builder, records, args[0], place, 1)
            items.append(builder.load(cgutils.get_record_member(builder, record, offset, item)))
        return vector_of(builder, items)

    return LanesType(dtype)(records, places, name), build


@intrinsic
def pick_pairs(_: Any, source: Any, places: Any) -> Any:
    """Return `source[2 * places]` and `source[2 * places + 1]`, for the cost of one."""
    kind = types.UniTuple(LanesType(source.dtype), 2)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pair, parts = ir.VectorType(context.get_value_type(source.dtype), 2), []
        for place in _each_lane(builder, args[1]):
            address = address_of(context, builder, source, args[0], builder.add(place, place), 2)
            parts.append(builder.load(builder.bitcast(address, pair.as_pointer()), align=1))
        while len(parts) > 2:
            neighbours = zip(parts[::2], parts[1::2], strict=True)
            parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in neighbours]
        halves = [_shuffle(builder, parts[0], parts[1], range(i, 2 * WIDTH, 2)) for i in range(2)]
        return context.make_tuple(builder, kind, halves)

    return kind(source, places), build


@intrinsic
def store_pairs(_: Any, target: Any, index: Any, a: Any, b: Any) -> Any:
    """Set the pairs from number `index` on, as `pick_pairs` reads them."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        order = [lane + half for lane in range(WIDTH) for half in (0, WIDTH)]
        for first in (0, WIDTH):
            start = builder.add(builder.add(args[1], args[1]), args[1].type(first))
            address = lanes_address(context, builder, target, (args[0], start))
            half = _shuffle(builder, args[2], args[3], order[first:][:WIDTH])
            builder.store(half, address, align=1)
        return context.get_dummy_value()

    return types.none(target, types.intp, a, b), build


def _reader(dtype: Any) -> Any:
    def read(_: Any, source: Any, places: Any, step: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            load = partial(load_at_byte, context, builder, source, args[0])
            starts = [builder.mul(place, args[2]) for place in _each_lane(builder, args[1])]
            return vector_of(builder, [load(s, context.get_value_type(dtype)) for s in starts])

        return LanesType(dtype)(source, places, types.intp), build

    return intrinsic(read)


#: `read(source, places, step)` returns the numbers that start at bytes `places * step`.
read_int32s, read_singles, read_doubles = map(_reader, (types.int32, types.float32, types.float64))


@intrinsic
def read_from_either(_: Any, mask: Any, a: Any, b: Any, starts: Any) -> Any:
    """Return the 32-bit integers that start at these bytes: of `a` in `mask`, else of `b`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        origins = []
        for kind, source, own in ((a, args[1], args[0]), (b, args[2], builder.not_(args[0]))):
            for start in _each_lane(builder, builder.select(own, args[3], args[3].type(None))):
                address_of(context, builder, kind, source, start, 4)  # only to check bounds
            first = address_of(context, builder, kind, source, cgutils.intp_t(0), 1)
            origin = builder.ptrtoint(first, cgutils.intp_t)
            origins.append(as_lanes(context, builder, origin, types.int64, types.int64))
        addresses = _each_lane(builder, builder.add(builder.select(args[0], *origins), args[3]))
        pointers = [builder.inttoptr(each, cgutils.int32_t.as_pointer()) for each in addresses]
        return vector_of(builder, [builder.load(pointer, align=1) for pointer in pointers])

    return LanesType(types.int32)(mask, a, b, starts), build


@intrinsic
def append(_: Any, target: Any, index: Any, integers: Any, mask: Any) -> Any:
    """Write the 32-bit lanes of `mask` to `target[index:]`, and return how many they are.

    Up to WIDTH items are overwritten.
    """

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, vector, chosen = lanes_address(context, builder, target, args), args[2], args[3]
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
