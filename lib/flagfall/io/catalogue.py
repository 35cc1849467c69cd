"""Public data sets by name: found in `FLAGFALL_DATA` or the cache, or else downloaded into the cache."""

import hashlib
import os
import re
import tomllib
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from flagfall.errors import UserError, suggest, writing_to
from flagfall.events import Advanced, Listener, PassStarted, ignore

TRIPS = re.compile(r"(yellow|green):(.*)")
MONTHS = re.compile(r"([12]\d{3})-(0[1-9]|1[0-2])(?:\.\.([12]\d{3})-(0[1-9]|1[0-2]))?")
TRIP_DATA = "https://d37ci6vzurychx.cloudfront.net/trip-data"
FIRST_MONTHS = {"yellow": "2009-01", "green": "2013-08"}
NO_SUCH_MONTH = (403, 404)  # the TLC's server answers 403 for a file that it does not have
LATEST_MONTH = "The TLC publishes a month about two months after its end. Choose one that it has published."
PARQUET_MARK = b"PAR1"
FILES = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))
NAMES = list(dict.fromkeys(entry["name"] for entry in FILES.values()))


class Download(NamedTuple):
    place: str  # under a data folder
    url: str
    sha256: str = ""  # TLC replaces its files, so they have none
    month: str = ""  # of trips, like yellow:2024-01
    companion: str = ""  # a name that is downloaded along with this file


def is_name(location: str) -> bool:
    return location in NAMES or bool(TRIPS.fullmatch(location))


def fetch(name: str, listener: Listener = ignore) -> list[Path]:
    lacking = [download for download in _downloads(name) if not _find(download)]
    for download in lacking:
        _check_month(download)
    for download in lacking:
        _download(download, listener)
    return already_here(name)


def already_here(name: str) -> list[Path]:
    """Those of the name's files that need no download."""
    return [path for download in _downloads(name) if (path := _find(download))]


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("FLAGFALL_CACHE") or user_cache_path("flagfall")).absolute()


def _downloads(name: str) -> list[Download]:
    if trips := TRIPS.fullmatch(name):
        return [_month_of_trips(trips[1], month) for month in _months(name, trips[2])]
    if name not in NAMES:
        raise UserError(
            f"The catalogue has no {name!r}. {suggest(name, [*NAMES, 'yellow:2024-01', 'green:2024-01'])}"
        )
    return [
        Download(place, each["url"], each.get("sha256", ""), companion=each.get("companion", ""))
        for place, each in FILES.items()
        if each["name"] == name
    ]


def _month_of_trips(service: str, month: str) -> Download:
    file = f"{service}_tripdata_{month}.parquet"
    return Download(f"taxi/{service}/{file}", f"{TRIP_DATA}/{file}", month=f"{service}:{month}")


def _months(name: str, text: str) -> list[str]:
    if parts := MONTHS.fullmatch(text):
        first = 12 * int(parts[1]) + int(parts[2]) - 1
        last = 12 * int(parts[3]) + int(parts[4]) - 1 if parts[3] else first
        if first <= last:
            return [f"{month // 12}-{month % 12 + 1:02}" for month in range(first, last + 1)]
    raise UserError(f"{name} is not a month or a range of them. Write it like yellow:2024-01..2024-12.")


def _find(download: Download) -> Path | None:
    folders = [Path(os.environ.get("FLAGFALL_DATA") or cache_folder()), cache_folder()]
    return next(
        (path for folder in folders if (path := Path(folder, download.place).absolute()).is_file()), None
    )


def _check_month(download: Download) -> None:
    """Refuse a month that cannot exist, before any of its range is downloaded."""
    if not download.month:
        return
    service, month = download.month.split(":")
    if month < FIRST_MONTHS[service]:
        raise UserError(
            f"{download.month} does not exist: the TLC's {service} records begin with {FIRST_MONTHS[service]}. "
            "Choose a later month."
        )
    if month > f"{date.today():%Y-%m}":
        raise UserError(f"{download.month} does not exist: that month is in the future. {LATEST_MONTH}")


def _download(download: Download, listener: Listener) -> None:
    from http.client import HTTPException

    from flagfall.store.downloads import describe_fault, status_of, with_retries

    path = cache_folder() / download.place
    mirror = os.environ.get("FLAGFALL_MIRROR")
    url = f"{mirror.rstrip('/')}/{download.place}" if mirror else download.url
    try:
        with_retries(lambda: _save(url, path, download.sha256, listener))
    except (OSError, HTTPException) as error:
        if download.month and status_of(error) in NO_SUCH_MONTH:
            raise UserError(
                f"{download.month} does not exist at {url}: {describe_fault(error)}. {LATEST_MONTH}"
            ) from error
        raise UserError(
            f"Cannot download {url}: {describe_fault(error)}. Try again, or get the file "
            f"yourself and put it at {path}, or at {download.place} under the folder FLAGFALL_DATA."
        ) from error
    if download.companion:
        with suppress(UserError):  # the data set is whole without it
            fetch(download.companion, listener)


def _save(url: str, path: Path, sha256: str, listener: Listener) -> None:
    """One attempt. The file appears only once it is whole and checked."""
    from flagfall.store.downloads import body_chunks, declared_size, get

    partial = path.with_name(f".{uuid4().hex}.partial")
    digest = hashlib.sha256()
    with get(url) as response, writing_to(path, "set FLAGFALL_CACHE to another folder"):
        path.parent.mkdir(parents=True, exist_ok=True)
        listener(PassStarted("download", declared_size(response), path.name, "bytes"))
        try:
            with partial.open("wb") as file:
                for chunk in body_chunks(response):
                    file.write(chunk)
                    digest.update(chunk)
                    listener(Advanced(len(chunk)))
            if sha256 not in ("", digest.hexdigest()):
                raise OSError("its checksum is not the expected one")
            if path.suffix == ".parquet":
                _check_parquet(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _check_parquet(path: Path) -> None:
    """Such a file begins and ends with the same mark."""
    with path.open("rb") as file:
        if file.read(len(PARQUET_MARK)) != PARQUET_MARK:
            raise OSError("the server sent something other than Parquet")
        file.seek(-len(PARQUET_MARK), os.SEEK_END)
        if file.read() != PARQUET_MARK:
            raise ConnectionResetError("the connection closed early")
