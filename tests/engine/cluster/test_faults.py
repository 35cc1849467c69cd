"""Seeded faults in each stage. Each ends in the undisturbed result, or in a clear error and then that result.

FLAGFALL_FAULT_TRIALS sets how many are tried, and a third as many again in training.
"""

import os
import random
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import pandas as pd
import pytest

import flagfall
from tests.support.processes import FLAGFALL, wait_until
from tests.support.trips import make_trips

TRIALS = int(os.environ.get("FLAGFALL_FAULT_TRIALS", 6))
FAULTS = ["worker", "client", "scheduler", "deleted chunk", "short chunk"]
# The file that shows that a stage has begun.
STAGES = {
    "ingest": ".work/parts-*/*/features/c.0.0.0",
    "fit": ".work/run-*/data.zarr/zarr.json",
    "label": ".work/run-*/model/model.json",
    "report": ".work/run-*/data.zarr/[ls][ap]*/c.0.0",
}
JOBS = {
    "taxi": ["model.k=20", "model.restarts=8"],
    "taxi-tips": ["model.kind=lasso", "data.target=trip_distance"],
}
FEATURES = "data.features=['trip_distance', 'pickup_longitude', 'hour']"
TRAINING_JOBS = {
    "taxi-fare": [FEATURES, "model.rounds=40", "model.checkpoint_seconds=0"],
    "taxi-duration": [
        FEATURES,
        "data.keep=[]",
        "model.ranks=2",
        "model.epochs=3",
        "model.batch_size=1024",
        "model.checkpoint_seconds=0.05",
    ],
}
TRAINING_STAGES = {"training": ".work/checkpoints-*/[!.]*", "evaluate": ".work/run-*/model/model.json"}


def outcome(run):
    result = flagfall.open_run(run).result
    if "ranks" in result["model"]:  # a gang's resumed curve has other points
        for timing in ("training_seconds", "resumed_at_step", "history"):
            result["model"].pop(timing, None)
    return (
        result["rows"],
        result["model"],
        result["metrics"],
        pd.util.hash_pandas_object(flagfall.open_run(run).to_dask().compute()).sum(),
    )


@pytest.mark.parametrize(
    ("jobs", "stages", "rows", "trials"),
    [(JOBS, STAGES, 2_200_000, TRIALS), (TRAINING_JOBS, TRAINING_STAGES, 200_000, TRIALS // 3)],
    ids=["passes", "gangs"],
)
def test_no_fault_gives_a_wrong_result_or_a_hang(processes, jobs, stages, rows, trials):
    make_trips(rows).to_parquet("trips.parquet")
    scheduler = processes.scheduler()
    workers = processes.workers(scheduler)

    def start(job, out):
        settings = [f"--set={each}" for each in jobs[job]]
        return processes.start(
            *FLAGFALL, "run", job, "trips.parquet", *settings, "--out", out, "--scheduler", scheduler.address
        )

    expected = {}
    for job in jobs:
        assert start(job, job).wait(120) == 0
        expected[job] = outcome(job)
    # The numbers of faults and of stages share no factor, so twenty trials meet every pair.
    for trial, (fault, stage) in enumerate(islice(zip(cycle(FAULTS), cycle(stages), strict=False), trials)):
        rng, out = random.Random(trial), Path(f"run{trial}")
        job = rng.choice(list(jobs))
        client = start(job, out)
        wait_until(lambda: client.poll() is not None or found(out, stages[stage]))  # noqa: B023
        time.sleep(rng.uniform(0, 0.05))
        if fault == "worker":
            processes.kill(workers.pop(rng.randrange(2)))
        elif fault in ("client", "scheduler"):
            processes.kill(client if fault == "client" else scheduler)
        else:
            damage(rng.choice(found(out, "**/features/c.*")), fault)
        status, context = client.wait(120), f"trial {trial}: {fault} in {stage} of {job}\n{client.log()}"
        print(f"trial {trial}: {fault} in {stage} of {job}: status {status}")
        if fault == "scheduler":
            for worker in workers:
                processes.kill(worker)
            workers = processes.workers(scheduler := processes.scheduler())
        elif fault == "worker":
            assert status == 0, context
            workers += processes.workers(scheduler, ["127.0.0.1"])
        if fault != "client" and status:
            assert (status, "Traceback" in context) == (2, False), context
            assert "again" in client.log().splitlines()[-1], context
        if status or "chunk" in fault:  # a chunk may be damaged after its last use
            assert (again := start(job, out)).wait(120) == 0, context + again.log()
        assert outcome(out) == expected[job], context


def found(folder, pattern):
    try:
        return sorted(folder.glob(pattern))
    except FileNotFoundError:  # the run moved a folder meanwhile
        return found(folder, pattern)


def damage(chunk, fault):
    """By replacing the file, as a failed copy would. Cutting one that is mapped would kill its reader instead."""
    with suppress(FileNotFoundError):
        chunk.unlink()
        if fault == "short chunk":
            chunk.write_bytes(bytes(4096))
