"""Public data sets by name: found in `FLAGFALL_DATA` or the cache, or else downloaded into the cache."""

import hashlib
import os
import re
import tomllib
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from flagfall.errors import UserError, first_line, suggest, writing_to
from flagfall.events import Advanced, Listener, PassStarted, ignore

TRIPS = re.compile(r"(yellow|green):(.*)")
MONTHS = re.compile(r"(20\d\d)-(0[1-9]|1[0-2])(?:\.\.(20\d\d)-(0[1-9]|1[0-2]))?")
TRIP_DATA = "https://d37ci6vzurychx.cloudfront.net/trip-data"
TIMEOUT_SECONDS = 20
FILES = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))
NAMES = list(dict.fromkeys(entry["name"] for entry in FILES.values()))


class Download(NamedTuple):
    place: str  # under a data folder
    url: str
    sha256: str = ""  # TLC replaces its files, so they have none


def is_name(location: str) -> bool:
    return location in NAMES or bool(TRIPS.fullmatch(location))


def fetch(name: str, listener: Listener = ignore) -> list[Path]:
    return [_find(download) or _download(download, listener) for download in _downloads(name)]


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("FLAGFALL_CACHE") or user_cache_path("flagfall")).absolute()


def _downloads(name: str) -> list[Download]:
    if trips := TRIPS.fullmatch(name):
        files = [f"{trips[1]}_tripdata_{month}.parquet" for month in _months(name, trips[2])]
        return [Download(f"taxi/{trips[1]}/{file}", f"{TRIP_DATA}/{file}") for file in files]
    if name not in NAMES:
        raise UserError(
            f"The catalogue has no {name!r}. {suggest(name, [*NAMES, 'yellow:2024-01', 'green:2024-01'])}"
        )
    return [
        Download(place, each["url"], each.get("sha256", ""))
        for place, each in FILES.items()
        if each["name"] == name
    ]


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


def _download(download: Download, listener: Listener) -> Path:
    from http.client import HTTPException
    from urllib.request import urlopen

    path, mirror = cache_folder() / download.place, os.environ.get("FLAGFALL_MIRROR")
    url = f"{mirror.rstrip('/')}/{download.place}" if mirror else download.url
    partial, digest = path.with_name(f".{uuid4().hex}.partial"), hashlib.sha256()
    try:
        with (
            writing_to(path, "set FLAGFALL_CACHE to another folder"),
            urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            expected = int(response.headers.get("Content-Length", 0))
            listener(PassStarted("download", expected, path.name, "bytes"))
            with partial.open("wb") as file:
                while content := response.read(1 << 18):
                    file.write(content)
                    digest.update(content)
                    listener(Advanced(len(content)))
            if partial.stat().st_size < expected:
                raise OSError("the connection closed early")
            if download.sha256 not in ("", digest.hexdigest()):
                raise OSError("its checksum is not the expected one")
            with partial.open("rb") as file:
                if path.suffix == ".parquet" and file.read(4) != b"PAR1":
                    raise OSError("the server sent something other than Parquet")
            partial.replace(path)
    except (OSError, HTTPException) as error:
        raise UserError(
            f"Cannot download {url}: {first_line(getattr(error, 'reason', error))}. Try again, or get the file "
            f"yourself and put it at {path}, or at {download.place} under the folder FLAGFALL_DATA."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
    return path
