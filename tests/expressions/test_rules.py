import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from flagfall import UserError
from flagfall.expressions.rules import parse_rule
from flagfall.io.batch import Batch

COLUMNS = {
    "x": pa.array([1.0, 2.0, 3.0, None]),
    "narrow": pa.array([0.1, 0.2, 0.3, None], pa.float32()),
    "key": pa.array([10**18 + 1, 10**18 + 2, 5, None]),
    "a word": pa.array(["a", "b", "c", None]),
    "code": pa.array(["007", "12", "3", None]),
    "flag": pa.array([True, False, True, None]),
    "when": pa.array(pd.to_datetime(["2015-12-31", "2016-01-01", "3019-01-01", None])),
}


@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        ("1 < x <= 3", [1, 2]),
        ("x != 2", [0, 2]),
        ("x == 2", [1]),
        ("x in [1, 3] and x > -1", [0, 2]),
        ("x not in [1]", [1, 2]),
        ("narrow <= 0.1", [0]),
        ("key == 1000000000000000001", [0]),
        ("key not in [5, 1000000000000000001]", [1]),
        ("x < 1000000000000000001", [0, 1, 2]),
        ("narrow < x", [0, 1, 2]),
        ("`a word` != 'a'", [1, 2]),
        ("`a word` in ['a', 'c']", [0, 2]),
        ("when >= '2016-01-01'", [1, 2]),
        ("'2016-01-01' > when", [0]),
        ("code == 7", [0]),
        ("code > x", [0, 1]),
        ("flag", [0, 2]),
        ("flag == false", [1]),
        ("x + 1 > 2", [1, 2]),
        ("not x == 2", [0, 2]),
        ("narrow <= 0.1 or key == 1000000000000000002", [0, 1]),
        ("0 < x < 3 and year(when) > 2015", [1]),
        ("absent > 0 or x == 1", [0]),
    ],
)
def test_a_rule_keeps_its_rows_and_never_a_null(rule, rows):
    kept = np.ones(4, bool)
    parse_rule(rule).narrow(Batch("file", 4, COLUMNS), kept)
    assert np.flatnonzero(kept).tolist() == rows


@pytest.mark.parametrize(
    "rule", ["open('made', 'w') == 1", "x.real > 0", "x", "x > 0 and x", "1 < 2", "(" * 9000, "x<1" * 9000]
)
def test_anything_but_a_test_of_columns_is_refused(rule, tmp_path):
    with pytest.raises(UserError, match="keep rule"):
        parse_rule(rule).narrow(Batch("file", 4, COLUMNS), np.ones(4, bool))
    assert not (tmp_path / "made").exists()


def test_a_range_takes_one_call_of_the_kernel(monkeypatch):
    ranges = []
    monkeypatch.setattr("flagfall.expressions.rules.keep_between", lambda *call: ranges.append(call[1:3]))
    parse_rule("1 <= x <= 3 and 2 >= x").narrow(Batch("file", 4, COLUMNS), np.ones(4, bool))
    assert ranges == [(1, 2)]
