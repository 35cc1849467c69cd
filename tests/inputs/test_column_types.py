"""All rows decide a column's type, and only what is surely one value is merged."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flagfall
from flagfall.events import PassStarted

RNG = np.random.default_rng(0)


def prepared(source, out="out.parquet", **options):
    return pd.read_parquet(flagfall.prepare(source, out=out, overwrite=True, **options).path)


@pytest.mark.parametrize("place", [0, 20_000, 39_999])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize(
    ("usual", "rare", "expected"),
    [
        ("12", "012", ["12", "012"]),
        ("12", "-1234567890123456789", ["12", "-1234567890123456789"]),
        ("12", "1.5", [12, 1.5]),
        ("1,250", "1,5", [1.25, 1.5]),
        ("01/02/2024", "01/13/2024", pd.to_datetime(["2024-01-02", "2024-01-13"]).tolist()),
        ("true", "maybe", ["true", "maybe"]),
        ("-", "7", [0, 7]),
        ("", "word", [0, "word"]),
    ],
)
def test_one_value_counts_wherever_it_lies(usual, rare, expected, name, place):
    values = [usual] * 40_000
    values[place] = rare
    pd.DataFrame({"value": values, "n": 1}).to_csv(name, index=False)
    found = prepared(name).value.astype(object).fillna(0)
    assert [found[1], found[place]] == expected
    assert found.nunique() == 2


def test_clean_input_is_read_once_and_a_late_code_is_still_found_on_a_cluster(small_blocks):
    def passes(zips):
        pd.DataFrame({"zip": zips, "x": RNG.random(len(zips))}).to_csv("a.csv", index=False)
        events = []
        run = flagfall.fit(
            "a.csv", features=["zip", "x"], set={"model.k": 2}, report=False, listener=events.append
        )
        stages = [event.stage for event in events if isinstance(event, PassStarted)]
        return run.result["features"][0], [
            stage for stage in stages if stage in ("survey", "profile", "ingest")
        ]

    feature, stages = passes(["10001", "94110"] * 5000)
    assert (feature["kind"], stages) == ("continuous", ["ingest"])
    feature, stages = passes(["10001", "94110"] * 5000 + ["02139"])
    assert (feature["categories"], feature["missing"]) == (["10001", "94110", "02139"], 0)
    assert stages == ["ingest", "survey", "profile", "ingest"]


@pytest.mark.parametrize(
    ("values", "merged"),
    [
        (["Yes", "Yes", "yes", "No", "No", "NO"], {"yes": "Yes", "NO": "No"}),
        (
            ["New York", "New York", "new york", "New York ", "York"],
            {"new york": "New York", "New York ": "New York"},
        ),
        (["café", "café", "cafe\u0301", "cafe"], {"cafe\u0301": "café"}),
        (["mPa", "MPa", "bar", "Bar"], {}),
        (["a", "A", "Mm", "mm", "ab1", "AB1"], {}),
        (["m²", "m2", "Maße", "Masse"], {}),
    ],
)
def test_spellings_merge_only_if_they_are_surely_one(values, merged):
    described = flagfall.describe(pd.DataFrame({"c": values * 3}))
    [column] = described.columns
    assert (column["merged"], set(column["categories"])) == (merged, set(values) - set(merged))
    assert all(f"{level!r} as {name!r}" in described.notes[0] for level, name in merged.items())


def test_a_run_lists_its_merged_values_and_names():
    Path("in").mkdir()
    Path("in/a.csv").write_text("Answer,x1_2,x12\n" + "Yes,1,2\nNo,2,5\n" * 9)
    Path("in/b.csv").write_text("answer,x1_2,x12\nyes,3,4\n")
    result = flagfall.fit("in", set={"model.k": 2}, report=False).result
    assert [each["name"] for each in result["features"]] == ["Answer", "x1_2", "x12"]
    assert "'answer' as 'Answer'" in result["notes"][0]
    assert "'yes' as 'Yes'" in result["notes"][1]


def test_text_in_a_typed_file_is_numbers_only_if_it_is_measurements():
    rows = pd.DataFrame(
        {
            "typed": RNG.random(2000),
            "price": RNG.random(2000).round(3).astype(str),
            "metres": RNG.integers(5000, size=2000).astype(str),
            "grade": RNG.choice(["1", "2", "3"], 2000),
            "zip": RNG.integers(10_000, 10_300, 2000).astype(str),
            "day": RNG.choice(["2024-01-01", "2024-02-01"], 2000),
        }
    )
    kinds = [each.kind for each in flagfall.infer_schema(rows).features]
    assert kinds == [*["continuous"] * 3, "categorical", "categorical", "date"]
    run = flagfall.fit(rows, target="grade", features=["typed"], model="logistic", report=False)
    assert set(run.predict(rows).prediction) <= set(rows.grade)


def test_hinted_codes_keep_their_spelling():
    Path("a.csv").write_text("version,n\n" + "1.1,1.0\n1.10,2.0\n1.1,1\n" * 5)
    schema = flagfall.infer_schema("a.csv", hints={"version": "categorical", "n": "categorical"})
    assert [each.categories for each in schema.features] == [["1.1", "1.10"], ["1", "2"]]


def test_describe_shows_what_a_model_stops_at(cli, refusal):
    values = RNG.uniform(2, 20, 300).round(2)
    pd.DataFrame({"level": [*values, *["<2"] * 100, None], "n": 1}).to_csv("a.csv", index=False)
    column = flagfall.describe("a.csv").columns[0]
    assert (column["mean"], column["missing"]) == (pytest.approx(values.mean()), 1)
    assert column["unreadable"] == {"rows": 100, "examples": ["'<2'"]}
    assert "level has 100 values that cannot be read as numbers: '<2'" in cli("describe", "a.csv")
    assert "Line 302 of" in refusal("fit", "a.csv")


def test_a_file_in_which_a_column_is_empty_does_not_decide_its_type():
    Path("in").mkdir()
    pd.DataFrame({"c": np.nan, "n": range(999)}).to_parquet("in/a.parquet")
    pd.DataFrame({"c": ["x", "y"], "n": 1}).to_parquet("in/b.parquet")
    assert prepared("in").c.dropna().tolist() == ["x", "y"]


AWKWARD = pd.DataFrame(
    {
        "=name": ["=1+1", "'=2", "-x", " padded ", "NA", None],
        "zip": ["02139", "10001", "1.10", "1E3", "null", None],
        "long": pd.array([10**18 + 1, -(10**18) - 3, 0, 1, 2, None], "Int64"),
        "fraction": [0.1 + 0.2, 1e-300, 1e300, -1.5, 2, None],
        "flag": pd.array([True, False] * 2 + [True, None], "boolean"),
        "day": pd.to_datetime(
            ["0999-01-02", "9999-12-31 23:59:59.5", *["2024-02-29"] * 3, None], format="ISO8601"
        ),
    }
)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "zarr"])
@pytest.mark.parametrize("columns", [list(AWKWARD), ["fraction"]])
def test_what_prepare_wrote_reads_back(suffix, columns):
    written = flagfall.prepare(AWKWARD[columns], out=f"clean.{suffix}")
    found = prepared(written.path)
    for name in columns:
        values, expected = (
            frame[name].astype("string").str.lower().replace("", None).fillna("?").tolist()
            for frame in (found, AWKWARD)
        )
        if name == "long":  # which pandas would round
            values = [
                str(each or "?") if each != 0 else "0"
                for each in pq.read_table("out.parquet")[name].to_pylist()
            ]
        assert values == expected


def test_zones_and_durations_survive_prepare():
    rows = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo"), "word": list("abc")})
    rows["wait"] = pd.to_timedelta([1, 2, 90], "s")
    pd.testing.assert_frame_equal(prepared(rows), rows)


def test_far_dates_as_spark_stores_them():
    days = np.array(["1200-01-01", "9999-12-31"], "M8[us]")
    pq.write_table(
        pa.table({"day": days}), "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert prepared("a.parquet").day.tolist() == days.tolist()


def test_json_lines_with_late_keys_and_mixed_values(monkeypatch):
    monkeypatch.setattr("flagfall.io.formats.json_lines.CHUNK_BYTES", 200)
    last = '{"a": "2.5", "key": 18446744073709551615, "tags": [1, "x"]}'
    Path("a.jsonl").write_text('{"a": 1}\n' * 99 + "\n" + last)
    assert prepared("a.jsonl").iloc[-1].tolist() == ["2.5", "18446744073709551615", '[1, "x"]']
    assert flagfall.describe("a.jsonl").columns[2]["reason"] == "holds nested values"
    Path("nan.jsonl").write_text('{"a": 1.5, "b": NaN}\n{"a": NaN, "b": "x"}')
    assert prepared("nan.jsonl").fillna(0).to_dict("list") == {"a": [1.5, 0], "b": [0, "x"]}
    Path("b.jsonl").write_text('{"a": 1}\n' * 99 + '{"a": \n')
    with pytest.raises(flagfall.UserError, match=r"Line 100 of .*b\.jsonl is not JSON"):
        flagfall.describe("b.jsonl")


def test_a_faulty_parquet_file_is_told_what_is_wrong():
    pq.write_table(pa.table([[1], [2]], ["a", "a"]), "twice.parquet")
    Path("locked.parquet").write_bytes(b"PARE" + bytes(100) + b"PARE")
    Path("text.parquet").write_text("a,b\n1,2\n3,4\n")
    for name, cause in [
        ("twice", "duplicate column names: a"),
        ("locked", "is encrypted"),
        ("text", "is not a Parquet"),
    ]:
        with pytest.raises(flagfall.UserError, match=cause):
            flagfall.describe(f"{name}.parquet")
