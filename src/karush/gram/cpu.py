"""The Gram matrix of a built-in kernel, computed tile by tile on the CPU."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Self, cast

import numpy as np

from karush.costs import (
    GATHERING_TARGETS,
    INDEXED_SOURCES,
    INTEGER_COLUMNS,
    SHORT_ROW,
    SPAN_VALUES,
    SWEEP_CYCLES,
    SYMMETRIC_PARTS,
    SYMMETRIC_ROWS,
    THREAD_CYCLES,
)
from karush.data.moments import require_finite_values
from karush.data.quantised import QuantisedRows, quantised
from karush.data.rows import (
    Layout,
    Rows,
    SparseRows,
    gathered,
    single_precision,
)
from karush.gram.base import Gram, Precision
from karush.gram.comparisons import Distance, Euclidean, Tanimoto, compiled_form
from karush.gram.inverted import IndexCosts, indexed
from karush.gram.products import BATCH, TileRows, make_scratch
from karush.gram.stored import empty_block, padded
from karush.gram.tiles import Formula, Outputs, Queues, Terms, sweep
from karush.kernels import Kernel
from karush.runtime import pairs, simd, threads
from karush.runtime.arrays import Floats, Given, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.tolerances import FAR_NORM, FLOAT32_RANGE, INTEGER_ERROR

_FLOAT64, _NO_SUMS, _NO_ROWS = np.dtype(np.float64), np.empty((0, 0)), np.arange(0)
#: For each precision: no terms, and no outputs.
_NO_TERMS = {np.dtype(dtype): Terms.of(_NO_SUMS, np.dtype(dtype)) for dtype in "fd"}
_NOTHING = {
    dtype: Outputs(_NO_SUMS, np.empty((0, 0), dtype), _NO_ROWS, *np.empty((2, 0), dtype))
    for dtype in _NO_TERMS
}
#: What a column costs in these comparisons, where it costs 1 in an inner product.
_COLUMN_COSTS = {"manhattan": 2, "chi2": 8}
#: Beyond this norm, the sum of two norms and a product could overflow.
_LARGEST_NORM = np.finfo(np.float64).max / 4
#: How rows are rounded for each step of the ladder below float64.
_ROUNDINGS: dict[Precision, Callable[[Given], TileRows]] = {
    Precision.INT16: quantised,
    Precision.FLOAT32: single_precision,
}


class CpuGram(Gram):
    """See `Gram`. It works in the precision of its rows."""

    def __init__(
        self, kernel: Kernel, layout: Layout, rows: Rows, stored: int | None = None
    ) -> None:
        """`stored` is the number of entries in the rows, if `rows` holds only their norms."""
        self.kernel, self.layout, self.sparse = kernel, layout, layout.sparse
        self.sources = self.targets = rows
        self._row_length = max(1.0, (stored or rows.values.size) / max(1, len(rows.norms)))
        work = self._row_length * _COLUMN_COSTS.get(kernel.comparison, 1)
        self.cost = 0.4 + work / (12 if layout.sparse else 32)
        self._source_reach = self._reach = self._checked_reach(rows)
        #: These two are shared with every copy of this matrix.
        self._index_costs = IndexCosts(rows, layout.n_columns) if type(rows) is SparseRows else None
        self._rounded = {step: threads.Once(partial(f, rows)) for step, f in _ROUNDINGS.items()}

    def _copy(self) -> Self:
        """A copy to be altered, without what is cached."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        for name in "rounding", "magnitudes", "_float32", "_int16", "_how":
            vars(other).pop(name, None)
        return other

    def _checked_reach(self, rows: Rows) -> float:
        """The largest norm, provided that no kernel value can overflow."""
        reach = float(rows.norms.max(initial=0.0))
        if (size := self.kernel.log_size(reach)) > 140:
            raise ValueError(
                f"Kernel values would reach 1e{size:.0f}, too large to work with in float64. "
                "Scale the features, or lower gamma, coef0 or degree."
            )
        if reach > _LARGEST_NORM:
            raise ValueError("X has values too large to work with in float64. Scale the features.")
        return reach

    @property
    def _far(self) -> bool:
        return self.kernel.gamma * self._reach > FAR_NORM and self.kernel.of_distance

    @cached_property
    def _how(self) -> tuple[Formula, Distance | Tanimoto | None, Distance | None]:
        """What `sweep` needs to know of the kernel."""
        comparison = compiled_form(self.kernel.comparison, self.sources.values.dtype)
        return Formula.of(self.kernel), comparison, self._to_mend()

    def _to_mend(self) -> Distance | None:
        """The distance, if finding it from the rows' norms may lose digits that matter."""
        if not self._far:
            return None
        if self.kernel.comparison == "euclidean":
            return Euclidean()
        own = compiled_form(self.kernel.comparison, self.sources.values.dtype)
        return cast(Distance, own) if self.sparse else None  # dense rows are subtracted directly

    @property
    def precision(self) -> Precision:
        if self.sources.values.dtype == np.float32:
            return Precision.INT16 if type(self.sources) is QuantisedRows else Precision.FLOAT32
        return Precision.THROUGH_W if self.kernel.explicit else Precision.FLOAT64

    @property
    def _in_float32(self) -> bool:
        return self.precision is Precision.FLOAT32

    def at(self, precision: Precision) -> Gram:
        """Sums through w are already the fastest."""
        if precision > Precision.FLOAT32 or self.precision is not Precision.FLOAT64:
            return self
        return (self._int16 if precision is Precision.INT16 else None) or self._float32 or self

    @cached_property
    def _int16(self) -> Self | None:
        """Integers serve only inner products, whose rows have the norm |x|²."""
        wide = not self.sparse and self.sources.values.shape[1] in INTEGER_COLUMNS
        suited = wide and self.layout.power == 2 and pairs.AVAILABLE
        return self._twin(Precision.INT16) if suited else None

    @cached_property
    def _float32(self) -> Self | None:
        return self._twin(Precision.FLOAT32)

    def _twin(self, precision: Precision) -> Self | None:
        """The matrix of rounded rows, if everything is well inside float32's range."""
        sizes = [self._reach, self._source_reach, self.kernel.gamma]
        if self.kernel.comparison == "tanimoto":  # which divides by the norms
            both = self.sources.norms, self.targets.norms
            sizes += [norms.min(where=norms > 0, initial=1.0) for norms in both]
        in_range = all(1 / FLOAT32_RANGE < size < FLOAT32_RANGE for size in sizes)
        if self._far or not in_range or abs(self.kernel.log_size(self._reach)) > 12:
            return None
        twin = self._copy()
        vars(twin)["magnitudes"] = self.magnitudes
        # Integer rows are only ever multiplied, which is all that is asked of a twin.
        twin.sources = twin.targets = cast(Rows, self._rounded[precision].get())
        if self.targets is not self.sources:
            twin.targets = cast(Rows, _ROUNDINGS[precision](self.targets))
        return twin

    def with_gamma(self, gamma: float) -> Self:
        other = self._copy()
        other.kernel = replace(self.kernel, gamma=gamma)
        other._checked_reach(other.sources)
        return other

    def against(self, X: Matrix) -> Self:
        rows = self.layout.rows(X)
        require_finite_values(X, rows.norms)
        return self.aimed_at(rows)

    def aimed_at(self, targets: Rows) -> Self:
        """`against`, for rows that are already laid out."""
        other = self._copy()
        other.targets = targets
        other._reach = max(self._checked_reach(targets), self._source_reach)
        return other

    def diagonal(self, rows: Indices) -> Floats:
        return self.kernel.diagonal(self.sources.norms[rows].astype(np.float64))

    @cached_property
    def magnitudes(self) -> Floats:
        return self.kernel.magnitudes(self.sources.norms.astype(np.float64))

    @cached_property
    def rounding(self) -> Floats:
        norms, centre = self.targets.norms.astype(np.float64), self.layout.centre
        if centre is not None and not self.kernel.of_distance:  # predictions are not centred
            norms = np.square(np.sqrt(norms) + np.linalg.norm(centre))
        # The errors of an inner product's additions grow like a random walk.
        walk = 1 + math.sqrt(self._row_length) / 2
        errors = float(np.finfo(self.targets.values.dtype).eps) * self.kernel.rounding(norms, walk)
        if self.precision is Precision.INT16:
            # A row's error is at right angles to it, so a distance's grows only with its length.
            growth = self.kernel.rounding(norms, 2.0) / 2
            growth = np.sqrt(growth) if self.kernel.of_distance else growth
            errors = np.hypot(errors, INTEGER_ERROR * growth)
        return errors

    @property
    def _width(self) -> tuple[int, ...]:
        """Of a panel. A wider one spreads each source's fixed cost, but must stay in the cache."""
        if self.sparse:
            return simd.BROAD
        return simd.QUADRUPLE if self._row_length < INTEGER_COLUMNS.start else simd.WIDE

    def _width_for(self, targets: Indices) -> tuple[int, ...]:
        """A wide panel would be mostly padding when predicting a row or two."""
        few = len(targets) <= 4 and self.targets is not self.sources
        return simd.NARROW if few else self._width

    def block(self, rows: Indices) -> Floats:
        block = empty_block(len(rows), self.sources.values.dtype, self._width)
        outputs = _NOTHING[block.dtype]._replace(block=block, mirrored=np.arange(len(rows)))
        self._sweep(rows, rows, _NO_TERMS[block.dtype], outputs)
        return block

    def rectangle(self, targets: Indices, sources: Indices) -> Floats:
        dtype, width = self.sources.values.dtype, self._width_for(targets)
        # One more cache line to a row keeps the rows from all falling in the same cache sets.
        stride = padded(len(targets), simd.lane_count(dtype, width)) + 64 // dtype.itemsize
        block = simd.aligned(len(sources) * stride, dtype).reshape(-1, stride)
        outputs = _NOTHING[dtype]._replace(block=block)
        self._sweep(targets, sources, _NO_TERMS[dtype], outputs, width)
        return block

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        if not (len(targets) and len(sources)):
            return np.zeros((*coefficients.shape[:-1], len(targets)))
        dtype, own = self.sources.values.dtype, self.targets is self.sources
        large = len(sources) > 2 * SYMMETRIC_ROWS and coefficients.ndim == 1
        if large and own and dtype == np.float64 and np.array_equal(targets, sources):
            return self._symmetric(sources, coefficients)
        terms, width = Terms.of(coefficients, dtype), self._width_for(targets)
        shape = len(terms.starts) - 1, padded(len(targets), simd.lane_count(dtype, width))
        sums = np.zeros(shape)
        self._sweep(targets, sources, terms, Outputs(sums, *_NOTHING[dtype][1:]), width)
        return sums[0, : len(targets)] if coefficients.ndim == 1 else sums[:, : len(targets)]

    def _symmetric(self, rows: Indices, coefficients: Floats) -> Floats:
        """K[rows, rows]·coefficients, with each value below the diagonal used for both its rows."""
        n, lanes = len(rows), simd.lane_count(_FLOAT64, self._width)
        gram, step = self, SYMMETRIC_ROWS
        if n > 4 * INDEXED_SOURCES and self._gains_by_index(n, INDEXED_SOURCES // 2):
            step = INDEXED_SOURCES // 2
        if self._row_length < SHORT_ROW:
            gram = self._copy()
            gram.sources = gram.targets = gathered(self.sources, rows)
            rows = np.arange(n)

        def strips(part: int) -> Floats:
            """Every so-many-th strip of columns, from the diagonal down."""
            total = np.zeros(padded(n, lanes))
            for first in range(part * step, n, SYMMETRIC_PARTS * step):
                strip, weights = slice(first, min(first + step, n)), np.zeros(len(total) - first)
                weights[step : n - first] = coefficients[first + step :]
                reverse = simd.aligned((strip.stop - first) * lanes, _FLOAT64)
                reverse[:] = 0.0
                outputs = Outputs(total[None, first:], _NO_SUMS, _NO_ROWS, reverse, weights)
                terms = Terms.of(coefficients[strip], _FLOAT64)
                with threads.using(1):  # as `reverse` needs
                    gram._sweep(rows[first:], rows[strip], terms, outputs)
                total[strip] += reverse.reshape(-1, lanes).sum(axis=1)
            return total[:n]

        parts = threads.side_by_side(strips, range(min(SYMMETRIC_PARTS, -(-n // step))))
        return sum(parts[1:], parts[0])

    def _gains_by_index(self, n_targets: int, n_sources: int) -> bool:
        """An inverted index serves only inner products that need no mending."""
        costs, plain = self._index_costs, self._how[1] is None and self._how[2] is None
        return bool(costs and plain and costs.repaid(n_targets, n_sources, self.sources.values))

    def _sweep(
        self,
        targets: Indices,
        sources: Indices,
        terms: Terms,
        outputs: Outputs,
        width: tuple[int, ...] | None = None,
    ) -> None:
        """Share out the panels, in calls short enough for Ctrl-C to be heard between them."""
        targets, sources = np.ascontiguousarray(targets), np.ascontiguousarray(sources)
        width, dtype = width or self._width, outputs.block.dtype
        step = padded(int(min(max(SPAN_VALUES / self._row_length, 500), 2**16)) + 1, 2 * BATCH)
        if by_index := self._gains_by_index(len(targets), len(sources)):
            step = INDEXED_SOURCES
        panel_work = 64 * self.cost * min(step, len(sources) + 1)
        n_panels = -(-len(targets) // simd.lane_count(dtype, width))
        n_threads = min(n_panels, int(n_panels * panel_work / THREAD_CYCLES))
        most_panels = 1 + int(SWEEP_CYCLES / panel_work)
        # Short rows that lie scattered are each a wait for memory, in every panel.
        compact = by_index or (len(targets) >= GATHERING_TARGETS and self._row_length < SHORT_ROW)
        places = np.arange(len(sources)) % step if compact else sources

        def share_out(rows: TileRows, span: tuple[int, int], counter: Indices) -> None:
            target_rows = rows if by_index else self.targets  # an index holds both
            scratch = make_scratch(target_rows, self.layout.n_columns, width)
            own = scratch, Queues.empty(span[1] - span[0], len(outputs.sums))
            matrix = *self._how, target_rows, targets, rows, places
            while sweep(*matrix, span, terms, outputs, *own, counter, most_panels):
                threads.checkpoint()

        for first in range(0, len(sources), step):
            threads.checkpoint()
            span = first, min(first + step, len(sources))
            rows: TileRows
            rows = gathered(self.sources, sources[slice(*span)]) if compact else self.sources
            if by_index:
                both = cast(tuple[SparseRows, SparseRows], (self.targets, rows))
                rows = indexed(*both, self.layout.n_columns, self._how[0].shift)
            threads.together(partial(share_out, rows, span, np.zeros(1, np.intp)), n_threads)
