"""SIMD values for kernels: 64 floats or 16 doubles, which LLVM maps onto the CPU's registers.

numba vectorises a loop over memory by itself, but cannot keep a row of sums in registers.
Loads and stores here check no bounds.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from textknn.engine.kernels import cpu
from textknn.engine.kernels.llvm import Vector, fold, lane_numbers, lanewise, pointer, spread

Lanes = Any  # How a kernel annotates a SIMD value, which has no Python type.

FLOATS = 64
DOUBLES = 16
SHORTS = 32
# AVX-512 has four times the register space of AVX2 or NEON. Without it, a loop that keeps many sums
# in registers must keep fewer or narrower ones, or they spill to memory.
HAS_AVX512 = "+avx512f" in cpu.FEATURES
NARROW_DOUBLES = DOUBLES if HAS_AVX512 else DOUBLES // 2

_FLOATS = Vector(types.float32, FLOATS)
_DOUBLES = Vector(types.float64, DOUBLES)
_SHORTS = Vector(types.int16, SHORTS)
_INTEGERS = Vector(types.int32, SHORTS // 2)
_SUMS = Vector(types.uint16, FLOATS)  # It holds the even lanes first, and then the odd ones.


@intrinsic
def floats(_: Any, value: Any) -> Any:
    return lanewise(_FLOATS, (value,), lambda builder, lanes: lanes)


@intrinsic
def doubles(_: Any, value: Any) -> Any:
    return lanewise(_DOUBLES, (value,), lambda builder, lanes: lanes)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """Load 16 lanes from a 64-bit array, or 64 floats from a float32 or uint8 array."""
    vector = Vector(array.dtype, DOUBLES) if array.dtype.bitwidth == 64 else _FLOATS

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(pointer(context, builder, signature, args, vector.lanes), align=1)
        if array.dtype == types.uint8:
            return builder.uitofp(value, context.get_value_type(vector))
        return value

    return vector(array, types.intp), generate


@intrinsic
def load_widened(_: Any, array: Any, at: Any) -> Any:
    """Load 16 doubles from a float32 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(pointer(context, builder, signature, args, DOUBLES), align=1)
        return builder.fpext(value, context.get_value_type(_DOUBLES))

    return _DOUBLES(array, types.intp), generate


