import json
from functools import partial
from pathlib import Path

import pytest

import flagfall
from flagfall.store import run_folder
from tests.support.trips import make_trips


def run(trips, **options):
    return flagfall.run("taxi", trips, **{"out": "run", "report": False} | options)


def test_the_folder_holds_what_is_documented(trips):
    assert {entry.name for entry in run(trips, report=True).path.iterdir()} == set(run_folder.ENTRIES)


def test_another_k_needs_overwrite_and_does_not_ingest_again(trips):
    run(trips)
    with pytest.raises(flagfall.UserError, match="--overwrite"):
        run(trips, set={"model.k": 3})
    again = run(trips, set={"model.k": 3}, overwrite=True).result
    assert again["reused"] == ["ingest"]
    assert again["model"] == run(trips, set={"model.k": 3}, out="fresh").result["model"]


def test_changed_input_is_ingested_again(trips):
    run(trips)
    make_trips(700).to_parquet(trips)
    assert run(trips, overwrite=True).result["rows"]["read"] == 700


def test_the_same_job_again_adds_only_what_is_lacking(trips):
    first = run(trips).result
    assert run(trips).result == first
    assert run(trips, report=True).result["reused"] == ["ingest", "fit"]


@pytest.mark.parametrize("chunk", ["features/c.1.0.0", "labels/c.1.0", "kept/c.1.0"])
def test_a_short_chunk_is_an_error_until_the_job_rebuilds_it(trips, small_blocks, chunk):
    first = run(trips)
    rows = first.to_dask().compute()
    (first.path / "data.zarr" / chunk).write_bytes(b"short")
    with pytest.raises(flagfall.UserError, match="cut short"):
        first.to_dask().compute()
    assert run(trips).to_dask().compute().equals(rows)


def test_a_folder_of_other_files_is_refused_even_with_overwrite(trips):
    Path("run").mkdir()
    Path("run/thesis.txt").write_text("mine")
    with pytest.raises(flagfall.UserError, match="not a run folder"):
        run(trips, overwrite=True)
    assert [entry.name for entry in Path("run").iterdir()] == ["thesis.txt"]


def test_two_runs_cannot_share_a_folder(trips, tmp_path):
    with (
        run_folder.claim(tmp_path / "run", "other", False),
        pytest.raises(flagfall.UserError, match="Another run"),
    ):
        run(trips)


@pytest.mark.parametrize("steps", range(17))
def test_a_swap_that_was_cut_off_is_completed(trips, monkeypatch, steps):
    run(trips)
    left = iter(range(steps))

    def until_cut_off(real, *arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        real(*arguments)

    with monkeypatch.context() as patch:
        for name in ("move", "remove"):
            patch.setattr(run_folder, name, partial(until_cut_off, getattr(run_folder, name)))
        with pytest.raises(KeyboardInterrupt):
            run(trips, set={"model.k": 3}, overwrite=True)
    resumed = run(trips, set={"model.k": 3}, overwrite=True)
    assert "ingest" in resumed.result["reused"]
    assert resumed.to_dask().prediction.max().compute() == 2
    assert not (resumed.path / ".work").exists()


def test_a_newer_format_is_refused(trips):
    path = run(trips).path / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(flagfall.UserError, match="newer Flagfall"):
        flagfall.open_run("run")
