"""What a linear solver has spent of its limits."""

import math
from dataclasses import dataclass

from karush.certificate import Status
from karush.limits import Limits
from karush.linear.problem import Verdict
from karush.runtime import threads


@dataclass
class Budget:
    """An iteration is a Newton step, or as many coordinate steps as a full pass has."""

    limits: Limits
    seed: int = 0
    spent: float = 0.0

    @property
    def iterations(self) -> int:
        return math.ceil(self.spent - 1e-9)

    @property
    def left(self) -> float:
        return self.limits.max_iter - self.spent

    def spend(self, iterations: float) -> Status | None:
        self.spent = min(self.spent + iterations, self.limits.max_iter)
        return self.reached()

    def reached(self) -> Status | None:
        threads.checkpoint()
        return self.limits.reached(int(self.spent + 1e-9))

    def report(self, verdict: Verdict) -> None:
        if self.limits.report:
            self.limits.report(float(verdict.gap.max()))
