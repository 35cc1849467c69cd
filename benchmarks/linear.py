"""Linear models on six columns, whole process. Quality is the loss on the month, recomputed in float64."""

import numpy as np

from benchmarks.inputs import grown
from benchmarks.measure import fresh_run, peer
from benchmarks.peers import FEATURES, polars_trips

COLUMNS = [*FEATURES, "passenger_count", "tolls_amount"]
BOX = '--set=data.keep=["-74.1 < pickup_longitude < -73.7", "40.6 < pickup_latitude < 40.9"]'


def race(board, case, folder, kind, target, peers):
    def loss(weights):
        scores = weights[0] + values[:, :-1] @ weights[1:]
        return np.mean(
            np.logaddexp(0, scores) - scores * (values[:, -1] - 1)
            if kind == "logistic"
            else (scores - values[:, -1]) ** 2
        )

    arguments = [
        "fit",
        folder,
        f"--target={target}",
        f"--features={','.join(COLUMNS)}",
        f"--model={kind}",
        BOX,
    ]
    runs = [fresh_run(*arguments, "--set=data.test_fraction=0") for _ in board.seeds]
    others = {
        tool: [peer(name, folder / "*.parquet", COLUMNS, target, *extra) for _ in board.seeds]
        for tool, (_, name, *extra) in peers.items()
    }
    values = polars_trips(f"{grown('month')}/*.parquet", [*COLUMNS, target]).to_numpy()
    model = runs[0].answer["model"]
    ours = board.row(case, "Flagfall", runs, loss([model["intercept"], *model["coefficients"].values()]))
    for tool, timings in others.items():
        theirs = board.row(case, tool, timings, loss(timings[0].answer))
        board.at_least(f"{case}: speed-up on {tool}", theirs.seconds / ours.seconds, peers[tool][0])
        board.at_most(f"{case}: loss over that of {tool}", ours.answer / theirs.answer, 1.0001)
    return ours


def least_squares(board):
    peers = {"Polars + scikit-learn": (3, "polars_linear", "LinearRegression")}
    ours = race(board, "least squares, year", grown("year"), "linear", "tip_amount", peers)
    board.at_most("least squares, year: peak MB", ours.megabytes, 1500)


def lasso(board):
    race(
        board,
        "lasso, month",
        grown("month"),
        "lasso",
        "tip_amount",
        {"LassoCV": (5, "polars_linear", "LassoCV")},
    )


def logistic(board):
    peers = {
        "Polars + scikit-learn": (2, "polars_linear", "LogisticRegression"),
        "dask-ml": (5, "dask_ml_logistic"),
    }
    race(board, "logistic, month", grown("month"), "logistic", "VendorID", peers)


CASES = [least_squares, lasso, logistic]
