"""Synthetic trips that look like New York's, generated as they are read."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from flagfall.io import arrays, outlines
from flagfall.io.table import InputFile, Span, Table
from flagfall.kernels.arrays import Array, Doubles

SAMPLE_TRIPS = "sample-trips"
VERSION = 1  # stands in for a file's time, so that changing the generator outdates stored runs
SPANS, SPAN_ROWS = 20, 50_000

# Longitude, latitude, spread along and across the avenues in degrees, and share of the trips.
PLACES = np.array(
    [
        [-73.9830, 40.7560, 0.0110, 0.0085, 0.365],  # Midtown
        [-73.9980, 40.7310, 0.0100, 0.0085, 0.190],  # the Village and SoHo
        [-74.0090, 40.7100, 0.0050, 0.0040, 0.050],  # the Financial District
        [-73.9560, 40.7740, 0.0090, 0.0042, 0.150],  # the Upper East Side
        [-73.9770, 40.7840, 0.0110, 0.0032, 0.095],  # the Upper West Side
        [-73.9460, 40.8130, 0.0170, 0.0080, 0.025],  # Harlem
        [-73.9790, 40.6830, 0.0120, 0.0130, 0.025],  # Downtown Brooklyn
        [-73.9530, 40.7140, 0.0090, 0.0090, 0.015],  # Williamsburg
        [-73.9230, 40.7560, 0.0120, 0.0140, 0.020],  # Astoria
        [-73.9000, 40.7300, 0.0750, 0.0600, 0.015],  # anywhere else
        [-73.8700, 40.7715, 0.0016, 0.0034, 0.027],  # LaGuardia Airport
        [-73.7840, 40.6460, 0.0022, 0.0042, 0.023],  # JFK Airport
    ]
)
JFK = len(PLACES) - 1
AVENUES = np.radians(29)  # east of north
MILES_PER_DEGREE = np.array([52.4, 69.0])
GRID_CORNER, GRID_STEP, GRID_SIZE = np.array([-74.3, 40.45]), 0.0005, 1300
NUMBERS = (
    "passenger_count trip_distance pickup_longitude pickup_latitude RatecodeID dropoff_longitude "
    "dropoff_latitude payment_type fare_amount tip_amount total_amount"
)


class SampleTrips(Table):
    synthetic = True

    def __init__(self) -> None:
        self.file = InputFile(SAMPLE_TRIPS, SPANS * SPAN_ROWS, VERSION)
        times = dict.fromkeys(["tpep_pickup_datetime", "tpep_dropoff_datetime"], pa.timestamp("us"))
        self.columns = times | dict.fromkeys(NUMBERS.split(), pa.float64())

    def spans(self) -> list[Span]:
        return [Span(index, index + 1, SPAN_ROWS) for index in range(SPANS)]

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for index in range(span.start, span.stop):
            trips = _generate(np.random.default_rng(index), SPAN_ROWS)
            yield pa.RecordBatch.from_arrays([arrays.from_numpy(trips[name]) for name in columns], columns)


def _generate(rng: np.random.Generator, size: int) -> dict[str, Array]:
    origin, pickup = _positions(rng, size)
    destination, dropoff = _positions(rng, size)
    # Most riders stay near where they began.
    nearby = (rng.random(size) < 0.7) & (origin < JFK - 1)
    dropoff = np.where(nearby[:, None], pickup + rng.normal(0, 0.012, (size, 2)), dropoff)
    straight = np.hypot(*((dropoff - pickup) * MILES_PER_DEGREE).T)
    miles = np.round(0.2 + straight * rng.lognormal(0.25, 0.1, size), 2)
    seconds = rng.uniform(0, 31 * 86_400, size)
    rush = np.sin(np.pi * (seconds % 86_400 / 86_400) ** 1.5) ** 2
    minutes = 2 + miles**0.75 * (4 + 2 * rush) * rng.lognormal(0, 0.2, size)
    flat_rate = ((origin == JFK) | ((destination == JFK) & ~nearby)) & (miles > 12)
    fare = np.where(flat_rate, 52, np.round(2 * (2.5 + 2.1 * miles + 0.25 * minutes)) / 2)
    by_card = rng.random(size) < 0.66
    tip = np.round(by_card * fare * np.clip(rng.normal(0.2, 0.07, size), 0, None), 2)
    # Real files hold lost GPS fixes and refunds, so these do too.
    pickup[rng.random(size) < 0.016] = 0
    fare[rng.random(size) < 0.0004] *= -1
    start = np.datetime64("2016-01-01", "us") + seconds.astype("m8[s]")
    return {
        "tpep_pickup_datetime": start,
        "tpep_dropoff_datetime": start + (60 * minutes).astype("m8[s]"),
        "passenger_count": np.minimum(rng.geometric(0.65, size), 6).astype(float),
        "trip_distance": miles,
        "pickup_longitude": pickup[:, 0],
        "pickup_latitude": pickup[:, 1],
        "RatecodeID": 1.0 + flat_rate,
        "dropoff_longitude": dropoff[:, 0],
        "dropoff_latitude": dropoff[:, 1],
        "payment_type": 2.0 - by_card,
        "fare_amount": fare,
        "tip_amount": tip,
        "total_amount": np.round(fare + tip + 0.8, 2),
    }


def _positions(rng: np.random.Generator, size: int) -> tuple[Array, Doubles]:
    """Places, and points on land near them."""
    places = rng.choice(len(PLACES), size, p=PLACES[:, 4])
    points, wet = np.empty((size, 2)), np.arange(size)
    turn = np.array([[np.sin(AVENUES), np.cos(AVENUES)], [np.cos(AVENUES), -np.sin(AVENUES)]])
    while len(wet):
        place = PLACES[places[wet]]
        points[wet] = place[:, :2] + (rng.normal(size=(len(wet), 2)) * place[:, 2:4]) @ turn * [1.32, 1]
        x, y = np.clip((points[wet] - GRID_CORNER) / GRID_STEP, 0, GRID_SIZE - 1).astype(int).T
        wet = wet[~_land()[y, x]]
    return places, points


@cache
def _land() -> Array:
    from PIL import Image, ImageDraw

    image = Image.new("1", (GRID_SIZE, GRID_SIZE))
    for ring in outlines.new_york().rings:
        ImageDraw.Draw(image).polygon(((ring - GRID_CORNER) / GRID_STEP).ravel().tolist(), fill=1)
    return np.asarray(image)
