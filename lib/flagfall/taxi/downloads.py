"""The TLC's part of the catalogue: months of trips, like `yellow:2024-01..2024-12`, and `zones`."""

import re
from datetime import date
from pathlib import Path

from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.io.catalogue import Download, fetch_files

ZONES = "zones"
EXAMPLE_MONTHS = ["yellow:2024-01", "green:2024-01"]

_SERVER = "https://d37ci6vzurychx.cloudfront.net"
# The TLC replaces its files from time to time, so none has a checksum.
_ZONES_FILE = Download("geo/taxi_zones.zip", f"{_SERVER}/misc/taxi_zones.zip")
_TRIPS = re.compile(r"(yellow|green):(.*)")
_MONTH = r"[12]\d{3}-(?:0[1-9]|1[0-2])"
_MONTH_RANGE = re.compile(rf"(?P<first>{_MONTH})(?:\.\.(?P<last>{_MONTH}))?")
_FIRST_MONTHS = {"yellow": "2009-01", "green": "2013-08"}
_LATEST_MONTH = "The TLC publishes a month about two months after its end. Choose one that it has published."


def is_name(location: str) -> bool:
    """Whether `location` names some of the TLC's files."""
    return location == ZONES or bool(_TRIPS.fullmatch(location))


def fetch(name: str, listener: Listener = ignore) -> list[Path]:
    """The files of `name`, downloaded unless they are already here. `listener` hears of the progress."""
    if name == ZONES:
        return fetch_files([_ZONES_FILE], listener)
    service, _, month_range = name.partition(":")
    downloads = {month: _month_of_trips(service, month) for month in _months(name, month_range)}
    for month, download in downloads.items():
        if download.find() is None:
            _check_month(service, month)  # before any of the range is downloaded
    return fetch_files(list(downloads.values()), listener)


def _month_of_trips(service: str, month: str) -> Download:
    file = f"{service}_tripdata_{month}.parquet"
    url = f"{_SERVER}/trip-data/{file}"
    return Download(f"taxi/{service}/{file}", url, name=f"{service}:{month}", if_absent=_LATEST_MONTH)


def _months(name: str, month_range: str) -> list[str]:
    ends = _MONTH_RANGE.fullmatch(month_range)
    if ends:
        first = _months_since_year_zero(ends["first"])
        last = _months_since_year_zero(ends["last"] or ends["first"])
        if first <= last:
            return [f"{count // 12}-{count % 12 + 1:02}" for count in range(first, last + 1)]
    raise UserError(f"{name} is not a month or a range of them. Write it like yellow:2024-01..2024-12.")


def _months_since_year_zero(month: str) -> int:
    year, month_of_year = map(int, month.split("-"))
    return 12 * year + month_of_year - 1


def _check_month(service: str, month: str) -> None:
    first_month = _FIRST_MONTHS[service]
    if month < first_month:
        raise UserError(
            f"{service}:{month} does not exist: the TLC's {service} records begin with {first_month}. "
            "Choose a later month."
        )
    if month > f"{date.today():%Y-%m}":
        raise UserError(f"{service}:{month} does not exist: that month is in the future. {_LATEST_MONTH}")
