"""`data.derive`, from a job's input to a saved model's, against pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flagfall
from flagfall.inputs.config import DataSettings
from flagfall.pipeline.opening.job_input import open_input
from tests.support.trips import make_trips

DERIVE = {
    "rate": "price / nights",
    "nights": "weekend + week",
    "notice": "days(arrival - booked)",
    "stay": "where(nights > 4, 'long', 'short')",
    "is_suite": "room == '007'",
}


def make_bookings(size=300):
    rng = np.random.default_rng(0)
    booked = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=size), "D")
    notice = rng.integers(90, size=size)
    bookings = pd.DataFrame(
        {
            "weekend": rng.integers(3, size=size),
            "week": rng.integers(6, size=size),
            "booked": booked,
            "arrival": booked + pd.to_timedelta(notice, "D"),
            "room": rng.choice(["007", "012"], size),
        }
    )
    nights = bookings.weekend + bookings.week
    return bookings.assign(price=np.exp(3 + 0.2 * nights - 0.01 * notice + 0.5 * (bookings.room == "007")))


def prepared(*inputs, features=(), **data):
    overrides = {f"data.{key}": value for key, value in data.items()}
    written = flagfall.prepare(*inputs, out="clean.parquet", features=features, set=overrides, overwrite=True)
    return pd.read_parquet(written.path), written


def test_prepare_and_describe_show_derived_columns():
    bookings = make_bookings()
    bookings.to_csv("in.csv", index=False)
    nights = bookings.weekend + bookings.week
    expected = bookings.assign(
        rate=(bookings.price / nights).where(nights > 0),
        nights=nights,
        notice=(bookings.arrival - bookings.booked).dt.days,
        stay=np.where(nights > 4, "long", "short"),
        is_suite=bookings.room == "007",
    )
    clean, _ = prepared("in.csv", derive=DERIVE, keep=["notice < 60 or is_suite"])
    kept = expected.query("notice < 60 or is_suite").reset_index(drop=True)
    pd.testing.assert_frame_equal(clean, kept, check_dtype=False)

    columns = {
        column["name"]: column for column in flagfall.describe("in.csv", set={"data.derive": DERIVE}).columns
    }
    assert columns["rate"]["missing"] == (nights == 0).sum() > 0
    assert columns["rate"]["mean"] == pytest.approx(expected.rate.mean())
    assert columns["stay"]["kind"] == columns["is_suite"]["kind"] == "categorical"


def test_a_saved_model_derives_its_columns_again():
    bookings = make_bookings()
    bookings.to_csv("train.csv", index=False, date_format="%d/%m/%Y")
    overrides = {"data.derive": DERIVE | {"log_price": "log(price)"}, "data.split_by": "notice"}
    features = ["nights", "notice", "is_suite"]
    run = flagfall.fit("train.csv", target="log_price", features=features, model="linear", set=overrides)
    assert run.evaluate("train.csv")["metrics"]["rmse"] < 1e-6
    exported = pd.read_parquet(run.export("rows.parquet", columns=["stay", "log_price"]).path)
    np.testing.assert_allclose(exported[["log_price", "prediction"]].T, [np.log(bookings.price)] * 2)

    # There is no price, only training can tell that the day comes first, and the code is a number.
    new = pd.DataFrame(
        {"Weekend": [2], "week": 3, "booked": "01/02/2024", "arrival": "11/02/2024", "room": 7}
    )
    assert run.predict(new).prediction.tolist() == pytest.approx([3 + 0.2 * 5 - 0.01 * 10 + 0.5])
    with pytest.raises(flagfall.UserError, match=r"derive\.nights = 'weekend \+ week'.* no column 'week'"):
        run.predict(new.drop(columns="week"))

    # The output of `prepare` already has the derived columns, with or without their sources.
    for columns, note in [([], "replaces the input's own"), (features, "its own values are used")]:
        clean, _ = prepared("train.csv", features=columns, derive=DERIVE)
        with pytest.warns(UserWarning, match=note):
            np.testing.assert_allclose(run.predict(clean).prediction, np.log(bookings.price))


def test_default_features_include_derived_columns_that_do_not_leak():
    overrides = {"data.derive": DERIVE | {"is_dear": "price > 30"}, "data.hints": {"nights": "categorical"}}
    result = flagfall.fit(
        make_bookings(), target="is_dear", model="logistic", set=overrides, report=False
    ).result
    kinds = {feature["name"]: feature.get("reason", feature["kind"]) for feature in result["features"]}
    assert result["task"] == "classification"
    assert [kinds[name] for name in ("notice", "nights", "price", "rate")] == [
        "continuous",
        "categorical",
        "is a source of the target",
        "is derived from price, which is a source of the target",
    ]


def test_leakage_is_followed_through_the_layouts_columns():
    make_trips(20).assign(total_amount=1.0).to_parquet("trips.parquet")
    derive = {
        "percent": "100 * tip_rate",
        "root": "sqrt(total_amount)",
        "night": "hour < 6",
        "log_fare": "log(Fare_Amt)",
    }
    source = open_input(DataSettings(input="trips.parquet", derive=derive))
    leaking = {"percent", "root", "total_amount", "tip_amount"}
    assert source.leaking_columns(["fare_amount"]).keys() == leaking | {"log_fare"}
    assert source.leaking_columns(["log_fare"]).keys() == leaking | {"fare_amount"}


def test_a_map_shows_derived_columns():
    derive = {"x": "pickup_longitude + 0", "y": "pickup_latitude + 0", "speed": "trip_distance / duration"}
    overrides = {"data.derive": derive, "report.map": ["x", "y"], "report.mean": "speed", "model.k": 2}
    run = flagfall.fit(make_trips(300), features=["fare_amount"], set=overrides)
    assert "speed" in run.report.read_text()


def test_a_source_that_only_some_files_have_is_missing_in_the_others():
    Path("a.csv").write_text("Week,weekend,nights\n1,2,99\n")
    pd.DataFrame({"week": [5]}).to_parquet("b.parquet")
    derive = {"nights": "week + weekend", "most": "where(is_missing(weekend), week, nights)"}
    clean, written = prepared("a.csv", "b.parquet", derive=derive)
    np.testing.assert_array_equal(clean[["nights", "most"]], [[3, 3], [np.nan, 5]])
    notes = " ".join(written.notes)
    assert "weekend counts as missing in 1 of 2 files" in notes
    assert "data.derive replaces the input's own nights" in notes


@pytest.mark.parametrize(
    ("first_rows", "last_row", "expression", "expected"),
    [
        ("", "2024-03-01", "month(x)", 3),  # guessed to hold nothing
        ("1", "A1", "where(n > 0, x, 'none')", "A1"),  # guessed to hold numbers, which would be a type error
    ],
)
def test_a_source_whose_guessed_type_is_wrong_is_surveyed(first_rows, last_row, expression, expected):
    Path("in.csv").write_text("n,x\n" + f"1,{first_rows}\n" * 4200 + f"1,{last_row}\n" * 500)
    clean, _ = prepared("in.csv", features=["made"], derive={"made": expression})
    assert clean.made.iloc[-1] == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"derive": {"a": "b + 1", "b": "a + 1"}}, "circular, because a uses b, which uses a"),
        ({"derive": {"price": "log(price)"}}, "circular, because price uses price"),
        ({"derive": {"a": "wek + 1"}}, r"derive\.a = 'wek \+ 1' .* no column 'wek'\. Did you mean 'week'"),
        ({"derive": {"a": "room + 1"}}, r"derive\.a = 'room \+ 1' .* cannot take room \(text\)"),
        ({"keep": ["wek + 1 > 0"]}, r"keep rule 'wek \+ 1 > 0' .* no column 'wek'"),
        ({"layout": "taxi"}, "It takes tlc, plain"),
    ],
)
def test_a_bad_setting_is_named(data, message):
    make_bookings(20).to_csv("in.csv", index=False)
    with pytest.raises(flagfall.UserError, match=message):
        prepared("in.csv", **data)
