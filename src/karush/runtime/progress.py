"""A one-line progress bar for a solver, on standard error."""

import math
import sys
import threading
import time
from collections.abc import Callable

_WIDTH = 24


class Progress:
    """Several problems, each as far along as its violation has fallen towards `tol`."""

    def __init__(self, n_problems: int, tol: float) -> None:
        self._shares, self._tol = [0.0] * n_problems, tol
        self._began, self._drawn = time.monotonic(), -math.inf
        self._lock = threading.Lock()

    def reporter(self, problem: int) -> Callable[[float], None]:
        """What to call with the violation of that problem."""
        most = 0.0

        def report(violation: float) -> None:
            nonlocal most
            left = math.log(min(violation, 1e300) / self._tol) if violation > self._tol else 0.0
            most = max(most, left)
            self._shares[problem] = max(self._shares[problem], 1 - left / most if most else 1.0)
            # A log gets a line now and then; a terminal or notebook rewrites its line.
            if time.monotonic() - self._drawn > (0.1 if sys.stderr.isatty() else 1.0):
                self._draw(violation, "")

        return report

    def close(self, violation: float, outcome: str) -> None:
        self._draw(violation, f"  {outcome}\n")

    def _draw(self, violation: float, ending: str) -> None:
        with self._lock:
            self._drawn, share = time.monotonic(), sum(self._shares) / len(self._shares)
            bar = ("#" * round(share * _WIDTH)).ljust(_WIDTH, "-")
            figures = f"violation {violation:.1e}  {self._drawn - self._began:.1f} s"
            print(f"\r[{bar}] {share:4.0%}  {figures}", end=ending, file=sys.stderr, flush=True)
