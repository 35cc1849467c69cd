"""The Taxi and Limousine Commission's trip records of every era, under their 2015 names."""

import numpy as np
import pyarrow as pa

from flagfall.sources import arrays
from flagfall.sources.layout import Recipe, folded

# Other names, where they differ by more than letter case and underscores.
SPELLINGS = {
    "VendorID": ["vendor_name"],
    "tpep_pickup_datetime": ["lpep_pickup_datetime", "pickup_datetime", "Trip_Pickup_DateTime"],
    "tpep_dropoff_datetime": ["lpep_dropoff_datetime", "dropoff_datetime", "Trip_Dropoff_DateTime"],
    "passenger_count": [],
    "trip_distance": [],
    "pickup_longitude": ["Start_Lon"],
    "pickup_latitude": ["Start_Lat"],
    "RatecodeID": ["rate_code"],
    "store_and_fwd_flag": ["store_and_forward"],
    "dropoff_longitude": ["End_Lon"],
    "dropoff_latitude": ["End_Lat"],
    "payment_type": [],
    "fare_amount": ["Fare_Amt"],
    "extra": ["surcharge"],
    "mta_tax": [],
    "tip_amount": ["Tip_Amt"],
    "tolls_amount": ["Tolls_Amt"],
    "improvement_surcharge": [],
    "total_amount": ["Total_Amt"],
}
NAMES = {folded(spelling): name for name, others in SPELLINGS.items() for spelling in (name, *others)}

# Until 2015, payments were words, in any letter case and cut to any length.
PAYMENT_CODES = {"crd": 1, "cre": 1, "csh": 2, "cas": 2, "noc": 3, "no": 3, "dis": 4, "unk": 5}

DOLLARS = ("fare_amount", "extra", "mta_tax", "tip_amount", "tolls_amount", "total_amount")
UNITS = dict.fromkeys(DOLLARS, "dollars") | {"trip_distance": "miles"}


def tlc_layout(columns: dict[str, pa.DataType]) -> dict[str, Recipe]:
    recipes = {NAMES.get(folded(name), name): Recipe(type_, (name,)) for name, type_ in columns.items()}
    payment = recipes.get("payment_type")
    if payment and arrays.is_text(payment.type):
        recipes["payment_type"] = Recipe(pa.float64(), payment.needs, payment_codes)
    return recipes


def payment_codes(column: pa.Array) -> pa.Array:
    places, levels = arrays.to_levels(column)
    return arrays.from_numpy(np.array([_payment_code(level or "") for level in levels])[places])


def _payment_code(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float(PAYMENT_CODES.get(folded(text)[:3], np.nan))
