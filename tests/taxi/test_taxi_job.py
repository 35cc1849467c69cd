import numpy as np
import pandas as pd
import pytest
import xarray
import zarr

import flagfall
from tests.support import oracle
from tests.support.trips import FEATURES, make_trips, plausible


def test_real_trips_give_the_known_figures_for_ten_seeds(real_trips):
    for seed in range(10):
        result = flagfall.run("taxi", real_trips, set={"seed": seed}, report=False).result
        assert result["model"]["inertia"] == pytest.approx(44_581.8, rel=0.005)
    assert (result["rows"]["read"], result["rows"]["kept"]) == (50_000, 49_156)
    means, stds = ([feature[key] for feature in result["features"]] for key in ("mean", "std"))
    assert means == pytest.approx([-73.973028, 40.750971, 12.487465, 2.903382], abs=1e-6)
    assert stds == pytest.approx([0.038589, 0.028010, 10.687348, 3.602971], abs=1e-6)


def test_given_centres_lead_where_the_oracle_does(trips, small_blocks):
    kept = plausible(pd.read_parquet(trips))[FEATURES]
    start = kept.iloc[:6]
    run = flagfall.run("taxi", trips, set={"model.init": start.to_numpy().tolist()}, report=False)
    mean, std = kept.mean().to_numpy(), kept.std().to_numpy()
    centers, labels, inertia, steps = oracle.lloyd((kept - mean) / std, (start.to_numpy() - mean) / std)
    model = run.result["model"]
    np.testing.assert_allclose((model["centers"] - mean) / std, centers, atol=1e-5)
    assert (model["inertia"], model["iterations"]) == (pytest.approx(inertia, rel=1e-6), steps)
    assert model["sizes"] == np.bincount(labels).tolist()
    frame = run.to_dask().compute()
    assert frame.prediction.tolist() == labels.tolist()
    assert frame.source_row.tolist() == kept.index.tolist()
    np.testing.assert_allclose(frame[FEATURES], kept, atol=1e-5)


def test_a_row_counts_under_the_first_rule_that_it_fails(trips):
    frame = pd.read_parquet(trips)
    frame.loc[len(frame) - 1, "fare_amount"] = np.inf
    frame.to_parquet(trips)
    rows = flagfall.run("taxi", trips, report=False).result["rows"]
    whole = frame[np.isfinite(frame[FEATURES]).all(axis=1)]
    located = whole[whole.pickup_longitude != 0]
    assert list(rows["dropped"].values()) == [
        len(frame) - len(whole),
        len(whole) - len(located),
        0,
        sum(located.fare_amount < 0),
        0,
    ]
    assert rows["read"] == rows["kept"] + sum(rows["dropped"].values())


@pytest.mark.parametrize("suffix", ["csv", "parquet", "zarr"])
def test_export_leads_each_label_back_to_its_source(cli, tmp_path, small_blocks, suffix):
    frames = {
        tmp_path / f"in/{name}.parquet": make_trips(size, size)
        for name, size in zip("abcd", (1500, 0, 40, 900), strict=True)
    }
    frames[tmp_path / "in/c.parquet"]["fare_amount"] = -1  # a file with no kept row
    (tmp_path / "in").mkdir()
    for path, frame in frames.items():
        frame.to_parquet(path, row_group_size=400)
    cli("run", "taxi", "in", "--out", "run", "--no-report")
    cli("export", "run", "--out", f"rows.{suffix}", "--columns", ",".join(FEATURES))
    read = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "zarr": lambda path: xarray.open_zarr(path, consolidated=False).to_dataframe(),
    }
    rows, result = read[suffix](f"rows.{suffix}"), flagfall.open_run("run").result
    expected = pd.concat({str(path): plausible(frame) for path, frame in frames.items()})
    assert list(zip(rows.source_file, rows.source_row, strict=True)) == expected.index.tolist()
    np.testing.assert_allclose(rows[FEATURES], expected[FEATURES])
    std = np.array([feature["std"] for feature in result["features"]])
    assert (
        rows.prediction.tolist()
        == oracle.squared_distances(rows[FEATURES] / std, result["model"]["centers"] / std).argmin(1).tolist()
    )


