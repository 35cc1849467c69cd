"""Synthetic trips that look like New York's, generated as they are read.

The trips depend on the order of the random draws. Raise `_VERSION` with any change to them.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from flagfall.io import arrays
from flagfall.io.table import InputFile, Span, Table
from flagfall.kernels.arrays import Array, Doubles
from flagfall.taxi.columns import DROPOFF_TIME, PICKUP_TIME
from flagfall.taxi.outline import new_york

SAMPLE_TRIPS = "sample-trips"

_VERSION = 1  # stands in for a file's time, so that changing the generator outdates stored runs
_SPANS = 20
_SPAN_ROWS = 50_000
_NUMBER_COLUMNS = [
    "passenger_count",
    "trip_distance",
    "pickup_longitude",
    "pickup_latitude",
    "RatecodeID",
    "dropoff_longitude",
    "dropoff_latitude",
    "payment_type",
    "fare_amount",
    "tip_amount",
    "total_amount",
]

# Longitude, latitude, spread along and across the avenues in degrees, and share of the trips.
_DISTRICTS = np.array(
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
_CENTRES = _DISTRICTS[:, :2]
_SPREADS = _DISTRICTS[:, 2:4]
_SHARES = _DISTRICTS[:, 4]
_LAGUARDIA = len(_DISTRICTS) - 2
_JFK = len(_DISTRICTS) - 1

_AVENUES = np.radians(29)  # east of north
_AVENUES_TO_COMPASS = np.array([[np.sin(_AVENUES), np.cos(_AVENUES)], [np.cos(_AVENUES), -np.sin(_AVENUES)]])
_MILES_PER_DEGREE = np.array([52.4, 69.0])  # of longitude and of latitude
_LONGITUDE_STRETCH = np.array([1.32, 1])  # a degree of longitude is that much shorter
# The raster that tells land from water.
_GRID_CORNER = np.array([-74.3, 40.45])
_GRID_STEP = 0.0005
_GRID_SIZE = 1300

_FIRST_DAY = np.datetime64("2016-01-01", "us")
_DAYS = 31
_SECONDS_PER_DAY = 86_400
_MAX_PASSENGERS = 6
_JFK_FLAT_FARE = 52
_MIN_FLAT_FARE_MILES = 12
_SURCHARGES = 0.8
# Shares of the trips. Real files hold lost GPS fixes and refunds, so these do too.
_SHARE_NEARBY = 0.7
_SHARE_BY_CARD = 0.66
_SHARE_LOST_FIX = 0.016
_SHARE_REFUNDED = 0.0004


class SampleTrips(Table):
    """One million trips of January 2016. Each span is generated from a seed of its own."""

    synthetic = True

    def __init__(self) -> None:
        self.file = InputFile(SAMPLE_TRIPS, _SPANS * _SPAN_ROWS, _VERSION)
        times = dict.fromkeys([PICKUP_TIME, DROPOFF_TIME], pa.timestamp("us"))
        self.columns = times | dict.fromkeys(_NUMBER_COLUMNS, pa.float64())

    def spans(self) -> list[Span]:
        """See `Table.spans`."""
        return [Span(index, index + 1, _SPAN_ROWS) for index in range(_SPANS)]

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """See `Table.read`."""
        for seed in range(span.start, span.stop):
            trips = _generate(np.random.default_rng(seed), _SPAN_ROWS)
            yield pa.RecordBatch.from_arrays([arrays.from_numpy(trips[name]) for name in columns], columns)


def _generate(rng: np.random.Generator, size: int) -> dict[str, Array]:
    pickup, dropoff, serves_jfk = _routes(rng, size)
    miles = _road_miles(rng, pickup, dropoff)
    start_seconds = rng.uniform(0, _DAYS * _SECONDS_PER_DAY, size)
    minutes = _durations(rng, miles, start_seconds)

    is_flat_rate = serves_jfk & (miles > _MIN_FLAT_FARE_MILES)
    fare = np.where(is_flat_rate, _JFK_FLAT_FARE, _metered_fares(miles, minutes))
    by_card = rng.random(size) < _SHARE_BY_CARD
    tip_rate = np.clip(rng.normal(0.2, 0.07, size), 0, None)
    tip = np.where(by_card, np.round(fare * tip_rate, 2), 0.0)

    pickup[rng.random(size) < _SHARE_LOST_FIX] = 0
    fare[rng.random(size) < _SHARE_REFUNDED] *= -1
    start = _FIRST_DAY + start_seconds.astype("m8[s]")
    return {
        PICKUP_TIME: start,
        DROPOFF_TIME: start + (60 * minutes).astype("m8[s]"),
        "passenger_count": np.minimum(rng.geometric(0.65, size), _MAX_PASSENGERS).astype(float),
        "trip_distance": miles,
        "pickup_longitude": pickup[:, 0],
        "pickup_latitude": pickup[:, 1],
        "RatecodeID": np.where(is_flat_rate, 2.0, 1.0),
        "dropoff_longitude": dropoff[:, 0],
        "dropoff_latitude": dropoff[:, 1],
        "payment_type": np.where(by_card, 1.0, 2.0),
        "fare_amount": fare,
        "tip_amount": tip,
        "total_amount": np.round(fare + tip + _SURCHARGES, 2),
    }


def _routes(rng: np.random.Generator, size: int) -> tuple[Doubles, Doubles, Array]:
    """The pickup points, the drop-off points, and which trips begin or end at JFK."""
    origin, pickup = _points_on_land(rng, size)
    destination, dropoff = _points_on_land(rng, size)
    # Most riders stay near where they began, unless that is an airport.
    stays_nearby = (rng.random(size) < _SHARE_NEARBY) & (origin < _LAGUARDIA)
    dropoff = np.where(stays_nearby[:, None], pickup + rng.normal(0, 0.012, (size, 2)), dropoff)
    serves_jfk = (origin == _JFK) | ((destination == _JFK) & ~stays_nearby)
    return pickup, dropoff, serves_jfk


def _road_miles(rng: np.random.Generator, pickup: Doubles, dropoff: Doubles) -> Doubles:
    east, north = ((dropoff - pickup) * _MILES_PER_DEGREE).T
    detour = rng.lognormal(0.25, 0.1, len(pickup))
    return np.round(0.2 + np.hypot(east, north) * detour, 2)


def _durations(rng: np.random.Generator, miles: Doubles, start_seconds: Doubles) -> Doubles:
    """In minutes. Long trips are faster, and traffic is worst in the afternoon."""
    share_of_day = start_seconds % _SECONDS_PER_DAY / _SECONDS_PER_DAY
    traffic = np.sin(np.pi * share_of_day**1.5) ** 2
    return 2 + miles**0.75 * (4 + 2 * traffic) * rng.lognormal(0, 0.2, len(miles))


def _metered_fares(miles: Doubles, minutes: Doubles) -> Doubles:
    """In dollars, to the nearest half."""
    dollars = 2.5 + 2.1 * miles + 0.25 * minutes
    return np.round(2 * dollars) / 2


def _points_on_land(rng: np.random.Generator, size: int) -> tuple[Array, Doubles]:
    """Random districts, and a point near each. A point that falls in the water is drawn again."""
    districts = rng.choice(len(_DISTRICTS), size, p=_SHARES)
    points = np.empty((size, 2))
    pending = np.arange(size)
    while len(pending):
        offsets = rng.normal(size=(len(pending), 2)) * _SPREADS[districts[pending]]
        points[pending] = _CENTRES[districts[pending]] + offsets @ _AVENUES_TO_COMPASS * _LONGITUDE_STRETCH
        pending = pending[~_is_land(points[pending])]
    return districts, points


def _is_land(points: Doubles) -> Array:
    x, y = np.clip((points - _GRID_CORNER) / _GRID_STEP, 0, _GRID_SIZE - 1).astype(int).T
    return _land_raster()[y, x]


@cache
def _land_raster() -> Array:
    from PIL import Image, ImageDraw

    image = Image.new("1", (_GRID_SIZE, _GRID_SIZE))
    for ring in new_york().rings:
        pixels = (ring - _GRID_CORNER) / _GRID_STEP
        ImageDraw.Draw(image).polygon(pixels.ravel().tolist(), fill=1)
    return np.asarray(image)
