"""Writing an output file whole or not at all, and never over an input.

The content goes to a draft, a temporary file in the same folder, which is renamed once it is
complete. An error, a full disk or a signal therefore leaves the old file as it was.
"""

import contextlib
import os
import signal
import stat
import sys
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
#: This is written in place: the shell may have pointed it at a file that is being appended to.
_STANDARD_OUTPUT = "/dev/stdout"
#: What `kill`, `docker stop` and a closed terminal send. By default they skip every `finally`.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
#: The process that is writing each draft. A forked child must not remove its parent's drafts.
_drafts: dict[Path, int] = {}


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
    # A new file gets the usual permissions. A replacement is private until it is complete.
    create = partial(os.open, mode=target.stat().st_mode & 0o600 if target.exists() else 0o666)
    try:
        with _removed_afterwards(draft):
            with open(draft, "xb", opener=create) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                _copy_access(target.stat(), draft)
            draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise


def _copy_access(old: os.stat_result, draft: Path) -> None:
    """Give a draft the owner, group and mode of the file that it replaces, as far as allowed."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    mode = stat.S_IMODE(old.st_mode)
    if draft.stat().st_gid != old.st_gid:  # another group gets no more than everyone had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    draft.chmod(mode)


@contextlib.contextmanager
def _removed_afterwards(draft: Path) -> Iterator[None]:
    """Remove a draft when the block ends, or when a signal ends the process.

    A signal that the program handles or ignores is left alone.
    """
    unhandled = [number for number in _STOP_SIGNALS if signal.getsignal(number) is signal.SIG_DFL]
    _drafts[draft] = os.getpid()
    try:
        with contextlib.suppress(ValueError):  # only the main thread can set a handler
            for number in unhandled:
                signal.signal(number, _stop)
        yield
    finally:
        draft.unlink(missing_ok=True)
        del _drafts[draft]
        with contextlib.suppress(ValueError):
            for number in unhandled:
                if signal.getsignal(number) is _stop:
                    signal.signal(number, signal.SIG_DFL)


def _stop(number: int, _: object) -> None:
    """Remove the drafts, and then end as the signal would have ended the process."""
    for draft, process in _drafts.copy().items():
        if process == os.getpid():
            with contextlib.suppress(OSError):
                draft.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    sys.exit(128 + number)  # the signal does not end a container's first process
