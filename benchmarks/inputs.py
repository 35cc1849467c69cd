"""Large synthetic inputs, grown once from real samples and kept in `FLAGFALL_BENCH`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("FLAGFALL_BENCH", Path(__file__).with_name("data")))
COORDINATES = "taxi/yellow_2015_2016h1/yellow_2016-01_random50k.parquet"
ORDERS_PER_FILE = 5_000_000
GROWN = {
    "month": [COORDINATES],
    "year": [COORDINATES, "--files=12"],
    "zone-year": ["taxi/yellow_zone_ids/yellow_2025-02_5k.parquet", "--files=12"],
    "other-sample": [
        "taxi/yellow_2015_2016h1/yellow_2016-01_random10k.parquet",
        "--rows=4000000",
        "--seed=11",
    ],
    "one-group": [COORDINATES, "--row-group=12748986"],
    "small-files": [COORDINATES, "--files=500", "--rows=25498"],
}


def real(name=""):
    if "FLAGFALL_DATA" not in os.environ:
        sys.exit("Set FLAGFALL_DATA to the data folder. tools/grow_taxi.py must lie beside it.")
    return Path(os.environ["FLAGFALL_DATA"]).resolve() / name


def made(name, make):
    """`FOLDER/name`, which `make` fills the first time."""
    folder, partial = FOLDER / name, FOLDER / f"{name}.partial"
    if not folder.exists():
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        make(partial)
        partial.rename(folder)
    for file in folder.iterdir():  # every tool starts from a warm file cache
        with file.open("rb") as stream:
            while stream.read(1 << 24):
                pass
    return folder


def grown(name):
    sample, *options = GROWN[name]

    def grow(folder):
        tool = real().parent / "tools/grow_taxi.py"
        subprocess.run([sys.executable, tool, real(sample), folder, *options], check=True, stdout=sys.stderr)

    return made(name, grow)


def orders(rows):
    """A folder of so many synthetic orders, whose rows are all independent."""

    def write(folder):
        files = -(-rows // ORDERS_PER_FILE)
        tool = real().parent / "tools/make_orders.py"
        options = [f"--files={files}", f"--rows={rows // files}", "--seed=1"]
        subprocess.run([sys.executable, tool, folder, *options], check=True, stdout=sys.stderr)

    return made(f"orders-{rows}-rows", write)


def month_as_csv():
    def convert(folder):
        import polars as pl

        pl.scan_parquet(grown("month") / "*.parquet").sink_csv(
            folder / "trips.csv", datetime_format="%Y-%m-%d %H:%M:%S"
        )

    return made("month-csv", convert)
