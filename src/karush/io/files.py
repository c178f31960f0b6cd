"""Writing a file whole or not at all, and never over an input."""

import contextlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
#: It may lead to a file that is being added to, which must not be replaced.
_STANDARD_OUTPUT = "/dev/stdout"


def check_output(output: PathLike | None, *inputs: PathLike) -> None:
    """Refuse, before the work is done, an output that is an input or cannot be written."""
    if not output:
        return
    path = Path(output)
    if path.is_dir():
        raise ValueError(f"{output} is a folder. Give the name of a file to write.")
    if path.exists() and not path.is_file():  # a pipe or device
        return
    if path.exists() and any(os.path.exists(given) and path.samefile(given) for given in inputs):
        raise ValueError(f"{output} is an input, and would be lost. Choose another output.")
    if os.fspath(output) == _STANDARD_OUTPUT:
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"There is no folder {path.parent} to write {path.name} in.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise ValueError(f"{output} cannot be written: permission denied. Choose another output.")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only if the block succeeds."""
    if os.fspath(path) == _STANDARD_OUTPUT:
        yield sys.stdout.buffer
        return
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device must stay what it is
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
