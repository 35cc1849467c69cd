"""Output destroys nothing, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import zarr

import flagfall
from tests.support.tables import make_table


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def run():
    Path("in").mkdir()
    for name in ("in/a.csv", "new.csv"):
        make_table(60).to_csv(name, index=False)
    Path("link.csv").symlink_to("new.csv")
    Path("other").symlink_to("in")
    os.link("new.csv", "hard.csv")
    return flagfall.fit("in", target="amount", model="linear", out="run")


def test_no_command_writes_over_or_among_what_it_must_keep(run, refusal):
    before = contents()
    for command in [
        "predict run new.csv --out new.csv",
        "predict run new.csv --out link.csv",
        "predict run link.csv --out hard.csv",
        "predict run new.csv --out in/a.csv",
        "predict run new.csv --out other/out.csv",
        "predict run new.csv --out run/data.zarr",
        "predict run new.csv --out run/model/out.csv",
        "predict run n*.csv --out next.csv",
        "export run --out in/a.csv",
        "export run --out run/data.zarr",
        "prepare in --out in/deep/clean.csv",
        "prepare new.csv --out run/data.zarr",
        "describe new.csv --out new.csv",
        "describe new.csv --out run/report.html",
        "compare run run --out run/result.json",
        "compare run run --out in/a.csv",
        "fit in --out in/run",
        "fit new.csv --out run/model",
        "fit run/data.zarr/rows --out run",
    ]:
        assert "--out" in refusal(*command.split(), "--overwrite"), command
    assert contents() == before


def test_output_may_lie_beside_its_input_and_beside_a_runs_files(run):
    assert run.predict("*.csv", out="out.parquet").rows == run.export("run/rows.csv").rows == 60
    assert flagfall.describe("sample-trips", out="sample-trips/page.html").rows
    assert flagfall.fit("in/a.csv", target="amount", model="linear", out="in/run", report=False).result


def test_zarr_keeps_long_identifiers_with_and_without_gaps(run):
    rows = make_table(3).assign(key=[10**18 + 1, 2, 3])
    rows["gaps"] = rows.key.astype("Int64").where([True, False, True])
    stored = zarr.open(run.predict(rows, out="out.zarr", columns=["key", "gaps"]).path)
    assert stored["key"][:].tolist() == rows.key.tolist()
    assert stored["gaps"][:].tolist() == [str(10**18 + 1), "", "3"]


def test_a_copied_column_is_the_inputs_whatever_it_holds(run):
    rows = make_table(100).assign(row_id=["007", *range(99)], day="01/02/2024", size=[*range(99), "many"])
    rows.to_csv("odd.csv", index=False)
    found = run.predict("odd.csv", columns=["day", "size"])
    assert found[["row_id", "day", "size"]].equals(rows[["row_id", "day", "size"]].astype(str))


def test_a_copied_column_is_never_lost_under_an_added_one(run):
    with pytest.raises(flagfall.UserError, match="its own column 'reason'"):
        run.predict(make_table(3).assign(reason="mine"), columns=["reason"])
    with pytest.raises(flagfall.UserError, match=r"'tags' holds list.*parquet"):
        flagfall.prepare(make_table(3).assign(tags=[[1]] * 3), out="out.csv")


@pytest.mark.parametrize("out", ["out/rows.csv", "out/rows"])
def test_ctrl_c_during_predict_leaves_nothing(run, out):
    make_table(300_000).to_parquet("large.parquet")
    for number in range(20):
        Path(f"large{number}.parquet").write_bytes(Path("large.parquet").read_bytes())
    command = [sys.executable, "-m", "flagfall", "predict", "run", "large*.parquet", "--out", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while not list(Path("out").glob(".*/*")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
    assert (process.returncode, list(Path("out").iterdir())) == (130, [])
