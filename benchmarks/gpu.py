"""Whole jobs on the CPU and on an NVIDIA card. The large inputs are synthetic, and are made here."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import flagfall
from benchmarks.inputs import FOLDER, made
from benchmarks.measure import Timing, fresh_run
from benchmarks.measure import flagfall as command
from flagfall.events import PassStarted

WIDE_STEPS = 20


def parquet_files(name, files, make_columns):
    def write(folder, number):
        table = pa.table(make_columns(np.random.default_rng(number)))
        pq.write_table(table, folder / f"{number:02}.parquet", use_dictionary=False, compression="none")

    def write_all(folder):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda number: write(folder, number), range(files)))

    return made(name, write_all)


def named(columns):
    return {f"x{number}": column for number, column in enumerate(columns)}


def narrow_files():
    """100 million rows of 4 columns of noise, on which k-means takes thousands of steps to settle."""
    return parquet_files("gpu-narrow", 20, lambda rng: named(rng.standard_normal((4, 5_000_000), np.float32)))


def blobs(rng, size):
    """Rows of 256 columns around 1,000 centres, whose clusters overlap."""
    centers = np.random.default_rng(99).standard_normal((1000, 256), np.float32)
    return centers[rng.integers(1000, size=size)] / 2 + rng.standard_normal((size, 256), np.float32)


def wide_files():
    return parquet_files("gpu-wide", 16, lambda rng: named(blobs(rng, 62_500).T.copy()))


def regression_files():
    """8 million rows of 20 columns."""

    def columns(rng):
        x = rng.standard_normal((20, 500_000), np.float32)
        return named(x) | {
            "y": np.sin(x[:10]).sum(0) + x[10] * x[11] + rng.standard_normal(500_000, np.float32)
        }

    return parquet_files("gpu-regression", 16, columns)


def bandwidth():
    """Bytes read and written in a second by a copy on the card."""
    import cupy

    source = cupy.random.random(1 << 28, np.float32)
    target = cupy.empty_like(source)
    times = []
    for _ in range(11):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        target.data.copy_from_device_async(source.data, source.nbytes)
        stop.record()
        stop.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, stop) / 1000)
    return 2 * source.nbytes / median(times)


def narrow_step(board):
    """A step with all that a job does around it: the centres' update, progress and Dask's round trips."""
    job = {
        "data": {"input": str(narrow_files())},
        "model": {"kind": "kmeans", "k": 6, "tol": 0, "max_iter": 3000},
    }
    limit = bandwidth()
    passes = []

    def listen(event):
        if isinstance(event, PassStarted):
            passes.append((event, time.perf_counter()))

    timings = []
    for seed in board.seeds:
        passes.clear()
        shutil.rmtree(FOLDER / "run", ignore_errors=True)
        options = {"out": FOLDER / "run", "set": {"seed": seed}, "report": False, "listener": listen}
        result = flagfall.run(job, device="gpu", **options).result
        # The first task also sends the rows to the card, so the clock starts with the second.
        second, start = [each for each in passes if each[0].detail.startswith("from step")][1]
        [stop] = [moment for event, moment in passes if event.stage == "label"]
        steps = result["model"]["iterations"] - int(second.detail.split()[-1]) + 1
        timings.append(Timing((stop - start) / steps))
    step = board.row("a step, 100M × 4, k = 6", result["device"], timings)
    board.row("a copy of 1 GB on the card", f"{limit / 1e9:,.0f} GB/s", [Timing(2e9 / limit)])
    board.at_least("a job's step, as a share of the card's bandwidth", 1.6e9 / step.seconds / limit, 0.6)


def torch_kmeans(rows, centers):
    """As a torch user would write it. Returns the centres and the labels."""
    import torch

    def nearest(centers):
        norms = centers.square().sum(1)
        return torch.cat([torch.addmm(norms, part, centers.T, alpha=-2).argmin(1) for part in x.split(65536)])

    x = torch.from_numpy(rows).cuda()
    centers = torch.from_numpy(centers).cuda()
    for _ in range(WIDE_STEPS):
        labels = nearest(centers)
        counts = torch.bincount(labels, minlength=len(centers))[:, None]
        sums = torch.zeros_like(centers).index_add_(0, labels, x)
        centers = torch.where(counts > 0, sums / counts, centers)
    return centers.cpu().numpy(), nearest(centers).cpu().numpy()


def wide_fit(board):
    """From rows in the host's memory to centres and labels there, from the same start."""
    import torch

    rows = blobs(np.random.default_rng(0), 1_000_000)
    start = rows[:4096]

    def ours():
        fitted = flagfall.KMeans(4096, init=start, max_iter=WIDE_STEPS, tol=0, device="gpu").fit(rows)
        assert fitted.n_iter_ == WIDE_STEPS
        return fitted.cluster_centers_, fitted.labels_

    def in_torch(precision):
        torch.set_float32_matmul_precision(precision)
        return torch_kmeans(rows, start)

    tools = {"flagfall": ours, "torch": lambda: in_torch("highest"), "torch, TF32": lambda: in_torch("high")}
    found = {}
    for tool, fit in tools.items():
        fit()  # loads the libraries
        timings = []
        for _ in board.seeds:
            began = time.perf_counter()
            centers, labels = fit()
            timings.append(Timing(time.perf_counter() - began))
        inertia = np.square(rows - centers[labels]).sum(dtype=float)
        found[tool] = board.row(f"{WIDE_STEPS} steps, 1M × 256, k = 4,096", tool, timings, inertia)
    torch.cuda.empty_cache()
    board.at_least("wide k-means, times torch's speed", found["torch"].seconds / found["flagfall"].seconds, 2)
    board.at_most(
        "wide k-means, inertia over torch's", found["flagfall"].answer / found["torch"].answer, 1.0001
    )


