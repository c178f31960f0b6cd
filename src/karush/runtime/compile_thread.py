"""Compile on a thread of its own, so that Ctrl-C is heard at once.

LLVM does not return to Python for long stretches, and an exception in the middle of Numba can leave
its tables half filled. So only the wait is interrupted, and the compilation runs on.
"""

import atexit
import threading
from collections.abc import Callable
from concurrent.futures import Future

from numba.core.compiler_lock import global_compiler_lock

from karush.runtime import forks, threads

_NAME = "karush-compiler"


def compile_interruptibly(compile: Callable[[object], object], signature: object) -> object:
    """What a Numba dispatcher's `compile` returns for the signature."""
    if global_compiler_lock.is_locked():  # by this thread, which is compiling a caller
        return compile(signature)
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(compile(signature))
        except BaseException as failure:
            outcome.set_exception(failure)

    thread = threading.Thread(target=run, name=_NAME, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # no more threads, as when Python is exiting
        return compile(signature)
    while not outcome.done():
        threads.checkpoint()
        thread.join(threads.WAKE_INTERVAL)
    thread.join()
    return outcome.result()


@atexit.register
def _halt_compilation() -> None:
    """Keep an abandoned compilation out of LLVM, which crashes if it is unloaded while running."""
    if any(thread.name == _NAME for thread in threading.enumerate()):
        forks.llvm_lock.acquire()
