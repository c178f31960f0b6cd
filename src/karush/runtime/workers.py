"""Tasks on a Dask cluster whose workers come and go. Dask is never imported here."""

import asyncio
import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from karush.runtime import threads

Data = TypeVar("Data")
Result = TypeVar("Result")

#: The seconds between counts of the workers, during a long wait.
_COUNT_INTERVAL = 0.25
#: The seconds without a worker after which the user is told.
_QUIET_WAIT = 2.0
#: How often data is sent again with no result in between. A task may be what kills the workers.
_MOST_RESENDS = 3


@dataclass(frozen=True)
class Workers:
    """A client's workers, of which there may at times be none."""

    client: Any
    #: The most seconds to wait while there are none. By default, for ever.
    max_time: float | None = None

    def wait(self) -> None:
        """Return once there is a worker. It takes a task to make an adaptive cluster start one."""
        if not self.client.nthreads():
            self.gather([self.client.submit(int, pure=False)])

    def gather(self, tasks: Sequence[Any]) -> list[Any]:
        """The results of Dask's futures. Its own `gather` would wait in silence, and for ever."""
        gathering = self.client.gather(tasks, direct=True, asynchronous=True)
        results = asyncio.run_coroutine_threadsafe(gathering, self.client.loop.asyncio_loop)
        try:
            self._watch(results)
            return results.result()
        finally:
            results.cancel()

    def _watch(self, results: futures.Future[list[Any]]) -> None:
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
    #: For Dask's `submit`, such as `resources`.
    options: Mapping[str, Any]
    _sent: Any = field(default=None, init=False)

    def map(self, functions: Sequence[Callable[[Data], Result]]) -> Iterator[Result]:
        """Each function's result on the data, in order. One is fetched at a time."""
        left, resends = deque(functions), 0
        while left:
            try:
                tasks = self._submit(left)
                while tasks:
                    (result,) = self.workers.gather([tasks.popleft()])
                    left.popleft()
                    resends = 0
                    yield result
            except futures.CancelledError as error:
                threads.checkpoint()
                if self._is_held():
                    raise
                if (resends := resends + 1) > _MOST_RESENDS:
                    raise RuntimeError(
                        f"Every Dask worker died {resends} times before a task could finish. "
                        "See the workers' logs: they may need more memory."
                    ) from error

    def _is_held(self) -> bool:
        return self._sent is not None and any(self.workers.client.who_has([self._sent]).values())

    def _submit(self, functions: Sequence[Callable[[Data], Result]]) -> deque[Any]:
        client = self.workers.client
        if not self._is_held():
            self.workers.wait()
            (self._sent,) = client.scatter([self.data], broadcast=True, hash=False)
        options = {"pure": False, **self.options}
        return deque(client.submit(function, self._sent, **options) for function in functions)
