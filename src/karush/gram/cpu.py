"""The Gram matrix of a built-in kernel, computed tile by tile on the CPU."""

import copy
import math
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from karush.data.moments import require_finite_values
from karush.data.rows import Layout, Rows, gathered, single_precision
from karush.gram.blocks import empty_block, mirror, padded
from karush.gram.products import BATCH, make_scratch
from karush.gram.protocol import ROUND_OVERHEAD
from karush.gram.tiles import FAR, Formula, Queues, Terms, sweep
from karush.kernels import Kernel
from karush.runtime import simd, threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property

#: Cycles of work that repay waking another thread, and that one compiled call may take.
_THREAD_WORK, _CALL_WORK = 2e5, 3e7
#: Values in a span of sources, which every panel reads again: it should stay in the cache.
_SPAN_VALUES = 2**20

_NO_SUMS = np.empty((0, 0))


class CpuGram:
    """See `Gram`. It works in the precision of its rows."""

    most_stored = math.inf

    def __init__(
        self, kernel: Kernel, layout: Layout, rows: Rows, stored: int | None = None
    ) -> None:
        """`stored` is the number of entries in the rows, if `rows` holds only their norms."""
        self.kernel, self.layout = kernel, layout
        self.sources = self.targets = rows
        self._formula = Formula.of(kernel)
        self._row_length = max(1.0, (stored or rows.values.size) / max(1, len(rows.norms)))
        self.cost = 0.4 + self._row_length / (12 if layout.sparse else 32)
        self._source_reach = self._reach = self._checked_reach(rows)
        self._rough: CpuGram | None = None
        self._single_sources = threads.Once(partial(single_precision, rows))

    def _copy(self) -> Self:
        """A copy to be altered, without what is cached."""
        other = copy.copy(self)
        other._rough = None
        for name in "rounding", "magnitudes":
            vars(other).pop(name, None)
        return other

    def _checked_reach(self, rows: Rows) -> float:
        """The largest squared norm, provided that no kernel value can overflow."""
        reach = float(rows.norms.max(initial=0.0))
        if self._log_size(reach) > 140:
            raise ValueError(
                f"Kernel values would reach 1e{self._log_size(reach):.0f}, too large to work "
                "with in float64. Scale the features, or lower gamma, coef0 or degree."
            )
        return reach

    def _log_size(self, reach: float) -> float:
        """log₁₀ of a bound on the kernel values."""
        kernel = self.kernel
        if kernel.name == "poly":
            return kernel.degree * math.log10(kernel.gamma * reach + abs(kernel.coef0) + 1e-300)
        return math.log10(reach + 1e-300) if kernel.name == "linear" else 0.0

    @property
    def local(self) -> bool:
        return self.kernel.name == "rbf"

    @property
    def _far(self) -> bool:
        return self.kernel.name == "rbf" and self.kernel.gamma * self._reach > FAR

    @property
    def rough(self) -> "CpuGram":
        """The float32 twin, if everything is well inside that type's range."""
        sizes = (self._reach, self._source_reach, self.kernel.gamma)
        in_range = all(1e-18 < size < 1e18 for size in sizes)
        if self.sources.values.dtype == np.float32:
            return self
        if self._far or not in_range or abs(self._log_size(self._reach)) > 12:
            return self
        if self._rough is None:
            rough = self._copy()
            rough.sources = rough.targets = self._single_sources.get()
            if self.targets is not self.sources:
                rough.targets = single_precision(self.targets)
            self._rough = rough
        return self._rough

    def with_gamma(self, gamma: float) -> Self:
        """The matrix for another gamma, on the same prepared rows."""
        other = self._copy()
        other.kernel = replace(self.kernel, gamma=gamma)
        other._formula = Formula.of(other.kernel)
        other._checked_reach(other.sources)
        return other

    def facing(self, X: Matrix) -> Self:
        rows = self.layout.rows(X)
        require_finite_values(X, rows.norms)
        return self.aimed_at(rows)

    def aimed_at(self, targets: Rows) -> Self:
        """`facing`, for rows that are already laid out."""
        other = self._copy()
        other.targets = targets
        other._reach = max(self._checked_reach(targets), self._source_reach)
        return other

    def overhead(self, n_targets: int) -> float:
        return ROUND_OVERHEAD

    def diagonal(self, rows: Indices) -> Floats:
        kernel, norms = self.kernel, self.sources.norms[rows].astype(np.float64)
        if kernel.name == "poly":
            return (kernel.gamma * norms + kernel.coef0) ** kernel.degree
        if kernel.name == "sigmoid":
            return np.tanh(kernel.gamma * norms + kernel.coef0)
        return np.ones(len(rows)) if kernel.name == "rbf" else norms

    def _magnitudes(self, rows: Rows) -> Floats:
        """Numbers m with |K(x, z)| ≤ m(x)·m(z), by the Cauchy-Schwarz inequality."""
        kernel, norms = self.kernel, rows.norms.astype(np.float64)
        if kernel.name in ("rbf", "linear"):
            return np.ones(len(norms)) if kernel.name == "rbf" else np.sqrt(norms)
        power = kernel.degree / 2 if kernel.name == "poly" else 0.5
        return (kernel.gamma * norms + abs(kernel.coef0)) ** power

    @cached_property
    def magnitudes(self) -> Floats:
        return self._magnitudes(self.sources)

    @cached_property
    def rounding(self) -> Floats:
        kernel, targets = self.kernel, self.targets
        unit = float(np.finfo(targets.values.dtype).eps)
        # The errors of an inner product's additions grow like a random walk.
        walk = 1 + math.sqrt(self._row_length) / 2
        if kernel.name == "rbf":  # only sources near the target have values that matter
            return unit * (2 + walk * np.minimum(kernel.gamma * targets.norms.astype(float), FAR))
        if kernel.name == "linear":  # whose model predicts from the true origin
            centre = 0.0 if self.layout.centre is None else np.linalg.norm(self.layout.centre)
            return unit * walk * (self._magnitudes(targets) + centre)
        degree = kernel.degree if kernel.name == "poly" else 1
        return unit * (2 + walk * degree) * self._magnitudes(targets)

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
        step = padded(int(min(max(_SPAN_VALUES / self._row_length, 500), 2**16)) + 1, 2 * BATCH)
        panel_work = 64 * self.cost * min(step, len(sources) + 1)
        n_panels = -(-len(targets) // simd.lane_count(block.dtype, width))
        n_threads = min(n_panels, int(n_panels * panel_work / _THREAD_WORK))
        most_panels = 1 + int(_CALL_WORK / panel_work)
        source_rows = self.sources
        if n_panels >= 32 and self._row_length < min(64, _SPAN_VALUES / (len(sources) + 1)):
            # Short rows that lie scattered are each a wait for memory, in every panel.
            source_rows, sources = gathered(source_rows, sources), np.arange(len(sources))
        matrix = self._formula, self._far or None, self.targets, targets, source_rows, sources

        def evaluate(first: int, sums: Floats) -> Floats:
            span, counter = (first, min(first + step, len(sources))), np.zeros(1, np.intp)

            def task() -> None:
                scratch = make_scratch(self.targets, self.layout.n_columns, width)
                own = scratch, Queues.empty(span[1] - first, len(sums))
                while sweep(*matrix, span, terms, sums, block, *own, counter, most_panels):
                    threads.checkpoint()

            threads.checkpoint()
            threads.together(task, n_threads)
            return sums

        firsts = range(0, len(sources), step)
        if n_panels == 1 < len(firsts):  # there are only the spans to share out
            sums += sum(threads.side_by_side(lambda f: evaluate(f, np.zeros_like(sums)), firsts))
        else:
            for first in firsts:
                evaluate(first, sums)
