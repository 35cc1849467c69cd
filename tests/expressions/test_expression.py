"""The expression language, against pandas and NumPy."""

import math
import operator
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyproj import Geod

from flagfall import UserError
from flagfall.expressions.dates import date_parts
from flagfall.expressions.expression import Expression
from flagfall.io.batch import Batch

FRAME = pd.DataFrame(
    {
        "x": [4.0, -1.0, 0.0, np.nan, np.inf],
        "n": pd.array([2, 0, 3, 1, None], "Int64"),
        "flag": pd.array([True, False, None, True, False], "boolean"),
        "a word": [" tea", "milk", "", None, "tea"],
        "other": ["tea", "tea", "tea", "tea", "007"],
        "start": pd.to_datetime(["2024-02-29 23:59", "1969-12-31 05:30", "3019-03-01 00:00", None, None]),
        "end": pd.to_datetime(["2024-03-01 01:29", "1969-12-31 05:00", None, "2024-01-01 00:00", None]),
        "nested": [[1], None, [2], [3], [4]],
    }
)


def evaluate(text, frame=FRAME):
    """The values as a list, with None for a missing one."""
    batch = Batch("file", len(frame), {name: pa.array(frame[name]) for name in frame})
    values = Expression.parse(text).evaluate(batch).to_pylist()
    return [None if pd.isna(value) else value for value in values]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x / n", [2, None, 0, None, None]),
        ("1 / (1 / x)", [4, -1, None, None, None]),
        ("sqrt(x)", [2, None, 0, None, None]),
        ("x ** 0", [1, 1, 1, None, None]),
        ("-x ** 2 % 3 + 7 // 2", [5, 5, 3, None, None]),
        ("x + 9**9**9", [None] * 5),
        ("flag + (x > 0)", [2, 0, None, None, None]),
        ("flag or x <= 0", [True, True, True, True, None]),
        ("not flag", [False, True, None, False, True]),
        ("is_missing(x) or is_missing(`a word`)", [False, False, True, True, True]),
        ("is_missing(nested) or is_missing(start)", [False, True, False, True, True]),
        ("where(is_missing(x), 0, x)", [4, -1, 0, 0, 0]),
        ("where(x >= 0, n)", [2, None, 3, None, None]),
        ("where(flag, `a word`, 'tea')", ["tea", "tea", None, None, "tea"]),
        ("where(x > 0, 'up', where(x < 0, 'down'))", ["up", "down", None, None, None]),
        ("year(where(flag, end, '2001-01-01'))", [2024, 2001, None, 2024, 2001]),
        ("`a word` == other", [True, False, None, None, False]),
        ("n * 2 not in [0, 6]", [True, False, False, True, None]),
        ("end - start", [5400, -1800, None, None, None]),
        ("minutes(end - start)", [90, -30, None, None, None]),
        ("hours(end - start) + seconds(end - start)", [5401.5, -1800.5, None, None, None]),
        ("days(end - '2024-01-01') // 1", [60, -19724, None, 0, None]),
        ("hour(absent) + minutes(absent - start) + hour(where(flag, absent, absent))", [None] * 5),
        ("is_missing(absent)", [True] * 5),
    ],
)
def test_values(text, expected):
    assert evaluate(text) == expected


def test_date_parts_match_pandas():
    microseconds = np.random.default_rng(0).integers(-(10**16), 10**16, 500)
    times = pd.Series(microseconds.astype("M8[us]")).mask(microseconds % 7 == 0)
    for part in ("year", "month", "day", "weekday", "hour", "minute"):
        values = evaluate(f"{part}(at)", times.to_frame("at"))
        np.testing.assert_array_equal(
            np.array(values, float), getattr(times.dt, part.replace("weekday", "day_of_week"))
        )
    hours = (times - times.dt.floor("D")) / pd.Timedelta(hours=1)
    days = (times - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(days=1)
    np.testing.assert_allclose(date_parts(times.to_numpy(), ["fractional_hour", "elapsed"]), [hours, days])


def test_haversine_matches_a_geodesic_on_the_sphere():
    points = np.random.default_rng(0).uniform(-1, 1, (200, 4)) * [90, 180, 90, 180]
    frame = pd.DataFrame(points, columns=list("abcd"))
    _, _, kilometres = Geod(a=6371.0088, f=0).inv(frame.b, frame.a, frame.d, frame.c)
    np.testing.assert_allclose(evaluate("haversine(a, b, c, d)", frame), kilometres)
    swapped = evaluate("haversine(b, a, 0, 0)", frame)
    assert [value is None for value in swapped] == (frame.b.abs() > 90).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("`a word` + 1", r"'\+' cannot take a word \(text\) and a number"),
        ("hour(x)", r"'hour' cannot take x \(a number\)"),
        ("hours(start)", "Give it a difference of times"),
        ("start + 1", r"start \(a time\)"),
        ("x and flag", "Give it tests"),
        ("where(flag, x, 'no')", "of one type"),
        ("start > 5", "cannot be compared"),
        ("other > x", "cannot be compared"),
        ("nested", "only be tested"),
        ("end - start > days(3)", "does not take a constant"),
        ("lgo(x)", "Did you mean 'log'"),
        ("log(x, 2)", "wrong number of arguments"),
        ("log(x=x)", "cannot be named"),
        ("haversine(pickup_longitude, pickup_latitude, 0, 0)", "argument 1 of haversine is a longitude"),
        ("haversine(a, b, endLng, endLat)", "argument 3"),
        ("haversine(a, b, -122.4, 37.8)", "argument 3"),
        ("(x > 0) & flag", "Write and"),
        ("x if flag else n", "Write where"),
        ("x == None", "is_missing"),
        ("x in n", "list of constants"),
        ("__import__('os').getcwd()", "syntax that expressions do not have"),
        ("x +", "its syntax is wrong"),
        ("9**9**9", "uses no column"),
        pytest.param("+".join("x" * 200), "nested more than 100", id="deep"),
        pytest.param("-" * 19_000 + "x", "nested more than 100", id="too deep for Python"),
        pytest.param("x" * 20_001, "the limit is 20,000", id="long"),
    ],
)
def test_a_fault_names_the_expression_and_the_cause(text, message):
    with pytest.raises(UserError, match=message) as raised:
        evaluate(text)
    assert text[:20] in str(raised.value)


