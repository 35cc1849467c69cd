"""Nothing in a run folder makes a rerun touch what lies outside it."""

import os
import shutil
from pathlib import Path

import pytest

import flagfall
from flagfall.store.files import link_all, remove
from flagfall.store.run_folder import ENTRIES, claim, make_work_folder


def run(trips, k=2):
    return flagfall.run("taxi", trips, out="run", set={"model.k": k}, overwrite=True, report=False)


def snapshot(folder):
    """The change time also tells of a new hard link, and of a file that was made in a folder and removed."""
    return {
        path: (path.stat().st_ctime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


@pytest.fixture
def outside(tmp_path):
    """A folder whose entries are named like those that a run removes or moves."""
    folder = tmp_path / "outside"
    for name in ("notes.txt", "model/keep", "scratch-1/keep", "run-1/job.toml", "parts-1/keep", "swap"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("keep")
    return folder


@pytest.mark.parametrize(
    "name", [".lock", ".work", ".work/run-abc", ".work/run-abc/model", ".work/scratch-1"]
)
@pytest.mark.parametrize("target", ["", "notes.txt", "absent"])
def test_a_link_among_the_hidden_entries_is_not_followed(outside, tmp_path, name, target):
    link = tmp_path / "run" / name
    link.parent.mkdir(parents=True)
    link.symlink_to(outside / target)
    before = snapshot(outside)
    with claim(tmp_path / "run", "abc", False) as folder:
        folder.work_for("parts", "abc")
        (folder.staged / "model").mkdir()
        for entry in ("model/model.json", "requirements.txt", "result.json"):
            (folder.staged / entry).write_text("new")
        folder.publish()
    assert snapshot(outside) == before
    assert (tmp_path / "run/model/model.json").read_text() == "new"


@pytest.mark.parametrize("names", [ENTRIES, ["data.zarr/features", "model/model.json"]])
def test_linked_entries_are_replaced_and_their_targets_left_alone(trips, outside, names):
    path = run(trips).path
    for place, name in enumerate(name for name in names if (path / name).exists()):
        (path / name).symlink_to(shutil.move(path / name, outside / str(place)))
    before = snapshot(outside)
    assert len(run(trips, k=3).result["model"]["sizes"]) == 3
    assert snapshot(outside) == before
    assert not any(entry.is_symlink() for entry in path.rglob("*"))


def test_hard_links_are_not_written_through(trips, outside):
    path = run(trips).path
    (path / ".work").mkdir()
    for name in (".lock", ".work/swap", "report.html"):
        os.link(outside / "notes.txt", path / name)
    run(trips, k=3)
    os.link(outside / "notes.txt", "taken")
    link_all([(trips, Path("taken"))])
    assert (outside / "notes.txt").read_text() == "keep"


def test_leftovers_in_the_work_folder_lose_no_result(trips, outside):
    first = run(trips)
    before = snapshot(outside)
    for note in (b"../../outside moving", b"%s clearing" % bytes(outside), b"run-1 clearing", b"\xff", b""):
        (first.path / ".work/run-1").mkdir(parents=True, exist_ok=True)
        (first.path / ".work/run-1/result.json").write_text("{")
        (first.path / ".work/swap").write_bytes(note)
        assert run(trips).result == first.result
    assert snapshot(outside) == before


def test_the_work_folder_of_a_submitted_job_is_its_own(outside):
    Path("run").mkdir()
    Path("run/.work").symlink_to(outside)
    assert not make_work_folder(Path("run")).is_symlink()


def test_remove_takes_the_link_and_leaves_its_target(outside):
    Path("link").symlink_to(outside)
    remove(Path("link"))
    assert not Path("link").is_symlink()
    assert (outside / "notes.txt").exists()
