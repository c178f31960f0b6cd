"""Keep a forked child from inheriting a held lock.

Only the thread that forks lives on in the child, so nothing there would ever release the lock.
"""

import os
import threading
from collections.abc import Callable

from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock


def in_child(action: Callable[[], object]) -> None:
    """Do this in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def wait_for(acquire: Callable[[], object], release: Callable[[], object]) -> None:
    """Make every fork wait until a lock is free. A fork takes the lock named last first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)


#: Hold this around an import inside a function. Python locks a module while importing it.
importing = threading.RLock()
#: llvmlite holds this during each call to LLVM.
llvm_lock = ffi.lib._lock._lock

# An import may call the compiler, and that calls LLVM, so a fork takes their locks in that order.
wait_for(llvm_lock.acquire, llvm_lock.release)
wait_for(global_compiler_lock.acquire, global_compiler_lock.release)
wait_for(importing.acquire, importing.release)
