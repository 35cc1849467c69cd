"""One random table gives one schema and one model, in every format, compression, file split and spelling."""

import csv
import json
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flagfall

SIZE = 260  # just over a power of two, where an estimate of the rows would give other blocks


def random_table(seed):
    rng = np.random.default_rng(seed)

    def holed(values):
        return pd.Series(values).where(rng.random(SIZE) > 0.1)

    table = pd.DataFrame(
        {
            "amount": holed(rng.normal(2000, 900, SIZE).round(rng.integers(1, 4))),
            "count": rng.integers(-5, 40, SIZE),
            "flag": rng.random(SIZE) < 0.4,
            "word": holed(rng.choice(["north", "two\nlines", 'say "hi", é', "=1+1", "a;b c|d"], SIZE)),
            "zip": np.append(rng.choice(["10001", "94110", "60601"], SIZE - 1), "02139"),
            "shop_id": rng.integers(100, 108, SIZE),
            "card": 10**17 + rng.integers(4, size=SIZE),
            "at": holed(pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(10**6, size=SIZE), "min")),
        }
    ).sort_values("at", ignore_index=True)  # so that a short file's dates may not prove their order
    encoded = pd.get_dummies(table.drop(columns="at"), columns=["word", "zip", "shop_id", "card"]).fillna(0)
    signal = (encoded / encoded.std()) @ rng.normal(size=encoded.shape[1]) + table["at"].dt.hour.fillna(0) / 9
    return table.assign(y=(signal + rng.normal(size=SIZE)).astype(float).round(4))


def as_csv(name="table.csv", settings=None, **options):
    def write(table, folder):
        table.to_csv(folder / name, **{"index": False} | options)
        return folder / name, settings or {}

    return write


def as_parquet(change=lambda table: table, **options):
    def write(table, folder):
        change(table).to_parquet(folder / "table.parquet", **options)
        return folder / "table.parquet", {}

    return write


def as_arrow(name, new_writer, codec=None, **options):
    def write(table, folder):
        arrow = pa.Table.from_pandas(table)
        options_ = pa.ipc.IpcWriteOptions(**options)
        with (
            pa.output_stream(folder / name, codec) as file,
            new_writer(file, arrow.schema, options=options_) as writer,
        ):
            writer.write_table(arrow, 100)
        return folder / name, {}

    return write


def as_json(name):
    def write(table, folder):
        table.to_json(folder / name, orient="records", lines=True, date_format="iso")
        return folder / name, {}

    return write


def compressed_by_arrow(suffix, codec):
    def write(table, folder):
        with pa.output_stream(folder / f"table.csv.{suffix}", codec) as file:
            file.write(table.to_csv(index=False).encode())
        return folder / f"table.csv.{suffix}", {}

    return write


def as_zip(table, folder):
    with zipfile.ZipFile(folder / "table.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", table.to_csv(index=False))
    return folder / "table.zip", {}


def as_spreadsheet(table, folder):
    shown = table.assign(
        amount=table.amount.map("${:,}".format, na_action="ignore"), flag=table.flag.map(str).str.upper()
    )
    lines = shown.to_csv(index=False, lineterminator="\r\n", date_format="%m/%d/%y %I:%M %p", na_rep="#N/A")
    (folder / "table.csv").write_text(f"\ufeffSales\r\n\r\n{lines},,,,,,,,\r\n", newline="")
    return folder / "table.csv", {}


def as_sparse_json(table, folder):
    rows = [{key: value for key, value in row.items() if pd.notna(value)} for row in table.to_dict("records")]
    rows[0] = {key: rows[0].get(key) for key in table}
    (folder / "table.json").write_text("\n".join(json.dumps(row, default=str) for row in rows))
    return folder / "table.json", {}


def as_spark_parquet(table, folder):
    arrow = pa.Table.from_pandas(
        table.assign(
            card=table.card.map(Decimal),
            amount=table.amount.map(str).map(Decimal).where(table.amount.notna()),
        )
    )
    pq.write_table(arrow, folder / "000000_0", use_deprecated_int96_timestamps=True, store_schema=False)
    return folder, {}


def as_zarr(table, folder):
    return flagfall.prepare(table, out=folder / "table.zarr").path, {}


def as_prepared_csv(table, folder):
    return flagfall.prepare(table, out=folder / "table.csv").path, {}


def as_delta(table, folder):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(folder, table.assign(y=0.0))
    deltalake.write_deltalake(folder, table, mode="overwrite")
    return folder, {}


def split(*writers, files):
    def write(table, folder):
        cuts = np.sort(np.random.default_rng(files).choice(np.arange(4, SIZE, 4), files - 1, replace=False))
        for number, rows in enumerate(np.split(np.arange(SIZE), cuts)):
            (part := folder / f"{number:02}").mkdir()
            writers[number % len(writers)](table.iloc[rows].reset_index(drop=True), part)
        return folder, {}

    return write