def quality(result):
    metrics = result["metrics"]["test"] or result["metrics"]["train"]
    return result["model"].get("inertia") or metrics.get("accuracy") or metrics.get("r2")


def on_each_device(board, case, run, always_on_gpu=True):
    """With "auto", and then on the device that it did not choose.

    `run(device)` gives a timing whose answer is the device used and the quality.
    """

    def timed(device):
        timings = [run(device) for _ in board.seeds]
        used, score = timings[0].answer
        return used, board.row(case, f"auto: {used}" if device == "auto" else device, timings, score).seconds

    chosen, seconds = timed("auto")
    if chosen == "gpu":
        _, cpu_seconds = timed("cpu")
        board.at_most(f"{case}: auto over cpu", seconds / cpu_seconds, 1)
    elif always_on_gpu:
        timed("gpu")


def job_on_each_device(board, case, *arguments, always_on_gpu=True):
    def run(device):
        timing = fresh_run(*arguments, "--device", device)
        timing.answer = timing.answer["device"][:3], quality(timing.answer)
        return timing

    on_each_device(board, case, run, always_on_gpu)


def built_in_jobs(board):
    """Where "auto" stays on the CPU it opens no card, and is the same run as "cpu"."""
    for job in sorted(path.stem for path in (Path(__file__).parents[1] / "jobs").glob("*.toml")):
        with board.going_on(job):
            job_on_each_device(board, job, "run", job, always_on_gpu=False)


def large_kmeans(board):
    job_on_each_device(board, "100M × 4, k = 6", "fit", narrow_files(), "--set", "model.k=6")
    job_on_each_device(board, "1M × 256, k = 1,024", "fit", wide_files(), "--set", "model.k=1024")


def large_supervised(board):
    files = regression_files()
    models = {
        "xgboost": ["model.rounds=300", "model.max_depth=8"],
        "network": ["model.hidden=[512, 512]", "model.batch_size=8192", "model.epochs=1"],
    }
    for kind, settings in models.items():
        with board.going_on(kind):
            overrides = [part for setting in settings for part in ("--set", setting)]
            job_on_each_device(
                board, f"{kind}, 8M × 20", "fit", files, "--target", "y", "--model", kind, *overrides
            )

            def predict(device):
                out = FOLDER / "predictions.parquet"
                timing = command(
                    "predict", FOLDER / "run", files, "--out", out, "--overwrite", "--device", device
                )
                mean = pq.read_table(out)["prediction"].to_numpy().mean()
                timing.answer = "gpu" if "Predicting on gpu" in timing.log else "cpu", mean
                return timing

            on_each_device(board, f"predict with {kind}, 8M × 20", predict)


CASES = [narrow_step, wide_fit, large_kmeans, large_supervised, built_in_jobs]
