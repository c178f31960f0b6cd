"""The Gram matrix of rows that stay on a device, written once against the array API standard.

The solver stays on the host. In a round it sends row numbers and coefficients, and gets back the
working set's block and the changes of the kernel sums. Without fused kernels, a GPU's time goes in
passes over a block of kernel values, so there are as few as can be. For the RBF kernel they are a
product that gives the whole exponent, `exp`, and a product with the coefficients:

    −γ|x − z|² = (x, |x|², 1) · (2γz, −γ, −γ|z|²)
"""

import math
from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from karush.data import device as devices
from karush.data.device import Array, Device, DeviceMatrix, fetch_into, spans, to_host
from karush.data.moments import PreparedRows, Summary, require_finite_values
from karush.data.rows import Layout, only_norms
from karush.gram.base import Gram, Precision
from karush.gram.cpu import CpuGram
from karush.gram.stored import empty_block, padded
from karush.kernels import Kernel, require_domain
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given, Indices, Matrix
from karush.runtime.caching import cached_property

#: The cycles that a round's transfers and launches take, which is about half a millisecond.
_ROUND_CYCLES = 2e6
#: So many terms are added in the precision of the kernel values, and their sums in float64.
_BATCH = 256
#: The most sources whose coefficients in many functions are made dense together.
_DENSE_SOURCES = 4096
#: With rounded factors, kernel values must still be this accurate to guide a search.
_ROUGHEST = 0.05


class DeviceRows:
    """A matrix in its layout. Each row is followed by its norm and a 1."""

    def __init__(self, matrix: DeviceMatrix, layout: Layout) -> None:
        self.matrix, self._power = matrix, layout.power
        self._centre = None if layout.centre is None else matrix.exact.send(layout.centre)
        self._float32 = threads.Once(self._rounded)

    def _laid_out(self, xp: Any, rows: Array) -> Array:
        rows = xp.astype(rows, xp.float64)
        rows = rows if self._centre is None else rows - self._centre
        norms = xp.sum(rows * rows if self._power == 2 else xp.abs(rows), axis=1, keepdims=True)
        return xp.concat([rows, norms, xp.ones_like(norms)], axis=1)

    def _blocks(self, xp: Any) -> Iterator[tuple[slice, Array]]:
        for span in spans(*self.matrix.shape):
            yield span, self._laid_out(xp, self.matrix.array[span, :])

    def _rounded(self) -> Array:
        matrix = self.matrix
        with matrix.exact.working() as xp:
            rows = xp.concat([xp.astype(block, xp.float32) for _, block in self._blocks(xp)])
        return rows if matrix.device.has_float64 else matrix.device.send(rows)

    def take(self, xp: Any, places: Array, float32: bool) -> Array:
        """Only float32 rows are kept. Float64 is needed too seldom to repay its memory."""
        if float32:
            return xp.take(self._float32.get(), places, axis=0)
        return self._laid_out(xp, xp.take(self.matrix.array, places, axis=0))

    @np.errstate(all="ignore")  # for a library that computes with NumPy
    def summary(self, layout: Layout, shares: Floats) -> Summary:
        """See `summarise`."""
        (n, d), device = self.matrix.shape, self.matrix.exact
        with device.working() as xp:
            weights, lengths, totals, minima = device.send(shares), [], [], []
            for span, block in self._blocks(xp):
                rows = block[:, :d]
                squares = xp.sum(rows * rows, axis=1, keepdims=True)
                totals.append(xp.matmul(weights[span], xp.concat([rows, squares], axis=1)))
                lengths.append(xp.where(xp.isfinite(squares[:, 0]), block[:, d], squares[:, 0]))
                minima.append(xp.reshape(xp.min(rows), (1,)))
            found = to_host(xp.concat([*lengths, reduce(add, totals), *minima])).copy()
        norms, sums, square, least = np.split(found, [n, n + d, n + d + 1])
        if len(faulty := np.flatnonzero(~np.isfinite(norms))):
            require_finite_values(self.matrix[faulty[:1]], norms)
        if layout.centre is None:
            require_domain(layout.comparison, least)
        return Summary(norms, float(square[0]), sums, np.full(d, n))


class PreparedDeviceRows(PreparedRows):
    """`PreparedRows` of a `DeviceMatrix`. Its `rows` are `DeviceRows`, and always dense."""

    def _choose(self, X: DeviceMatrix) -> Layout:
        return Layout(False, X.shape[1])

    def _lay_out(self, X: DeviceMatrix, layout: Layout) -> tuple[Matrix, Summary]:
        rows = DeviceRows(X, layout)
        return rows, rows.summary(layout, self._shares)


