"""`--out FOLDER`: the rows of the single file, as Parquet parts that are whole or absent."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import flagfall
from flagfall.engine.passes import Threads
from flagfall.events import Advanced
from flagfall.models.linear.model import LinearModel
from flagfall.store import part_folder
from tests.support.processes import FLAGFALL, wait_until
from tests.support.tables import make_table

ROWS = 4000
pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def table():
    """Saved as `rows.parquet`, in four partitions."""
    table = make_table(ROWS).assign(place=np.arange(ROWS))
    table.to_parquet("rows.parquet", row_group_size=500)
    return table


@pytest.fixture
def run(table):
    settings = {"data.keep": ["a > 45"]}
    features = ["a", "b", "colour"]
    return flagfall.fit(
        "rows.parquet",
        target="amount",
        features=features,
        model="linear",
        set=settings,
        out="run",
        report=False,
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def hidden():
    return list(Path().glob(".*"))


def interrupt(event):
    if isinstance(event, Advanced):
        raise KeyboardInterrupt


@pytest.mark.parametrize("verb", ["predict", "export", "prepare"])
def test_every_reader_gets_the_rows_of_the_single_file(run, cli, verb):
    command = {
        "predict": ["predict", "run", "rows.parquet", "--columns", "place"],
        "export": ["export", "run", "--columns", "place"],
        "prepare": ["prepare", "rows.parquet", "--set", "data.keep=['a > 45']"],
    }[verb]
    assert cli(*command, "--out", "out") == cli(*command, "--out", "out.parquet").replace(
        "out.parquet", "out"
    )
    expected = pq.read_table("out.parquet")
    parts = [pq.read_table(path) for path in sorted(Path("out").iterdir())]
    assert len(parts) == 4
    assert all(part.schema == expected.schema for part in parts)
    assert pyarrow.concat_tables(parts).equals(expected)
    assert pyarrow.dataset.dataset("out").to_table().equals(expected)
    assert pd.read_parquet("out").equals(pd.read_parquet("out.parquet"))
    flagfall.prepare("out", out="folder.csv")
    flagfall.prepare("out.parquet", out="file.csv")
    assert Path("folder.csv").read_bytes() == Path("file.csv").read_bytes()
    assert not hidden()
    with suppress(ImportError):
        import polars

        assert polars.read_parquet("out").equals(polars.read_parquet("out.parquet"))


@pytest.mark.parametrize("out", ["out", "out.csv", "out.parquet"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_rows_are_numbered_within_their_files(run, table, suffix, out):
    """A CSV file's rows are known only once it is read, and here its empty lines mislead any estimate."""
    Path("new").mkdir()
    sizes = {"a": 2600, "b": 30, "c": 0, "d": 2300, "e": 10}
    for name, size in sizes.items():
        if suffix == "csv":
            Path(f"new/{name}.csv").write_text(table[:size].to_csv(index=False).replace("7\n", "7\n\n"))
        else:
            table[:size].to_parquet(f"new/{name}.parquet", row_group_size=700)
    written = run.predict("new", out=out, columns=["place"])
    found = pd.read_csv(out) if out.endswith(".csv") else pd.read_parquet(out)
    expected = [(name, row) for name, size in sizes.items() for row in range(size)]
    assert [
        (Path(file).stem, row) for file, row in zip(found.source_file, found.source_row, strict=True)
    ] == expected
    assert found.place.equals(found.source_row)
    assert (written.rows, written.counts["a > 45"]) == (len(expected), found.prediction.isna().sum())


def test_a_partition_with_no_kept_row_gives_no_part(table):
    flagfall.prepare("rows.parquet", out="out", set={"data.keep": ["place >= 2000"]})
    assert sorted(contents("out")) == ["part-0000000.parquet", "part-0000001.parquet"]
    assert pd.read_parquet("out").place.tolist() == list(range(2000, ROWS))


def test_a_table_with_no_column_to_write_is_refused(table):
    with pytest.raises(flagfall.UserError, match="Every column"):
        flagfall.prepare("rows.parquet", out="out", set={"data.hints": dict.fromkeys(table, "ignored")})


