"""LLVM instructions for compiled loops over single rows, beyond those of `simd.py`.

Those loops do little work on each row and visit rows out of order. So they prefetch, avoid calls,
and read the end of an array as a partial vector. Numba has no way to say any of that.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from karush.runtime.simd import VectorType

#: What an intrinsic returns: its signature, and the function that generates its code.
_Definition: TypeAlias = tuple[Signature, Callable[..., ir.Value | None]]
_Values: TypeAlias = Sequence[ir.Value]

_INT32 = ir.IntType(32)


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def prefetch(_: Context, array: types.Array, offset: types.Integer) -> _Definition:
    """Start fetching the item at a flat offset into the cache. Any offset is harmless."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: _Values
    ) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        flags = map(_INT32, (0, 3, 1))  # for reading, into every cache level, as data
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *flags)

    return types.none(array, types.intp), generate


@intrinsic
def always_inline(_: Context) -> _Definition:
    """Inline the function that says this: a call would cost as much as the work on a row."""
    return types.none(), lambda _, builder, *__: builder.function.attributes.add("alwaysinline")


@intrinsic
def never_unroll(_: Context) -> _Definition:
    """Keep the loop that says this from being unrolled.

    Over a short sparse row, the second loop that unrolling needs is a second branch to mispredict.
    """

    def generate(context: BaseContext, builder: ir.IRBuilder, *_: object) -> None:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=("convergent", "nounwind"))

    return types.none(), generate


@intrinsic
def lane_sum(_: Context, vector: VectorType) -> _Definition:
    """The sum of a vector's lanes, added pairwise in a fixed order."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: _Values
    ) -> ir.Value:
        parts = [builder.extract_element(values[0], _INT32(i)) for i in range(vector.lanes)]
        while half := len(parts) // 2:
            parts = list(map(builder.fadd, parts[:half], parts[half:]))
        return parts[0]

    return vector.dtype(vector), generate


@intrinsic
def float64_zeros(_: Context, width: types.containers.UniTuple) -> _Definition:
    """A float64 vector of zeros, with a lane for each item of a tuple. One lane is scalar code."""
    vector = VectorType(types.float64, len(width))
    return vector(width), lambda context, *_: context.get_constant_null(vector)


class _PartialAccess:
    """The pointer and mask of a load or store whose arguments are (vector, array, offset, count).

    A whole vector goes without its mask, since masked accesses do not set off the CPU's prefetcher.
    """

    def __init__(
        self, context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: _Values
    ) -> None:
        like, kind = signature.args[:2]
        array, (offset, count) = context.make_array(kind)(context, builder, values[1]), values[2:]
        self.lanes, self.alignment = like.lanes, _INT32(4)
        self.type = context.get_value_type(VectorType(kind.dtype, self.lanes))
        self.pointer = builder.bitcast(builder.gep(array.data, [offset]), self.type.as_pointer())
        self.suffix = f"v{self.lanes}f{kind.dtype.bitwidth}.p0"
        self.converts = kind.dtype != like.dtype
        whole = count.type(self.lanes)
        self.partial = (
            builder.icmp_signed("<", count, whole) if self.lanes > 1 else cgutils.false_bit
        )
        count = builder.select(self.partial, count, whole)
        if numba.config.BOUNDSCHECK:
            for edge in (offset, builder.add(offset, builder.sub(count, count.type(1)))):
                cgutils.do_boundscheck(context, builder, edge, array.nitems)
        numbers = ir.VectorType(_INT32, self.lanes)
        first = builder.insert_element(numbers(None), builder.trunc(count, _INT32), _INT32(0))
        counts = builder.shuffle_vector(first, first, numbers(None))
        self.mask = builder.icmp_signed("<", numbers(list(range(self.lanes))), counts)


@intrinsic
def load_partial(
    _: Context, like: VectorType, array: types.Array, offset: types.Integer, count: types.Integer
) -> _Definition:
    """A float64 vector of at most `count` ≥ 1 items from a flat offset, and then zeros."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: _Values
    ) -> ir.Value:
        at = _PartialAccess(context, builder, signature, values)
        result = cgutils.alloca_once(builder, at.type)
        with builder.if_else(at.partial) as (partial, whole):
            with partial:
                arguments = at.pointer, at.alignment, at.mask, at.type(None)
                name = f"llvm.masked.load.{at.suffix}"
                builder.store(_call(builder, name, at.type, *arguments), result)
            with whole:
                builder.store(builder.load(at.pointer, align=4, typ=at.type), result)
        vector = builder.load(result, typ=at.type)
        return builder.fpext(vector, values[0].type) if at.converts else vector

    return like(like, array, types.intp, types.intp), generate


@intrinsic
def store_partial(
    _: Context, vector: VectorType, array: types.Array, offset: types.Integer, count: types.Integer
) -> _Definition:
    """Write at most `count` ≥ 1 lanes of a float64 vector at a flat offset."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: _Values
    ) -> None:
        at = _PartialAccess(context, builder, signature, values)
        value = builder.fptrunc(values[0], at.type) if at.converts else values[0]
        with builder.if_else(at.partial) as (partial, whole):
            with partial:
                arguments = value, at.pointer, at.alignment, at.mask
                _call(builder, f"llvm.masked.store.{at.suffix}", ir.VoidType(), *arguments)
            with whole:
                builder.store(value, at.pointer, align=4)

    return types.none(vector, array, types.intp, types.intp), generate
