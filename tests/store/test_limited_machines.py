"""Machines without `flock`, or without a place for compiled kernels."""

import errno
import fcntl
import logging
from pathlib import Path

import pytest
from numba.core import caching

import flagfall
from flagfall.kernels.compiler import dispatcher
from flagfall.store.run_folder import claim


@pytest.fixture
def no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr("flagfall.store.locks.RENEW_SECONDS", 0.05)


def test_a_job_runs_quietly_without_flock(no_flock, trips, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    assert flagfall.run("taxi", trips, out="run", report=False).result["rows"]["read"] == 3000
    assert not [record for record in caplog.records if record.exc_info]
    assert not Path("run/.lock").exists()


def test_without_flock_a_live_run_keeps_its_folder_and_a_dead_one_does_not(no_flock, tmp_path, monkeypatch):
    with (
        claim(tmp_path / "run", "one", False),
        pytest.raises(flagfall.UserError, match="Another run"),
        claim(tmp_path / "run", "two", False),
    ):
        pass
    monkeypatch.setattr("flagfall.store.locks.LEASE_SECONDS", 0.1)
    (tmp_path / "run/.lock").write_text("left by a killed run")
    with claim(tmp_path / "run", "two", False) as folder:
        folder.check_lock()


def double(number):
    return 2 * number


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (caching._CacheLocator, "ensure_cache_path"),
        (caching.IndexDataCacheFile, "_load_index"),
        (caching.IndexDataCacheFile, "_save_index"),
    ],
)
def test_a_kernel_runs_when_its_cache_cannot_be_used(owner, step, monkeypatch, tmp_path):
    """Faults are injected, because file modes do not stop the root user."""

    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(owner, step, refuse)
    assert dispatcher(double, inline=False)(21) == 42
