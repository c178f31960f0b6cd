"""What a solver is asked for, and what it may spend."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from karush.certificate import Status


@dataclass(frozen=True)
class Limits:
    tol: float = 1e-3
    max_iter: float = math.inf
    #: A time on the `time.monotonic` clock.
    deadline: float = math.inf
    #: Bytes for kernel values that are kept: blocks and factors.
    memory: float = 200e6
    shrinking: bool = True
    #: Told the current KKT violation, now and then.
    report: Callable[[float], None] | None = None

    def reached(self, iterations: int) -> Status | None:
        if iterations >= self.max_iter:
            return Status.MAX_ITER
        return Status.MAX_TIME if time.monotonic() >= self.deadline else None
