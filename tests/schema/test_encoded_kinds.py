"""Which columns become text or hashed categories, and what is stored for them. All data is synthetic."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import flagfall
from flagfall.io.batch import Batch
from flagfall.schema.distinct_sketch import DistinctSketch
from flagfall.schema.hashing import MISSING_KEY, joined_hashes, level_hashes
from flagfall.schema.words import word_hashes


def batch_of(column):
    return Batch("file", len(column), {"x": column})


def keys_of(column):
    return joined_hashes(level_hashes(batch_of(column), "x")).tolist()


def words_of(*texts):
    stored = word_hashes(batch_of(pa.array(texts, pa.string())), "x", 8)
    return [column[~np.isnan(column)].tolist() for column in stored[1:].T]


def kinds_of(frame, **options):
    columns = flagfall.describe(frame, **options).columns
    return {
        each["name"]: each.get("reason") or ("hashed" if each.get("hashed") else each["kind"])
        for each in columns
    }


@pytest.mark.parametrize(
    "column",
    [
        pa.array([7, -12, None, 0], pa.int16()),
        pa.array([7.0, -12.0, np.nan, -0.0], pa.float32()),
        pa.array([7.0, -12.0, np.inf, 0.0, 0.5]),
        pa.array(["skipped", " 7", "-12\t", "  ", "0"]).slice(1),
        pa.array(["7", "-12", None, "0"]).dictionary_encode(),
        pa.array([7, -12, None, 0], pa.decimal128(5, 2)),
    ],
    ids=lambda column: str(column.type),
)
def test_a_code_has_one_hash_however_it_is_stored(column):
    expected = keys_of(pa.array(["7", "-12", "", "0"]))
    assert keys_of(column)[:4] == expected
    assert expected[2] == MISSING_KEY and len(set(expected)) == 4


def test_hashes_are_those_that_saved_models_hold():
    def reference(text):
        state = 0xCBF29CE484222325
        for byte in text.encode():
            state = (state ^ byte) * 0x100000001B3 % 2**64
        for shift in (32, 29):
            state = (state ^ state >> shift) * 0x9E3779B97F4A7C15 % 2**64
        return state ^ state >> 32

    assert keys_of(pa.array(["Né-1"])) == [reference("Né-1") >> 40 << 24 | reference("Né-1") % 2**24]
    assert words_of("Good app") == [[reference("good") >> 40, reference("app") >> 40]]


def test_neighbouring_numbers_spread_evenly_and_do_not_collide():
    keys = np.array(keys_of(pa.array(np.arange(200_000))))
    assert len(set(keys.tolist())) == len(keys)
    assert np.bincount(keys % 5) == pytest.approx([40_000] * 5, rel=0.02)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't STOP,me-now", ["dont", "stop", "me", "now"]),
        ("CAFÉ \uff43afe\u0301!!", ["café", "café", "!", "!"]),
        ("ОЧЕНЬ хорошо", ["очень", "хорошо"]),
        ("很好用app😀", ["很", "好", "用", "app", "😀"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
        ("...", []),
    ],
)
def test_words(text, words):
    assert words_of(text) == [[only for [only] in words_of(*words)]]


def test_a_long_text_keeps_its_count_and_a_missing_one_has_none():
    stored = word_hashes(batch_of(pa.array(["a b c", None, " ", "-"])), "x", 2)
    assert_array_equal(stored[0], [3, np.nan, np.nan, 0])


def test_the_distinct_count_is_close_and_does_not_depend_on_the_batches():
    values = np.random.default_rng(0).integers(90_000, size=150_000).astype(float)
    whole = DistinctSketch().with_numbers(values)
    halves = DistinctSketch().with_numbers(values[1000:]).merge(DistinctSketch().with_numbers(values[:1000]))
    assert_array_equal(whole.hashes, halves.hashes)
    assert whole.estimate() == pytest.approx(len(np.unique(values)), rel=0.05)


@pytest.mark.parametrize("rows_per_partition", [7000, 1 << 20])
def test_codes_that_repeat_are_kept_and_identifiers_are_not(rows_per_partition, monkeypatch):
    monkeypatch.setattr("flagfall.io.table.PARTITION_ROWS", rows_per_partition)
    size = 28_000
    rng = np.random.default_rng(0)
    twice = rng.permutation(size) // 2
    once = rng.permutation(size) + 5
    frame = pd.DataFrame(
        {
            "order_id": once,
            "key": [f"k{each}" for each in once],
            "long_key": once + 10**17,
            "user_id": twice,
            "code": [f"c{each}" for each in twice],
            "card": twice + 10**17,
            "MGR_ID": twice % 4243,
            "firm": [f"Firm {each}" for each in twice],
            "amount": twice,
        }
    )
    frame.to_parquet("rows.parquet", row_group_size=7000)
    assert list(kinds_of("rows.parquet").values()) == 3 * ["identifier"] + 5 * ["hashed"] + ["continuous"]
    counts = [each["distinct"] for each in flagfall.describe("rows.parquet").columns[3:6]]
    assert counts == pytest.approx([14_000] * 3, rel=0.05)


def test_which_phrases_are_text():
    size = 900
    frame = pd.DataFrame(
        {
            "review": [f"I liked number {each}" for each in range(size)],
            "chinese": [f"这个应用很好{each}" for each in range(size)],
            "ticket": [f"t{each % 500}" for each in range(size)],
            "city": ["New York", "Los Angeles", "Boston"] * 300,
        }
    )
    assert list(kinds_of(frame).values()) == ["text", "text", "hashed", "categorical"]
    assert list(kinds_of(frame[:40]).values()) == ["free text", "identifier", "identifier", "categorical"]
    assert [each.kind for each in flagfall.infer_schema(frame).features] == 3 * ["ignored"] + ["categorical"]