def test_a_csv_file_has_one_header_whatever_its_names_hold(table):
    table = table[["place", "colour"]].set_axis(['two\n"lines"', "colour"], axis=1)
    table.to_parquet("odd.parquet", row_group_size=500)
    flagfall.prepare("odd.parquet", out="out.csv", features=list(table))
    assert pd.read_csv("out.csv").equals(table)


def test_only_an_empty_folder_or_earlier_parts_are_replaced(run, table, cli, refusal):
    Path("out").mkdir()
    cli("predict", "run", "rows.parquet", "--out", "out")
    assert "Add --overwrite" in refusal("export", "run", "--out", "out")
    run.predict(table[:10], out="out", overwrite=True)
    assert len(pd.read_parquet("out")) == 10

    Path("link").symlink_to("out")
    assert "Add --overwrite" in refusal("export", "run", "--out", "link")
    run.export("link", overwrite=True)
    assert not Path("link").is_symlink()
    assert len(pd.read_parquet("out")) == 10

    Path("notes").write_text("mine")
    Path("mine").mkdir()
    table.to_parquet("mine/part-0.parquet")
    Path("nested/part-0000000.parquet").mkdir(parents=True)
    Path("part.parquet").symlink_to("out/part-0000000.parquet")
    before = [contents("out"), contents("mine")]
    for command, message in {
        "export run --out notes": "is a file",
        "export run --out mine": "not parts of an earlier output: part-0.parquet",
        "export run --out nested": "not parts of an earlier output",
        "export run --out run": "not parts of an earlier output",
        "export run --out run/model": "one of the files of the run",
        "export run --out out.v2": "no suffix for a folder",
        "export run --out .": "would replace the input",
        "prepare sample-trips --out .": "Choose an --out inside it",
        "prepare out --out out": "would replace the input",
        "prepare part.parquet --out out": "would replace the input",
        "prepare mine --out mine/clean": "lies in the input",
        "prepare m*/*.parquet --out more": "would be part of the input",
    }.items():
        assert message in refusal(*command.split(), "--overwrite"), command
    assert [contents("out"), contents("mine")] == before


def test_a_file_put_in_the_folder_meanwhile_is_kept(run):
    Path("out").mkdir()
    with pytest.raises(flagfall.UserError, match=r"notes\.txt"):
        run.export("out", listener=lambda _: Path("out/notes.txt").write_text("mine"))
    assert contents("out") == {"notes.txt": b"mine"}


def test_a_failure_leaves_the_earlier_folder_or_none(run, table, monkeypatch):
    run.export("out")
    before = contents("out")
    table.astype({"b": str}).replace({"b": {str(table.b[3900]): "many"}}).to_csv("bad.csv", index=False)
    for out in ("out", "new"):
        with pytest.raises(flagfall.UserError, match="'many'"):
            run.predict("bad.csv", out=out, overwrite=True)
        with pytest.raises(KeyboardInterrupt):
            run.predict("rows.parquet", out=out, overwrite=True, listener=interrupt)

    def move_all_but_the_new_folder(source, target):
        if source.name == "whole":
            raise KeyboardInterrupt
        source.rename(target)

    monkeypatch.setattr("flagfall.store.outputs.move", move_all_but_the_new_folder)
    with pytest.raises(KeyboardInterrupt):
        run.predict("rows.parquet", out="out", overwrite=True)
    assert (contents("out"), Path("new").exists(), hidden()) == (before, False, [])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_task_may_run_twice_at_once_and_again_after_the_end(run, table, monkeypatch, suffix):
    table.to_csv("rows.csv", index=False)
    run.predict(f"rows.{suffix}", out="once")
    tasks = []

    def map_twice(self, name, function, items, seconds):
        for item in items:
            if name != "cut":  # which writes nothing
                tasks.append((function, item))
            with ThreadPoolExecutor(2) as pool:
                _, second = pool.map(function, [item, item])
            yield second

    monkeypatch.setattr(Threads, "map", map_twice)
    run.predict(f"rows.{suffix}", out="twice")
    with pytest.raises(KeyboardInterrupt):
        run.predict(f"rows.{suffix}", out="failed", listener=interrupt)
    for function, item in tasks:
        with pytest.raises((flagfall.UserError, FileNotFoundError)):
            function(item)
    assert (contents("twice"), Path("failed").exists(), hidden()) == (contents("once"), False, [])


