"""How every command tells of trouble."""

import functools
import os
import sys
import warnings
from collections.abc import Callable


def guarded(action: Callable[[], int | None], failure: int) -> int:
    """The exit status of an action. Warnings, and faults in its input, are one line each."""
    once = functools.cache(warn)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: once(str(message))
            status = action() or 0
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough; Python would flush again on leaving
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ValueError, OSError, ImportError, MemoryError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.strerror:
            cause = f"{error.filename}: " * bool(error.filename) + f"{error.strerror}."
        print(f"ERROR: {printable(cause)}", file=sys.stderr)
        return failure
    except KeyboardInterrupt:
        return 130
    return status


def warn(message: str) -> None:
    print(f"WARNING: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """Text from a file must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
