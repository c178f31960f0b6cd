"""Products of 16-bit integers, which x86 CPUs make twice as many of at a time as of floats.

A *pair* is two such integers in the 32 bits of a float32. Pairs, and the 32-bit sums of their
products, travel in float32 arrays and vectors, which load, store and transpose any bits unchanged.
"""

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import Context
from numba.extending import intrinsic

from karush.runtime.simd import (
    CPU_FEATURES,
    REGISTER_BYTES,
    Definition,
    VectorType,
    lanewise,
    shuffle,
)

_FEATURE, _INSTRUCTION = {
    16: ("+sse2", "llvm.x86.sse2.pmadd.wd"),
    32: ("+avx2", "llvm.x86.avx2.pmadd.wd"),
    64: ("+avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
}[REGISTER_BYTES]
#: Whether the CPU has the instruction. LLVM fuses it with the addition where VNNI allows.
AVAILABLE = _FEATURE in CPU_FEATURES

_LANES = REGISTER_BYTES // 4
_HALVES, _WORDS = ir.VectorType(ir.IntType(16), 2 * _LANES), ir.VectorType(ir.IntType(32), _LANES)


def _add_products(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, sums: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_WORDS, [_HALVES, _HALVES])
    multiply, parts = cgutils.get_or_insert_function(builder.module, kind, _INSTRUCTION), []
    for first in range(0, a.type.count, _LANES):
        x, z, old = (shuffle(builder, v, range(first, first + _LANES)) for v in (a, b, sums))
        products = builder.call(multiply, [builder.bitcast(v, _HALVES) for v in (x, z)])
        parts.append(builder.add(builder.bitcast(old, _WORDS), products))
    while len(parts) > 1:  # join the registers again
        count = 2 * parts[0].type.count
        order = ir.Constant(ir.VectorType(ir.IntType(32), count), list(range(count)))
        parts = [builder.shuffle_vector(*parts[k : k + 2], order) for k in range(0, len(parts), 2)]
    return builder.bitcast(parts[0], a.type)


@intrinsic
def add_products(_: Context, a: VectorType, b: types.Type, sums: VectorType) -> Definition:
    """The sums plus, in each lane, the inner product of a's pair with b's."""
    return a(a, b, sums), lanewise(_add_products)


@intrinsic
def as_floats(_: Context, sums: VectorType) -> Definition:
    """The sums as numbers."""

    def emit(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
        words = builder.bitcast(sums, ir.VectorType(ir.IntType(32), sums.type.count))
        return builder.sitofp(words, sums.type)

    return sums(sums), lanewise(emit)