def test_a_killed_worker_changes_nothing_and_a_killed_driver_leaves_no_folder(run, table, processes):
    """The commands have partitions of the usual size. A frozen worker holds each pass open until the fault."""
    pd.concat([table] * 600).to_parquet("large.parquet", row_group_size=600_000)
    run.predict("large.parquet", out="expected")
    scheduler = processes.scheduler()
    workers = processes.workers(scheduler)

    def start(out):
        command = ["predict", "run", "large.parquet", "--out", out, "--scheduler", scheduler.address]
        driver = processes.start(*FLAGFALL, *command)
        wait_until(lambda: driver.poll() is not None or list(Path().glob(f".{out}.*/whole")))
        os.killpg(workers[0].pid, signal.SIGSTOP)
        return driver

    driver = start("killed")
    processes.kill(driver)
    os.killpg(workers[0].pid, signal.SIGCONT)
    driver = start("out")
    processes.kill(workers[0])
    assert driver.wait(90) == 0, driver.log()
    assert contents("out") == contents("expected")
    assert not Path("killed").exists()
    assert [path.name.split(".")[1] for path in hidden()] == ["killed"]


def test_in_s3_a_folder_is_whole_or_cannot_be_read(run, processes, monkeypatch, refusal):
    _, environment = processes.s3()
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    store = fsspec.filesystem("s3", use_listings_cache=False)
    store.mkdir("bucket")
    out = "s3://bucket/out"

    def read():
        return pq.read_table("bucket/out", filesystem=store)

    assert "Cannot reach s3://absent/out" in refusal("export", "run", "--out", "s3://absent/out")
    assert "inside it" in refusal("export", "run", "--out", "s3://bucket")
    run.export(out)
    assert read().equals(pq.read_table(run.export("rows").path))
    assert "Add --overwrite" in refusal("export", "run", "--out", out)
    before = store.find("bucket")
    assert len(before) == 4

    link_all = part_folder.link_all

    def copy_some(pairs):
        link_all(list(pairs)[:2])
        raise KeyboardInterrupt

    def copy_beside_another_command(pairs):
        link_all(pairs)
        store.pipe("bucket/out/INCOMPLETE-00000000.parquet", b"!")

    with monkeypatch.context() as patch:
        patch.setattr(part_folder, "link_all", copy_beside_another_command)
        assert "Another command" in refusal("export", "run", "--out", out, "--overwrite")
        store.rm_file("bucket/out/INCOMPLETE-00000000.parquet")
        patch.setattr(part_folder, "link_all", copy_some)
        with pytest.raises(KeyboardInterrupt):
            run.predict("rows.parquet", out=out, overwrite=True)
        assert store.find("bucket") == before

        patch.setattr(part_folder, "_delete_under_marker", lambda *_: None)  # as when the driver is killed
        with pytest.raises(KeyboardInterrupt):
            run.predict("rows.parquet", out=out, overwrite=True)
    with pytest.raises(pyarrow.ArrowInvalid, match="INCOMPLETE"):
        read()
    assert "INCOMPLETE" in refusal("describe", out)

    run.predict("rows.parquet", out=out, overwrite=True)
    assert read().equals(pq.read_table(run.predict("rows.parquet", out="rows", overwrite=True).path))
    assert len(store.find("bucket")) == 4
    store.pipe("bucket/out/mine/notes.txt", b"mine")
    assert "not parts of an earlier output: mine" in refusal("export", "run", "--out", out, "--overwrite")
    store.clear_instance_cache()


def test_a_model_that_reads_codes_predicts_whole_batches(monkeypatch):
    monkeypatch.setattr("flagfall.dataset.encoding.WINDOW_VALUES", 1)
    monkeypatch.setattr("flagfall.dataset.encoding.MIN_WINDOW_ROWS", 16)
    make_table(200).to_parquet("rows.parquet")
    run = flagfall.fit("rows.parquet", target="amount", model="linear", report=False)
    sizes = []
    predict = LinearModel.predict
    monkeypatch.setattr(
        LinearModel, "predict", lambda model, block: sizes.append(block.size) or predict(model, block)
    )
    run.predict("rows.parquet", out="new")
    run.export("own")
    assert sizes == [200, 200]
