"""The Gram matrix of rows that stay on a Dask cluster.

A round fetches the working set's rows, sends out those that moved, and gets the changes of the
kernel sums back. Once so few rows are active that they fit a small, fixed allowance, they are
fetched, and the rounds on them need no cluster.
"""

import threading
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from karush.costs import DRIVER_ROWS, DRIVER_VALUES, ROUND_CYCLES, TRIP_CYCLES
from karush.data.exact_sums import exact_sums
from karush.data.rows import Layout, Rows, as_matrix, gathered, only_norms, single_precision
from karush.gram.base import FeatureSpace
from karush.gram.cpu import CpuGram
from karush.gram.cross import CrossKernel
from karush.gram.linear import LinearGram
from karush.gram.remote import RemoteRows, ShardRows
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.ragged import Ragged


class _Resident(NamedTuple):
    """Some rows, in rising order, that have been fetched."""

    rows: Indices
    matrix: Matrix
    #: Their matrix, for each kernel and precision that has been asked for.
    grams: dict[tuple[Kernel, bool], CpuGram]

    def places(self, rows: Indices) -> Indices | None:
        places = self.rows.searchsorted(rows)
        found = self.rows.take(places, mode="clip") == rows if len(self.rows) else False
        return places if np.all(found) else None


class _Here(threading.local):
    resident = _Resident(np.empty(0, np.intp), None, {})


def _pick(n_columns: int, shard: ShardRows, rows: Indices) -> Matrix:
    return as_matrix(gathered(shard.float64, rows.astype(np.intp)), n_columns)


def _laid_out(layout: Layout, matrix: Matrix, float32: bool) -> Rows:
    return single_precision(layout.rows(matrix)) if float32 else layout.rows(matrix)


def _gram_of(kernel: Kernel, layout: Layout, rows: Rows) -> CpuGram:
    return (LinearGram if kernel.explicit else CpuGram)(kernel, layout, rows)


class Visitors:
    """A few rows, sent to be compared with each shard's.

    It is no tuple, which Dask would search for tasks.
    """

    def __init__(self, kernel: Kernel, layout: Layout, rows: Matrix) -> None:
        self.kernel, self.layout, self.rows = kernel, layout, rows

    def meet(self, shard: ShardRows, float32: bool) -> CrossKernel:
        sent = _laid_out(self.layout, self.rows, float32)
        here = shard.float32 if float32 else shard.float64
        forward = _gram_of(self.kernel, self.layout, sent).aimed_at(here)
        backward = _gram_of(self.kernel, self.layout, here).aimed_at(sent)
        return CrossKernel(forward, backward, np.arange(len(sent.norms)))


class _Message:
    """A task for a shard. It uses one thread, so a worker uses exactly those that it was given."""

    def __init__(self, visitors: Visitors, float32: bool, terms: Matrix) -> None:
        """`terms` are the visitors' coefficients, or None if they are the targets."""
        self.visitors, self.float32, self.terms = visitors, float32, terms

    def __call__(self, shard: ShardRows, own: Indices, terms: Floats | None = None) -> Floats:
        """The sums at the shard's `own` rows, or with `terms` for those, at the visitors."""
        with threads.using(1):
            kernel, own = self.visitors.meet(shard, self.float32), own.astype(np.intp)
            return kernel.values(own, self.terms) if terms is None else kernel.products(own, terms)


