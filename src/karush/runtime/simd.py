"""SIMD vectors of floats for compiled code, which Numba does not have.

LLVM does not vectorise the kernel and solver loops well by itself, so they are written with this
type. A vector spans one or more of the CPU's registers, and each float in it is a lane. The
operators + - * /, `abs` and the functions below work lane by lane. A number may stand for a vector
in any argument but the first, and takes the vector's precision. `like` is any vector of the wanted
type.

Each `@intrinsic` runs while its caller is compiled. It is given the Numba types of the arguments,
and returns the call's signature and a function that generates its LLVM instructions.
"""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.numpy_support import as_dtype

from karush.runtime.arrays import Floats


def _cpu_features() -> list[str]:
    """Of the CPU that Numba compiles for."""
    features = numba.config.CPU_FEATURES
    return (codegen.get_host_cpu_features() if features is None else features).split(",")


CPU_FEATURES = _cpu_features()


def _register_file() -> tuple[int, int]:
    """Bytes in a vector register, and how many there are."""
    if "+avx512f" in CPU_FEATURES:
        return 64, 32
    if "+avx" in CPU_FEATURES:
        return 32, 16
    return 16, 32 if "+neon" in CPU_FEATURES else 16


REGISTER_BYTES, _REGISTER_COUNT = _register_file()

# A vector's width is a tuple with an item for each register, because Numba makes a tuple's length
# part of the compiled type.
#: Four accumulators of this width fill half of the registers, which leaves room for operands.
WIDE = (0,) * (_REGISTER_COUNT // 8)
#: The least that keeps a chain of dependent instructions from leaving the CPU idle.
QUADRUPLE = (0,) * 4
#: For a single accumulator: enough registers to hide an instruction's latency.
BROAD = (0,) * min(8, 256 // REGISTER_BYTES)
#: One register, for short rows, where a wide vector would be mostly padding.
NARROW = (0,)
#: A load that straddles two cache lines costs as much as two loads.
_CACHE_LINE_BYTES = 64

#: A vector, as compiled code sees it. Numba types it, and mypy cannot.
Vector: TypeAlias = Any
#: Generates a call's instructions from (context, builder, signature, argument values).
_Generator: TypeAlias = Callable[..., ir.Value | None]
#: What an intrinsic returns. None instead tells Numba that the argument types do not fit.
Definition: TypeAlias = tuple[Signature, _Generator]


def lane_count(dtype: np.dtype[np.generic], width: tuple[int, ...] = WIDE) -> int:
    return len(width) * REGISTER_BYTES // dtype.itemsize


def aligned(size: int, dtype: np.dtype[np.generic]) -> Floats:
    """An uninitialised array that starts on a cache line."""
    buffer = np.empty(size + _CACHE_LINE_BYTES // dtype.itemsize, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))  # `.ctypes` is far slower
    start = -address % _CACHE_LINE_BYTES // dtype.itemsize
    return buffer[start : start + size]


class VectorType(types.Type):
    """Numba's type for a vector."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype} x {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba to hold a vector as one LLVM vector value."""

    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffle(builder: ir.IRBuilder, value: ir.Value, order: Sequence[int]) -> ir.Value:
    """The vector whose lane k is lane `order[k]` of the value."""
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), list(order))
    return builder.shuffle_vector(value, value, indices)


def _vectors(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> list[ir.Value]:
    """The arguments of a call as vectors like the first, with numbers repeated in every lane."""
    like = signature.args[0]

    def repeated(value: ir.Value, kind: types.Number) -> ir.Value:
        number = context.cast(builder, value, kind, like.dtype)
        empty = ir.Constant(values[0].type, ir.Undefined)
        return shuffle(
            builder, builder.insert_element(empty, number, ir.IntType(32)(0)), [0] * like.lanes
        )

    pairs = zip(values, signature.args, strict=True)
    return [value if kind == like else repeated(value, kind) for value, kind in pairs]


def lanewise(emit: Callable[..., ir.Value]) -> _Generator:
    """A code generator that gives `emit` the builder and the arguments as vectors."""
    return lambda context, builder, signature, values: emit(
        builder, *_vectors(context, builder, signature, values)
    )


def _define_operator(function: Callable[..., object], instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: a if isinstance(a, VectorType) else None)
    generate = lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))
    for other in (VectorType, types.Number):
        lower_builtin(function, VectorType, other)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _bits(vector: ir.Value) -> int:
    return 32 if isinstance(vector.type.element, ir.FloatType) else 64


