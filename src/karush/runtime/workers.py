"""Running tasks on a Dask cluster whose workers may come and go.

Dask by itself waits for ever, and in silence, when a cluster has no workers, and it cancels a task
whose data was lost with a worker. Here a wait can be timed out or interrupted, and lost data is
sent again. Dask is optional, so it is used only through the client that the caller passes.
"""

from __future__ import annotations

import itertools
import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from karush.runtime import threads

if TYPE_CHECKING:
    from distributed import Client, Future

Data = TypeVar("Data")
Result = TypeVar("Result")

#: Seconds between counts of the workers during a wait. Each count is a request to the scheduler.
_COUNT_INTERVAL = 0.25
#: Seconds without a worker before the user is warned. A restart usually takes less.
_QUIET_WAIT = 2.0
#: Lost data is sent again only so many times in a row, since the task may be what kills workers.
_MOST_RESENDS = 3


@dataclass(frozen=True)
class Workers:
    """A client's workers, of which there may at times be none."""

    client: Client
    #: The most seconds to wait while there are none. By default, for ever.
    max_time: float | None = None

    def wait(self) -> None:
        """Return once there is a worker. It takes a task to make an adaptive cluster start one."""
        if not self.client.nthreads():
            self.gather([self.client.submit(int, pure=False)])

    def in_turn(self) -> Iterator[dict[str, object]]:
        """Options for `submit` that deal tasks evenly to the workers, while they live."""
        names = [name for name, count in self.client.nthreads().items() for _ in range(count)]
        return itertools.cycle([{"workers": n, "allow_other_workers": True} for n in names] or [{}])

    def gather(self, tasks: Sequence[Future]) -> list[Any]:
        """The results of Dask's futures. Its own `gather` would wait in silence, and for ever."""
        import asyncio  # slow to import, unless Dask already has

        gathering = self.client.gather(tasks, direct=True, asynchronous=True)
        results = asyncio.run_coroutine_threadsafe(gathering, self.client.loop.asyncio_loop)
        try:
            self._watch(results)
            return results.result()
        finally:
            results.cancel()

    def _watch(self, results: futures.Future[Result]) -> None:
        """Wait for the results. Warn, and at last give up, while there are no workers."""
        last_seen, warned = time.monotonic(), False
        while futures.wait([results], _COUNT_INTERVAL).not_done and not results.done():
            threads.checkpoint()
            if self.client.nthreads():
                last_seen = time.monotonic()
            waited = time.monotonic() - last_seen
            if waited > (self.max_time or math.inf):
                raise TimeoutError(
                    f"The Dask cluster had no workers for max_time={self.max_time} seconds. "
                    "Start some, as with cluster.scale(2), or raise max_time."
                )
            if waited > _QUIET_WAIT and not warned:
                warned = True
                message = "Waiting for a worker: the Dask cluster has none. max_time limits this."
                warnings.warn(message, stacklevel=2)


@dataclass
class SharedData(Generic[Data]):
    """Data that many tasks read. It is sent once, and again only if every copy is lost."""

    workers: Workers
    data: Data
    #: For Dask's `submit`, such as `resources`. With none, the tasks are dealt evenly.
    options: Mapping[str, object]
    #: The data on the cluster, or None if it has yet to be sent.
    _sent: Future | None = field(default=None, init=False)

    def map(self, functions: Sequence[Callable[[Data], Result]]) -> Iterator[Result]:
        """Each function's result on the data, in order. One is fetched at a time."""
        pending, resends = deque(functions), 0
        while pending:
            try:
                tasks = self._submit(pending)
                while tasks:
                    (result,) = self.workers.gather([tasks.popleft()])
                    pending.popleft()
                    resends = 0
                    yield result
            except futures.CancelledError as error:
                threads.checkpoint()  # an interrupt raises this error too, and is not retried
                self._sent = None  # Dask cancels a task whose data it has lost
                if (resends := resends + 1) > _MOST_RESENDS:
                    raise RuntimeError(
                        f"The Dask cluster lost the data {resends} times before a task could "
                        "finish. See the workers' logs: they may be dying for lack of memory."
                    ) from error

    def _submit(self, functions: Sequence[Callable[[Data], Result]]) -> deque[Future]:
        client = self.workers.client
        if self._sent is None:
            self.workers.wait()
            # The workers copy it from each other. A broadcast can hang if one of them dies.
            try:
                (self._sent,) = client.scatter([self.data], hash=False)
            except OSError as error:  # the worker that was to hold it has gone
                raise futures.CancelledError from error
        placements = itertools.repeat(self.options) if self.options else self.workers.in_turn()
        return deque(
            client.submit(function, self._sent, **{"pure": False, **next(placements)})
            for function in functions
        )
