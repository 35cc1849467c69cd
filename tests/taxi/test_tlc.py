"""Every era of the TLC's files, against pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flagfall
from flagfall.expressions.rules import parse_rule
from flagfall.taxi.rules import keep_rules
from flagfall.taxi.zones import taxi_zones
from tests.support.trips import make_trips

CONEY_ISLAND, JFK = 55, 132


def read_independently(path):
    frame = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, index_col=False)
    frame.columns = frame.columns.str.strip().str.lower().str.replace("_", "").str.replace("amt", "amount")
    return frame


def zone_trips(zones):
    trips = make_trips(len(zones)).drop(columns=["pickup_longitude", "pickup_latitude"])
    return trips.assign(PULocationID=zones, fare_amount=np.arange(len(zones)) + 3.0, trip_distance=1.5)


@pytest.mark.filterwarnings("ignore:Length of header")
def test_every_real_file_alone_and_all_together(data):
    files, total = sorted((data / "taxi").glob("*/*")), 0
    for path in files:
        frame = read_independently(path)
        columns = {each["name"]: each for each in flagfall.describe(path).columns}
        for name in ("fare_amount", "trip_distance"):
            expected = frame[name.replace("_", "")]
            assert [columns[name][key] for key in ("mean", "std", "median")] == pytest.approx(
                [expected.mean(), expected.std(), expected.median()]
            ), path
        assert columns["tpep_pickup_datetime"]["median"][:4] in path.name
        assert set(columns["payment_type"]["categories"]) <= set("012345")
        total += len(frame)
        if path.name == "green_tripdata_2013-08.csv":
            with pytest.raises(flagfall.UserError, match="k is 6"):
                flagfall.run("taxi", path)
        else:
            assert flagfall.run("taxi", path, report=False).result["rows"]["read"] == len(frame), path
    assert flagfall.run("taxi", data / "taxi").result["rows"]["read"] == total


def test_kept_zone_trips_have_the_statistics_that_pandas_finds(data):
    path = data / "taxi/green/green_tripdata_2021-01.parquet"
    result = flagfall.run("taxi", path).result
    placed = pd.read_parquet(path).query("PULocationID not in [57, 104, 105, 264, 265]")
    kept = placed.query("0 <= fare_amount < 1000 and 0 <= trip_distance < 200")
    assert placed.trip_distance.max() > 200_000  # the wild trip that must go
    assert result["rows"]["kept"] == len(kept)
    assert [each["std"] for each in result["features"][2:]] == pytest.approx(
        [kept.fare_amount.std(), kept.trip_distance.std()]
    )
    assert "centroid" in result["notes"][0]


def test_a_real_zone_outside_the_box_is_kept_and_a_shapeless_one_is_missing(data):
    zone_trips([CONEY_ISLAND, JFK, 264, 265] * 10).to_parquet("zones.parquet")
    run = flagfall.run("taxi", "zones.parquet")
    rows = run.to_dask().compute()
    assert run.result["rows"]["dropped"]["missing"] == len(rows) == 20
    np.testing.assert_allclose(
        rows[["pickup_longitude", "pickup_latitude"]][:2], [[-73.988, 40.577], [-73.7865, 40.647]], atol=2e-3
    )
    assert f"Zone {CONEY_ISLAND}: 10 trips" in run.report.read_text()
    chosen = flagfall.run(
        "taxi", "zones.parquet", set={"data.keep": ["40.62 < pickup_latitude < 40.7"]}, report=False
    )
    assert chosen.result["rows"]["kept"] == 10  # a rule that picks an area does apply to zones


def test_a_zone_of_several_shapes_has_one_centroid_among_them(data):
    zones = taxi_zones()
    corners = np.vstack(zones.rings[103])
    assert (corners.min(0) < zones.centroids[:, 103]).all()
    assert (zones.centroids[:, 103] < corners.max(0)).all()


def test_a_row_with_no_fix_takes_its_zone_where_a_file_has_both(data):
    trips = make_trips(200).assign(puLocationId=str(JFK), pickup_longitude=-73.98, pickup_latitude=40.75)
    trips.loc[:49, ["pickup_longitude", "pickup_latitude"]] = np.nan
    trips.rename(columns={"pickup_longitude": "startLon", "pickup_latitude": "startLat"}).to_parquet(
        "azure.parquet"
    )
    rows = flagfall.run("taxi", "azure.parquet").to_dask().compute()
    assert ((rows.pickup_longitude > -73.8) == (rows.source_row < 50)).all()


def test_months_that_differ_are_resolved_file_by_file(tmp_path):
    (tmp_path / "in").mkdir()
    first, second = (pa.Table.from_pandas(make_trips(50, seed)) for seed in (1, 2))
    pq.write_table(
        first.append_column("airport_fee", pa.nulls(50)).append_column(
            "passenger_count", pa.array([1] * 50, pa.int8())
        ),
        "in/a.parquet",
        coerce_timestamps="ms",
    )
    second = second.append_column("Airport_fee", pa.array([1.75] * 50)).append_column(
        "passenger_count", pa.array([2.0] * 50)
    )
    pq.write_table(second.append_column("cbd_congestion_fee", pa.array([0.75] * 50)), "in/b.parquet")
    make_trips(50, 3).assign(payment_type=["CRD", "Cash", "CAS", "Credit", "No Charge"] * 10).to_csv(
        "in/c.csv", index=False
    )
    columns = {each["name"]: each for each in flagfall.describe("in").columns}
    assert [columns[name]["count"] for name in ("airport_fee", "passenger_count", "cbd_congestion_fee")] == [
        50,
        100,
        50,
    ]
    assert columns["passenger_count"]["mean"] == 1.5
    assert dict(
        zip(columns["payment_type"]["categories"], columns["payment_type"]["counts"], strict=True)
    ).keys() == set("123")
    assert columns["tpep_pickup_datetime"]["count"] == 150


def test_derived_columns_come_only_on_request_and_survive_the_year_3019():
    trips = make_trips(100).assign(fare_amount=10.0, trip_distance=1.0)
    trips["tpep_pickup_datetime"] = trips.tpep_pickup_datetime.astype("M8[us]")
    trips.loc[0, "tpep_pickup_datetime"] = np.datetime64("3019-03-01T05:30")
    assert "duration" not in [each["name"] for each in flagfall.describe(trips).columns]
    made = pd.read_parquet(
        flagfall.prepare(trips, out="made.parquet", features=["duration", "hour", "weekday", "tip_rate"]).path
    )
    pickup = trips.tpep_pickup_datetime
    expected = [
        (trips.tpep_dropoff_datetime - pickup).dt.total_seconds() / 60,
        pickup.dt.hour,
        pickup.dt.weekday,
        trips.tip_amount / 10,
    ]
    np.testing.assert_allclose(made, np.column_stack(expected))


def test_fit_and_prepare_apply_the_fare_and_distance_rules_unasked(cli):
    trips = make_trips(500).assign(passenger_count=[1, 2, None, None] * 125)
    trips.loc[7, "trip_distance"] = 244_152
    trips.to_csv("trips.csv")
    kept = trips.query("0 <= fare_amount < 1000 and 0 <= trip_distance < 200")
    assert "0 <= trip_distance < 200" in cli("prepare", "trips.csv", "--out", "clean.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("clean.parquet"), kept.reset_index(drop=True), check_dtype=False
    )
    result = flagfall.fit("trips.csv", report=False).result
    features = {each["name"]: each for each in result["features"]}
    assert result["rows"]["kept"] == len(kept)  # a missing passenger count is imputed
    assert features["passenger_count"]["missing"] == kept.passenger_count.isna().sum()
    assert (features["payment_type"]["kind"], features["Unnamed: 0"]["reason"]) == (
        "categorical",
        "row index",
    )


def test_what_gives_the_target_away_is_left_out_or_named():
    trips = make_trips(2000)
    trips["total_amount"] = trips.fare_amount + 0.8
    reasons = {
        each["name"]: each.get("reason")
        for each in flagfall.fit(trips, target="fare_amount", model="linear").result["features"]
    }
    assert reasons["total_amount"] == "contains the target"
    table = pd.DataFrame({"noise": trips.tip_amount, "bill": trips.total_amount, "price": trips.fare_amount})
    [note] = flagfall.fit(table, target="price", model="linear", report=False).result["notes"]
    assert note.startswith("bill alone explains")


@pytest.mark.parametrize(
    ("rule", "waiver"),
    [
        ("abs(pickup_latitude - 40.7) < 1", "pickup_zone"),
        ("pickup_latitude < 40.65 or pickup_latitude > 40.85", None),
    ],
)
def test_only_a_rule_that_keeps_the_whole_city_is_waived_for_zones(rule, waiver):
    assert keep_rules([parse_rule(rule)], lambda name: name)[0].waiver == waiver
