"""The Gram matrix of a built-in kernel, computed tile by tile on the CPU.

The linear kernel's sums go through w = Σ c·z instead, and so cost n + m rows in place of n·m.
"""

import copy
import math
from dataclasses import replace
from functools import partial
from typing import Self, cast

import numpy as np

from karush.costs import PRODUCT_VALUES, SPAN_VALUES, SWEEP_CYCLES, THREAD_CYCLES
from karush.data.exact_sums import exact_sums
from karush.data.moments import require_finite_values
from karush.data.rows import (
    DenseRows,
    Layout,
    Rows,
    SparseRows,
    as_matrix,
    gathered,
    single_precision,
)
from karush.gram.base import FeatureSpace, Gram, Precision
from karush.gram.comparisons import Distance, Euclidean, compiled_form
from karush.gram.products import BATCH, make_scratch
from karush.gram.stored import empty_block, mirror, padded
from karush.gram.tiles import Formula, Queues, Terms, sweep
from karush.kernels import Kernel
from karush.runtime import simd, threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.runtime.jit import by_type, jit
from karush.runtime.loops import dot
from karush.tolerances import FAR_NORM

_NO_SUMS = np.empty((0, 0))
#: What a column costs in these comparisons, where it costs 1 in an inner product.
_COLUMN_COSTS = {"manhattan": 2, "chi2": 8}
#: Beyond this norm, the sum of two norms and a product could overflow.
_LARGEST_NORM = np.finfo(np.float64).max / 4


