"""The one way that karush compiles a function.

Compiled code releases the GIL, keeps IEEE arithmetic, and runs without Numba's memory manager:
it cannot allocate, and threads that share an array do not contend for its reference count.
"""

import contextlib
import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@functools.cache
def _fingerprint() -> str:
    """A checksum of everything that compiled code is made from."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    texts = [source.read_bytes() for source in sources]
    text = b"".join(text for text in texts if b"runtime.jit" in text or b"numba.ext" in text)
    return f"{zlib.crc32(text, bool(numba.config.BOUNDSCHECK)):08x}"


def jit(function: Function) -> Function:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    # Numba names the cache file after the function, and would miss an edit to a callee in
    # another file.
    function.__qualname__ += f"_{_fingerprint()}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    # With no writable folder, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compile a function that only compiled code calls, which is quicker than `jit`.

    It is always inlined: a call would pass seven words for each array in a named tuple.
    """
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def summing(function: Function) -> Function:
    """An inner function whose additions may be reordered, so that its sums are vectorised."""
    return cast(Function, register_jitable(fastmath={"reassoc", "contract"}, **_OPTIONS)(function))


def by_type(variants: dict[type, Callable[..., Any]]) -> Callable[..., Any]:
    """An inner function that is one of `variants`, by the named tuple class of its first argument.

    The variants must have the same parameter names.
    """

    def function(*arguments: Any) -> Any:
        return variants[type(arguments[0])](*arguments)

    @overload(function, jit_options=_OPTIONS, strict=False)
    def choose(*types: Any) -> Callable[..., Any]:
        return variants[types[0].instance_class]

    return function