class ClusterGram(CpuGram):
    """See `Gram`. Of the rows it keeps only the norms, which settle all but the kernel values."""

    def __init__(self, kernel: Kernel, features: RemoteRows) -> None:
        norms, layout = features.summary.norms, features.layout
        super().__init__(kernel, layout, only_norms(norms), int(features.summary.filled.sum()))
        self.matrix, self.shards, self._here = features.matrix, features.rows, _Here()
        # Rows from the shards are already scaled and centred, and their columns renumbered.
        comparison = "product" if layout.comparison == "cosine" else layout.comparison
        self._fetched = replace(layout, centre=None, kept=None, comparison=comparison)
        self.most_stored: int = max(1, int(min(DRIVER_VALUES / self._row_length, DRIVER_ROWS)))

    @property
    def features(self) -> FeatureSpace | None:
        space = FeatureSpace(self.layout, self.rows_of, self._exact_sums, None)
        return space if self.kernel.explicit else None

    def against(self, X: Matrix) -> NoReturn:
        raise TypeError("This needs the training rows in memory. Pass X.compute().")

    def overhead(self, n_targets: int) -> float:
        return ROUND_CYCLES if n_targets <= self.most_stored else TRIP_CYCLES

    def rows_of(self, rows: Indices) -> Matrix:
        """Fetch some rows, measured from the layout's centre."""
        return self.matrix.collect(partial(_pick, self.layout.n_columns), self.shards, rows)

    def _local(self, rows: Indices) -> tuple[CpuGram, Indices]:
        """A matrix here that has these rows, and their places in it."""
        resident = self._here.resident
        if (places := resident.places(rows)) is None:
            distinct, places = np.unique(rows, return_inverse=True)
            resident = self._here.resident = _Resident(distinct, self.rows_of(distinct), {})
        key = self.kernel, self._in_float32
        if key not in resident.grams:
            laid_out = _laid_out(self._fetched, resident.matrix, self._in_float32)
            resident.grams[key] = _gram_of(self.kernel, self._fetched, laid_out)
        return resident.grams[key], places

    def block(self, rows: Indices) -> Floats:
        gram, places = self._local(rows)
        return gram.block(places)

    def rectangle(self, targets: Indices, sources: Indices) -> Floats:
        gram, places = self._local(np.concatenate([targets, sources]))
        return gram.rectangle(places[: len(targets)], places[len(targets) :])

    def _exact_sums(self, sources: Ragged, coefficients: Floats) -> Floats:
        if not len(coefficients):
            return np.zeros((len(sources), self.layout.n_columns))
        gram, places = self._local(sources.joined)
        chosen = Ragged(places, sources.starts)
        return exact_sums(gram.sources, self.layout.n_columns, chosen, coefficients)

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        if not (len(targets) and len(sources)):
            return np.zeros((*coefficients.shape[:-1], len(targets)))
        if (
            len(targets) <= self.most_stored
            and len(np.union1d(targets, sources)) <= self.most_stored
        ):
            gram, places = self._local(np.concatenate([targets, sources]))
            return gram.accumulate(places[: len(targets)], places[len(targets) :], coefficients)
        if (space := self.features) and coefficients.ndim == 1:  # only w need travel
            return self._send(targets, space.w(sources, coefficients)[None, :], np.ones(1))
        if len(targets) <= self.most_stored < len(sources) and coefficients.ndim == 1:
            return self._gather(targets, sources, coefficients)
        sums = np.zeros((*coefficients.shape[:-1], len(targets)))
        for first in range(0, len(sources), self.most_stored):
            span = slice(first, first + self.most_stored)
            sums += self._send(targets, self._known(sources[span]), coefficients[..., span])
        return sums

    def _known(self, rows: Indices) -> Matrix:
        """The rows, which are fetched unless they are here."""
        resident = self._here.resident
        places = resident.places(rows)
        return self.rows_of(rows) if places is None else resident.matrix[places]

    def visitors(self, rows: Indices) -> Visitors:
        return Visitors(self.kernel, self._fetched, self._known(rows))

    def _gather(self, targets: Indices, sources: Indices, coefficients: Floats) -> Floats:
        """`accumulate` for a few targets, which go to the sources. Only their sums come back."""
        threads.checkpoint()
        numbers, owns, places = self.matrix.split(sources)
        terms = np.split(np.bincount(places, coefficients), np.cumsum([*map(len, owns)])[:-1])
        message = _Message(self.visitors(targets), self._in_float32, None)
        shards = [self.shards[number] for number in numbers]
        return np.sum(self.matrix.run(message, shards, owns, terms), axis=0)

    def _send(self, targets: Indices, rows: Matrix, coefficients: Matrix) -> Floats:
        threads.checkpoint()
        numbers, owns, places = self.matrix.split(targets)
        visitors = Visitors(self.kernel, self._fetched, rows)
        message = _Message(visitors, self._in_float32, coefficients)
        parts = self.matrix.run(message, [self.shards[number] for number in numbers], owns)
        return np.concatenate(parts, axis=-1)[..., places]