@intrinsic
def load_high(_: Any, array: Any, at: Any) -> Any:
    """Floats from the high 32 bits of int64s."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = ir.VectorType(ir.IntType(32), 2 * FLOATS).as_pointer()
        both = builder.load(
            builder.bitcast(pointer(context, builder, signature, args, 1), halves), align=1
        )
        high = builder.shuffle_vector(both, both, lane_numbers(range(1, 2 * FLOATS, 2)))
        return builder.sitofp(high, context.get_value_type(_FLOATS))

    return _FLOATS(array, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Ask for the cache line of `array[at]`, which may lie out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(pointer(context, builder, signature, args, 1), cgutils.voidptr_t)
        hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # to read, soon, as data
        shape = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, *hints])

    return types.void(array, types.intp), generate


@intrinsic
def no_sums(_: Any) -> Any:
    return _SUMS(), lambda context, *_: context.get_value_type(_SUMS)(None)


@intrinsic
def add_bytes(_: Any, array: Any, at: Any, weight: Any, sums: Any) -> Any:
    """Add `array[at + lane] * weight // 256` to 16-bit sums: half the work of floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = ir.VectorType(ir.IntType(16), FLOATS // 2)
        wide = ir.VectorType(ir.IntType(32), FLOATS)
        both = builder.load(pointer(context, builder, signature, args, FLOATS), align=1)
        both = builder.bitcast(both, pairs)
        even = builder.shl(both, pairs([8] * pairs.count))
        odd = builder.and_(both, pairs([-256] * pairs.count))
        values = builder.shuffle_vector(even, odd, lane_numbers(range(FLOATS)))
        weights = spread(context, builder, args[2], types.uint16, _SUMS)
        products = builder.mul(builder.zext(values, wide), builder.zext(weights, wide))
        high = builder.lshr(products, wide([16] * FLOATS))
        return builder.add(args[3], builder.trunc(high, values.type))

    return _SUMS(array, types.intp, types.uint16, _SUMS), generate


@intrinsic
def sums_as_floats(_: Any, sums: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = lane_numbers(lane // 2 + lane % 2 * FLOATS // 2 for lane in range(FLOATS))
        in_order = builder.shuffle_vector(args[0], args[0], order)
        return builder.uitofp(in_order, context.get_value_type(_FLOATS))

    return _FLOATS(_SUMS), generate


def _loader(lanes: int) -> Any:
    def load_lanes(_: Any, array: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(pointer(context, builder, signature, args, lanes), align=1)

        return Vector(array.dtype, lanes)(array, types.intp), generate

    return intrinsic(load_lanes)


load_shorts, load_narrow = map(_loader, (SHORTS, NARROW_DOUBLES))


@intrinsic
def no_integers(_: Any) -> Any:
    return _INTEGERS(), lambda context, *_: context.get_value_type(_INTEGERS)(None)


@intrinsic
def add_products(_: Any, left: Any, right: Any, sums: Any) -> Any:
    """Multiply two vectors of int16, and add each adjacent pair of products to one 32-bit sum."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), SHORTS)
        products = builder.mul(builder.sext(args[0], wide), builder.sext(args[1], wide))
        even, odd = (
            builder.shuffle_vector(products, products, lane_numbers(range(first, SHORTS, 2)))
            for first in (0, 1)
        )
        return builder.add(args[2], builder.add(even, odd))

    return _INTEGERS(_SHORTS, _SHORTS, _INTEGERS), generate


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], pointer(context, builder, signature, args, value.lanes), align=1)

    return (types.void(array, types.intp, value), generate) if array.dtype == value.dtype else None


@intrinsic
def multiply(_: Any, left: Any, right: Any) -> Any:
    return lanewise(left, (left, right), lambda builder, a, b: builder.fmul(a, b))


def _fused(builder: Any, *values: Any) -> Any:
    kind = values[0].type
    name = f"llvm.fmuladd.v{kind.count}{kind.element.intrinsic_name}"
    shape = ir.FunctionType(kind, [kind] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, start: Any) -> Any:
    return lanewise(left, (left, right, start), _fused)


@intrinsic
def multiply_subtract(_: Any, left: Any, right: Any, start: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, c: Any) -> Any:
        return _fused(builder, builder.fneg(a), b, c)

    return lanewise(left, (left, right, start), emit)


def _chooser(comparison: str) -> Any:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    return lanewise(left, (left, right), _chooser("<"))


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return lanewise(left, (left, right), _chooser(">"))


def _reduced(vector: Vector, combine: Any) -> Any:
    return lanewise(vector, (vector,), functools.partial(fold, combine=combine), vector.dtype)


@intrinsic
def lowest(_: Any, values: Any) -> Any:
    return _reduced(values, _chooser("<"))


@intrinsic
def highest(_: Any, values: Any) -> Any:
    return _reduced(values, _chooser(">"))


@intrinsic
def total(_: Any, values: Any) -> Any:
    return _reduced(values, ir.IRBuilder.add if values == _INTEGERS else ir.IRBuilder.fadd)


@intrinsic
def at_least(_: Any, values: Any, limit: Any) -> Any:
    """A uint64 with a bit set for each of the floats that reaches the limit."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">=", a, b), ir.IntType(FLOATS))

    return lanewise(_FLOATS, (values, limit), emit, types.uint64)


def _range_test(lanes: int) -> Any:
    def within(_: Any, array: Any, at: Any, low: Any, high: Any) -> Any:
        """A uint64 with a bit set for each unsigned item from low up to, but not with, high."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = builder.load(pointer(context, builder, signature, args, lanes), align=1)
            first, last = (
                spread(context, builder, limit, types.int64, Vector(array.dtype, lanes))
                for limit in args[2:]
            )
            flags = builder.icmp_unsigned("<", builder.sub(values, first), builder.sub(last, first))
            return builder.zext(builder.bitcast(flags, ir.IntType(lanes)), ir.IntType(64))

        return types.uint64(array, types.intp, types.int64, types.int64), generate

    return intrinsic(within)


within_16, within_64 = _range_test(16), _range_test(64)


@intrinsic
def dot_first(_: Any, array: Any, at: Any, count: Any, factors: Any) -> Any:
    """The sum, modulo 2 ** 64, of up to 16 of an array's uint32s times the factors."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(pointer(context, builder, signature, args, factors.lanes), align=1)
        limit = spread(context, builder, args[2], types.int64, Vector(types.uint32, factors.lanes))
        counts = builder.icmp_signed("<", lane_numbers(range(factors.lanes)), limit)
        wide = builder.zext(builder.select(counts, values, values.type(None)), args[3].type)
        return fold(builder, builder.mul(wide, args[3]), ir.IRBuilder.add)

    return types.uint64(array, types.intp, types.int64, factors), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.uint64), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])
