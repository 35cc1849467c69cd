"""A file as people save it gives the clean file's values, or a message that names the cause."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flagfall

CLEAN = pd.DataFrame(
    {
        "when": pd.to_datetime(["2024-01-31 18:46", "2024-02-01 00:05", "2024-12-03 09:00"] * 4).astype(
            "M8[us]"
        ),
        "price": [1234.5, -0.25, np.nan] * 4,
        "count": [1, 20, 3] * 4,
        "note": ["a, b; c", 'say "hi"', "é\nnext"] * 4,
    }
)


def text(**options):
    return CLEAN.to_csv(**{"index": False} | options)


def read(content, name="table.csv", **settings):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return pd.read_parquet(
        flagfall.prepare(
            name,
            out="out.parquet",
            overwrite=True,
            set={f"data.{key}": value for key, value in settings.items()},
        ).path
    )


VARIANTS = {
    "clean": text(),
    "semicolons and decimal commas": text(sep=";", decimal=","),
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "byte-order mark": "\ufeff" + text(),
    "CRLF": text(lineterminator="\r\n"),
    "title": "Sales, by day\n\n" + text(),
    "padded title": "Sales,,,\n,,,\n" + text(),
    "empty rows": text().replace("note\n", "note\n\n,,,\n") + ",,,\n\n",
    "extra separators": text(lineterminator=",,\n").replace("note,,", "note"),
    "spaces in the header": text().replace("when,price,count,note", "when, price, count, note "),
    "all quoted": text(quoting=1),
    "row index": text(index=True),
    "other words for missing": text(na_rep="-"),
    "thousands and currency": text().replace("1234.5", '"$1,234.50"'),
    "day first": text(date_format="%d/%m/%Y %H:%M"),
    "month first": text(date_format="%m/%d/%y %I:%M %p"),
    "dots": text(date_format="%d.%m.%Y %H:%M:%S"),
    "month names": text(date_format="%d %b %Y %H:%M"),
    "time zone": text(date_format="%Y-%m-%dT%H:%M:%S.000+01:00"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_like_the_clean_file(variant):
    pd.testing.assert_frame_equal(read(VARIANTS[variant]), CLEAN)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_are_read_unless_cut_short(suffix, codec):
    content = codec.compress(text().encode())
    pd.testing.assert_frame_equal(read(content, f"table.csv.{suffix}"), CLEAN)
    with pytest.raises(flagfall.UserError, match="cut short"):
        read(content[:-20], f"table.csv.{suffix}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", r"Line 3 of .*table.csv has 3 fields"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", r"Line 4 of .* has 2 fields"),
        ('a,b\n1,"x\n2,y\n', "Line 2 of .* stray quote"),
        ("a,b\n" + "1,2\n" * 50 + "3,oops\n", r"Line 52 of .*'oops' in column 'b' is not a number"),
        ("day,b\n01/02/2024,1\n03/04/2024,2\n", "Line 2 of .* two ways.*date_format"),
        ("a;b\n1,234;x\n5,678;y\n", "two ways.*data.decimal"),
        ("1.5,2.5\n3.5,4.5\n", "no header"),
        ("\n\n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,caf\xe9\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_faulty_or_ambiguous_file_is_refused(content, message):
    with pytest.raises(flagfall.UserError, match=message):
        read(content)
    assert not list(Path().glob("*out*"))


def test_a_setting_settles_a_doubt():
    assert read("day,b\n01/02/2024,1\n", date_format="%d/%m/%Y").day[0] == pd.Timestamp("2024-02-01")
    assert read("a;b\n1,234;x\n", decimal=",").a[0] == 1.234


def test_codes_keep_their_zeros_and_digits():
    assert read("zip,key\n01234,12345678901234567890\n").iloc[0].tolist() == ["01234", "12345678901234567890"]


def test_late_changes_are_neither_a_crash_nor_silent(monkeypatch):
    monkeypatch.setattr("flagfall.sources.csv_table.PROBES", 0)
    start = "n,late\n" + "1,\n2,\n" * 40_000
    table = read(start + "2.5,word\n")
    assert table.iloc[-1].tolist() == [2.5, "word"]
    with pytest.raises(flagfall.UserError, match=r"Line 80,002 of .*'many'"):
        read(start + "many,\n")
    assert read(start + "many,\n", hints={"n": "categorical"}).n.unique().tolist() == ["1", "2", "many"]


@given(st.integers(0, 2**32 - 1), st.integers(64, 4000), st.booleans())
def test_a_file_split_across_tasks_loses_and_repeats_no_row(seed, chunk, quoted):
    rng = np.random.default_rng(seed)
    words = ["x", "two\nlines", 'a "b", c', "\n"] if quoted else ["x", "yy"]
    frame = pd.DataFrame(
        {"value": rng.normal(size=700), "word": "w" + pd.Series(rng.choice(words, 700)) + "w"}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flagfall.sources.table.PORTION_ROWS", int(rng.integers(20, 300)))
        patch.setattr("flagfall.sources.csv_table.CHUNK_BYTES", chunk)
        pd.testing.assert_frame_equal(read(frame.to_csv(index=False)), frame, check_exact=True)


@pytest.mark.parametrize(
    "name", ["penguins/penguins.csv", "titanic/train.csv", "taxi/yellow_zone_ids/yellow_2019-01_10k.csv"]
)
def test_real_files_saved_by_a_european_spreadsheet(data, name):
    frame = pd.read_csv(data / name)
    for column in frame.filter(like="datetime"):
        frame[column] = pd.to_datetime(frame[column])
    saved = frame.rename(columns=str.upper).to_csv(
        index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S", lineterminator="\r\n"
    )
    Path("saved.csv").write_bytes(f"\ufeffMy export\r\n\r\n{saved}{';' * (frame.shape[1] - 1)}\r\n".encode())
    clean, again = (
        [each | {"name": each["name"].lower()} for each in flagfall.describe(path).columns]
        for path in (data / name, "saved.csv")
    )
    for expected, found in zip(clean, again, strict=True):
        assert found == expected | {
            key: pytest.approx(expected[key])
            for key in ("mean", "std")
            if isinstance(expected.get(key), float)
        }


def test_json_is_ascii_so_that_any_locale_can_print_it(cli):
    Path("table.csv").write_text(text(), "utf-8")
    printed = cli("describe", "table.csv", "--json")
    assert printed.isascii()
    assert "é\nnext" in json.loads(printed)["columns"][3]["categories"]
