"""A value means at prediction what it meant in training, or it is counted or refused."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flagfall

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TIMES = pd.Series(pd.date_range("2023-01-13 01:00", periods=300, freq="31h"))


def fit(source, **settings):
    return flagfall.fit(source, target="y", model="linear", set=settings, report=False)


def file(text, name="new.csv"):
    Path(name).write_text(text)
    return name


def by_level(levels):
    """y is the level's place."""
    return pd.DataFrame({"code_id": levels * 30, "y": list(range(len(levels))) * 30})


def predicted(run, source):
    return run.predict(source).prediction.round(3).tolist()


@pytest.mark.parametrize(
    ("levels", "new", "places"),
    [
        (["1.10", "1.1", "1E3", "V45"], "1E3\n1.1\n1.10", [2, 1, 0]),
        (["02139", "10001", "V"], [10001, 2139], [1, 0]),
        (["7", "8", "V"], [8.0, 7.0], [1, 0]),
        ([7, 8, 1200], '008\n7.00\n"1,200.0"', [1, 0, 2]),
        ([7, 8], [Decimal("8.00"), Decimal("7.00")], [1, 0]),
        ([10**18 + 1, 10**18 + 2], f"{10**18 + 2}\n{10**18 + 1}", [1, 0]),
        ([Decimal(10**30 + 1), Decimal(10**30 + 2)], f"{10**30 + 2}\n{10**30 + 1}", [1, 0]),
        ([False, True], "1\n0", [1, 0]),
        ([False, True], "Yes\nno\nT\nFALSE", [1, 0, 1, 0]),
        ([False, True], [1.0, 0.0], [1, 0]),
        (["False", "True"], [True, False], [1, 0]),
        (["No", "Yes"], [1, 0], [1, 0]),
        (["No", "Yes"], [True, False], [1, 0]),
        ([0, 1], "true\nfalse", [1, 0]),
        (["EU", "NA"], "NA\nEU", [1, 0]),
    ],
)
def test_a_code_in_another_form(levels, new, places):
    source = file(f"code_id\n{new}\n") if isinstance(new, str) else pd.DataFrame({"code_id": new})
    assert predicted(fit(by_level(levels)), source) == places


@pytest.mark.parametrize(
    ("levels", "new", "message"),
    [
        (["1.10", "1.1", "V45"], [1.1], "1.1 could be"),
        ([10**18 + 1, 10**18 + 2], [1e18], "could be"),
        ([False, True], [0, 2], "Row 2 of the data frame: '2' in column 'code_id' is not true or false"),
    ],
)
def test_a_code_that_cannot_be_told_is_refused(levels, new, message):
    with pytest.raises(flagfall.UserError, match=message):
        fit(by_level(levels)).predict(pd.DataFrame({"code_id": new}))


def test_a_number_in_another_form():
    run = fit(file("x;y\n" + "".join(f"{each},5;{each},5\n" for each in range(0, 3000, 50)), "train.csv"))
    assert predicted(run, file("x;z\n1,250;a\n")) == [1.25]
    assert predicted(run, file("x;z\n1.250;a\n")) == [1250]
    assert predicted(run, file("x,z\n1.250,a\n")) == [1.25]
    assert predicted(run, file("x\n0012\n")) == [12]
    assert predicted(run, pd.DataFrame({"x": ["1,250"]})) == [1.25]
    assert predicted(run, pd.DataFrame({"x": [True]})) == [1]
    for bad in (["twelve"], TIMES[:1], [[1.0]]):
        with pytest.raises(
            flagfall.UserError, match="column 'x' is not a number like the column's values in training"
        ):
            run.predict(pd.DataFrame({"x": bad}))


def test_a_date_is_read_in_trainings_order_unless_its_file_proves_another():
    pd.DataFrame({"at": TIMES, "y": TIMES.dt.month}).to_csv(
        "train.csv", index=False, date_format="%d/%m/%Y %H:%M"
    )
    run = fit("train.csv")
    assert predicted(run, file("at\n01/02/2023\n")) == [2]
    assert predicted(run, file("at\n" + "01/02/2023\n" * 30_000 + "01/13/2023\n")) == [1] * 30_001
    assert predicted(run, pd.DataFrame({"at": [20230301]})) == [3]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_epoch_numbers(unit):
    local = TIMES.dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    run = fit(pd.DataFrame({"at": local, "y": local.dt.hour}))
    epochs = pd.DataFrame({"at": TIMES.astype(f"M8[{unit}]").astype("int64")})
    assert (
        predicted(run, epochs) == predicted(run, file(epochs.to_csv(index=False))) == local.dt.hour.tolist()
    )
    with pytest.raises(flagfall.UserError, match="'45000' in column 'at' is a number and not a date"):
        run.predict(pd.DataFrame({"at": [45_000]}))


