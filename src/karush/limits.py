"""What a solver is asked for, and what it may spend."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from karush.certificate import Status

#: What `Limits.reached` can give.
LIMITS = Status.MAX_ITER, Status.MAX_TIME


@dataclass(frozen=True)
class Limits:
    tol: float = 1e-3
    max_iter: float = math.inf
    #: Seconds for a whole fit.
    max_time: float = math.inf
    #: When they are over, on the `time.monotonic` clock.
    deadline: float = math.inf
    #: Bytes for kernel values that are kept: blocks and factors.
    memory: float = 200e6
    shrinking: bool = True
    #: Told the current KKT violation, now and then.
    report: Callable[[float], None] | None = None
    #: Seconds that the search for one function is sure of if it resumes an earlier fit.
    allowance: float = 0.0
    #: The deadline is ignored until there have been so many iterations.
    min_iter: int = 0

    def from_now(self) -> "Limits":
        """With the clock started."""
        endless = self.max_time == self.deadline == math.inf
        return self if endless else replace(self, deadline=time.monotonic() + self.max_time)

    def shared(self, n_functions: int) -> "Limits":
        """For a warm start, in which each function is sure of its share of `max_time`."""
        return (
            self
            if math.isinf(self.max_time)
            else replace(self, allowance=self.max_time / n_functions)
        )

    def resumed(self, min_iter: int) -> "Limits":
        """The limits of a search that has just caught up with where an earlier fit stopped.

        Catching up may have taken all the time, and repeated fits would then never progress.
        """
        if not self.allowance:
            return self
        deadline = max(self.deadline, time.monotonic() + self.allowance)
        return replace(self, deadline=deadline, min_iter=min_iter)

    def reached(self, iterations: int) -> Status | None:
        if iterations >= self.max_iter:
            return Status.MAX_ITER
        late = iterations >= self.min_iter and time.monotonic() >= self.deadline
        return Status.MAX_TIME if late else None
