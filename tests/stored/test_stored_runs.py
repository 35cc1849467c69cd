"""Runs that earlier releases stored open whole, and give what they gave then."""

import json
import os
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import flagfall
from flagfall.models.kinds import KINDS
from tests.stored.make_runs import ROOT
from tests.support.tables import make_table

ARCHIVE = Path(__file__).with_name("format-1.zip")
INDEX = json.loads(zipfile.Path(ARCHIVE, "index.json").read_text())


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The archive, unpacked, with its runs told where their inputs now lie."""
    folder = tmp_path_factory.mktemp("stored")
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder)
    for file in folder.glob("runs/**/*.json"):
        file.write_text(file.read_text().replace(str(ROOT), str(folder)))
    for file in folder.glob("train/*"):
        os.utime(file, ns=(0, 0))
    return folder


def assert_same_rows(found, expected_file):
    expected = pd.read_parquet(expected_file).drop(columns="source_file")
    pd.testing.assert_frame_equal(found.drop(columns="source_file"), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")  # the new rows have categories that training lacked
@pytest.mark.parametrize("name", INDEX)
def test_a_format_1_run_gives_what_it_gave(stored, name, monkeypatch):
    run, then = flagfall.open_run(stored / "runs" / name), INDEX[name]
    assert run.result["format"] == 1
    assert run.result["job"] in run._repr_html_()

    exported = pd.read_parquet(run.export("rows.parquet").path)
    assert_same_rows(exported, stored / f"expected/{name}.export.parquet")
    assert run.to_dask().source_row.compute().tolist() == exported.source_row.tolist()

    monkeypatch.chdir(stored / "new")
    assert_same_rows(run.predict(then["input"], set=then["set"]), stored / f"expected/{name}.predict.parquet")
    metrics = run.evaluate(then["input"], set=then["set"])["metrics"]
    assert {name: metrics[name] for name in then["metrics"]} == pytest.approx(then["metrics"], rel=1e-5)


def test_format_1_runs_can_be_compared(stored, cli):
    assert "kmedoids" in cli(
        "compare", stored / "runs/kmeans", stored / "runs/kmedoids", "--out", "both.html"
    )


def test_a_format_1_classifier_compares_with_a_new_one(stored, cli):
    runs = (flagfall.open_run(path) for path in sorted((stored / "runs").iterdir()))
    old = next(run for run in runs if run.result.get("task") == "classification")
    new = flagfall.fit(make_table(200), target="grade", features=["a"], model="tree", report=False)
    rows = [line.split() for line in cli("compare", old.path, new.path, "--no-report").splitlines()]
    assert [len(row) for row in rows if row[:2] in (["accuracy", "(test)"], ["auc", "(test)"])] == [4, 3]


def test_every_kind_of_the_first_release_is_stored(stored):
    kinds = {flagfall.open_run(path).result["model"]["kind"] for path in (stored / "runs").iterdir()}
    assert len(kinds) == 15
    assert kinds <= set(KINDS)