class CpuGram(Gram):
    """See `Gram`. It works in the precision of its rows."""

    def __init__(
        self, kernel: Kernel, layout: Layout, rows: Rows, stored: int | None = None
    ) -> None:
        """`stored` is the number of entries in the rows, if `rows` holds only their norms."""
        self.kernel, self.layout, self.sparse = kernel, layout, layout.sparse
        self.sources = self.targets = rows
        self._formula = Formula.of(kernel)
        self._row_length = max(1.0, (stored or rows.values.size) / max(1, len(rows.norms)))
        work = self._row_length * _COLUMN_COSTS.get(kernel.comparison, 1)
        self.cost = 0.4 + work / (12 if layout.sparse else 32)
        self._source_reach = self._reach = self._checked_reach(rows)
        self._float32_sources = threads.Once(partial(single_precision, rows))

    def _copy(self) -> Self:
        """A copy to be altered, without what is cached."""
        other = copy.copy(self)
        for name in "rounding", "magnitudes", "_float32":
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
        return self.kernel.of_distance and self.kernel.gamma * self._reach > FAR_NORM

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
            return Precision.FLOAT32
        return Precision.THROUGH_W if self.kernel.explicit else Precision.FLOAT64

    def at(self, precision: Precision) -> Gram:
        """Sums through w are already the fastest."""
        lower = precision is Precision.FLOAT32 and self.precision is Precision.FLOAT64
        return (self._float32 or self) if lower else self

    @cached_property
    def _float32(self) -> Self | None:
        """The float32 twin, if everything is well inside that type's range."""
        sizes = [self._reach, self._source_reach, self.kernel.gamma]
        if self.kernel.comparison == "tanimoto":  # which divides by the norms
            both = self.sources.norms, self.targets.norms
            sizes += [norms.min(where=norms > 0, initial=1.0) for norms in both]
        in_range = all(1e-18 < size < 1e18 for size in sizes)
        if self._far or not in_range or abs(self.kernel.log_size(self._reach)) > 12:
            return None
        twin = self._copy()
        twin.sources = twin.targets = self._float32_sources.get()
        if self.targets is not self.sources:
            twin.targets = single_precision(self.targets)
        return twin

    def with_gamma(self, gamma: float) -> Self:
        other = self._copy()
        other.kernel = replace(self.kernel, gamma=gamma)
        other._formula = Formula.of(other.kernel)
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
        return float(np.finfo(self.targets.values.dtype).eps) * self.kernel.rounding(norms, walk)

    def block(self, rows: Indices) -> Floats:
        block = empty_block(len(rows), self.sources.values.dtype)
        no_terms = Terms.of(np.empty((0, 0)), block.dtype)
        self._sweep(rows, rows, no_terms, _NO_SUMS, block, simd.WIDE)
        mirror(block, np.arange(len(rows)))
        return block

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        dtype = self.sources.values.dtype
        terms = Terms.of(coefficients, dtype)
        # A wide panel would be mostly padding when predicting a row or two.
        few = self.targets is not self.sources and len(targets) <= 4
        width = simd.NARROW if few else simd.WIDE
        shape = len(terms.starts) - 1, padded(len(targets), simd.lane_count(dtype, width))
        sums = np.zeros(shape)
        self._sweep(targets, sources, terms, sums, np.empty((0, 0), dtype), width)
        return sums[0, : len(targets)] if coefficients.ndim == 1 else sums[:, : len(targets)]

    def _sweep(
        self,
        targets: Indices,
        sources: Indices,
        terms: Terms,
        sums: Floats,
        block: Floats,
        width: tuple[int, ...],
    ) -> None:
        """Share out the panels, in calls short enough for Ctrl-C to be heard between them."""
        targets, sources = np.ascontiguousarray(targets), np.ascontiguousarray(sources)
        step = padded(int(min(max(SPAN_VALUES / self._row_length, 500), 2**16)) + 1, 2 * BATCH)
        panel_work = 64 * self.cost * min(step, len(sources) + 1)
        n_panels = -(-len(targets) // simd.lane_count(block.dtype, width))
        n_threads = min(n_panels, int(n_panels * panel_work / THREAD_CYCLES))
        most_panels = 1 + int(SWEEP_CYCLES / panel_work)
        source_rows = self.sources
        if n_panels >= 32 and self._row_length < min(64, SPAN_VALUES / (len(sources) + 1)):
            # Short rows that lie scattered are each a wait for memory, in every panel.
            source_rows, sources = gathered(source_rows, sources), np.arange(len(sources))
        how = self._formula, compiled_form(self.kernel.comparison, block.dtype), self._to_mend()
        matrix = *how, self.targets, targets, source_rows, sources

        def share_out(span: tuple[int, int], counter: Indices) -> None:
            scratch = make_scratch(self.targets, self.layout.n_columns, width)
            own = scratch, Queues.empty(span[1] - span[0], len(sums))
            while sweep(*matrix, span, terms, sums, block, *own, counter, most_panels):
                threads.checkpoint()

        for first in range(0, len(sources), step):
            threads.checkpoint()
            span = first, min(first + step, len(sources))
            threads.together(partial(share_out, span, np.zeros(1, np.intp)), n_threads)


def _dot_dense(rows: DenseRows, row: int, w: Floats) -> float:
    return dot(rows.values[row], w)


def _dot_sparse(rows: SparseRows, row: int, w: Floats) -> float:
    total = 0.0
    for entry in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
        total += rows.values[entry] * w[rows.columns[entry]]
    return total


_dot_row = by_type({DenseRows: _dot_dense, SparseRows: _dot_sparse})


@jit
def _multiply_rows(rows: Rows, targets: Indices, w: Floats, products: Floats) -> None:
    for i in range(len(targets)):
        products[i] = _dot_row(rows, targets[i], w)


class LinearGram(CpuGram):
    """See `Gram`."""

    @property
    def features(self) -> FeatureSpace:
        sums = partial(exact_sums, self.sources, self.layout.n_columns)
        return FeatureSpace(self.layout, self._take, sums, self.sources)

    def _take(self, rows: Indices) -> Matrix:
        return as_matrix(gathered(self.sources, rows), self.layout.n_columns)

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        if coefficients.ndim > 1:
            return super().accumulate(targets, sources, coefficients)
        w, sums = self.features.w(sources, coefficients), np.empty(len(targets))
        step = 1 + int(PRODUCT_VALUES / self._row_length)
        threads.side_by_side(
            lambda part: _multiply_rows(self.targets, targets[part], w, sums[part]),
            [slice(first, first + step) for first in range(0, len(targets), step)],
        )
        return sums
