"""The compiled loop that computes kernel values and uses them while they are in the cache."""

import math
from typing import NamedTuple

import numpy as np

from karush.gram.comparisons import Distance, Tanimoto, compare, one_distance
from karush.gram.products import BATCH, Scratch, TileRows, clear, multiply, pack
from karush.kernels import Kernel
from karush.runtime.arrays import Floats, Indices, Matrix, frozen
from karush.runtime.jit import inner, jit
from karush.runtime.simd import (
    NARROW,
    QUADRUPLE,
    Vector,
    add_to,
    exp2_parts,
    fma,
    if_greater,
    lanes,
    load,
    maximum,
    repeat,
    store,
    transpose,
    zeros,
)
from karush.runtime.threads import claim
from karush.tolerances import FAR_NORM

_IDENTITY, _POWER, _EXP, _TANH = range(4)
_CODES = {"identity": _IDENTITY, "power": _POWER, "exp": _EXP, "tanh": _TANH}
_LOG2_E = 1 / math.log(2)


class Formula(NamedTuple):
    """A kernel's `Transform` as numbers, so that one compiled sweep serves every kernel.

    It applies to x·z + shift·(|x|² + |z|²), which for a shift of −½ is −½|x − z|², or else to
    what `compare` leaves in the tile.
    """

    code: int
    shift: float
    scale: float
    offset: float
    degree: int

    @classmethod
    def of(cls, kernel: Kernel) -> "Formula":
        function, scale, offset, degree = kernel.transform
        shift, scale = (-0.5, -2 * scale) if kernel.of_distance else (0.0, scale)
        return cls(_CODES[function], shift, float(scale), float(offset), int(degree))


class Terms(NamedTuple):
    """The coefficients of several sums over the same sources: a CSR matrix with a row a sum."""

    values: Floats
    positions: Indices
    starts: Indices

    @classmethod
    def of(cls, coefficients: Matrix, dtype: np.dtype) -> "Terms":
        if isinstance(coefficients, np.ndarray):
            count, rows = coefficients.shape[-1], len(coefficients) if coefficients.ndim > 1 else 1
            positions = np.arange(count) if rows == 1 else np.tile(np.arange(count), rows)
            values, starts = coefficients.ravel(), np.arange(rows + 1) * count
        else:
            values, positions, starts = coefficients.data, coefficients.indices, coefficients.indptr
        return cls(frozen(values, dtype), frozen(positions, np.intp), frozen(starts, np.intp))


class Outputs(NamedTuple):
    """What is made of the kernel values. The arrays that are not wanted are empty."""

    #: A row for each sum of the `Terms`, and a column for each target.
    sums: Floats
    #: The values themselves, with a row for each source.
    block: Floats
    #: 0, 1, 2, ... for each row of a symmetric block, of which only one triangle is computed.
    mirrored: Indices
    #: For each source of the span, a vector whose lanes add up to Σ weights[target]·K.
    reverse: Floats
    weights: Floats


