"""The Taxi and Limousine Commission's trip records of every era, under their 2015 names."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from flagfall.inputs.conversion.column_type import Expectation, Role
from flagfall.inputs.layout import Columns, Recipe, plain_layout
from flagfall.io import arrays
from flagfall.io.names import folded
from flagfall.kernels.arrays import Array, Doubles
from flagfall.taxi.zones import ZONE_SLOTS, taxi_zones

PICKUP, DROPOFF = "tpep_pickup_datetime", "tpep_dropoff_datetime"
# Other names, where they differ by more than letter case and underscores.
SPELLINGS = {
    "VendorID": ["vendor_name", "vendor"],
    PICKUP: ["lpep_pickup_datetime", "pickup_datetime", "Trip_Pickup_DateTime"],
    DROPOFF: ["lpep_dropoff_datetime", "dropoff_datetime", "Trip_Dropoff_DateTime"],
    "passenger_count": [],
    "trip_distance": [],
    "pickup_longitude": ["Start_Lon"],
    "pickup_latitude": ["Start_Lat"],
    "PULocationID": ["pickup_location_id"],
    "RatecodeID": ["rate_code"],
    "store_and_fwd_flag": ["store_and_forward"],
    "dropoff_longitude": ["End_Lon"],
    "dropoff_latitude": ["End_Lat"],
    "DOLocationID": ["dropoff_location_id"],
    "payment_type": [],
    "trip_type": [],
    "fare_amount": ["Fare_Amt"],
    "extra": ["surcharge"],
    "mta_tax": [],
    "tip_amount": ["Tip_Amt"],
    "tolls_amount": ["Tolls_Amt"],
    "ehail_fee": [],
    "improvement_surcharge": [],
    "congestion_surcharge": [],
    "airport_fee": [],
    "cbd_congestion_fee": [],
    "total_amount": ["Total_Amt"],
}
NAMES = {folded(spelling): name for name, others in SPELLINGS.items() for spelling in (name, *others)}
DOLLARS = list(SPELLINGS)[list(SPELLINGS).index("fare_amount") :]
UNITS = dict.fromkeys(DOLLARS, "dollars") | {"trip_distance": "miles", "duration": "minutes"}
ZONE_IDS = {"pickup": "PULocationID", "dropoff": "DOLocationID"}
ZONE_COLUMNS = [f"{end}_zone" for end in ZONE_IDS]  # files with coordinates have no need of them
CODES = ["VendorID", "RatecodeID", "payment_type", "trip_type", "store_and_fwd_flag", *ZONE_IDS.values()]
# Until 2015 these were words, in any letter case and cut to any length.
WORDS = {
    "payment_type": {"crd": 1, "cre": 1, "csh": 2, "cas": 2, "noc": 3, "no": 3, "dis": 4, "unk": 5},
    "VendorID": {"cmt": 1, "vts": 2, "dds": 3},
}
FLAG = "store_and_fwd_flag"
FLAGS = {"n": 0, "0": 0, "f": 0, "y": 1, "1": 1, "t": 1}
RULES = {"fare_amount": "0 <= fare_amount < 1000", "trip_distance": "0 <= trip_distance < 200"}
CITY_BOX = {"longitude": (-74.1, -73.7), "latitude": (40.6, 40.9)}


def is_tlc(columns: Iterable[str]) -> bool:
    known = {NAMES.get(folded(name)) for name in columns} - {None}
    return {"fare_amount", "trip_distance"} <= known and len(known) > 3


def zone_column(position: str) -> str:
    """The column that holds a row's zone when its `position` is only that zone's centroid."""
    return f"{position.rpartition('_')[0]}_zone"


def leaking_columns(targets: Iterable[str]) -> dict[str, str]:
    """Columns that would tell a model the answer, each with the reason."""
    reasons: dict[str, str] = {}
    for target in targets:
        if target == "total_amount":
            reasons |= dict.fromkeys(DOLLARS, "is part of the target")
        elif target in (*DOLLARS, "tip_rate", "duration", "payment_type"):
            reasons["total_amount"] = "contains the target" if target in DOLLARS else "gives the target away"
        if target in ("fare_amount", "duration", "tip_rate", "payment_type"):
            reasons["tip_amount"] = "gives the target away"
        if target == "duration":
            reasons |= dict.fromkeys([DROPOFF, "fare_amount"], "gives the target away")
    return reasons


def standard_name(own: str) -> str:
    return NAMES.get(folded(own), own)


def standard_names(columns: Sequence[str]) -> dict[str, str]:
    """A file's own names, each under its 2015 one. Of two that have the same, one keeps its own."""
    names: dict[str, str] = {}
    for own in columns:
        name = standard_name(own)
        is_taken = name in names or (name != own and name in columns)
        names[own if is_taken else name] = own
    return names


def expecting(others: Mapping[str, Expectation]) -> dict[str, Expectation]:
    """What the TLC's columns hold is known, whatever hints say about how to use them."""
    roles: dict[str, Role] = dict.fromkeys(SPELLINGS, "numbers")
    roles |= dict.fromkeys([PICKUP, DROPOFF], "times")
    roles |= dict.fromkeys([*WORDS, FLAG], "text")
    known = {name: others.get(name, Expectation())._replace(role=role) for name, role in roles.items()}
    return {**others, **known}