def test_nested_chains_evaluate_each_operand_once():
    assert evaluate("0 < (" * 90 + "x" + ") < 9" * 90) == [True, False, False, None, None]


# Random expressions, each with an oracle that works a row at a time in plain Python. None is missing.

ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
EXACT_FUNCTIONS = {"abs": abs, "sqrt": math.sqrt, "-": operator.neg}
ROUNDED_FUNCTIONS = {"log": math.log, "log1p": math.log1p, "exp": math.exp}
TESTS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt}


def unless_missing(function, *columns):
    def apply(*values):
        try:
            return None if None in values else function(*values)
        except (ArithmeticError, ValueError):
            return None

    return list(map(apply, *columns))


def random_number(rng, rows, depth):
    kind = rng.choice(["column", "constant", "arithmetic", "arithmetic", "function", "where"])
    if kind == "column" or not depth:
        name = rng.choice(list(rows))
        return name, rows[name]
    if kind == "constant":
        value = rng.choice([0.0, 1.0, -2.0, 0.5])
        return f"({value})", [value] * len(rows["a"])
    left, left_values = random_number(rng, rows, depth - 1)
    if kind == "function":
        name = rng.choice(list(EXACT_FUNCTIONS))
        return f"({name}({left}))", unless_missing(EXACT_FUNCTIONS[name], left_values)
    right, right_values = random_number(rng, rows, depth - 1)
    if kind == "where":
        test, flags = random_test(rng, rows, depth - 1)
        choices = zip(flags, left_values, right_values, strict=True)
        return f"where({test}, {left}, {right})", [{True: a, False: b}.get(flag) for flag, a, b in choices]
    sign = rng.choice(list(ARITHMETIC))
    return f"({left} {sign} {right})", unless_missing(ARITHMETIC[sign], left_values, right_values)


def random_test(rng, rows, depth):
    kind = rng.choice(["compare", "compare", "in", "is_missing", "and", "or", "not"])
    if kind in ("and", "or", "not") and depth:
        left, left_flags = random_test(rng, rows, depth - 1)
        if kind == "not":
            return f"(not {left})", unless_missing(operator.not_, left_flags)
        right, right_flags = random_test(rng, rows, depth - 1)
        combine = operator.and_ if kind == "and" else operator.or_
        flags = combine(pd.array(left_flags, "boolean"), pd.array(right_flags, "boolean"))
        return f"({left} {kind} {right})", flags.to_numpy(object, na_value=None).tolist()
    left, left_values = random_number(rng, rows, depth)
    if kind == "is_missing":
        return f"is_missing({left})", [value is None for value in left_values]
    if kind == "in":
        return f"({left} in [0, 1, -2])", unless_missing(lambda value: value in (0, 1, -2), left_values)
    right, right_values = random_number(rng, rows, depth)
    sign = rng.choice(list(TESTS))
    return f"({left} {sign} {right})", unless_missing(TESTS[sign], left_values, right_values)


def test_random_expressions_match_a_row_by_row_oracle():
    rng = random.Random(0)
    rows = {name: rng.choices([None, -2.0, -0.3, 0.0, 1.0, 2.0, 7.5], k=40) for name in "abc"}
    frame = pd.DataFrame(rows)
    for _ in range(150):
        for generate in (random_number, random_test):
            text, expected = generate(rng, rows, 3)
            assert evaluate(f"where(is_missing(a) or true, {text})", frame) == expected, text
        # These round differently in NumPy and in Python, so they are never put under a comparison.
        text, values = random_number(rng, rows, 2)
        name = rng.choice(list(ROUNDED_FUNCTIONS))
        expected = unless_missing(math.pow, unless_missing(ROUNDED_FUNCTIONS[name], values), rows["b"])
        assert evaluate(f"{name}({text}) ** b", frame) == pytest.approx(expected), text
