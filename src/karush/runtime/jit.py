"""Decorators that compile a function with Numba, so that all compiled code has the same options.

Compiled code releases the GIL, keeps IEEE arithmetic, and runs without Numba's memory manager:
it cannot allocate, and threads that share an array do not contend for its reference count.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

import numba
from numba.extending import overload, register_jitable

from karush.runtime.compile_cache import CompileCache
from karush.runtime.compile_thread import compile_interruptibly

Function = TypeVar("Function", bound=Callable[..., object])

_OPTIONS = {
    "error_model": "numpy",  # dividing by zero gives infinity or NaN, so loops need no test for it
    "_nrt": False,  # no memory manager
    "no_cfunc_wrapper": True,  # nothing calls from C, and the wrapper takes time to compile
}


def _refuse_to_interpret(*_: object) -> NoReturn:
    raise ValueError(
        "NUMBA_DISABLE_JIT is set, but karush's vector code runs only when it is compiled. "
        "Unset NUMBA_DISABLE_JIT for this process."
    )


def jit(function: Function) -> Function:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    if numba.config.DISABLE_JIT:
        return cast(Function, _refuse_to_interpret)
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = CompileCache(function)
    compiled.compile = partial(compile_interruptibly, compiled.compile)
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compile a function that only compiled code calls, which compiles sooner than with `jit`.

    It is always inlined: a call would pass seven words for each array in a named tuple.
    """
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def summing(function: Function) -> Function:
    """An inner function whose additions may be reordered, so that its sums are vectorised."""
    return cast(Function, register_jitable(fastmath={"reassoc", "contract"}, **_OPTIONS)(function))


def by_type(variants: dict[type, Callable[..., object]]) -> Callable[..., Any]:
    """An inner function that is one of `variants`, by the named tuple class of its first argument.

    The variants must have the same parameter names.
    """

    def function(*arguments: object) -> object:
        return variants[type(arguments[0])](*arguments)

    @overload(function, jit_options=_OPTIONS, strict=False)
    def choose(*types: numba.types.Type) -> Callable[..., object]:
        return variants[types[0].instance_class]

    return function