def tlc_layout(names: Sequence[str]) -> dict[str, Recipe]:
    recipes = plain_layout(names)
    for name in WORDS.keys() & recipes.keys():
        recipes[name] = Recipe((name,), partial(_codes, name), pa.int64())
    if FLAG in recipes:
        recipes[FLAG] = Recipe((FLAG,), _flags, pa.string())
    for end, zone in ZONE_IDS.items():
        if zone in recipes:
            recipes |= _positions(end, recipes[zone], recipes)
    for name, (function, *needs) in DERIVED.items():
        if name not in recipes and all(need in recipes for need in needs):
            recipes[name] = _derived(function, *(recipes[need] for need in needs))
    return recipes


def _flags(columns: Columns) -> pa.Array:
    places, levels = arrays.to_levels(columns[FLAG])
    flags = np.array([FLAGS.get((level or "").strip()[:1].lower(), -1) for level in levels])[places]
    return arrays.from_levels(flags.clip(0), ["N", "Y"], flags >= 0)


def _codes(name: str, columns: Columns) -> pa.Array:
    if arrays.is_number(columns[name].type):
        return columns[name]
    places, levels = arrays.to_levels(columns[name])
    codes = [_code(WORDS[name], (level or "").strip()) for level in levels]
    return arrays.from_numbers(np.array(codes, float)[places])


def _code(words: dict[str, int], text: str) -> float:
    if number := re.fullmatch(r"(\d+)([.,]0*)?", text):
        return float(number[1])
    return words.get(folded(text)[:3], np.nan)


def _derived(function: Callable[..., Array], *parts: Recipe) -> Recipe:
    needs = tuple(need for part in parts for need in part.needs)
    return Recipe(needs, partial(_compute, function, parts), pa.float64(), on_request=True)


def _compute(function: Callable[..., Array], parts: tuple[Recipe, ...], columns: Columns) -> pa.Array:
    values = [
        (arrays.to_times if part.needs[0] in (PICKUP, DROPOFF) else arrays.to_numbers)(part.cook(columns))
        for part in parts
    ]
    with np.errstate(all="ignore"):
        return arrays.from_numpy(function(*values))


def _positions(end: str, zone: Recipe, recipes: dict[str, Recipe]) -> dict[str, Recipe]:
    """`pickup_zone` and `dropoff_zone` hold the zone of each row whose position is that zone's centroid."""
    names = [f"{end}_longitude", f"{end}_latitude"]
    if all(name in recipes for name in names):
        found = {
            name: replace(_derived(partial(_own_or_centroid, axis), zone, recipes[name]), on_request=False)
            for axis, name in enumerate(names)
        }
        found[f"{end}_zone"] = _derived(_zone_if_no_fix, zone, recipes[names[0]])
    else:
        found = {
            name: Recipe(
                zone.needs, type=pa.float64(), on_request=True, prepare=partial(_centroid_recipe, axis, zone)
            )
            for axis, name in enumerate(names)
        }
        found[f"{end}_zone"] = replace(zone, on_request=True)
    return {f"{end}_zone": recipes.get(f"{end}_zone", found.pop(f"{end}_zone"))} | found


def _centroid_recipe(axis: int, zone: Recipe) -> Recipe:
    return _derived(partial(_look_up, taxi_zones().centroids[axis]), zone)


def _look_up(by_zone: Doubles, zones: Doubles) -> Doubles:
    return by_zone.take(np.fmin(zones, ZONE_SLOTS).astype(np.intp), mode="clip")


def _zone_if_no_fix(zones: Doubles, own: Doubles) -> Doubles:
    return np.where(np.isnan(own), zones, np.nan)


def _own_or_centroid(axis: int, zones: Doubles, own: Doubles) -> Doubles:
    wanted = np.isnan(own) & ~np.isnan(zones)
    return np.where(wanted, _look_up(taxi_zones().centroids[axis], zones), own) if wanted.any() else own


def _duration(pickup: Array, dropoff: Array) -> Doubles:
    return (dropoff - pickup) / np.timedelta64(1, "m")


def _hour(pickup: Array) -> Doubles:
    return np.where(np.isnat(pickup), np.nan, pickup.view(np.int64) // 3_600_000_000 % 24)


def _weekday(pickup: Array) -> Doubles:
    return np.where(np.isnat(pickup), np.nan, arrays.weekdays(pickup.view(np.int64) // 86_400_000_000))


def _tip_rate(tip: Doubles, fare: Doubles) -> Doubles:
    return np.where(fare > 0, tip / fare, np.nan)


DERIVED: dict[str, tuple[Callable[..., Array], *tuple[str, ...]]] = {
    "duration": (_duration, PICKUP, DROPOFF),
    "hour": (_hour, PICKUP),
    "weekday": (_weekday, PICKUP),
    "tip_rate": (_tip_rate, "tip_amount", "fare_amount"),
}
