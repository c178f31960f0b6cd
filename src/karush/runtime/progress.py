"""A one-line progress bar for a solver, on standard error."""

import math
import sys
import threading
import time
from collections.abc import Callable

_WIDTH = 24


class Bar:
    """A line that shows a share of the work, a remark and the time taken."""

    def __init__(self) -> None:
        self._began, self._drawn = time.monotonic(), -math.inf
        self._lock = threading.Lock()

    @property
    def due(self) -> bool:
        # A terminal rewrites its line. A log keeps every one, so it gets fewer.
        return time.monotonic() - self._drawn > (0.1 if sys.stderr.isatty() else 1.0)

    def draw(self, share: float, remark: str, last: bool = False) -> None:
        with self._lock:
            self._drawn = time.monotonic()
            bar = ("#" * round(share * _WIDTH)).ljust(_WIDTH, "-")
            line = f"\r[{bar}] {share:4.0%}  {self._drawn - self._began:.1f} s  {remark}"
            print(line, end="\n" if last else "", file=sys.stderr, flush=True)


class Progress:
    """Several problems, each as far along as its violation has fallen towards `tol`."""

    def __init__(self, n_problems: int, tol: float) -> None:
        self._shares, self._tol, self._bar = [0.0] * n_problems, tol, Bar()

    def reporter(self, problem: int) -> Callable[[float], None]:
        """What to call with the violation of that problem."""
        most = 0.0

        def report(violation: float) -> None:
            nonlocal most
            left = math.log(min(violation, 1e300) / self._tol) if violation > self._tol else 0.0
            most = max(most, left)
            self._shares[problem] = max(self._shares[problem], 1 - left / most if most else 1.0)
            if self._bar.due:
                self._bar.draw(self._share(), f"violation {violation:.1e}")

        return report

    def finish(self, problems: list[int]) -> None:
        for problem in problems:
            self._shares[problem] = 1.0

    def close(self, violation: float, outcome: str) -> None:
        self._bar.draw(self._share(), f"violation {violation:.1e}  {outcome}", last=True)

    def _share(self) -> float:
        return sum(self._shares) / len(self._shares)
