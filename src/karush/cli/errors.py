"""Errors and warnings as one line each, with an exit status, so that users see no traceback."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Callable


def guarded(action: Callable[[], int | None], failure: int) -> int:
    """The exit status of an action. Warnings, and faults in its input, are one line each."""
    once = functools.cache(warn)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a letter of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: once(str(message))
            status = action() or 0
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough; Python would flush again on leaving
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print(f"ERROR: {printable(_cause(error))}", file=sys.stderr)
        return failure
    except KeyboardInterrupt:
        return 130
    return status


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        detail = f" ({error})" if str(error) else ""
        return f"Out of memory{detail}. Use fewer rows, columns or classes, or allow more memory."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: " * bool(error.filename) + f"{error.strerror}."
    return str(error) or type(error).__name__


def warn(message: str) -> None:
    print(f"WARNING: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """Text from a file must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
