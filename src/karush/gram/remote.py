"""Training rows that stay on the workers of a Dask cluster.

Everything is a plain task on persisted shards, so Dask can recompute what a lost worker held.
Dask itself is imported only by a user who passes one of its arrays.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.costs import SHARD_VALUES
from karush.data.moments import PreparedRows, Summary, summarise
from karush.data.rows import Layout, Rows, single_precision
from karush.runtime.arrays import Floats, Given, Indices, Matrix
from karush.runtime.extras import require
from karush.runtime.workers import Workers

_LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"
#: Dask's settings are shared by all threads.
_configuring = threading.Lock()


@contextlib.contextmanager
def _large_arguments() -> Iterator[None]:
    """Dask would warn of them, as data that the workers should load. They are the solver's own."""
    with _configuring, require("dask", "dask").config.set({_LARGE_GRAPH: "1 TB"}):
        yield


class RemoteMatrix:
    """A Dask array as shards of whole rows, a few for each worker thread."""

    ndim = 2

    def __init__(self, X: Matrix, workers: Workers, check: Callable[[Given], Matrix]) -> None:
        """`check` turns a chunk into an array or a canonical CSR matrix."""
        self.shape, self.workers, self.client = X.shape, workers, workers.client
        n, n_values = X.shape[0], self._stored_values(X)
        n_threads = max(1, sum(self.client.nthreads().values()))
        count = n_threads * math.ceil(max(1, n_values) / (n_threads * SHARD_VALUES))
        X = X.rechunk((math.ceil(n / min(count, n)), -1))
        self.edges = np.cumsum([0, *X.chunks[0]])
        chunks = self.client.compute(list(X.to_delayed().ravel()))
        self.shards = self.spread(check, chunks)

    def _stored_values(self, X: Matrix) -> float:
        """An estimate from the tallest chunks. A sparse one's `size` counts only what it stores."""
        tallest = np.argmax(X.chunks[0])
        chunks = self.client.compute(list(X.to_delayed()[tallest]))
        sizes = self.client.map(attrgetter("size"), chunks, pure=False)
        return sum(self.workers.gather(sizes)) * X.shape[0] / X.chunks[0][tallest]

    def spread(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """Futures for a function of each shard, dealt evenly to the workers while they live."""
        placements = self.workers.in_turn()
        with _large_arguments():
            return [
                self.client.submit(function, *own, pure=False, **next(placements))
                for own in zip(*arguments, strict=True)
            ]

    def submit(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """Futures for a function, which runs where its arguments are."""
        with _large_arguments():
            return list(self.client.map(function, *arguments, pure=False))

    def run(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """The same, with the results brought here."""
        return self.workers.gather(self.submit(function, *arguments))

    def grouped(self, rows: Indices) -> tuple[list[int], list[Indices]]:
        """The shards that have any of the rows, and the places of each one's among them."""
        owners = self.edges[1:].searchsorted(rows, "right").astype(np.uint32)
        counts = np.bincount(owners)
        places = np.split(owners.argsort(kind="stable"), counts.cumsum()[:-1])
        return np.flatnonzero(counts).tolist(), [some for some in places if len(some)]

    def split(self, rows: Indices) -> tuple[list[int], list[Indices], Indices]:
        """The shards that have any of the rows, each one's own row numbers in rising order, and
        each row's place when those are joined.
        """
        if 16 * len(rows) < self.shape[0]:
            distinct, places = np.unique(rows, return_inverse=True)
        else:  # marking the rows is quicker than sorting so many
            wanted = np.zeros(self.shape[0], bool)
            wanted[rows] = True
            distinct, places = np.flatnonzero(wanted), wanted.cumsum()[rows] - 1
        parts = np.split(distinct, distinct.searchsorted(self.edges[1:-1]))
        numbers = [number for number, part in enumerate(parts) if len(part)]
        return numbers, [(parts[k] - self.edges[k]).astype(np.uint32) for k in numbers], places

    def collect(self, pick: Callable[..., Matrix], shards: list[Any], rows: Indices) -> Matrix:
        """Bring some rows here, by calling pick(shard, its row numbers) on the workers."""
        numbers, owns, places = self.split(rows)
        if not numbers:
            numbers, owns = [0], [rows]
        parts = self.run(pick, [shards[number] for number in numbers], owns)
        return (sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.vstack(parts))[places]

    def __getitem__(self, rows: Indices) -> Matrix:
        return self.collect(getitem, self.shards, rows)


class ShardRows(NamedTuple):
    """A shard's rows, laid out in both precisions."""

    float64: Rows
    float32: Rows
    #: The columns that have entries, which are the only ones that `summary` covers.
    columns: Indices
    summary: Summary


def _prepare(X: Matrix, layout: Layout, shares: Floats) -> ShardRows:
    rows, whole = summarise(X, layout, shares)
    columns = np.flatnonzero(whole.filled)
    summary = whole._replace(sums=whole.sums[columns], filled=whole.filled[columns])
    with np.errstate(over="ignore"):  # values so large are never searched in float32
        return ShardRows(rows, single_precision(rows), columns, summary)


def _summary(shard: ShardRows) -> tuple[Indices, Summary]:
    return shard.columns, shard.summary


def _columns_and_count(X: Matrix) -> tuple[Indices, int]:
    """The columns that have entries, and the number of entries."""
    columns = sp.csr_array(X).indices
    return np.unique(columns), len(columns)


class RemoteRows(PreparedRows):
    """`PreparedRows` of a `RemoteMatrix`. Its `rows` are futures of `ShardRows`."""

    def _choose(self, X: RemoteMatrix) -> Layout:
        self.matrix = X
        (layout,) = X.run(Layout.choose, X.shards[:1])
        if layout.kept is None:
            return layout
        # The first shard leaves most columns empty. The others may fill them.
        columns, counts = zip(*X.run(_columns_and_count, X.shards), strict=True)
        if sum(counts) >= X.shape[1]:
            return replace(layout, n_columns=X.shape[1], kept=None)
        kept = np.unique(np.concatenate(columns))
        return replace(layout, n_columns=len(kept) + 1, kept=kept)

    def _lay_out(self, X: RemoteMatrix, layout: Layout) -> tuple[Matrix, Summary]:
        shares = np.split(self._shares, X.edges[1:-1])
        shards = X.spread(_prepare, X.shards, [layout] * len(shares), shares)
        parts = X.run(_summary, shards)
        sums, filled = np.zeros(layout.n_columns), np.zeros(layout.n_columns, np.intp)
        for columns, part in parts:
            sums[columns] += part.sums
            filled[columns] += part.filled
        norms = np.concatenate([part.norms for _, part in parts])
        return shards, Summary(norms, sum(part.square for _, part in parts), sums, filled)
