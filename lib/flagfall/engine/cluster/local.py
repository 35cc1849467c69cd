"""Clusters on this machine that only their owner can submit work to or watch."""

import fcntl
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from tempfile import TemporaryFile
from threading import get_ident
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import LocalCluster, Nanny, Scheduler, Security, SpecCluster, Worker
from distributed.comm import inproc
from distributed.utils import LoopRunner

from flagfall.engine import tokens
from flagfall.engine.dask_logging import hiding_records_from, quieten_worker_process
from flagfall.engine.monitoring import dashboard as dashboard_routes
from flagfall.engine.options import ClusterOptions
from flagfall.engine.worker_slots import LOOPBACK
from flagfall.errors import UserError

DASHBOARD = f"{LOOPBACK}:8787"  # Dask takes a free port when this one is busy
ANY_PORT = f"{LOOPBACK}:0"
MIN_MEMORY = "300MB"  # Python and its libraries, before any data
IN_PROCESS_LOG_LEVEL = logging.ERROR
WORKER_LOG_LEVEL = logging.WARNING  # so that the user hears of a worker that is short of memory


def local_cluster(options: ClusterOptions) -> AbstractContextManager[SpecCluster]:
    """A context that runs a cluster with `options.workers` worker processes, or one worker in this process."""
    if not options.workers:
        return _worker_in_this_process(options)
    # Plain TCP on loopback would let any user of the machine run code here.
    security = Security.temporary()
    return start_workers(options, options.workers, security, LOOPBACK, 0, DASHBOARD)


def start_workers(
    options: ClusterOptions, count: int, security: Security, host: str, port: int, dashboard: str
) -> AbstractContextManager[SpecCluster]:
    """A context that runs a scheduler in this process, with worker processes.

    Args:
        options: Gives each worker's threads and memory limit. By default they share the machine equally.
        count: How many workers to start.
        security: The TLS settings that the members and clients need.
        host: The interface that the scheduler and the workers listen on.
        port: The scheduler's port, or 0 for any free one.
        dashboard: Where the dashboard listens, as "host:port".
    """
    make_cluster = partial(
        LocalCluster,
        n_workers=count,
        worker_class=_QuietNanny,
        threads_per_worker=options.threads or max(1, CPU_COUNT // count),
        memory_limit=_parse_memory_limit(options.memory_limit) or "auto",
        host=host,
        scheduler_port=port,
        protocol="tls://",
        security=security,
        dashboard_address=dashboard,
        scheduler_kwargs={"dashboard": False},  # it is loaded on its first request
    )
    return _running(make_cluster, WORKER_LOG_LEVEL)


def _worker_in_this_process(options: ClusterOptions) -> AbstractContextManager[SpecCluster]:
    # Left unset, this makes Dask ask the system for a route to a public address.
    inproc.global_manager._ip = LOOPBACK
    scheduler_options = {"protocol": "inproc://", "dashboard": False, "dashboard_address": DASHBOARD}
    worker_options = {
        "protocol": "inproc://",
        "dashboard": False,
        "dashboard_address": ANY_PORT,
        "nthreads": options.threads or CPU_COUNT,
        # The process may hold the user's own data, so by default its size must not pause the worker.
        "memory_limit": _parse_memory_limit(options.memory_limit) or 0,
    }
    make_cluster = partial(
        SpecCluster,
        scheduler={"cls": Scheduler, "options": scheduler_options},
        workers={"local": {"cls": Worker, "options": worker_options}},
    )
    return _running(make_cluster, IN_PROCESS_LOG_LEVEL)


@contextmanager
def _running(make_cluster: Callable[..., SpecCluster], log_level: int) -> Iterator[SpecCluster]:
    with _quiet_event_loop(log_level) as loop:
        with dask.config.set(_dask_settings()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            cluster = make_cluster(loop=loop, silence_logs=False)
        with cluster:
            yield cluster


@contextmanager
def _quiet_event_loop(log_level: int) -> Iterator[Any]:
    """An event loop in a new thread, by which a cluster's log records are told from those of the caller's Dask."""

    async def thread_id() -> int:
        return get_ident()

    runner = LoopRunner()
    runner.start()
    try:
        with hiding_records_from(runner.run_sync(thread_id), log_level):
            yield runner.loop
    finally:
        runner.stop()


class _QuietNanny(Nanny):
    """Dask's supervisor of a worker process. Its `silence_logs` would also silence the calling process."""

    def __init__(self, scheduler_address: str, **options: Any) -> None:
        super().__init__(scheduler_address, worker_class=_make_quiet_worker, **options)


def _make_quiet_worker(**options: Any) -> Worker:
    """This runs in the worker's own process."""
    quieten_worker_process(WORKER_LOG_LEVEL)
    return Worker(**options)


def _dask_settings() -> dict[str, object]:
    """The changes to Dask's configuration that apply while a cluster starts."""
    added_modules = {
        "distributed.scheduler.http.routes": dashboard_routes.__name__,
        "distributed.scheduler.preload": tokens.PRELOAD,
        "distributed.worker.preload": tokens.PRELOAD,
    }
    settings: dict[str, object] = {}
    for name, module in added_modules.items():
        settings[name] = _configured_modules_with(name, module)
    # Dask's log of recent tasks would keep them, and their models, in memory.
    settings["distributed.admin.low-level-log-length"] = 0
    # At Dask's defaults, these two timers take more of the driver's time than a job's tasks do.
    settings["distributed.admin.tick.interval"] = "500ms"
    settings["distributed.admin.system-monitor.interval"] = "2s"
    if not _temporary_folder_has_flock():
        settings["distributed.worker.use-file-locking"] = False  # or each worker logs tracebacks
    return settings


def _configured_modules_with(setting: str, module: str) -> list[str]:
    """One of Dask's lists of modules, with the user's own entries kept and `module` added."""
    configured = dask.config.get(setting) or []
    modules = [configured] if isinstance(configured, str) else list(configured)
    if module not in modules:
        modules.append(module)
    return modules


def _temporary_folder_has_flock() -> bool:
    try:
        with TemporaryFile(dir=dask.config.get("temporary-directory", None)) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _parse_memory_limit(text: str | None) -> int | None:
    if text is None:
        return None
    try:
        limit = parse_bytes(text)
    except ValueError:
        raise UserError(f"--memory-limit {text!r} is not a size. Write it like 700MB or 4GB.") from None
    if limit < parse_bytes(MIN_MEMORY):
        raise UserError(f"--memory-limit {text} is too small for a worker. Give at least {MIN_MEMORY}.")
    return limit
