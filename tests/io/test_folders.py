"""A folder gives each of its rows once, and names what it leaves out."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import flagfall
from flagfall.events import PassStarted

ROWS = pd.DataFrame({"x": np.arange(100.0), "city": ["New York", "a/b"] * 50})


def put(path, text=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(ROWS.to_csv(index=False) if text is None else text)


def test_a_delta_table_is_read_by_its_log():
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake("lake/table", ROWS, partition_by=["city"])
    deltalake.DeltaTable("lake/table").delete("x < 10")
    Path("link").symlink_to("lake/table")
    for source in ("lake", "link", "lake/table/*/*.parquet", "lake/table/*"):
        found = pd.read_parquet(flagfall.prepare(source, out="out.parquet", overwrite=True).path)
        pd.testing.assert_frame_equal(
            found.sort_values("x", ignore_index=True), ROWS[10:].reset_index(drop=True)
        )
    assert flagfall.describe(min(Path("lake/table").glob("city=*"))).rows == 45


@pytest.mark.parametrize(("sign", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")])
def test_other_tables_with_a_log_are_refused_by_name(sign, name):
    put(f"table/{sign}", "{}")
    put("table/data/day=1/a.csv" if name == "Iceberg" else "table/day=1/a.csv")
    for source in ("table", "table/**/*.csv"):
        with pytest.raises(flagfall.UserError, match=name):
            flagfall.describe(source)


def test_each_file_is_read_once_and_the_rest_are_named():
    put("in/z/a.csv")
    put("in/z/result.json", '{"status": "ok"}')
    Path("in/latest.csv").symlink_to("z/a.csv")
    Path("in/z/loop").symlink_to("..")
    os.link("in/z/a.csv", "in/z/hard.csv")
    for name in ("_draft.csv", "book.xlsx", "_SUCCESS", "README"):
        put(f"in/{name}")
    put("in/empty.csv", "")
    flagfall.fit("in", out="run", report=False).export("run/rows.csv")
    Path("run").rename("in/run")
    described = flagfall.describe("in", "in/z/a.csv")
    assert (described.rows, Path(described.input["name"]).name) == (100, "a.csv")
    notes = " ".join(described.notes)
    skipped = [
        "latest.csv",
        "hard.csv",
        "loop",
        "_draft.csv",
        "book.xlsx",
        "README",
        "empty.csv",
        "in/run",
        "result.json",
    ]
    assert [name for name in skipped if name not in notes] == []
    assert "_SUCCESS" not in notes


def test_one_name_in_two_formats_draws_a_note():
    put("in/a.csv")
    ROWS.to_parquet("in/a.parquet")
    assert "a.csv and a.parquet" in flagfall.describe("in").notes[0]


def test_a_wildcard_leads_into_no_unfinished_folder():
    put("_in/day/a.csv")
    put("_in/_temporary/0/a.csv")
    described = flagfall.describe("_in/**/*.csv")
    assert (described.rows, "_temporary" in described.notes[0]) == (100, True)


def test_a_test_input_that_is_a_link_to_the_input_is_refused():
    put("a.csv")
    Path("b.csv").symlink_to("a.csv")
    with pytest.raises(flagfall.UserError, match="in both"):
        flagfall.fit("a.csv", target="x", model="linear", set={"data.test_input": "b.csv"})


def test_hive_files_without_a_suffix():
    put("hive/month=01/zip=02139/000000_0")
    Path("hive/month=11/zip=10001").mkdir(parents=True)
    ROWS.to_parquet("hive/month=11/zip=10001/anything")
    found = pd.read_parquet(flagfall.prepare("hive", out="out.parquet").path)
    assert found[["month", "zip"]].value_counts().to_dict() == {(1, "02139"): 100, (11, "10001"): 100}


def test_every_image_is_read_and_decides_the_shape():
    Path("images/a").mkdir(parents=True)
    for number in range(200):
        Image.new("L", (4, 4)).save(f"images/a/{number:03}.{['png', 'bmp', 'tif', 'JPG'][number % 4]}")
    Image.new("RGB", (4, 4), "red").save("images/a/001.webp")
    put("images/a/photo.heic")
    described = flagfall.describe("images")
    assert (described.rows, described.columns[1]["shape"]) == (201, (4, 4, 3))
    assert "photo.heic" in described.notes[0]


@pytest.mark.parametrize("stage", ["profile", "ingest", "label"])
def test_an_input_that_changes_during_a_run_is_an_error(stage):
    put("a.csv")

    def append(event):
        if isinstance(event, PassStarted) and event.stage == stage:
            with Path("a.csv").open("a") as file:
                file.write("1,half a ro")

    with pytest.raises(flagfall.UserError, match=r"a\.csv changed while"):
        flagfall.fit("a.csv", out="run", report=False, listener=append)
    assert not Path("run/result.json").exists()