def _llvm_function(name: str, builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
    """Call one of LLVM's own functions, whose arguments and result have one type."""
    first = vectors[0]
    name = f"llvm.{name}.v{first.type.count}f{_bits(first)}"
    kind = ir.FunctionType(first.type, [first.type] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), vectors)


_fma = partial(_llvm_function, "fmuladd")
type_callable(abs)(lambda _: lambda a: a if isinstance(a, VectorType) else None)
lower_builtin(abs, VectorType)(lanewise(partial(_llvm_function, "fabs")))


def _if_greater(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return _if_greater(builder, a, b, a, b)


def _pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    kind: types.Array,
    array: ir.Value,
    offset: ir.Value,
    lanes: int,
) -> tuple[ir.Value, ir.VectorType]:
    """A pointer to the vector at a flat offset in a contiguous array, and the vector's type."""
    array = context.make_array(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        for edge in (offset, builder.add(offset, offset.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, edge, array.nitems)
    stored = context.get_value_type(VectorType(kind.dtype, lanes))
    return builder.bitcast(builder.gep(array.data, [offset]), stored.as_pointer()), stored


def _address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> tuple[ir.Value, ir.VectorType]:
    """`_pointer`, for the arguments (vector, array, offset) of a load or store."""
    like, kind, offset_kind = signature.args
    offset = context.cast(builder, values[2], offset_kind, types.intp)
    return _pointer(context, builder, kind, values[1], offset, like.lanes)


@intrinsic
def zeros(_: Context, array: types.Array, width: types.containers.UniTuple) -> Definition:
    """A vector of zeros of the array's dtype, as many registers wide as `width` is long."""
    vector = VectorType(array.dtype, len(width) * lane_count(as_dtype(array.dtype), NARROW))
    return vector(array, width), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def lanes(_: Context, like: VectorType) -> Definition:
    """The number of lanes, as a constant."""
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, like.lanes)


@intrinsic
def lane_numbers(_: Context, like: VectorType) -> Definition:
    """The vector 0, 1, 2, ..."""
    numbers = [float(lane) for lane in range(like.lanes)]
    return like(like), lanewise(lambda _, vector: ir.Constant(vector.type, numbers))


@intrinsic
def repeat(_: Context, like: VectorType, number: types.Number) -> Definition:
    """The number in every lane."""
    return like(like, number), lanewise(lambda _, like, repeated: repeated)


@intrinsic
def load(
    _: Context, like: VectorType, array: types.Array, offset: types.Integer
) -> Definition | None:
    """The vector at a flat offset in a contiguous array of its dtype."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        pointer, stored = _address(context, builder, signature, values)
        return builder.load(pointer, align=4, typ=stored)

    return (like(like, array, offset), generate) if array.dtype == like.dtype else None


@intrinsic
def store(
    _: Context, vector: VectorType, array: types.Array, offset: types.Integer
) -> Definition | None:
    """Write the vector at a flat offset in a contiguous array of its dtype."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        builder.store(values[0], _address(context, builder, signature, values)[0], align=4)

    return (types.none(vector, array, offset), generate) if array.dtype == vector.dtype else None


@intrinsic
def add_to(
    _: Context, vector: VectorType, array: types.Array, offset: types.Integer
) -> Definition | None:
    """Add the vector, of either precision, into a contiguous float64 array."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        pointer, stored = _address(context, builder, signature, values)
        widened = values[0] if _bits(values[0]) == 64 else builder.fpext(values[0], stored)
        total = builder.fadd(builder.load(pointer, align=4, typ=stored), widened)
        builder.store(total, pointer, align=4)

    return (types.none(vector, array, offset), generate) if array.dtype == types.float64 else None


def _transposed(builder: ir.IRBuilder, square: list[ir.Value]) -> list[ir.Value]:
    """Interleaving the two halves of a square matrix, log₂(side) times over, transposes it."""
    side = len(square)
    half, indices = side // 2, ir.VectorType(ir.IntType(32), side)
    orders = [[h + k // 2 + k % 2 * side for k in range(side)] for h in (0, half)]
    for _round in range(half.bit_length()):
        square = [
            builder.shuffle_vector(square[k], square[half + k], ir.Constant(indices, order))
            for k in range(half)
            for order in orders
        ]
    return square


@intrinsic
def transpose(
    _: Context,
    source: types.Array,
    rows: types.Array,
    column: types.Integer,
    target: types.Array,
    at: types.Integer,
    step: types.Integer,
) -> Definition:
    """Copy a square, one register to a side, from a contiguous matrix with its axes swapped.

    Column `column` + k of the first `rows` goes to the flat offset `at` + k·`step` of `target`.
    If there are too few rows, the last is repeated.
    """
    side = lane_count(as_dtype(source.dtype), NARROW)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]
    ) -> None:
        matrix, numbers, first, out, start, stride = values
        width = builder.extract_value(context.make_array(source)(context, builder, matrix).shape, 1)
        numbers = context.make_array(rows)(context, builder, numbers)
        last, square = builder.sub(numbers.nitems, width.type(1)), []
        for k in map(width.type, range(side)):
            place = builder.select(builder.icmp_signed("<", k, last), k, last)
            row = builder.load(builder.gep(numbers.data, [place]))
            offset = builder.add(builder.mul(row, width), first)
            pointer, stored = _pointer(context, builder, source, matrix, offset, side)
            square.append(builder.load(pointer, align=4, typ=stored))
        for k, vector in enumerate(_transposed(builder, square)):
            offset = builder.add(start, builder.mul(stride, stride.type(k)))
            builder.store(vector, _pointer(context, builder, target, out, offset, side)[0], align=4)

    return types.none(source, rows, types.intp, target, types.intp, types.intp), generate


@intrinsic
def fma(_: Context, a: VectorType, b: types.Type, c: types.Type) -> Definition:
    """a * b + c, in one instruction where the CPU has it."""
    return a(a, b, c), lanewise(_fma)


@intrinsic
def if_greater(
    _: Context, a: VectorType, b: types.Type, then: types.Type, otherwise: types.Type
) -> Definition:
    """`then` in the lanes where a > b, `otherwise` in the rest."""
    return a(a, b, then, otherwise), lanewise(_if_greater)


@intrinsic
def maximum(_: Context, a: VectorType, b: types.Type) -> Definition:
    """The larger of a and b in each lane."""
    return a(a, b), lanewise(_maximum)


@intrinsic
def largest(_: Context, vector: VectorType) -> Definition:
    """The largest lane."""

    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        while (half := value.type.count // 2) >= 1:
            low, high = (shuffle(builder, value, range(i, i + half)) for i in (0, half))
            value = _maximum(builder, low, high)
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), lanewise(emit)


def _exp2_polynomial(degree: int) -> list[float]:
    """Coefficients, highest first, of q with 2^r ≈ 1 + r·q(r) on [−½, ½]."""
    from scipy.special import exprel  # slow to import, and needed only while compiling

    ln2 = math.log(2)
    fit = np.polynomial.Chebyshev.interpolate(lambda r: ln2 * exprel(ln2 * r), degree, (-0.5, 0.5))
    return [float(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef[::-1]]


@intrinsic
def exp2_parts(_: Context, x: VectorType) -> Definition:
    """(power, fraction) with 2^x = power·(1 + fraction), for x up to about 100.

    The power is 2^round(x). It is 0 where the result is so small that later products could be
    subnormal, which is slow. The split gives both 2^x and 2^x − 1 to full precision.
    """
    single = x.dtype == types.float32
    mantissa, bias, floor, degree = (23, 127, -64.0, 4) if single else (52, 1023, -900.0, 9)

    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        def constant(number: float) -> ir.Constant:
            return ir.Constant(x.type, [number] * x.type.count)

        x = _maximum(builder, constant(floor), x)
        # Adding 1.5·2^mantissa rounds to an integer, left in the low bits with the bias added.
        rounder = constant(1.5 * 2.0**mantissa + bias)
        shifted = builder.fadd(x, rounder)
        rest = builder.fsub(x, builder.fsub(shifted, rounder))
        first, *others = _exp2_polynomial(degree)
        q = constant(first)
        for coefficient in others:
            q = _fma(builder, q, rest, constant(coefficient))
        integers = ir.VectorType(ir.IntType(_bits(x)), x.type.count)
        exponent = builder.shl(
            builder.bitcast(shifted, integers), ir.Constant(integers, [mantissa] * x.type.count)
        )
        power = builder.bitcast(exponent, x.type)
        power = _if_greater(builder, x, constant(floor), power, constant(0.0))
        return cgutils.pack_array(builder, [power, builder.fmul(q, rest)])

    return types.containers.UniTuple(x, 2)(x), lanewise(emit)