EUROPEAN = as_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
WAYS = {
    "parquet": as_parquet(),
    "small row groups": as_parquet(row_group_size=37, compression="zstd"),
    "parquet of text": as_parquet(lambda table: table.astype("string")),
    "parquet with categories": as_parquet(
        lambda table: table.astype({"word": "category", "zip": "category"})
    ),
    "parquet from spark": as_spark_parquet,
    "delta": as_delta,
    "zarr": as_zarr,
    "feather": as_arrow("table.feather", pa.ipc.new_file, compression="lz4"),
    "arrow stream": as_arrow("table.arrows", pa.ipc.new_stream),
    "gzipped arrow": as_arrow("table.arrow.gz", pa.ipc.new_file, "gzip"),
    "json lines": as_json("table.jsonl"),
    "gzipped json lines": as_json("table.ndjson.gz"),
    "json lines without nulls": as_sparse_json,
    "csv": as_csv(),
    **{f"csv.{suffix}": as_csv(f"table.csv.{suffix}") for suffix in ("gz", "bz2", "xz")},
    "csv.zst": compressed_by_arrow("zst", "zstd"),
    "csv.lz4": compressed_by_arrow("lz4", "lz4"),
    "zip": as_zip,
    "prepared csv": as_prepared_csv,
    "tabs": as_csv("table.tsv", sep="\t", na_rep="NA", date_format="%d %b %Y %H:%M"),
    "bars": as_csv(sep="|", na_rep="NULL", date_format="%Y/%m/%d %H:%M:%S"),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "european": EUROPEAN,
    "spreadsheet": as_spreadsheet,
    "r": as_csv("table.txt", sep=" ", index=True, index_label=False, na_rep="NA"),
    "utf-16": as_csv(encoding="utf-16", settings={"data.encoding": "utf-16"}),
    "own word for missing": as_csv(na_rep="-999", settings={"data.na_values": ["-999"]}),
    "many parquet files": split(as_parquet(), files=25),
    "many day-first files": split(EUROPEAN, files=20),
    "mixed files": split(as_parquet(), as_csv("table.csv.gz"), as_json("table.jsonl"), EUROPEAN, files=9),
    "frame": lambda table, folder: (table, {}),
}
READING = {"data.encoding": None, "data.na_values": None}


def fit(source, settings, name):
    return flagfall.fit(
        source, target="y", model="ridge", set=settings | {"model.alpha": 1}, out=name, report=False
    )


def schema_of(run):
    """A row for each column, and a column for each figure. Zarr keeps no order of columns."""
    features = [each for each in run.result["features"] if each.get("reason") != "row index"]
    figures = (
        pd.json_normalize(features + run.result["targets"]).set_index("name").sort_index().sort_index(axis=1)
    )
    return figures.explode(list(figures.filter(like="parts."))).infer_objects()


@pytest.fixture(scope="module", params=[0, 1])
def reference(request, tmp_path_factory):
    table = random_table(request.param)
    run = fit(table, {}, tmp_path_factory.mktemp("reference") / "run")
    return table, run, run.predict(table).prediction.to_numpy()


def test_the_reference_has_the_kinds_that_the_table_was_made_with(reference):
    table, run, _ = reference
    found = {each["name"]: each for each in run.result["features"]}
    assert [each["kind"] for each in found.values()] == [*["continuous"] * 2, *["categorical"] * 5, "date"]
    for name in ("word", "zip", "shop_id", "card"):
        assert set(found[name]["categories"]) == set(table[name].dropna().astype(str))


@pytest.mark.filterwarnings("ignore::UserWarning")  # notes on titles and the like
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_the_same_schema_and_predictions(reference, way):
    table, expected_run, expected = reference
    (folder := Path("input")).mkdir()
    source, settings = WAYS[way](table, folder)

    run = fit(source, settings, "run")
    assert run.result["rows"] == expected_run.result["rows"]
    pd.testing.assert_frame_equal(schema_of(run), schema_of(expected_run), rtol=1e-9)
    for predicted in (run.predict(source), run.predict(table), expected_run.predict(source, set=settings)):
        np.testing.assert_allclose(predicted.prediction, expected, rtol=1e-6, atol=1e-6)
        assert "never saw" not in str(predicted.attrs["notes"])

    (other_folder := Path("other")).mkdir()
    other_way = [name for name in WAYS if name != "delta"][sum(way.encode()) % (len(WAYS) - 1)]
    other, other_settings = WAYS[other_way](table, other_folder)
    predicted = run.predict(other, set={key: other_settings.get(key) for key in READING})
    np.testing.assert_allclose(predicted.prediction, expected, rtol=1e-6, atol=1e-6)
