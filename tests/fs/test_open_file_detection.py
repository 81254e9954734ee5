"""`platform` detects the files that other processes have open, with and without leases."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from txfs.fs import platform

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs leases or /proc")


@contextmanager
def hold_file(path, statement):
    script = f"import fcntl, sys; path = sys.argv[1]; {statement}; print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-S", "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


@pytest.mark.parametrize("has_leases", [True, False])
@pytest.mark.parametrize(("mode", "is_writer"), [("r", False), ("a", True)])
def test_open_file_is_detected_until_it_is_closed(tmp_path, monkeypatch, has_leases, mode, is_writer):
    if not has_leases:
        monkeypatch.setattr(platform, "_is_lease_refused", lambda *args, **kwargs: None)
    (tmp_path / "file").touch()
    path = str(tmp_path / "file")
    with hold_file(path, f"file = open(path, {mode!r})") as process:
        assert platform.is_open_elsewhere(path)
        assert platform.is_open_for_writing(path) is is_writer
        assert platform.find_opening_pids(path) == [process.pid]
    assert not platform.is_open_elsewhere(path)
    assert not platform.is_open_for_writing(path)


def test_posix_lock_is_detected_without_leases_or_proc(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "_is_lease_refused", lambda *args, **kwargs: None)
    monkeypatch.setattr(platform, "get_open_files", lambda: None)
    (tmp_path / "file").touch()
    path = str(tmp_path / "file")
    with hold_file(path, "file = open(path); fcntl.lockf(file, fcntl.LOCK_SH, 510, 1 << 30)"):
        assert platform.is_open_elsewhere(path)
    assert not platform.is_open_elsewhere(path)


def test_missing_path_and_directory_are_not_open(tmp_path):
    assert not platform.is_open_elsewhere(str(tmp_path / "missing"))
    assert not platform.is_open_elsewhere(str(tmp_path))
