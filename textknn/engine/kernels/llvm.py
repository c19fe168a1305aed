"""A numba type for LLVM's SIMD vectors, and helpers for writing intrinsics on it."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model


class Vector(types.Type):
    """The numba type of a SIMD value with a fixed number of lanes."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def pointer(context: Any, builder: Any, signature: Any, args: Any, lanes: int) -> Any:
    """The address of `array[at]`, the first two arguments, as that of a vector."""
    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    vector = ir.VectorType(context.get_data_type(array.dtype), lanes)
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


def spread(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """A value of the given type in every lane, unless it is such a vector already."""
    if given == vector:
        return value
    lane = context.cast(builder, value, given, vector.dtype)
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, lane, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), vector.lanes)(None))


def lanewise(vector: Vector, operands: tuple[Any, ...], emit: Any, result: Any = None) -> Any:
    """An intrinsic over vectors, where a scalar operand stands for itself in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(spread(context, builder, *pair, vector) for pair in pairs))

    return (result or vector)(*operands), generate


def lane_numbers(order: Iterable[int]) -> Any:
    lanes = list(order)
    return ir.VectorType(ir.IntType(32), len(lanes))(lanes)


def fold(builder: Any, values: Any, combine: Any) -> Any:
    """Combine a vector's halves until one lane is left."""
    while half := values.type.count // 2:
        low, high = (
            builder.shuffle_vector(values, values, lane_numbers(range(first, first + half)))
            for first in (0, half)
        )
        values = combine(builder, low, high)
    return builder.extract_element(values, ir.IntType(32)(0))
