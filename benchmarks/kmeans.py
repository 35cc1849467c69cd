"""`flagfall.KMeans` in one process: 20 steps from the same centres, index building included."""

import gzip
import time
from importlib.util import find_spec

import faiss
import numpy as np
import sklearn.cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import pairwise_distances_argmin_min

import flagfall
from benchmarks.inputs import grown, real
from benchmarks.measure import Timing, fresh_run
from benchmarks.peers import polars_trips

STEPS = 20
SETTLE_SECONDS = 0.3  # a peer's OpenMP threads spin for a while after its work


def by_estimator(estimator):
    return lambda rows, start: (
        estimator(len(start), init=start, n_init=1, max_iter=STEPS, tol=0).fit(rows).cluster_centers_
    )


def by_faiss(rows, start):
    model = faiss.Kmeans(rows.shape[1], len(start), niter=STEPS, max_points_per_centroid=len(rows))
    model.train(rows, init_centroids=start)
    return model.centroids


TOOLS = {
    "Flagfall": by_estimator(flagfall.KMeans),
    "scikit-learn": by_estimator(sklearn.cluster.KMeans),
    "FAISS": by_faiss,
}
if find_spec("sklearnex"):
    import sklearnex.cluster

    TOOLS["intelex"] = by_estimator(sklearnex.cluster.KMeans)


def race(board, case, rows, k, target):
    rows, runs = np.ascontiguousarray(rows, np.float32), {tool: [] for tool in TOOLS}
    for seed in board.seeds:
        start = rows[np.random.default_rng(seed).choice(len(rows), k, replace=False)]
        for tool, fit in TOOLS.items():
            fastest_peer = min(
                (each[0].seconds for name, each in runs.items() if each and name != "Flagfall"), default=0
            )
            if seed and runs[tool][0].seconds > max(2 * fastest_peer, 2):
                continue  # far behind, and slow to repeat
            if not seed:
                fit(rows[:: -(-len(rows) // 600_000)][: 2**26 // rows.shape[1]].copy(), start)
            time.sleep(SETTLE_SECONDS)
            began = time.perf_counter()
            centers = fit(rows, start.copy())
            runs[tool].append(Timing(time.perf_counter() - began, answer=centers))
    medians = {
        tool: board.row(case, tool, each, inertia(rows, each[0].answer)) for tool, each in runs.items()
    }
    ours = medians.pop("Flagfall")
    board.at_least(
        f"{case}: speed-up on the fastest peer",
        min(each.seconds for each in medians.values()) / ours.seconds,
        target,
    )
    board.at_most(
        f"{case}: inertia over the best peer's",
        ours.answer / min(each.answer for each in medians.values()),
        1.01,  # the peers add up in float32, and so drift from exact steps by this much
    )


def inertia(rows, centers):
    parts = np.array_split(rows, 1 + rows.size // 2**23)
    return sum(
        np.square(pairwise_distances_argmin_min(part.astype(float), centers.astype(float))[1]).sum()
        for part in parts
    )


def scaled_month():
    rows = polars_trips(f"{grown('month')}/*.parquet").to_numpy()
    return (rows - rows.mean(0)) / rows.std(0)


def small(board):
    race(board, "10,000 × 4, k = 6", scaled_month()[:10_000], 6, 1)


def narrow(board):
    rows = scaled_month()
    race(board, "month × 4, k = 6", rows, 6, 2)
    race(board, "month × 4, k = 64", rows, 64, 5)
    race(board, "month × 2, k = 256", rows[:, :2], 256, 10)


def wide(board):
    race(
        board,
        "2M × 32 blobs, k = 32",
        make_blobs(2_000_000, 32, centers=32, cluster_std=4, random_state=0)[0],
        32,
        2,
    )
    race(board, "2M × 32 noise, k = 32", np.random.default_rng(0).normal(size=(2_000_000, 32)), 32, 2)
    pixels = gzip.decompress(real("mnist/train-images-idx3-ubyte.gz").read_bytes())
    digits = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)
    for k in (10, 256):
        race(board, f"MNIST, k = {k}", digits, k, 1.5)


def others(board):
    for kind, *settings in (["kmedoids"], ["hierarchical"], ["dbscan", "--set=model.eps=0.1"]):
        timing = fresh_run("run", "taxi-spatial", grown("month"), f"--set=model.kind={kind}", *settings)
        board.row(f"month, {kind}", "Flagfall", [timing])
        board.at_most(f"month, {kind}: seconds", timing.seconds, 60)
        board.at_most(f"month, {kind}: peak MB", timing.megabytes, 2000)


CASES = [small, narrow, wide, others]
