"""Clusters on this machine that only their owner can submit work to or watch."""

import fcntl
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import LocalCluster, Scheduler, Security, SpecCluster, Worker
from distributed.comm import inproc

from flagfall.engine import tokens
from flagfall.engine.options import ClusterOptions
from flagfall.errors import UserError

LOOPBACK = "127.0.0.1"
DASHBOARD = f"{LOOPBACK}:8787"  # Dask takes a free port when this one is busy
ANY_PORT = f"{LOOPBACK}:0"
MIN_MEMORY = "300MB"  # Python and its libraries, before any data


@contextmanager
def local_cluster(options: ClusterOptions) -> Iterator[SpecCluster]:
    if options.workers:
        # Plain TCP on loopback would let any user of the machine run code here.
        cluster = start_workers(options, options.workers, Security.temporary(), LOOPBACK, 0, DASHBOARD)
    else:
        with _starting():
            cluster = _worker_in_this_process(options, _memory_limit(options.memory_limit))
    with cluster:
        yield cluster


@contextmanager
def _starting() -> Iterator[None]:
    additions = {
        "distributed.scheduler.http.routes": "flagfall.engine.monitoring.dashboard",
        "distributed.scheduler.preload": tokens.PRELOAD,
        "distributed.worker.preload": tokens.PRELOAD,
    }
    settings: dict[str, object] = {name: _setting_with(name, module) for name, module in additions.items()}
    settings["distributed.admin.low-level-log-length"] = (
        0  # or recent tasks, and their models, stay in memory
    )
    if not _temporary_folder_has_flock():
        settings["distributed.worker.use-file-locking"] = False  # or each worker logs tracebacks
    with dask.config.set(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Port \d+ is already in use")
        yield


def _setting_with(name: str, module: str) -> list[str]:
    """One of Dask's lists of modules, with the user's own entries kept."""
    present = dask.config.get(name) or []
    modules = [present] if isinstance(present, str) else list(present)
    return modules if module in modules else [*modules, module]


def _temporary_folder_has_flock() -> bool:
    try:
        with TemporaryFile(dir=dask.config.get("temporary-directory", None)) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _worker_in_this_process(options: ClusterOptions, memory_limit: int | None) -> SpecCluster:
    # Left unset, this makes Dask ask the system for a route to a public address.
    inproc.global_manager._ip = LOOPBACK
    common = {"protocol": "inproc://", "dashboard": False}
    worker = {
        "nthreads": options.threads or CPU_COUNT,
        # The process may hold the user's own data, so by default its size must not pause the worker.
        "memory_limit": memory_limit or 0,
        "dashboard_address": ANY_PORT,
    }
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": common | {"dashboard_address": DASHBOARD}},
        workers={"local": {"cls": Worker, "options": common | worker}},
        silence_logs=logging.ERROR,
    )


def start_workers(
    options: ClusterOptions, count: int, security: Security, host: str, port: int, dashboard: str
) -> SpecCluster:
    """A scheduler in this process, and `count` worker processes."""
    with _starting():
        return LocalCluster(
            n_workers=count,
            threads_per_worker=options.threads or max(1, CPU_COUNT // count),
            memory_limit=_memory_limit(options.memory_limit) or "auto",
            host=host,
            scheduler_port=port,
            protocol="tls://",
            security=security,
            dashboard_address=dashboard,
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.WARNING,  # so that a worker short of memory is heard of
        )


def _memory_limit(text: str | None) -> int | None:
    if text is None:
        return None
    try:
        limit = parse_bytes(text)
    except ValueError:
        raise UserError(f"--memory-limit {text!r} is not a size. Write it like 700MB or 4GB.") from None
    if limit < parse_bytes(MIN_MEMORY):
        raise UserError(f"--memory-limit {text} is too small for a worker. Give at least {MIN_MEMORY}.")
    return limit
