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
from karush.data.rows import Layout, as_matrix, gathered, only_norms, single_precision
from karush.gram.base import FeatureSpace
from karush.gram.cpu import CpuGram
from karush.gram.linear import LinearGram
from karush.gram.remote import RemoteRows, Shard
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


def _pick(n_columns: int, shard: Shard, rows: Indices) -> Matrix:
    return as_matrix(gathered(shard.float64, rows.astype(np.intp)), n_columns)


def _gram_of(kernel: Kernel, layout: Layout, matrix: Matrix, float32: bool) -> CpuGram:
    rows = layout.rows(matrix)
    if kernel.explicit:
        return LinearGram(kernel, layout, rows)
    return CpuGram(kernel, layout, single_precision(rows) if float32 else rows)


class _Message:
    """A few rows, to be compared with each shard's.

    It is no tuple, which Dask would search for tasks. A task is one thread, so that a worker uses
    exactly the threads it was given.
    """

    def __init__(self, kernel: Kernel, layout: Layout, float32: bool, rows: Matrix, terms: Matrix):
        """`terms` are their coefficients, or None if they are the targets."""
        self.kernel, self.layout, self.float32 = kernel, layout, float32
        self.rows, self.terms = rows, terms

    def __call__(self, shard: Shard, own: Indices, terms: Floats | None = None) -> Floats:
        """The sums at the shard's `own` rows, or with `terms` for those, the sums at these rows."""
        sent, here = self.layout.rows(self.rows), shard.float32 if self.float32 else shard.float64
        sent, own = single_precision(sent) if self.float32 else sent, own.astype(np.intp)
        everyone = np.arange(len(sent.norms))
        with threads.using(1):
            if terms is None:
                gram = CpuGram(self.kernel, self.layout, sent).aimed_at(here)
                return gram.accumulate(own, everyone, self.terms)
            gram = CpuGram(self.kernel, self.layout, here).aimed_at(sent)
            return gram.accumulate(everyone, own, terms)


class ClusterGram(CpuGram):
    """See `Gram`. Of the rows it keeps only the norms, which settle all but the kernel values."""

    def __init__(self, kernel: Kernel, features: RemoteRows) -> None:
        norms, layout = features.summary.norms, features.layout
        super().__init__(kernel, layout, only_norms(norms), int(features.summary.filled.sum()))
        self._matrix, self._shards, self._here = features.matrix, features.rows, _Here()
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
        return self._matrix.collect(partial(_pick, self.layout.n_columns), self._shards, rows)

    def _local(self, rows: Indices) -> tuple[CpuGram, Indices]:
        """A matrix here that has these rows, and their places in it."""
        resident = self._here.resident
        if (places := resident.places(rows)) is None:
            distinct, places = np.unique(rows, return_inverse=True)
            resident = self._here.resident = _Resident(distinct, self.rows_of(distinct), {})
        key = self.kernel, self._in_float32
        if key not in resident.grams:
            resident.grams[key] = _gram_of(self.kernel, self._fetched, resident.matrix, key[1])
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

    def _gather(self, targets: Indices, sources: Indices, coefficients: Floats) -> Floats:
        """`accumulate` for a few targets, which go to the sources. Only their sums come back."""
        threads.checkpoint()
        numbers, owns, places = self._matrix.split(sources)
        terms = np.split(np.bincount(places, coefficients), np.cumsum([*map(len, owns)])[:-1])
        message = _Message(self.kernel, self._fetched, self._in_float32, self._known(targets), None)
        shards = [self._shards[number] for number in numbers]
        return np.sum(self._matrix.run(message, shards, owns, terms), axis=0)

    def _send(self, targets: Indices, rows: Matrix, coefficients: Matrix) -> Floats:
        threads.checkpoint()
        numbers, owns, places = self._matrix.split(targets)
        message = _Message(self.kernel, self._fetched, self._in_float32, rows, coefficients)
        parts = self._matrix.run(message, [self._shards[number] for number in numbers], owns)
        return np.concatenate(parts, axis=-1)[..., places]
