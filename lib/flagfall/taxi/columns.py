"""The columns of the trip records of every era, under the names that yellow trips had in 2015."""

from collections.abc import Iterable

from flagfall.inputs.layout import KnownRole
from flagfall.io.names import normalised_name

PICKUP_TIME = "tpep_pickup_datetime"
DROPOFF_TIME = "tpep_dropoff_datetime"
FLAG = "store_and_fwd_flag"
ZONE_IDS = {"pickup": "PULocationID", "dropoff": "DOLocationID"}  # for each end of a trip

# Each column's other names, where they differ by more than letter case and underscores.
_TRIP_SPELLINGS = {
    "VendorID": ["vendor_name", "vendor"],
    PICKUP_TIME: ["lpep_pickup_datetime", "pickup_datetime", "Trip_Pickup_DateTime"],
    DROPOFF_TIME: ["lpep_dropoff_datetime", "dropoff_datetime", "Trip_Dropoff_DateTime"],
    "passenger_count": [],
    "trip_distance": [],
    "pickup_longitude": ["Start_Lon"],
    "pickup_latitude": ["Start_Lat"],
    "PULocationID": ["pickup_location_id"],
    "RatecodeID": ["rate_code"],
    FLAG: ["store_and_forward"],
    "dropoff_longitude": ["End_Lon"],
    "dropoff_latitude": ["End_Lat"],
    "DOLocationID": ["dropoff_location_id"],
    "payment_type": [],
    "trip_type": [],
}
_CHARGE_SPELLINGS = {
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
_SPELLINGS = _TRIP_SPELLINGS | _CHARGE_SPELLINGS
_STANDARD_NAMES = {
    normalised_name(spelling): name for name, others in _SPELLINGS.items() for spelling in (name, *others)
}
_MIN_KNOWN_COLUMNS = 4  # to recognise a file by

CHARGES = list(_CHARGE_SPELLINGS)
CODE_COLUMNS = ["VendorID", "RatecodeID", "payment_type", "trip_type", FLAG, *ZONE_IDS.values()]
UNITS = dict.fromkeys(CHARGES, "dollars") | {"trip_distance": "miles", "duration": "minutes"}
ROLES: dict[str, KnownRole] = {
    **dict.fromkeys(_SPELLINGS, "numbers"),
    PICKUP_TIME: "times",
    DROPOFF_TIME: "times",
    # These are words in some eras. `codes` gives them one form.
    "VendorID": "text",
    "payment_type": "text",
    FLAG: "text",
}


def are_trip_records(columns: Iterable[str]) -> bool:
    """Whether a file with these `columns` holds the TLC's trip records."""
    known = {_STANDARD_NAMES.get(normalised_name(name)) for name in columns} - {None}
    return {"fare_amount", "trip_distance"} <= known and len(known) >= _MIN_KNOWN_COLUMNS


def standard_name(spelling: str) -> str:
    """The 2015 name of the column `spelling`. A name that the TLC never used is returned as it is."""
    return _STANDARD_NAMES.get(normalised_name(spelling), spelling)


def zone_column(position: str) -> str:
    """For a `position` column like pickup_latitude, the column that holds the zone of rows with no GPS fix."""
    end, _, _ = position.rpartition("_")
    return f"{end}_zone"
