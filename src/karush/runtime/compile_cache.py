"""Compiled code on disk. A file that is missing, stale or damaged costs only a compilation.

Numba's own cache will not do. It misses an edit to a callee or a constant in another file, runs
damaged code, can pair its index with another process's code, and ignores a read-only folder.

Here there is no index. Each function, signature and CPU has one file, which starts with a hash of
its content and of all that it was made from. That also exposes a write that was cut short or mixed
with another, so writers need no lock.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import re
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
#: The module and the names of an import. Parsing the sources would slow every start.
_IMPORT = re.compile(r"from karush([\w.]*) import (\([^)]*\)|.*)")
_HASH_BYTES = 32

#: Why compiled code could not be saved, for each time that it could not.
write_errors: list[OSError] = []


@functools.cache
def _text(source: str) -> str:
    with open(source, encoding="utf-8") as file:
        return file.read()


@functools.cache
def _imported_files(module: str, names: str) -> list[str]:
    place = os.path.join(_PACKAGE, *module.split("."))
    if not os.path.isdir(place):
        return [f"{place}.py"]
    # A name in a package is either a module or comes from its __init__.py.
    modules = (os.path.join(place, f"{name}.py") for name in re.findall(r"\w+", names))
    return [
        file if os.path.exists(file) else os.path.join(place, "__init__.py") for file in modules
    ]


@functools.cache
def _imports(source: str) -> list[str]:
    files = (file for found in _IMPORT.findall(_text(source)) for file in _imported_files(*found))
    return list(dict.fromkeys(files))


def _sources(source: str) -> list[str]:
    """A file and all of karush that it imports, however indirectly: its callees and constants."""
    found = [source]
    for known in found:
        found += [file for file in _imports(known) if file not in found]
    return found


@functools.cache
def _checksum(source: str) -> int | None:
    """Of those files, or None if they are not on disk, as in a zipped installation."""
    try:
        return zlib.crc32("".join(map(_text, _sources(source))).encode())
    except OSError:
        return None


def folders() -> list[Path]:
    """Where compiled code is looked for. It is saved in the first of these that can be written."""
    installation = f"karush-{zlib.crc32(bytes(_PACKAGE)):08x}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, installation)]
    return [_PACKAGE / "__pycache__", Path(user_cache_dir("numba", False), installation)]


def _hash(origin: str, content: bytes) -> bytes:
    return hashlib.sha256(origin.encode() + content).digest()


def _read(name: str, checksum: int | None) -> bytes | None:
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_HASH_BYTES] == _hash(f"{name} {checksum}", stored[_HASH_BYTES:]):
                return stored[_HASH_BYTES:]
    return None


def _write(name: str, checksum: int, content: bytes) -> None:
    errors = []
    for folder in folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(_hash(f"{name} {checksum}", content) + content)
            return
        except OSError as error:
            errors.append(error)
    write_errors.append(errors[0])


class CompileCache(NullCache):
    """What a Numba dispatcher asks for one function's code, before and after compiling it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = f"{function.__module__}.{function.__name__}"
        # Taken now, so that it describes the code that is imported and not a later edit.
        self._checksum = _checksum(inspect.getfile(function))

    def _file_name(self, signature: object, codegen: Any) -> str:
        python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
        compiler = numba.__version__, llvmlite.__version__, bool(numba.config.BOUNDSCHECK)
        variant = repr((signature, codegen.magic_tuple(), python, compiler))
        return f"{self._function}-{hashlib.sha256(variant.encode()).hexdigest()[:16]}.nbc"

    def load_overload(self, signature: object, context: Any) -> CompileResult | None:
        # Numba's own cache refreshes the context here. That imports all that it can compile, which
        # takes longer than the rest of a small fit's start, and which finished code does not need.
        content = _read(self._file_name(signature, context.codegen()), self._checksum)
        return CompileResult._rebuild(context, *pickle.loads(content)) if content else None

    def save_overload(self, signature: object, result: CompileResult) -> None:
        # Code with dynamic globals holds addresses that mean nothing to another process.
        if self._checksum is not None and not result.library.has_dynamic_globals:
            name = self._file_name(signature, result.codegen)
            _write(name, self._checksum, serialize.dumps(result._reduce()))
