"""Networks and XGBoost. Quality is test accuracy or error, or thousands of rows a second."""

import gzip
from statistics import median

import numpy as np

from benchmarks.inputs import grown, made, real
from benchmarks.measure import Timing, fresh_run, peer
from benchmarks.peers import FEATURES, polars_matrix

FARE_FEATURES = [*FEATURES[:2], "dropoff_longitude", "dropoff_latitude", "trip_distance", "passenger_count"]
MAX_STOCK_EPOCHS = 15


def rate(timing):
    model = timing.answer["model"]
    return model["epochs"] * timing.answer["rows"]["train"] / model["training_seconds"]


def rates(board, case, runs, stock=(), tool=""):
    """Also shows what starting the ranks cost. Returns our rows a second, and the peer's."""
    ours, theirs = median(map(rate, runs)), median(each.answer for each in stock) if stock else 0
    board.row(case, "Flagfall, whole process", runs, ours / 1000)
    starts = [
        Timing(each.answer["seconds"]["fit"] - each.answer["model"]["training_seconds"]) for each in runs
    ]
    board.row(case, "Flagfall, starting the ranks", starts)
    if stock:
        board.row(case, tool, stock, theirs / 1000)
    return ours, theirs


def mnist(board):
    def save(folder):
        images, labels = (
            gzip.decompress(real(f"mnist/train-{name}-ubyte.gz").read_bytes())
            for name in ("images-idx3", "labels-idx1")
        )
        np.save(
            folder / "x.npy", np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)
        )
        np.save(folder / "y.npy", np.frombuffer(labels, np.uint8, offset=8).astype(np.int64))

    for job, least in (("mnist", 0.98), ("mnist-basic", 0.91)):
        runs = [fresh_run("run", job, f"--set=seed={seed}", report=True) for seed in board.seeds]
        row = board.row(
            job, "Flagfall", runs, median(each.answer["metrics"]["test"]["accuracy"] for each in runs)
        )
        board.at_least(f"{job}: test accuracy", row.answer, least)
        if job == "mnist":
            board.at_most("mnist: seconds", row.seconds, 15)
    settings = ["--set=model.hidden=[32]", "--set=model.batch_size=128", "--set=model.epochs=6"]
    runs = [fresh_run("run", "mnist", *settings) for _ in board.seeds]
    stock = [peer("stock_torch", made("mnist", save), [784, 32, 10], 128, 1, 6 * 469) for _ in board.seeds]
    ours, theirs = rates(board, "MNIST 784-32-10, batch 128", runs, stock, "PyTorch, DataLoader")
    board.at_least("MNIST epochs: speed-up on stock PyTorch", ours / theirs, 2)


def cnn(board):
    """Whole processes, until 0.99 on the test rows. An untimed run finds each seed's fewest stock epochs."""
    folder = real("mnist/train-images-idx3-ubyte.gz").parent
    runs, stock = [], []
    for seed in board.seeds:
        epochs, _ = peer("stock_cnn", folder, seed, MAX_STOCK_EPOCHS, 0.99).answer
        stock.append(peer("stock_cnn", folder, seed, epochs))
        runs.append(fresh_run("run", "mnist-cnn", f"--set=seed={seed}", report=True))
    lowest = min(each.answer["metrics"]["test"]["accuracy"] for each in runs)
    stock_epochs, stock_accuracies = zip(*(each.answer for each in stock), strict=True)
    case = "mnist-cnn to 0.99, lowest accuracy"
    ours = board.row(case, "Flagfall", runs, lowest)
    tool = f"PyTorch, DataLoader, {min(stock_epochs)}–{max(stock_epochs)} epochs"
    theirs = board.row(case, tool, stock, min(stock_accuracies))
    board.at_least("mnist-cnn: lowest test accuracy", lowest, 0.99)
    board.at_least("mnist-cnn: speed-up on stock PyTorch", theirs.seconds / ours.seconds, 2)


def duration(board):
    def save(folder):
        rows, fares = polars_matrix(
            f"{grown('month')}/*.parquet", [*FARE_FEATURES, "tip_amount"], "fare_amount"
        )
        np.save(folder / "x.npy", np.ascontiguousarray((rows - rows.mean(0)) / rows.std(0)))
        np.save(folder / "y.npy", fares[:, None] / 10)

    runs = [fresh_run("run", "taxi-duration", grown("month")) for _ in board.seeds]
    stock = [
        peer("stock_torch", made("month-arrays", save), [7, 64, 64, 1], 1024, 2, 1500) for _ in board.seeds
    ]
    ours, theirs = rates(board, "taxi-duration, month", runs, stock, "PyTorch DDP, DataLoader, 1,500 steps")
    board.at_least("taxi-duration: speed-up on stock DDP", ours / theirs, 5)


def ranks(board):
    settings = [
        "--threads=1",
        "--set=model.hidden=[512, 512]",
        "--set=model.batch_size=4096",
        "--set=model.epochs=10",
    ]
    one, two = (
        rates(
            board,
            f"MNIST batch 4,096, {count} one-thread",
            [fresh_run("run", "mnist", f"--workers={count}", *settings) for _ in board.seeds],
        )[0]
        for count in (1, 2)
    )
    board.at_least("two ranks: speed-up on one", two / one, 1.6)


def boosting(board):
    folder, settings = grown("month"), [f"--set=data.features={FARE_FEATURES}", "--set=model.rounds=30"]
    rules = '--set=data.keep=["-74.1 < pickup_longitude < -73.7", "40.6 < pickup_latitude < 40.9"]'
    runs = [fresh_run("run", "taxi-fare", folder, rules, *settings) for _ in board.seeds]
    stock = [
        peer("polars_xgboost", folder / "*.parquet", FARE_FEATURES, "fare_amount", 30) for _ in board.seeds
    ]
    ours = board.row("XGBoost, month, 30 rounds", "Flagfall", runs, runs[0].answer["metrics"]["test"]["rmse"])
    theirs = board.row("XGBoost, month, 30 rounds", "Polars + XGBoost", stock, stock[0].answer)
    board.at_most("XGBoost: time over in-memory XGBoost's", ours.seconds / theirs.seconds, 1.15)
    board.at_most("XGBoost: memory over in-memory XGBoost's", ours.megabytes / theirs.megabytes, 0.5)


def year(board):
    timing = fresh_run(
        "run", "taxi-duration", grown("year"), "--set=model.batch_size=8192", "--set=model.epochs=1"
    )
    rates(board, "taxi-duration, an epoch of the year", [timing])
    board.at_most("an epoch of the year: peak MB of the one rank and all else", timing.megabytes, 1500)


CASES = [mnist, cnn, duration, ranks, boosting, year]
