"""A vector of floats for compiled code, which Numba does not have.

A vector spans one or more of the host's registers; LLVM splits it. The operators + - * / and
the functions below work lane by lane. A number may stand for a vector in any but the first
place, and takes the vector's precision. `like` is any vector of the wanted type.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _register_file() -> tuple[int, int]:
    """Bytes in a vector register of the CPU that Numba compiles for, and how many there are."""
    features = numba.config.CPU_FEATURES
    features = (codegen.get_host_cpu_features() if features is None else features).split(",")
    if "+avx512f" in features:
        return 64, 32
    if "+avx" in features:
        return 32, 16
    return 16, 32 if "+neon" in features else 16


REGISTER_BYTES, _REGISTER_COUNT = _register_file()

# A width is a tuple with an item for each register, so that it is part of a compiled type.
# Four wide accumulators fill half of the register file.
WIDE = (0,) * (_REGISTER_COUNT // 8)
NARROW = (0,)

#: A vector, as compiled code sees it. Numba types it, and mypy cannot.
Vector: TypeAlias = Any


def lane_count(dtype: np.dtype[Any], width: tuple[int, ...] = WIDE) -> int:
    return len(width) * REGISTER_BYTES // dtype.itemsize


def aligned(size: int, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """An uninitialised array that starts on a cache line: a split load costs two."""
    buffer = np.empty(size + 16, dtype)
    start = -buffer.ctypes.data % 64 // dtype.itemsize
    return buffer[start : start + size]


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype} x {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, value: Any, order: Any) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), list(order))
    return builder.shuffle_vector(value, value, indices)


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments of a call as vectors like the first, with numbers repeated in every lane."""
    like = signature.args[0]

    def repeated(value: Any, kind: Any) -> Any:
        number = context.cast(builder, value, kind, like.dtype)
        empty = ir.Constant(values[0].type, ir.Undefined)
        return _shuffle(
            builder, builder.insert_element(empty, number, ir.IntType(32)(0)), [0] * like.lanes
        )

    pairs = zip(values, signature.args, strict=True)
    return [value if kind == like else repeated(value, kind) for value, kind in pairs]


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that gives `emit` the builder and the arguments as vectors."""
    return lambda context, builder, signature, values: emit(
        builder, *_vectors(context, builder, signature, values)
    )


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: a if isinstance(a, VectorType) else None)
    generate = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))
    for other in (VectorType, types.Number):
        lower_builtin(function, VectorType, other)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _bits(vector: Any) -> int:
    return 32 if isinstance(vector.type.element, ir.FloatType) else 64


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    name = f"llvm.fmuladd.v{a.type.count}f{_bits(a)}"
    kind = ir.FunctionType(a.type, [a.type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [a, b, c])


def _if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _if_greater(builder, a, b, a, b)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    """A pointer to the vector at a flat offset in a contiguous array, and the vector's type."""
    array = context.make_array(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        for edge in (offset, builder.add(offset, offset.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, edge, array.nitems)
    stored = context.get_value_type(VectorType(kind.dtype, lanes))
    return builder.bitcast(builder.gep(array.data, [offset]), stored.as_pointer()), stored


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The same, for the arguments (vector, array, offset) of a load or store."""
    like, kind, offset_kind = signature.args
    offset = context.cast(builder, values[2], offset_kind, types.intp)
    return _pointer(context, builder, kind, values[1], offset, like.lanes)


@intrinsic
def zeros(_: Any, array: Any, width: Any) -> Any:
    """A vector of zeros of the array's dtype, as many registers wide as `width` is long."""
    vector = VectorType(array.dtype, len(width) * REGISTER_BYTES * 8 // array.dtype.bitwidth)
    return vector(array, width), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def lanes(_: Any, like: Any) -> Any:
    """The number of lanes, as a constant."""
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, like.lanes)


@intrinsic
def lane_numbers(_: Any, like: Any) -> Any:
    """The vector 0, 1, 2, ..."""
    numbers = [float(lane) for lane in range(like.lanes)]
    return like(like), _lanewise(lambda _, vector: ir.Constant(vector.type, numbers))


@intrinsic
def repeat(_: Any, like: Any, number: Any) -> Any:
    """The number in every lane."""
    return like(like, number), _lanewise(lambda _, like, repeated: repeated)


@intrinsic
def load(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """The vector at a flat offset in a contiguous array of its dtype."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, stored = _address(context, builder, signature, values)
        return builder.load(pointer, align=4, typ=stored)

    return (like(like, array, offset), generate) if array.dtype == like.dtype else None


@intrinsic
def store(_: Any, vector: Any, array: Any, offset: Any) -> Any:
    """Write the vector at a flat offset in a contiguous array of its dtype."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[0], _address(context, builder, signature, values)[0], align=4)

    return (types.none(vector, array, offset), generate) if array.dtype == vector.dtype else None


@intrinsic
def add_to(_: Any, vector: Any, array: Any, offset: Any) -> Any:
    """Add the vector, of either precision, into a contiguous float64 array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, stored = _address(context, builder, signature, values)
        widened = values[0] if _bits(values[0]) == 64 else builder.fpext(values[0], stored)
        total = builder.fadd(builder.load(pointer, align=4, typ=stored), widened)
        builder.store(total, pointer, align=4)

    return (types.none(vector, array, offset), generate) if array.dtype == types.float64 else None


@intrinsic
def transpose(_: Any, source: Any, rows: Any, column: Any, target: Any, at: Any, step: Any) -> Any:
    """Copy a square, one register to a side, from a contiguous matrix with its axes swapped.

    Column `column` + k of the first `rows` goes to the flat offset `at` + k·`step` of `target`.
    If there are too few rows, the last is repeated.
    """
    side = REGISTER_BYTES * 8 // source.dtype.bitwidth

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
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
        # Interleaving the two halves of the square, log₂(side) times over, transposes it.
        half, indices = side // 2, ir.VectorType(ir.IntType(32), side)
        orders = [[h + k // 2 + k % 2 * side for k in range(side)] for h in (0, half)]
        for _round in range(half.bit_length()):
            square = [
                builder.shuffle_vector(square[k], square[half + k], ir.Constant(indices, order))
                for k in range(half)
                for order in orders
            ]
        for k, vector in enumerate(square):
            offset = builder.add(start, builder.mul(stride, stride.type(k)))
            builder.store(vector, _pointer(context, builder, target, out, offset, side)[0], align=4)

    return types.none(source, rows, types.intp, target, types.intp, types.intp), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the CPU has it."""
    return a(a, b, c), _lanewise(_fma)


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, `otherwise` in the rest."""
    return a(a, b, then, otherwise), _lanewise(_if_greater)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), _lanewise(_maximum)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest lane."""

    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) >= 1:
            low, high = (_shuffle(builder, value, range(i, i + half)) for i in (0, half))
            value = _maximum(builder, low, high)
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), _lanewise(emit)


def _exp2_polynomial(degree: int) -> list[float]:
    """Coefficients, highest first, of q with 2^r ≈ 1 + r·q(r) on [−½, ½]."""
    from scipy.special import exprel  # slow to import, and needed only while compiling

    ln2 = math.log(2)
    fit = np.polynomial.Chebyshev.interpolate(lambda r: ln2 * exprel(ln2 * r), degree, (-0.5, 0.5))
    return [float(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef[::-1]]


@intrinsic
def exp2_parts(_: Any, x: Any) -> Any:
    """(power, fraction) with 2^x = power·(1 + fraction), for x up to about 100.

    The power is 2^round(x). It is 0 where the result is so small that later products could be
    subnormal, which is slow. The split gives both 2^x and 2^x − 1 to full precision.
    """
    single = x.dtype == types.float32
    mantissa, bias, floor, degree = (23, 127, -64.0, 4) if single else (52, 1023, -900.0, 9)

    def emit(builder: Any, x: Any) -> Any:
        def constant(number: float) -> Any:
            return ir.Constant(x.type, [number] * x.type.count)

        x = _maximum(builder, constant(floor), x)
        # Adding 1.5·2^mantissa rounds to an integer, left in the low bits with the bias added.
        magic = constant(1.5 * 2.0**mantissa + bias)
        shifted = builder.fadd(x, magic)
        rest = builder.fsub(x, builder.fsub(shifted, magic))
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

    return types.containers.UniTuple(x, 2)(x), _lanewise(emit)
