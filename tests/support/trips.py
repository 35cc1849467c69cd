"""Small synthetic trips, and what pandas makes of the taxi job."""

import numpy as np
import pandas as pd

FEATURES = ["pickup_longitude", "pickup_latitude", "fare_amount", "trip_distance"]


def make_trips(size, seed=0):
    rng = np.random.default_rng(seed)
    places = np.array([[-73.98, 40.75], [-73.87, 40.77], [-73.78, 40.65]])[rng.integers(3, size=size)]
    miles = rng.gamma(2, 2, size).round(2)
    pickup = pd.Timestamp("2016-01-01") + pd.to_timedelta(rng.integers(2_600_000, size=size), "s")
    trips = pd.DataFrame(
        {
            "tpep_pickup_datetime": pickup,
            "tpep_dropoff_datetime": pickup + pd.to_timedelta((120 + 200 * miles).round(), "s"),
            "pickup_longitude": places[:, 0] + rng.normal(0, 0.01, size),
            "pickup_latitude": places[:, 1] + rng.normal(0, 0.01, size),
            "trip_distance": miles,
            "fare_amount": (3 + 2.5 * miles + rng.random(size)).round(1),
            "payment_type": rng.integers(1, 3, size),
            "tip_amount": rng.gamma(2, 1, size).round(2),
        }
    )
    trips.loc[rng.random(size) < 0.02, ["pickup_longitude", "pickup_latitude"]] = 0
    trips.loc[rng.random(size) < 0.01, "fare_amount"] = -5
    trips.loc[rng.random(size) < 0.01, "trip_distance"] = np.nan
    return trips


def plausible(trips):
    return trips.query(
        "-74.1 < pickup_longitude < -73.7 and 40.6 < pickup_latitude < 40.9"
        " and 0 <= fare_amount < 1000 and 0 <= trip_distance < 200"
    )
