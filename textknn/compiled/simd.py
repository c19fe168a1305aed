"""Vector values for kernels: 64 floats or 16 doubles, which LLVM maps onto whatever the CPU has.

numba vectorises a loop over memory by itself, but cannot keep a row of sums in registers.
Loads and stores here check no bounds.
"""

import functools
from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

FLOATS = 64
DOUBLES = 16


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


_FLOATS = Vector(types.float32, FLOATS)
_DOUBLES = Vector(types.float64, DOUBLES)
_SUMS = Vector(types.uint16, FLOATS)  # those of the even lanes, then those of the odd ones


def _pointer(context: Any, builder: Any, signature: Any, args: Any, lanes: int) -> Any:
    """The address of `array[at]`, the first two arguments, as that of a vector."""
    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    vector = ir.VectorType(context.get_data_type(array.dtype), lanes)
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


def _spread(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if given == vector:
        return value
    lane = context.cast(builder, value, given, vector.dtype)
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, lane, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), vector.lanes)(None))


def _lanewise(vector: Vector, operands: tuple[Any, ...], emit: Any, result: Any = None) -> Any:
    """An intrinsic over vectors, where a scalar operand stands for itself in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair, vector) for pair in pairs))

    return (result or vector)(*operands), generate


@intrinsic
def floats(_: Any, value: Any) -> Any:
    return _lanewise(_FLOATS, (value,), lambda builder, spread: spread)


@intrinsic
def doubles(_: Any, value: Any) -> Any:
    return _lanewise(_DOUBLES, (value,), lambda builder, spread: spread)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """16 lanes from a float64 or uint64 array; floats from a float32 or uint8 one."""
    vector = Vector(array.dtype, DOUBLES) if array.dtype.bitwidth == 64 else _FLOATS

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_pointer(context, builder, signature, args, vector.lanes), align=1)
        if array.dtype == types.uint8:
            return builder.uitofp(value, context.get_value_type(vector))
        return value

    return vector(array, types.intp), generate


@intrinsic
def load_high(_: Any, array: Any, at: Any) -> Any:
    """Floats from the high 32 bits of int64s."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = ir.VectorType(ir.IntType(32), 2 * FLOATS).as_pointer()
        both = builder.load(
            builder.bitcast(_pointer(context, builder, signature, args, 1), halves), align=1
        )
        high = builder.shuffle_vector(both, both, _lanes(range(1, 2 * FLOATS, 2)))
        return builder.sitofp(high, context.get_value_type(_FLOATS))

    return _FLOATS(array, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Ask for the cache line of `array[at]`, which may lie out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_pointer(context, builder, signature, args, 1), cgutils.voidptr_t)
        hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # to read, soon, as data
        shape = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, *hints])

    return types.void(array, types.intp), generate


@intrinsic
def no_sums(_: Any) -> Any:
    return _SUMS(), lambda context, *_: context.get_value_type(_SUMS)(None)


def _lanes(order: Iterable[int]) -> Any:
    lanes = list(order)
    return ir.VectorType(ir.IntType(32), len(lanes))(lanes)


