"""A problem's rows as `Shard`s, which are either here or on the workers of a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from karush.costs import LOCAL_SHARD_ROWS
from karush.gram import Gram, Precision
from karush.gram.cluster import ClusterGram, Visitors
from karush.gram.cross import CrossKernel
from karush.gram.remote import ShardRows
from karush.restricted.hinges import Hinges
from karush.restricted.shard import Shard
from karush.runtime import threads
from karush.runtime.arrays import Indices

Reply = TypeVar("Reply")


class _Call:
    """A method of `Shard`, with its arguments."""

    def __init__(self, method: Callable[..., Any], arguments: Sequence[object]) -> None:
        self.method, self.arguments = method, arguments


class Shards(ABC):
    """Calls methods of every shard."""

    def __init__(self) -> None:
        self._pending: list[_Call] = []

    @staticmethod
    def of(
        gram: Gram, landmarks: Indices, rows: Indices, hinges: Callable[[Indices | slice], Hinges]
    ) -> "Shards":
        """For these rows of the matrix. `hinges` gives the losses at some places among them."""
        if isinstance(gram, ClusterGram) and len(rows) > gram.most_stored and len(landmarks):
            return _RemoteShards(gram, landmarks, rows, hinges)
        edges = np.linspace(0, len(rows), -(-len(rows) // LOCAL_SHARD_ROWS) + 1).astype(np.intp)
        return _LocalShards([Shard(hinges(places)) for places in map(slice, edges, edges[1:])])

    def apply(self, method: Callable[..., Shard], *arguments: object) -> None:
        """Replace each shard with a method's result. That waits for the next `ask`."""
        self._pending.append(_Call(method, arguments))

    def ask(self, method: Callable[..., Reply], *arguments: object) -> list[Reply]:
        """Each shard's reply."""
        changes, self._pending = self._pending, []
        return self._run(changes, _Call(method, arguments))

    def sum(self, method: Callable[..., Sequence[float]], *arguments: object) -> list[float]:
        """Of replies that are a few numbers each."""
        return np.sum(self.ask(method, *arguments), axis=0).tolist()

    @abstractmethod
    def _run(self, changes: list[_Call], question: _Call) -> list[Any]: ...


class _LocalShards(Shards):
    def __init__(self, shards: list[Shard]) -> None:
        super().__init__()
        self._shards = shards

    def _run(self, changes: list[_Call], question: _Call) -> list[Any]:
        shards = self._shards

        def run(k: int) -> object:
            for call in changes:
                shards[k] = call.method(shards[k], *call.arguments)
            return question.method(shards[k], *question.arguments)

        return threads.side_by_side(run, range(len(shards)))


class _RemoteKernel(NamedTuple):
    """Stands for the `CrossKernel` of a worker's rows and the landmarks."""

    float32: bool


def _task(calls: list[_Call]) -> Callable[..., object]:
    """A function for the workers, which holds none of the driver's matrices."""

    def sent(argument: object) -> object:
        if isinstance(argument, CrossKernel):
            return _RemoteKernel(argument.forward.precision <= Precision.FLOAT32)
        return argument

    return partial(_on_worker, [_Call(call.method, [*map(sent, call.arguments)]) for call in calls])


def _on_worker(
    calls: list[_Call], shard: Shard, rows: ShardRows, first: int, landmarks: Visitors
) -> object:
    """The last call's result, with each call made on the result of the one before."""

    def received(argument: object) -> object:
        if isinstance(argument, _RemoteKernel):
            return landmarks.meet(rows, argument.float32)._replace(first=first)
        return argument

    with threads.using(1):
        for call in calls:
            shard = call.method(shard, *map(received, call.arguments))
    return shard


class _RemoteShards(Shards):
    """Each is the result of a plain task, beside its rows. Dask recomputes any that it loses."""

    def __init__(
        self,
        gram: ClusterGram,
        landmarks: Indices,
        rows: Indices,
        hinges: Callable[[Indices | slice], Hinges],
    ) -> None:
        super().__init__()
        matrix = self._matrix = gram.matrix
        numbers, places = matrix.grouped(rows)
        (visitors,) = matrix.submit(_first, [gram.visitors(landmarks)])
        own, firsts = [gram.shards[k] for k in numbers], matrix.edges[numbers].tolist()
        self._beside = own, firsts, [visitors] * len(own)
        self._shards = [
            matrix.submit(partial(_first, Shard(hinges(some))), [beside])[0]
            for some, beside in zip(places, own, strict=True)
        ]

    def _run(self, changes: list[_Call], question: _Call) -> list[Any]:
        threads.checkpoint()
        if changes:
            self._shards = self._matrix.submit(_task(changes), self._shards, *self._beside)
        return self._matrix.run(_task([question]), self._shards, *self._beside)


def _first(value: Reply, *_: object) -> Reply:
    """As a task, this puts a value on the worker that has the other arguments."""
    return value