class Queues(NamedTuple):
    """Each sum waits at the batch of its next term, so a batch meets only its own sums."""

    #: For each batch of a span, the first sum that waits there. For each sum, the one behind it.
    #: Both are −1 if there is none.
    heads: Indices
    behind: Indices
    #: Each sum's next term.
    cursors: Indices

    @classmethod
    def empty(cls, n_sources: int, n_sums: int) -> "Queues":
        heads = np.empty(n_sources // BATCH + 1, np.intp)
        return cls(heads, np.empty(n_sums, np.intp), np.empty(n_sums, np.intp))


@inner
def _power(base: Vector, degree: int) -> Vector:
    result = repeat(base, 1.0)
    while degree > 1:
        if degree & 1:
            result = result * base
        base, degree = base * base, degree >> 1
    return result * base if degree else result


@inner
def _tanh(x: Vector, zero: Vector) -> Vector:
    # With m = exp(−2|x|) − 1, tanh |x| = −m / (m + 2).
    power, fraction = exp2_parts(maximum(x, zero - x) * (-2 * _LOG2_E))
    m = fma(power, fraction, power - 1.0)
    negative = m / (m + 2.0)
    return if_greater(x, 0.0, zero - negative, negative)


@inner
def _apply(formula: Formula, tile: Floats, size: int) -> None:
    """Turn the first so many products of a tile into kernel values."""
    zero = zeros(tile, QUADRUPLE)
    step, count = lanes(zero), -(-size // lanes(zero))
    scale, offset = repeat(zero, formula.scale), repeat(zero, formula.offset)
    if formula.code == _EXP:
        scale, offset = repeat(zero, formula.scale * _LOG2_E), offset * _LOG2_E
        for j in range(count):
            power, fraction = exp2_parts(fma(load(zero, tile, j * step), scale, offset))
            store(fma(power, fraction, power), tile, j * step)
    elif formula.code == _POWER:
        for j in range(count):
            base = fma(load(zero, tile, j * step), scale, offset)
            store(_power(base, formula.degree), tile, j * step)
    elif formula.code == _TANH:
        for j in range(count):
            store(_tanh(fma(load(zero, tile, j * step), scale, offset), zero), tile, j * step)


@inner
def _mend_distances(
    distance: Distance,
    gamma: float,
    rows: TileRows,
    targets: Indices,
    others: TileRows,
    sources: Indices,
    tile: Floats,
) -> None:
    """Recompute −½ of the distance for rows that are near each other and far from the origin."""
    step = len(tile) // BATCH
    for j in range(len(sources)):
        for lane in range(len(targets)):
            size = rows.norms[targets[lane]] + others.norms[sources[j]]
            least = -2 * tile[j * step + lane] - 1e-12 * size
            if gamma * size > 2 * FAR_NORM and gamma * least < 700:
                exact = one_distance(rows, targets[lane], others, sources[j], distance)
                tile[j * step + lane] = -0.5 * exact


@inner
def _first_term(terms: Terms, output: int, position: int) -> int:
    low, high = terms.starts[output], terms.starts[output + 1]
    while low < high:
        middle = (low + high) >> 1
        if terms.positions[middle] < position:
            low = middle + 1
        else:
            high = middle
    return low


@inner
def _enqueue(terms: Terms, queues: Queues, output: int, entry: int, span: tuple[int, int]) -> None:
    if entry < terms.starts[output + 1] and terms.positions[entry] < span[1]:
        batch = (terms.positions[entry] - span[0]) // BATCH
        queues.cursors[output], queues.behind[output] = entry, queues.heads[batch]
        queues.heads[batch] = output


@inner
def _add_terms(
    terms: Terms,
    queues: Queues,
    span: tuple[int, int],
    first: int,
    tile: Floats,
    sums: Floats,
    start: int,
    zero: Vector,
) -> None:
    """Add the terms of the batch that begins at source `first` to their sums."""
    output = queues.heads[(first - span[0]) // BATCH]
    while output >= 0:
        total, count, following = zero, 0, queues.behind[output]
        for entry in range(np.uintp(queues.cursors[output]), np.uintp(terms.starts[output + 1])):
            place = terms.positions[entry] - first
            if place >= BATCH:
                break
            total = fma(load(zero, tile, place * lanes(zero)), terms.values[entry], total)
            count += 1
        add_to(total, sums, output * sums.shape[1] + start)
        _enqueue(terms, queues, output, queues.cursors[output] + count, span)
        output = following


@inner
def _add_reverse(weights: Floats, tile: Floats, count: int, sums: Floats, zero: Vector) -> None:
    """Add the weighted values to each source's vector. A spare lane's may not be finite."""
    own, step = load(zero, weights, 0), lanes(zero)
    for j in range(count):
        values = if_greater(abs(own), 0.0, load(zero, tile, j * step), zero)
        store(fma(values, own, load(zero, sums, j * step)), sums, j * step)


@inner
def _mirror(block: Floats, rows: Indices, start: int, step: int) -> None:
    """Copy a panel's columns of these rows across the diagonal. The last row pads the copy."""
    side, stride = lanes(zeros(block, NARROW)), block.shape[1]
    for column in range(start, start + step, side):
        for row in range(rows[0], min(rows[0] + BATCH, len(block)), side):
            some = rows[min(row - rows[0], len(rows) - 1) :]
            transpose(block, some, column, block, column * stride + row, stride)


@jit
def sweep(
    formula: Formula,
    comparison: Distance | Tanimoto | None,
    far: Distance | None,
    target_rows: TileRows,
    targets: Indices,
    source_rows: TileRows,
    sources: Indices,
    span: tuple[int, int],
    terms: Terms,
    outputs: Outputs,
    scratch: Scratch,
    queues: Queues,
    counter: Indices,
    most_panels: int,
) -> bool:
    """Evaluate panels of targets against a span of the sources; say if panels may be left.

    Threads claim panels through `counter`. Panels have fixed edges and disjoint outputs, so the
    result does not depend on who takes which. Only `reverse` is for a single thread. `comparison`
    is None if inner products serve, and `far` is None unless distances may need mending. Numba
    compiles no branch that a None rules out.
    """
    zero = zeros(scratch.tile, scratch.width)
    step, tile = lanes(zero), scratch.tile
    sums, block, mirrored, reverse, weights = outputs
    for _ in range(most_panels):
        start = claim(counter) * step
        if start >= len(targets):
            return False
        panel = targets[start : start + step]
        pack(target_rows, panel, scratch, zero)
        for number in range(len(queues.heads)):
            queues.heads[number] = -1
        for output in range(len(sums)):
            entry = _first_term(terms, output, span[0]) if span[0] else terms.starts[output]
            _enqueue(terms, queues, output, entry, span)
        diagonal = start - start % BATCH if len(mirrored) else 0
        for first in range(max(span[0], diagonal), span[1], BATCH):
            batch = sources[first : first + BATCH]
            if comparison is None:
                multiply(source_rows, batch, formula.shift, scratch, zero)
            if comparison is not None:
                compare(comparison, source_rows, batch, scratch, zero)
            if far is not None:
                gamma = formula.scale / 2
                _mend_distances(far, gamma, target_rows, panel, source_rows, batch, tile)
            _apply(formula, tile, len(batch) * step)
            _add_terms(terms, queues, span, first, tile, sums, start, zero)
            if len(block):
                for j in range(len(batch)):
                    store(load(zero, tile, j * step), block, (first + j) * block.shape[1] + start)
            if len(mirrored) and first > diagonal:
                _mirror(block, mirrored[first : first + BATCH], start, step)
            if len(reverse):
                _add_reverse(
                    weights[start:], tile, len(batch), reverse[(first - span[0]) * step :], zero
                )
        clear(target_rows, panel, scratch)
    return True