def test_export_refuses_a_changed_source_and_an_existing_file(cli, refusal, trips):
    cli("run", "taxi", trips, "--out", "run", "--no-report")
    cli("export", "run", "--out", "rows.csv")
    assert "--overwrite" in refusal("export", "run", "--out", "rows.csv")
    make_trips(3000, seed=1).to_parquet(trips)
    assert f"{trips} has changed" in refusal("export", "run", "--out", "rows.csv", "--overwrite")
    assert len(pd.read_csv("rows.csv")) == flagfall.open_run("run").result["rows"]["kept"]


def test_exported_text_cannot_run_in_a_spreadsheet(cli, trips):
    notes = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "-5.5", "plain"]
    plausible(make_trips(100))[:6].assign(note=notes).to_parquet(trips)
    cli("run", "taxi", trips, "--out", "run", "--no-report")
    cli("export", "run", "--out", "rows.csv", "--columns", "note")
    assert pd.read_csv("rows.csv").note.tolist() == [
        "'=1+1",
        "'@SUM(A1)",
        "'+cmd|x",
        "'-2+3",
        "-5.5",
        "plain",
    ]


def test_the_store_opens_in_zarr_and_xarray(trips, small_blocks):
    run = flagfall.run("taxi", trips, report=False)
    stored = xarray.open_zarr(run.path / "data.zarr")
    fares = (stored.features + stored.offset).sel(feature="fare_amount").values.ravel()
    np.testing.assert_allclose(
        fares[~np.isnan(fares)], plausible(pd.read_parquet(trips)).fare_amount, atol=1e-5
    )
    labels = zarr.open_group(run.path / "data.zarr", mode="r")["labels"][:]
    assert np.bincount(labels[labels >= 0]).tolist() == run.result["model"]["sizes"]


def test_the_default_input_is_called_synthetic(cli):
    out = cli("run", "taxi", "--out", "run")
    assert "synthetic" in out
    assert "$" in out
    assert " mi" in out
    assert "synthetic" in flagfall.open_run("run").report.read_text()


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_the_tip_job_keeps_card_payments_and_maps_the_mean(trips):
    run = flagfall.run("taxi-tips", trips)
    frame = pd.read_parquet(trips)
    assert run.result["rows"]["kept"] == len(plausible(frame).query("payment_type == 1"))
    assert "Mean tip_amount" in run.report.read_text()


def test_a_printed_job_and_a_resolved_job_run_again(cli, trips, tmp_path):
    assert "taxi-spatial" in cli("jobs")
    (tmp_path / "mine.toml").write_text(cli("jobs", "taxi-spatial"))
    first = flagfall.run("mine.toml", trips, set={"model.k": 3}, report=False)
    assert flagfall.run(first.path / "job.toml", report=False).result["model"] == first.result["model"]
    assert f"numpy=={np.__version__}" in (first.path / "requirements.txt").read_text()


def test_a_constant_column_and_a_wild_value(trips):
    frame = make_trips(3000).assign(level=7.0)
    frame.loc[5, "trip_distance"] = 244_152
    frame.to_parquet(trips)
    job = {"data": {"features": ["level", "trip_distance", "tip_amount"], "keep": []}, "model": {"k": 3}}
    result = flagfall.run(job, trips, set={"data.layout": "plain"}, report=False).result
    assert np.isfinite(result["model"]["centers"]).all()
    assert any("trip_distance" in note and "244,152" in note for note in result["notes"])


def test_the_report_keeps_text_as_text_and_needs_no_other_file(trips):
    name = "<script>alert(1)</script>"
    make_trips(500).rename(columns={"tip_amount": name}).to_parquet(trips)
    run = flagfall.run("taxi", trips, set={"description": name, "data.features": [*FEATURES, name]})
    for page in (run.report.read_text(), run._repr_html_()):
        assert "<script" not in page
        assert "&lt;script&gt;" in page
        assert "http" not in page.replace("http-equiv", "")
    assert f"All {run.result['rows']['kept']} rows" in run.report.read_text()
