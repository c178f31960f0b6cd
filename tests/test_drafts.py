"""A file that is being written is private, and does not outlive its process."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from karush.runtime.files import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals or modes")

SIGNALLED = """
import os, signal, sys
from karush.runtime.files import replacing
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with replacing("out") as file, replacing("other"):
    file.write(b"new")
    os.kill(os.getpid(), int(sys.argv[1]))
"""


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def write(path):
    with replacing(path) as file:
        file.write(b"new")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_the_old_file_and_no_draft(tmp_path, name):
    (tmp_path / "out").write_bytes(b"old")
    number = int(getattr(signal, name))
    done = subprocess.run([sys.executable, "-c", SIGNALLED, str(number)], cwd=tmp_path)
    assert done.returncode == -number
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out": b"old"}


def test_a_programs_own_handler_is_left_alone(tmp_path):
    heard, before = [], signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        write(tmp_path / "first")
        assert signal.signal(signal.SIGTERM, lambda *_: heard.append(1)) is signal.SIG_DFL
        with replacing(tmp_path / "second"):
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [1]
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]


def test_any_thread_can_write(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write, tmp_path / "out").result()
    assert (tmp_path / "out").read_bytes() == b"new"


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o200, 0o664])
def test_a_draft_is_no_more_readable_than_its_target(tmp_path, mode):
    (path := tmp_path / "out").touch()
    usual = mode_of(path)
    path.chmod(mode)
    with replacing(path):
        (draft,) = set(tmp_path.iterdir()) - {path}
        assert mode_of(draft) == mode & 0o600
    assert mode_of(path) == mode
    write(tmp_path / "new")
    assert mode_of(tmp_path / "new") == usual


def test_a_group_that_cannot_be_kept_gains_nothing(tmp_path, monkeypatch):
    groups = {1} if os.getuid() == 0 else set(os.getgroups()) - {tmp_path.stat().st_gid}
    if not groups:
        pytest.skip("this user has only one group")
    (path := tmp_path / "out").touch()
    os.chown(path, -1, group := groups.pop())
    path.chmod(0o640)
    write(path)
    assert (path.stat().st_gid, mode_of(path)) == (group, 0o640)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    write(path)
    assert mode_of(path) == 0o600
