"""A cluster that stays up, and the certificate that its members and clients show one another."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, cast

from distributed import Scheduler, Security
from distributed.core import Status
from platformdirs import user_state_path

from flagfall.engine.cluster.local import start_workers
from flagfall.engine.gpu.devices import installed_gpus
from flagfall.engine.monitoring.cluster_jobs import ClusterJobs
from flagfall.engine.monitoring.history import History
from flagfall.engine.options import ClusterOptions
from flagfall.engine.tokens import PRELOAD, local_dashboard_address
from flagfall.engine.worker_slots import LOOPBACK
from flagfall.errors import UserError, first_line, writing_to
from flagfall.events import Listener, ignore

SCHEDULER_FILE = "scheduler.json"
KEY_FILE = "cluster.pem"
DASK_SETTINGS_FILE = "dask.yaml"
HISTORY_FOLDER = "history"
TLS_ROLES = ("client", "scheduler", "worker")
# How many of the history's newest jobs a new scheduler is given, for its page and clients.
JOBS_RESTORED = 100
WATCH_SECONDS = 0.2
SAVE_SECONDS = 5


class ClusterDetails(TypedDict):
    """How to reach a persistent cluster."""

    address: str  # the scheduler's
    dashboard: str  # the address to open in a browser, with its token
    workers: int  # how many were started
    file: Path  # the scheduler file
    settings: Path  # Dask's settings for another member or client
    serve: Callable[[], None]  # keeps the history up to date, and returns once `cluster down` has been run


def default_folder() -> Path:
    """The default folder for a persistent cluster's files: `FLAGFALL_CLUSTER`, or one in the user's state folder."""
    folder = os.environ.get("FLAGFALL_CLUSTER") or user_state_path("flagfall") / "cluster"
    return Path(folder).absolute()


def history_for(options: ClusterOptions, listener: Listener = ignore) -> History:
    """The history beside the scheduler file in `options` if `cluster up` keeps one there, else the user's own."""
    if options.scheduler_file:
        beside = Path(options.scheduler_file).absolute().with_name(HISTORY_FOLDER)
        if beside.is_dir() and beside.with_name(KEY_FILE).exists():
            return History(beside, listener)
    return History(default_folder() / HISTORY_FOLDER, listener)


def make_keys(folder: Path) -> Path:
    """Write a self-signed certificate with its key, and Dask's settings for it, unless `folder` has them already.

    Returns:
        The file that holds the certificate and the key. Only its owner can read it.
    """
    key_file = folder / KEY_FILE
    if key_file.exists():
        return key_file
    security = Security.temporary()
    settings = json.dumps(_dask_settings(key_file), indent=1)  # JSON is YAML
    with writing_to(folder, "choose another --folder"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / DASK_SETTINGS_FILE).write_text(settings)
        descriptor = os.open(key_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(security.tls_client_cert + security.tls_client_key)
    return key_file


def _dask_settings(key_file: Path) -> dict[str, Any]:
    tls: dict[str, Any] = {"ca-file": str(key_file)}
    for role in TLS_ROLES:
        tls[role] = {"cert": str(key_file), "key": str(key_file)}
    comm = {"require-encryption": True, "default-scheme": "tls", "tls": tls}
    return {"distributed": {"comm": comm, "worker": {"preload": [PRELOAD]}}}


def security_from(key_file: Path) -> Security:
    """Dask's TLS settings that present, and trust, only the certificate in `key_file`."""
    files = {f"tls_{role}_{part}": str(key_file) for role in TLS_ROLES for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=str(key_file), **files)


@contextmanager
def persistent_cluster(
    options: ClusterOptions, folder: Path, host: str, port: int, dashboard: str, listener: Listener
) -> Iterator[ClusterDetails]:
    """Run a cluster that other processes can join and use, until the context is left.

    Args:
        options: The number and size of the workers. By default there is one for each GPU, and at least one.
        folder: Holds the certificate, the history of its jobs and, while the cluster is up, the scheduler file.
        host: The interface that the scheduler and the workers listen on.
        port: The scheduler's port, or 0 for any free one.
        dashboard: The dashboard's "host:port", or a port on loopback. It is not encrypted, so it ignores `host`.
        listener: Is told if the history cannot be written.

    Yields:
        How to reach the cluster.
    """
    security = security_from(make_keys(folder))
    scheduler_file = folder / SCHEDULER_FILE
    count = _worker_count(options)
    if ":" not in dashboard:
        dashboard = f"{LOOPBACK}:{dashboard}"
    history = History(folder / HISTORY_FOLDER, listener)
    with writing_to(folder, "choose another --folder"):
        history.folder.mkdir(exist_ok=True)
    earlier_jobs = [job for job in history.statuses() if job.has_ended][:JOBS_RESTORED]
    with ExitStack() as stack:
        after_stopping = stack.enter_context(ExitStack())
        try:
            cluster = stack.enter_context(start_workers(options, count, security, host, port, dashboard))
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Cannot listen on {host}:{port}: {first_line(error)}. Choose another --host or --port."
            ) from error
        jobs = ClusterJobs(cast(Scheduler, cluster.scheduler))
        for job in earlier_jobs:
            jobs.post_log(job.id, history.log(job.id))
            jobs.post(job)
        after_stopping.callback(_save_last_statuses, jobs, history)
        scheduler_file.write_text(json.dumps({"address": cluster.scheduler_address}))
        stack.callback(scheduler_file.unlink, missing_ok=True)
        yield ClusterDetails(
            address=cluster.scheduler_address,
            dashboard=local_dashboard_address(cluster),
            workers=count,
            file=scheduler_file,
            settings=folder / DASK_SETTINGS_FILE,
            serve=partial(_serve, cluster, jobs, history),
        )


def _serve(cluster: Any, jobs: ClusterJobs, history: History) -> None:
    saved: dict[str, float] = {}  # each job's `updated`, so that unchanged jobs cost no read
    last_saved = time.monotonic()
    while cluster.scheduler.status == Status.running:
        time.sleep(WATCH_SECONDS)
        if time.monotonic() > last_saved + SAVE_SECONDS:
            changed = [job for job in jobs.statuses() if saved.get(job.id) != job.updated]
            history.copy_from(jobs, changed)
            saved.update({job.id: job.updated for job in changed})
            last_saved = time.monotonic()
    cluster.sync(cluster.scheduler.finished)
    cluster.shutdown_scheduler = False  # or closing the cluster would try for 30 s to reach it


def _save_last_statuses(jobs: ClusterJobs, history: History) -> None:
    for job in jobs.statuses():
        if job.has_ended:
            history.copy_from(jobs, [job])
        else:
            history.save(job.lost("Its cluster was stopped."), jobs.log(job.id))


def _worker_count(options: ClusterOptions) -> int:
    if options.workers:
        return options.workers
    if options.device == "cpu":
        return 1
    return max(1, installed_gpus())
