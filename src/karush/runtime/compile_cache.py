"""Compiled code on disk. A file that is missing, stale or damaged costs only a compilation.

Numba's own cache will not do. It misses an edit to a callee or a constant in another file, runs
damaged code, can pair its index with another process's code, and ignores a read-only folder.

Here there is no index. Each function, signature and CPU has one file, which starts with a hash of
its content and of all that it was made from. That also exposes a write that was cut short or mixed
with another, so writers need no lock.
"""

import contextlib
import hashlib
import pickle
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).parents[1]
#: The layers above all compiled code. Imports point down, so it reads nothing from them.
UNCOMPILED_LAYERS = ("cli", "plot", "export", "inspection", "estimators")
_HASH_BYTES = 32

#: Why compiled code could not be saved, for each time that it could not.
write_errors: list[OSError] = []


def _sources() -> list[Path]:
    layers = [part for part in _PACKAGE.glob("*/") if part.name not in UNCOMPILED_LAYERS]
    nested = (source for layer in layers for source in layer.rglob("*.py"))
    return sorted([*_PACKAGE.glob("*.py"), *nested], key=str)


def _checksum() -> int:
    """Of every source that compiled code can be made from, or 0 if none is on disk."""
    return zlib.crc32(b"".join(source.read_bytes() for source in _sources()))


# Taken now, so that it describes the code that is imported and not a later edit.
_CHECKSUM = _checksum()


def folders() -> list[Path]:
    """Where compiled code is looked for. It is saved in the first of these that can be written."""
    installation = f"karush-{zlib.crc32(bytes(_PACKAGE)):08x}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, installation)]
    return [_PACKAGE / "__pycache__", Path(user_cache_dir("numba", False), installation)]


def _hash(name: str, content: bytes) -> bytes:
    return hashlib.sha256(f"{name} {_CHECKSUM}".encode() + content).digest()


def _read(name: str) -> bytes | None:
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_HASH_BYTES] == _hash(name, stored[_HASH_BYTES:]):
                return stored[_HASH_BYTES:]
    return None


def _write(name: str, content: bytes) -> None:
    errors = []
    for folder in folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(_hash(name, content) + content)
            return
        except OSError as error:
            errors.append(error)
    write_errors.append(errors[0])


class CompileCache(NullCache):
    """What a Numba dispatcher asks for one function's code, before and after compiling it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = f"{function.__module__}.{function.__name__}"

    def _file_name(self, signature: object, codegen: Any) -> str:
        python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
        compiler = numba.__version__, llvmlite.__version__, bool(numba.config.BOUNDSCHECK)
        variant = repr((signature, codegen.magic_tuple(), python, compiler))
        return f"{self._function}-{hashlib.sha256(variant.encode()).hexdigest()[:16]}.nbc"

    def load_overload(self, signature: object, context: Any) -> CompileResult | None:
        context.refresh()
        content = _read(self._file_name(signature, context.codegen()))
        return CompileResult._rebuild(context, *pickle.loads(content)) if content else None

    def save_overload(self, signature: object, result: CompileResult) -> None:
        # Code with dynamic globals holds addresses that mean nothing to another process.
        if _CHECKSUM and not result.library.has_dynamic_globals:
            _write(self._file_name(signature, result.codegen), serialize.dumps(result._reduce()))