class DeviceGram(CpuGram):
    """See `Gram`. On the host it keeps only the norms, which settle all but the kernel values."""

    def __init__(self, kernel: Kernel, prepared: PreparedDeviceRows, host: Gram | None) -> None:
        """`host` is the same matrix, which computes in float64 for a device that cannot."""
        rows: DeviceRows = prepared.rows
        norms = only_norms(prepared.summary.norms)
        super().__init__(kernel, prepared.layout, norms, math.prod(rows.matrix.shape))
        self._source_rows = self._target_rows = rows
        self._host = host
        # Fetching a value of a block costs about this. Computing one costs far less, so none is
        # worth storing on the host.
        self.cost = 1.0

    @property
    def _device(self) -> Device:
        return self._source_rows.matrix.device

    def overhead(self, n_targets: int) -> float:
        return _ROUND_CYCLES

    def at(self, precision: Precision) -> Gram:
        twin = super().at(precision)
        if twin is self:
            return self
        sizes = self.kernel.magnitudes(self.targets.norms)
        return twin if (twin.rounding <= _ROUGHEST * sizes).all() else self

    def with_gamma(self, gamma: float) -> Self:
        other = super().with_gamma(gamma)
        other._host = self._host and self._host.with_gamma(gamma)
        return other

    def against(self, X: Given) -> Gram:  # type: ignore[override]
        """Rows on the host are sent to the device, unless that would round them."""
        if self._host:
            return self._host.against(X.on_host() if isinstance(X, DeviceMatrix) else X)
        if not isinstance(X, DeviceMatrix):
            X = DeviceMatrix(self._device.send(X.toarray() if sp.issparse(X) else X))
        rows = DeviceRows(X, self.layout)
        other = self.aimed_at(only_norms(rows.summary(self.layout, np.ones(X.shape[0])).norms))
        other._target_rows = rows
        return other

    def _copy(self) -> Self:
        other = super()._copy()
        vars(other).pop("_rounding", None)
        return other

    @property
    def rounding(self) -> Floats:
        return self._rounding

    @cached_property
    def _rounding(self) -> Floats:
        """As on the CPU, with two more errors.

        The library adds up a longer batch of terms, in an order that is not known. And it may round
        the factors of a float32 product, each of which then errs by up to their epsilon.
        """
        norms = self.targets.norms.astype(np.float64)
        eps = float(np.finfo(np.float32 if self._in_float32 else np.float64).eps)
        walks = 1 if self._device.has_float64 else 2  # the batches' sums are then in float32 too
        adding = walks * math.sqrt(_BATCH) / 2 * eps
        errors = super().rounding + adding * self.kernel.magnitudes(norms)
        if self._in_float32 and (factors := self._device.product_precision()) > eps:
            errors += factors * self.kernel.rounding(norms, 2.0)
        return errors

    @property
    def _subtracts(self) -> bool:
        """Whether distances come from the rows' differences, as no product gives them well."""
        return self.kernel.comparison in ("manhattan", "chi2") or self._far

    def _distances(self, xp: Any, sources: Array, targets: Array) -> Array:
        z, x = sources[:, None, :-2], targets[None, :, :-2]
        differences = x - z
        if self.kernel.comparison == "manhattan":
            return xp.sum(xp.abs(differences), axis=2)
        if self.kernel.comparison == "euclidean":
            return xp.sum(differences * differences, axis=2)
        tiny = float(xp.finfo(z.dtype).smallest_normal)
        return xp.sum(differences * (differences / (x + (z + tiny))), axis=2)

    def _factors(self, xp: Any, sources: Array) -> Array:
        """The rows whose products with the targets are scale·t + offset, as in a `Transform`."""
        if self._subtracts or self.kernel.comparison == "tanimoto":
            return sources
        _, scale, offset, _ = self.kernel.transform
        rows, norms, ones = sources[:, :-2], sources[:, -2:-1], sources[:, -1:]
        if self.kernel.of_distance:
            return xp.concat([-2 * scale * rows, scale * ones, scale * norms + offset], axis=1)
        return xp.concat([scale * rows, 0.0 * ones, offset * ones], axis=1)

    def _values(self, xp: Any, factors: Array, targets: Array) -> Array:
        """Kernel values, with a row for each source."""
        function, scale, offset, degree = self.kernel.transform
        if self._subtracts:
            inner = scale * self._distances(xp, factors, targets) + offset
        elif self.kernel.comparison == "tanimoto":
            products = xp.matmul(factors[:, :-2], targets[:, :-2].T)
            norms = factors[:, -2:-1] + float(xp.finfo(products.dtype).smallest_normal)
            inner = products / (norms + targets[:, -2] - products)
            inner = inner if (scale, offset) == (1, 0) else scale * inner + offset
        else:
            inner = xp.matmul(factors, targets.T)
        if function == "identity":
            return inner
        return inner**degree if function == "power" else getattr(xp, function)(inner)

    def _blocks(
        self, xp: Any, targets: Indices, sources: Indices, step: int, depth: float = 1
    ) -> Iterator[Iterator[tuple[slice, Array]]]:
        """For each run of targets, its kernel values with each run of sources.

        The sources come in whole `step`s. `depth` is how many values the caller makes of each.
        """
        width, float32 = self.layout.n_columns + 2, self._in_float32
        depth = max(depth, width if self._subtracts else 1)
        places = self._device.send(np.concatenate([sources, targets]).astype(np.intp, copy=False))
        # A block is square if there are enough rows, so that it reads as few as it can.
        side = max(width, min(len(targets), math.sqrt(devices.BLOCK_VALUES / depth)) * depth)
        runs = [
            slice(span.start * step, span.stop * step)
            for span in spans(len(sources) // step, step * side)
        ]

        def factors(run: slice) -> Array:
            return self._factors(xp, self._source_rows.take(xp, places[run], float32))

        def blocks(rows: Array) -> Iterator[tuple[slice, Array]]:
            for run in runs:
                threads.checkpoint()
                yield run, self._values(xp, factors(run) if only is None else only, rows)

        only = factors(runs[0]) if len(runs) == 1 else None
        longest = max(run.stop - run.start for run in runs)
        for span in spans(len(targets), max(width, longest * depth)):
            chosen = places[len(sources) + span.start : len(sources) + span.stop]
            yield blocks(self._target_rows.take(xp, chosen, float32))

    def rectangle(self, targets: Indices, sources: Indices) -> Floats:
        if self._host and not self._in_float32:
            return self._host.rectangle(targets, sources)
        if not (len(targets) and len(sources)):
            return np.zeros((len(sources), len(targets)))
        with self._device.working() as xp:
            columns = (
                to_host(_joined(xp, [values for _, values in blocks], axis=0))
                for blocks in self._blocks(xp, targets, sources, 1)
            )
            return np.concatenate(list(columns), axis=1)

    def block(self, rows: Indices) -> Floats:
        if self._host and not self._in_float32:
            return self._host.block(rows)
        block = empty_block(len(rows), self.targets.norms.dtype)
        if not len(rows):
            return block
        rows = np.resize(rows, block.shape[1])  # repeats fill the padding, so one transfer serves
        with self._device.working() as xp:
            parts = [[K for _, K in blocks] for blocks in self._blocks(xp, rows, rows, 1)]
            K = _joined(xp, [_joined(xp, column, axis=0) for column in parts], axis=1)
            del parts
            K = (K + K.T) / 2  # the two halves were rounded differently
            fetch_into(block, K[: len(block), :])
        return block

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        if self._host and not self._in_float32:
            return self._host.accumulate(targets, sources, coefficients)
        sums = np.zeros((*coefficients.shape[:-1], len(targets)))
        if not (sums.size and len(sources)):
            return sums
        if not sp.issparse(coefficients):
            sums[...] = self._sums(targets, sources, np.atleast_2d(coefficients))
        elif coefficients.shape[0] <= _BATCH // 4:
            sums[...] = self._sums(targets, sources, coefficients.toarray())
        else:  # support vectors are in order of class, so a run of them is in few of the pairs
            by_source = sp.csc_array(coefficients)
            for first in range(0, len(sources), _DENSE_SOURCES):
                run = slice(first, first + _DENSE_SOURCES)
                if len(used := np.unique((terms := by_source[:, run]).indices)):
                    sums[used] += self._sums(targets, sources[run], terms.tocsr()[used].toarray())
        return sums

    def _sums(self, targets: Indices, sources: Indices, coefficients: Floats) -> Floats:
        """`accumulate` for dense rows of coefficients: two transfers out, and one back."""
        count, n_batches = len(coefficients), -(-len(sources) // _BATCH)
        step = -(-len(sources) // n_batches)
        terms = np.zeros((count, padded(len(sources), step)), self.targets.norms.dtype)
        terms[:, : len(sources)] = coefficients
        sources = np.resize(sources, terms.shape[1])  # the repeats have no coefficient
        with self._device.working() as xp:
            by_batch = self._device.send(terms.reshape(count, -1, step).swapaxes(0, 1))
            total = partial(xp.sum, axis=0, dtype=xp.float64 if self._device.has_float64 else None)

            def share(run: slice, K: Array) -> Array:
                batches = by_batch[run.start // step : run.stop // step, :, :]
                return total(xp.matmul(batches, xp.reshape(K, (-1, step, K.shape[1]))))

            runs = self._blocks(xp, targets, sources, step, max(1, 2 * count / step))
            parts = [reduce(add, (share(*block) for block in blocks)) for blocks in runs]
            return to_host(_joined(xp, parts, axis=1))


def _joined(xp: Any, parts: list[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else xp.concat(parts, axis=axis)
