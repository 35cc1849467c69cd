"""Workers cut long CSV files, and tasks stay small however many files there are."""

import pickle
from pathlib import Path

import pandas as pd
import pytest

import flagfall
from flagfall.engine.passes import Threads
from flagfall.events import PassStarted, ignore
from flagfall.inputs.config import DataSettings
from flagfall.io.formats.csv.syntax import Syntax
from flagfall.pipeline.opening.job_input import open_input, open_variant
from tests.support.trips import make_trips

NOTES = [f'first line\n{row},"quoted"' for row in range(5000)]


@pytest.fixture
def quoted_files(small_blocks):
    for name in ("a.csv", "b.csv"):
        pd.DataFrame({"x": range(len(NOTES)), "note": NOTES}).to_csv(name, index=False)
    return DataSettings(input=["a.csv", "b.csv"])


def test_the_cuts_are_the_same_whoever_finds_them(quoted_files):
    source = open_input(quoted_files)
    with Threads(3) as engine:
        plan = source.with_settled_types(lambda: source.plan, engine, ignore)
    assert len(plan) > 8
    assert plan == open_input(quoted_files).plan
    batches = [batch for partition in source.partitions(["note"]) for batch in partition.batches()]
    assert [note for batch in batches for note in batch.arrow("note").to_pylist()] == 2 * NOTES


def test_the_driver_cuts_no_file_when_it_has_workers(quoted_files, processes, monkeypatch):
    scheduler = processes.scheduler()
    processes.workers(scheduler, hosts=["127.0.0.1"])
    monkeypatch.delattr(Syntax, "next_row")  # only in this process
    events = []
    described = flagfall.describe("a.csv", "b.csv", scheduler=scheduler.address, listener=events.append)
    assert described.rows == 2 * len(NOTES)
    assert PassStarted("cut", 2, unit="files") in events


def test_files_with_the_same_columns_add_little_to_a_task():
    Path("trips").mkdir()
    make_trips(10).to_parquet("trips.parquet")
    for index in range(200):
        Path(f"trips/{index}.parquet").write_bytes(Path("trips.parquet").read_bytes())
    source = open_input(DataSettings(input="trips"))
    [partition] = source.partitions(source.names)
    path_bytes = sum(map(len, source.paths))
    assert len(pickle.dumps(partition)) - path_bytes < 200 * 400


def test_other_settings_open_the_files_again_only_if_they_are_read_otherwise():
    Path("a.csv").write_text("x,y\n1,2\n3,4\n")
    data = DataSettings(input="a.csv")
    source = open_input(data)
    derived = open_variant(DataSettings(input="a.csv", derive={"z": "x + y"}), source, data)
    assert (derived.tables, derived.names) == (source.tables, ["x", "y", "z"])
    assert open_variant(DataSettings(input="a.csv", header=False), source, data).names == ["x0", "x1"]


def test_a_row_of_a_later_span_of_json_lines_is_named(monkeypatch, small_blocks):
    monkeypatch.setattr("flagfall.io.formats.json_lines.CHUNK_BYTES", 2000)
    values = [f"{row}.5" for row in range(3000)]
    values[2500] = "oops"
    pd.DataFrame({"x": values}).to_json("a.jsonl", orient="records", lines=True)
    with pytest.raises(flagfall.UserError, match="Row 2,501 of"):
        flagfall.prepare("a.jsonl", out="out.parquet", set={"data.hints.x": "continuous"})