@intrinsic
def add_bytes(_: Any, array: Any, at: Any, weight: Any, sums: Any) -> Any:
    """Add `array[at + lane] * weight // 256` to 16-bit sums: half the work that floats take."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs, wide = (
            ir.VectorType(ir.IntType(16), FLOATS // 2),
            ir.VectorType(ir.IntType(32), FLOATS),
        )
        pointer = builder.bitcast(
            _pointer(context, builder, signature, args, 1), pairs.as_pointer()
        )
        both = builder.load(pointer, align=1)
        even, odd = (
            builder.shl(both, pairs([8] * pairs.count)),
            builder.and_(both, pairs([-256] * pairs.count)),
        )
        values = builder.shuffle_vector(even, odd, _lanes(range(FLOATS)))
        weights = _spread(context, builder, args[2], types.uint16, _SUMS)
        products = builder.mul(builder.zext(values, wide), builder.zext(weights, wide))
        return builder.add(
            args[3], builder.trunc(builder.lshr(products, wide([16] * FLOATS)), values.type)
        )

    return _SUMS(array, types.intp, types.uint16, _SUMS), generate


@intrinsic
def sums_as_floats(_: Any, sums: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = _lanes(lane // 2 + lane % 2 * FLOATS // 2 for lane in range(FLOATS))
        in_order = builder.shuffle_vector(args[0], args[0], order)
        return builder.uitofp(in_order, context.get_value_type(_FLOATS))

    return _FLOATS(_SUMS), generate


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature, args, value.lanes), align=1)

    return (types.void(array, types.intp, value), generate) if array.dtype == value.dtype else None


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    return _lanewise(left, (left, right), lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def multiply(_: Any, left: Any, right: Any) -> Any:
    return _lanewise(left, (left, right), lambda builder, a, b: builder.fmul(a, b))


def _fused(builder: Any, *values: Any) -> Any:
    kind = values[0].type
    name = f"llvm.fmuladd.v{kind.count}{kind.element.intrinsic_name}"
    shape = ir.FunctionType(kind, [kind] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, start: Any) -> Any:
    return _lanewise(left, (left, right, start), _fused)


@intrinsic
def multiply_subtract(_: Any, left: Any, right: Any, start: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, c: Any) -> Any:
        return _fused(builder, builder.fneg(a), b, c)

    return _lanewise(left, (left, right, start), emit)


def _chooser(comparison: str) -> Any:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    return _lanewise(left, (left, right), _chooser("<"))


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return _lanewise(left, (left, right), _chooser(">"))


def _fold(builder: Any, values: Any, combine: Any) -> Any:
    """Combine a vector's halves until one lane is left."""
    while half := values.type.count // 2:
        low, high = (
            builder.shuffle_vector(values, values, _lanes(range(first, first + half)))
            for first in (0, half)
        )
        values = combine(builder, low, high)
    return builder.extract_element(values, ir.IntType(32)(0))


def _reduced(vector: Vector, combine: Any) -> Any:
    return _lanewise(vector, (vector,), functools.partial(_fold, combine=combine), vector.dtype)


@intrinsic
def lowest(_: Any, values: Any) -> Any:
    return _reduced(values, _chooser("<"))


@intrinsic
def highest(_: Any, values: Any) -> Any:
    return _reduced(values, _chooser(">"))


@intrinsic
def total(_: Any, values: Any) -> Any:
    return _reduced(values, ir.IRBuilder.fadd)


@intrinsic
def at_least(_: Any, values: Any, level: Any) -> Any:
    """A uint64 with a bit set for each of the floats that reaches the level."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">=", a, b), ir.IntType(FLOATS))

    return _lanewise(_FLOATS, (values, level), emit, types.uint64)


@intrinsic
def count_beaten(_: Any, scores: Any, keys: Any, score: Any, key: Any, counts: Any) -> Any:
    """Add 1 in each lane that has a lower score, or the same score and a higher key."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rival = _spread(context, builder, args[2], score, scores)
        is_later = builder.icmp_unsigned(
            ">", args[1], _spread(context, builder, args[3], key, keys)
        )
        is_beaten = builder.or_(
            builder.fcmp_ordered("<", args[0], rival),
            builder.and_(builder.fcmp_ordered("==", args[0], rival), is_later),
        )
        return builder.select(
            is_beaten, builder.fadd(args[4], args[4].type([1.0] * DOUBLES)), args[4]
        )

    return counts(scores, keys, score, key, counts), generate


def _range_test(lanes: int) -> Any:
    def within(_: Any, array: Any, at: Any, low: Any, high: Any) -> Any:
        """A uint64 with a bit set for each unsigned item from low up to, but not with, high."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = builder.load(_pointer(context, builder, signature, args, lanes), align=1)
            first, last = (
                _spread(context, builder, limit, types.int64, Vector(array.dtype, lanes))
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
        values = builder.load(_pointer(context, builder, signature, args, factors.lanes), align=1)
        limit = _spread(context, builder, args[2], types.int64, Vector(types.uint32, factors.lanes))
        counts = builder.icmp_signed("<", _lanes(range(factors.lanes)), limit)
        wide = builder.zext(builder.select(counts, values, values.type(None)), args[3].type)
        return _fold(builder, builder.mul(wide, args[3]), ir.IRBuilder.add)

    return types.uint64(array, types.intp, types.int64, factors), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.uint64), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])