def test_time_zones():
    instants = TIMES.dt.tz_localize("UTC")
    local = pd.DataFrame({"at": instants.dt.tz_convert("America/New_York")})
    hours = local["at"].dt.hour.tolist()
    tokyo = pd.DataFrame({"at": instants.dt.tz_convert("Asia/Tokyo")})
    run = fit(local.assign(y=hours))
    assert predicted(run, tokyo) == predicted(run, file(tokyo.to_csv(index=False))) == hours
    assert predicted(run, pd.DataFrame({"at": local["at"].dt.tz_localize(None)})) == hours

    run = fit(file(tokyo.assign(y=tokyo["at"].dt.hour).to_csv(index=False)))
    assert predicted(run, local) == tokyo["at"].dt.hour.tolist()

    run = fit(file(local.assign(y=hours).to_csv(index=False)))  # two offsets, which name no zone
    assert predicted(run, local) == hours
    with pytest.raises(flagfall.UserError, match="'at' is in another time zone"):
        run.predict(tokyo)


def test_a_rule_reads_its_column_as_training_did():
    rows = pd.DataFrame({"x": np.arange(300.0), "at": TIMES, "y": np.arange(300.0)})
    rows.to_csv("train.csv", index=False, date_format="%d/%m/%Y")
    run = fit("train.csv", **{"data.features": ["x"], "data.keep": ["at >= '2023-02-01'"]})
    assert run.evaluate(file("x,at,y\n1,02/01/2023,1\n2,01/03/2023,2\n"))["rows"]["kept"] == 1


def test_what_training_never_saw_is_counted_and_named(cli):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"town": rng.choice(["north", "south"], 200), "x": rng.random(200), "n": rng.random(200)}
    )
    run = flagfall.fit(
        rows.assign(y=np.where(rows.x > 0.5, "big", "small")), target="y", model="logistic", report=False
    )
    Path("new").mkdir()
    file("town,x,n,y\neast,0.5,0,big\neast,900,0,huge\nNORTH,0.1,0,small\n", "new/a.csv")
    file("town,x,y\nwest,0.5,big\n", "new/b.csv")
    expected = [
        "3 rows have a category of town that training never saw: 'east', 'west'",
        "1 row has a value of x far outside the range of training: 900",
        "1 row has another spelling of a category of town: 'NORTH' for 'north'",
        "n counts as missing in 1 of 2 files that do not have it: b.csv",
    ]
    assert all(
        note in cli("predict", run.path, "new", "--out", "out.csv", "--overwrite") for note in expected
    )
    evaluated = cli("evaluate", run.path, "new")
    assert all(
        note in evaluated for note in [*expected, "1 row has a label of y that training never saw: 'huge'"]
    )
    with pytest.warns(UserWarning, match="town|x|n") as warned:
        assert run.predict("new").attrs["notes"] == [str(each.message) for each in warned]


def test_a_test_input_has_its_new_categories_counted():
    test = file("code_id,y\nc,1\na,0\n")
    run = fit(by_level(["a", "b"]), **{"data.test_input": test})
    assert "1 test row has a category of code_id that training never saw: 'c'" in str(run.result["notes"])


def test_a_column_never_stands_in_for_one_that_training_told_apart():
    rows = pd.DataFrame(
        {"T": np.arange(50.0) + 10, "t": np.arange(50.0) % 7, "dose_mPa": np.arange(50.0) % 3}
    )
    run = fit(rows.assign(y=rows["T"]), **{"data.hints": {"t": "ignored"}})
    assert predicted(run, rows.rename(columns={"dose_mPa": "DOSE MPA"})[:2]) == [10, 11]
    for new in (rows.drop(columns="T"), rows.rename(columns={"dose_mPa": "dose_MPa"})):
        with pytest.raises(flagfall.UserError, match="no column"):
            run.predict(new)
