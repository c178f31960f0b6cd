"""The progress bar that `verbose` shows on standard error.

A solver cannot tell how many steps remain. Its KKT violation falls roughly geometrically, so
progress is how far the violation has come down towards `tol`, on a logarithmic scale.
"""

import math
import sys
import threading
import time
from collections.abc import Callable

#: Characters in the bar, which leaves room for the remark on a line of 80.
_WIDTH = 24
#: Seconds between drawings on a terminal, which rewrites its line.
_TERMINAL_INTERVAL = 0.1
#: Seconds between drawings in a log, which keeps every one.
_LOG_INTERVAL = 1.0
#: Seconds after which a fit counts as long.
_LONG = 30.0


class Bar:
    """A line that shows the fraction of the work that is done, a remark and the time taken."""

    def __init__(self) -> None:
        self._began, self._drawn = time.monotonic(), -math.inf
        self._lock = threading.Lock()

    @property
    def due(self) -> bool:
        """Whether it is time to draw again."""
        interval = _TERMINAL_INTERVAL if sys.stderr.isatty() else _LOG_INTERVAL
        return time.monotonic() - self._drawn > interval

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def draw(self, fraction: float, remark: str, last: bool = False) -> None:
        with self._lock:
            self._drawn = time.monotonic()
            bar = ("#" * round(fraction * _WIDTH)).ljust(_WIDTH, "-")
            line = f"\r[{bar}] {fraction:4.0%}  {self._drawn - self._began:.1f} s  {remark}"
            print(line, end="\n" if last else "", file=sys.stderr, flush=True)


class Progress:
    """One bar for several problems, which shows their mean progress."""

    def __init__(self, n_problems: int, tol: float, advice: str = "") -> None:
        """The advice is for a long fit."""
        self._fractions, self._tol, self._bar = [0.0] * n_problems, tol, Bar()
        self._advice = advice

    def advise(self) -> None:
        """Give the advice, once."""
        advice, self._advice = self._advice, ""
        if advice:
            print(f"\r{advice}", file=sys.stderr, flush=True)

    def reporter(self, problem: int) -> Callable[[float], None]:
        """What to call with the violation of that problem."""
        farthest = 0.0

        def report(violation: float) -> None:
            nonlocal farthest
            distance = math.log(min(violation, 1e300) / self._tol) if violation > self._tol else 0.0
            farthest = max(farthest, distance)
            done = 1 - distance / farthest if farthest else 1.0
            self._fractions[problem] = max(self._fractions[problem], done)
            if self._bar.due:
                if self._bar.seconds > _LONG:
                    self.advise()
                self._bar.draw(self._mean_fraction(), f"violation {violation:.1e}")

        return report

    def finish(self, problems: list[int]) -> None:
        for problem in problems:
            self._fractions[problem] = 1.0

    def close(self, violation: float, outcome: str) -> None:
        self._bar.draw(self._mean_fraction(), f"violation {violation:.1e}  {outcome}", last=True)

    def _mean_fraction(self) -> float:
        return sum(self._fractions) / len(self._fractions)
