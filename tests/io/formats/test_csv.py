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
    "negatives in brackets": text().replace("-0.25", "(0.25)"),
    "trailing minus": text().replace("-0.25", "0.25-"),
    "day first": text(date_format="%d/%m/%Y %H:%M"),
    "month first": text(date_format="%m/%d/%y %I:%M %p"),
    "dots": text(date_format="%d.%m.%Y %H:%M:%S"),
    "month names": text(date_format="%d %b %Y %H:%M"),
    "spaces round the separators": text(sep="|").replace("|", " | "),
    "spaces for separators": text(sep=" "),
    "row names": text(index=True, index_label=False),
    "long month names": text(date_format="%A, %B %d, %Y %I:%M %p"),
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
        ("a,b\n1,caf\xe9\n".encode("latin-1"), "not UTF-8.*data.encoding"),
        ("1,alice,NY\n2,bob,LA\n3,eve,NY\n", "no header.*data.header=false"),
        ("3,7,12\n4,1,9\n", "no header"),
        ('a,b,c\n1,"Big Bob,2\n3,x,4\n5,pipe 5",6\n7,y,8\n', "Line 2 of .* stray quote.* 3 lines"),
        ('a,b\n1,"Big" Bob\n', "Line 2 of .* stray quote"),
        ("a,b\n" + "2024-02-28,1\n" * 30 + "2024-02-30,1\n", "Line 32 of .*'2024-02-30' in column 'a'"),
        ("a,b\n" + "13/02/2024,1\n" * 30 + "02/14/2024,1\n", "Line 32 of .*'02/14/2024' in column 'a'"),
        ("a,b\n$1,1\n$2,1\n€3,1\n", "Line 4 of .*'€3' in column 'a'"),
        ("shop,sales\na,1.5\nb,2\nc,4\nTotal,7.5\n\n", "Line 5 of .* totals"),
        ('"a","n"\n"x","1"\n"y","2"\n"Total","3"\n"",""\nSource: us,\n', "Line 4 of .* totals"),
        ("a,n\nAll shops,3\nx,1\ny,2\n", "Line 2 of .* totals"),
        ("a,b\n1,2\n".encode("utf-16-le"), "not UTF-8.*data.encoding"),
        ("shop;sales\n" + "a;1.000,5\n" * 6 + ";6.003,00\n", "Line 8 of .* totals"),
    ],
)
def test_a_faulty_or_ambiguous_file_is_refused(content, message):
    with pytest.raises(flagfall.UserError, match=message):
        read(content)
    assert not list(Path().glob("*out*"))


def test_a_setting_settles_a_doubt():
    assert read("day,b\n01/02/2024,1\n", date_format="%d/%m/%Y").day[0] == pd.Timestamp("2024-02-01")
    assert read("a;b\n1,234;x\n", decimal=",").a[0] == 1.234


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["table.csv", "table.csv.xz"])
def test_another_encoding_is_read_when_named(encoding, name):
    content = text().encode(encoding)
    found = read(lzma.compress(content) if name.endswith("xz") else content, name, encoding=encoding)
    pd.testing.assert_frame_equal(found, CLEAN)


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\x01"}])
def test_a_file_without_a_header(options):
    found = read("\ufeff" + text(header=False, **options), header=False)
    pd.testing.assert_frame_equal(found, CLEAN.set_axis(["x0", "x1", "x2", "x3"], axis=1))
    assert list(read("400,405,412\n1,2,3\n", header=True)) == ["400", "405", "412"]


def test_the_users_words_for_missing_replace_the_usual_ones():
    found = read("land,depth\nNA,1.5\nDE,-999\n?,n.d.\n", na_values=[-999, "n.d.", "?"])
    assert found.fillna(0).to_dict("list") == {"land": ["NA", "DE", 0], "depth": [1.5, 0, 0]}


def test_a_quoted_na_is_text_also_beside_an_empty_row():
    assert read('land,n\n"NA",1\n,\nNA,"NA"\n').fillna(0).to_dict("list") == {"land": ["NA", 0], "n": [1, 0]}


def test_what_only_looks_faulty_is_data():
    assert read("firm,sales\nShell,1\nBP,2\nTotal,5\n").firm.tolist() == ["Shell", "BP", "Total"]
    assert read('item,n\npipe 5",1\n"a\nb",2\npipe 7",3\n').item.tolist() == ['pipe 5"', "a\nb", 'pipe 7"']
    assert read("full name\nAda Byron\nAlan Turing\n").shape == (2, 1)


@pytest.mark.parametrize("content", ["a | b\n1 | 2\n  |  \n3 | 4\n", "a,b\r1,2\r,\r3,4\r"])
def test_an_empty_row_is_skipped_whatever_pads_or_ends_it(content):
    assert read(content).to_dict("list") == {"a": [1, 3], "b": [2, 4]}


def test_a_repeated_name_is_renamed_past_the_names_in_use():
    found = read("a,a.2,a\n1,2,3\n4,5,6\n")
    assert found.to_dict("list") == {"a": [1, 4], "a.2": [2, 5], "a.2.2": [3, 6]}


def test_columns_that_spaces_line_up():
    assert read("     a    b\n1  1.5   xy \n2 10.5    z\n", "table.txt").to_dict("list") == {
        "a": [1.5, 10.5],
        "b": ["xy", "z"],
    }


def test_a_table_as_r_writes_it():
    found = read('"a" "b c"\n"Mazda RX4" 1.5 "x y"\n"Fiat" NA "NA"\n', "table.txt")
    assert found.fillna(0).to_dict("list") == {
        "row_names": ["Mazda RX4", "Fiat"],
        "a": [1.5, 0],
        "b c": ["x y", "NA"],
    }


@pytest.mark.parametrize(
    ("years", "expected"),
    [
        ([50, 72, 95], [1950, 1972, 1995]),
        ([85, 5, 24], [1985, 2005, 2024]),
        ([24, 40, 57], [2024, 2040, 2057]),
    ],
)
def test_two_digit_years_stay_in_one_stretch(years, expected):
    assert read("day\n" + "".join(f"01/31/{year:02}\n" for year in years)).day.dt.year.tolist() == expected


def test_codes_keep_their_zeros_and_digits():
    assert read("zip,key\n01234,12345678901234567890\n").iloc[0].tolist() == ["01234", "12345678901234567890"]


def test_late_changes_are_neither_a_crash_nor_silent():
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
    frame.loc[: rng.integers(700), "word"] = "plain"  # so that quotes begin late
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flagfall.io.table.PARTITION_ROWS", int(rng.integers(20, 300)))
        patch.setattr("flagfall.io.formats.csv.reader.CHUNK_BYTES", chunk)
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
