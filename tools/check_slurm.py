"""Run the taxi job and a two-rank network on Slurm, and compare each result with a local run's.

Each job runs through dask-jobqueue and through cluster/slurm.sh, on the built-in synthetic trips. `make slurm`
runs this beside a Slurm of one node.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dask_jobqueue import SLURMCluster
from distributed import Client

import flagfall

SCRIPT = Path(__file__).resolve().parents[1] / "cluster" / "slurm.sh"
JOBS = {"taxi": {}, "taxi-duration": {"model.ranks": 2, "model.epochs": 1, "model.batch_size": 8192}}
WORKERS = 2
THREADS = 2
MEBIBYTES_PER_CPU = 2048
WORKER_SECONDS = 120


def run_locally(folder: Path) -> None:
    """Run each job on this machine, with its run folder in `folder`."""
    for job, settings in JOBS.items():
        flagfall.run(job, set=settings, out=folder / job, workers=WORKERS, threads=THREADS)


def run_with_jobqueue(folder: Path) -> None:
    """Run each job on workers that `SLURMCluster` queues, with its run folder in `folder`."""
    cluster = SLURMCluster(
        cores=THREADS,
        processes=1,
        memory=f"{THREADS * MEBIBYTES_PER_CPU}MiB",
        log_directory=folder / "logs",
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=WORKERS)
        client.wait_for_workers(WORKERS, WORKER_SECONDS)
        for job, settings in JOBS.items():
            flagfall.run(job, set=settings, out=folder / job)


def run_with_script(folder: Path) -> None:
    """Run each job by `sbatch cluster/slurm.sh`, with its run folder in `folder`."""
    for job, settings in JOBS.items():
        log = folder / f"{job}.log"
        command = ["sbatch", "--wait", "--quiet", f"--output={log}", f"--ntasks={WORKERS}"]
        command += [f"--cpus-per-task={THREADS}", f"--mem-per-cpu={MEBIBYTES_PER_CPU}M"]
        command += [str(SCRIPT), job, f"--out={folder / job}"]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        has_failed = subprocess.run(command, cwd=folder).returncode != 0
        text = log.read_text()
        if has_failed or "Traceback" in text:
            sys.exit(f"{text}\n{job} failed, or logged a traceback, under {SCRIPT.name}.")
        _check_worker_sizes(text)


def _check_worker_sizes(log: str) -> None:
    """Dask's workers log their threads and their memory limit as they start."""
    threads = re.findall(r"Threads: +(\d+)", log)
    limits = re.findall(r"Memory: +(\S+ GiB)", log)
    half_of_task = f"{THREADS * MEBIBYTES_PER_CPU / 2 / 1024:.2f} GiB"
    if threads != [str(THREADS)] * WORKERS or limits != [half_of_task] * WORKERS:
        sys.exit(
            f"The workers had {threads} threads and {limits}, and not {THREADS} and {half_of_task} each."
        )


def findings(run_folder: Path) -> dict[str, Any]:
    """All that a run found, without its timings."""
    result = flagfall.open_run(run_folder).result
    model = {name: value for name, value in result["model"].items() if name != "training_seconds"}
    weights = [file.read_bytes() for file in (run_folder / "model").glob("*.safetensors")]
    return {"rows": result["rows"], "metrics": result["metrics"], "model": model, "weights": weights}


def main() -> int:
    """Print a line for each job and each way to run it. Returns the exit status."""
    status = 0
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        os.environ["FLAGFALL_CLUSTER"] = str(root / "cluster")  # keeps these jobs out of the user's history
        run_locally(root / "local")
        for name, run in (("dask-jobqueue", run_with_jobqueue), (SCRIPT.name, run_with_script)):
            (root / name).mkdir()
            run(root / name)
            for job in JOBS:
                local = findings(root / "local" / job)
                on_slurm = findings(root / name / job)
                different = [part for part in local if local[part] != on_slurm[part]]
                verdict = "the same as the local run"
                if different:
                    verdict = f"DIFFERS in {', '.join(different)}"
                    status = 1
                ranks = on_slurm["model"].get("ranks")
                label = f"{job}, {ranks} ranks" if ranks else job
                print(f"{name:<15}{label:<24}{verdict}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
