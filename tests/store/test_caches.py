import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from flagfall.store import caches
from flagfall.store.caches import WorkerCache


@pytest.fixture
def disk(monkeypatch):
    folder = Path("worker")
    folder.mkdir()
    monkeypatch.setattr(caches, "worker_disk", lambda: folder)
    return folder


def test_a_worker_keeps_its_first_files_and_leaves_half_of_the_disk(disk, monkeypatch):
    def usage(_):
        used = sum(file.stat().st_size for file in disk.glob("*/*"))
        return SimpleNamespace(free=caches.MIN_FREE_BYTES + 950 - used)

    monkeypatch.setattr(caches.shutil, "disk_usage", usage)
    cache = WorkerCache("job")
    for number in range(10):
        cache.put(str(number), bytes([number]) * 100)
    cache.put("0", b"changed")  # a file that is kept is also kept up to date
    assert [number for number in range(10) if cache.get(str(number))] == [0, 1, 2, 3, 4]
    assert bytes(cache.get("0")) == b"changed"
    cache.clear()
    assert not any(disk.iterdir())


def test_a_killed_jobs_files_go_when_they_are_old(disk):
    for key in ("old", "recent"):
        WorkerCache(key).put("block", b"rows")
    os.utime(disk / "flagfall-old", (0, 0))
    WorkerCache("new").put("block", b"rows")
    assert {folder.name for folder in disk.iterdir()} == {"flagfall-recent", "flagfall-new"}
