import sys
from argparse import ArgumentParser
from importlib import import_module

from benchmarks.measure import Scoreboard

SUITES = [
    "taxi",
    "kmeans",
    "formats",
    "memory",
    "training",
    "auto",
    "columns",
    "prediction",
    "quantiles",
    "linear",
    "pca",
    "cluster",
    "scaling",
    "simulation",
    "ranks",
    "remote",
    "sweep",
]

parser = ArgumentParser("python -m benchmarks", description="Time Flagfall beside its peers.")
parser.add_argument(
    "suites", nargs="*", metavar="SUITE[.CASE]", help=f"gpu, or by default: {', '.join(SUITES)}"
)
parser.add_argument("--seeds", type=int, default=5, help="runs of each tool; the median is reported")
parser.add_argument("--spark", action="store_true", help="run Spark too (needs pyspark and Java)")
options = parser.parse_args()

board = Scoreboard(range(options.seeds), options.spark)
for wanted in options.suites or SUITES:
    suite, _, only = wanted.partition(".")
    for case in import_module(f"benchmarks.{suite}").CASES:
        if only in ("", case.__name__):
            with board.going_on(f"{suite}.{case.__name__}"):
                case(board)
sys.exit(board.finish())
