"""Other inputs than Parquet with coordinates, and `describe`."""

from benchmarks.inputs import grown, month_as_csv
from benchmarks.measure import flagfall, peer
from benchmarks.taxi import LIBRARIES, ours, race


def csv(board):
    tool, library = list(LIBRARIES.items())[-1]
    peers = {tool: ("polars_kmeans", library), "dask-ml": ("dask_ml_kmeans",)}
    _, speedups = race(board, "month as CSV", month_as_csv(), peers, "csv")
    board.at_least("month as CSV: speed-up on Polars", speedups[tool], 1)
    board.at_least("month as CSV: speed-up on dask-ml", speedups["dask-ml"], 5)


def zones(board):
    folders = {"month": grown("month"), "year": grown("year"), "year of zone IDs": grown("zone-year")}
    runs = zip(*([ours(folder, seed) for folder in folders.values()] for seed in board.seeds), strict=True)
    month, year, zoned = (
        board.row(case, "Flagfall", timings) for case, timings in zip(folders, runs, strict=True)
    )
    board.at_most("zone IDs: time over the year's with coordinates", zoned.seconds / year.seconds, 1)
    board.at_most("year: peak memory over the month's", year.megabytes / month.megabytes, 1.2)


def describe(board):
    folder = grown("month")
    mine = board.row("describe, month", "Flagfall", [flagfall("describe", folder) for _ in board.seeds])
    dask = board.row(
        "describe, month", "Dask DataFrame", [peer("dask_describe", folder) for _ in board.seeds]
    )
    year = board.row("describe, year", "Flagfall", [flagfall("describe", grown("year"))])
    board.at_least("describe: speed-up on Dask DataFrame", dask.seconds / mine.seconds, 3)
    board.at_most("describe: the year's peak memory over the month's", year.megabytes / mine.megabytes, 1.2)


CASES = [csv, zones, describe]
