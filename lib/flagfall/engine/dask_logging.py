"""Keep Flagfall's own Dask clusters quiet, and leave the caller's logging as the caller set it.

Dask's `silence_logs` is not used in the caller's process, because it raises the level of the handlers that
every cluster and client there shares.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from threading import get_ident

# Importing `distributed` gives these loggers Dask's default levels and handler.
SET_ON_IMPORT = (
    "distributed",
    "distributed.client",
    "distributed.gc",
    "bokeh",
    "tornado",
    "tornado.application",
)
# This module is imported, and logs, only while a scheduler starts.
LATE_LOGGER = "distributed.http.proxy"

_owns_process = False


def quieten_dask() -> None:
    """Hide more of Dask's log, for the rest of this process. Only a program that owns its process may call this.

    Flagfall reports a lost scheduler in one line, so Dask's tracebacks about it are dropped. While a local
    cluster runs, its log level applies to every thread. This does not import Dask.
    """
    global _owns_process
    _owns_process = True
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)


def hide_lost_client_errors() -> None:
    """After `quieten_dask`, drop what a client logs as it closes without its scheduler. Otherwise do nothing."""
    if _owns_process:
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)


def import_distributed() -> None:
    """Import `distributed`, and put back the levels and handlers that the caller had set and the import replaced.

    What the caller has not set gets Dask's defaults, as it does after any import of `distributed`.
    """
    if "distributed" in sys.modules:
        return
    with ExitStack() as stack:
        for name in SET_ON_IMPORT:
            stack.enter_context(_keeping_settings(logging.getLogger(name)))
        import_module("distributed")


@contextmanager
def _keeping_settings(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    handlers = list(logger.handlers)
    propagate = logger.propagate
    yield
    if level != logging.NOTSET:
        logger.setLevel(level)
    if handlers or not propagate:
        logger.handlers = handlers
        logger.propagate = propagate


@contextmanager
def hiding_records_from(thread_id: int, level: int) -> Iterator[None]:
    """A context that hides the records below `level` which Dask logs in the thread `thread_id`.

    A logger's filter sees only what is logged directly to it, so the logger of each of Dask's modules gets one.
    """
    thread_filter = _ThreadFilter(thread_id, level)
    names = {name for name in list(logging.root.manager.loggerDict) if name.startswith("distributed.")}
    loggers = [logging.getLogger(name) for name in names | {LATE_LOGGER}]
    for logger in loggers:
        logger.addFilter(thread_filter)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(thread_filter)


class _ThreadFilter(logging.Filter):
    """Hides one thread's records below a level. A caller who turns on Dask's debug log gets them all."""

    def __init__(self, thread_id: int, level: int) -> None:
        super().__init__()
        self._thread_id = thread_id
        self._level = level

    def filter(self, record: logging.LogRecord) -> bool:
        logger = logging.getLogger(record.name)
        is_ours = _owns_process or get_ident() == self._thread_id
        if not is_ours or record.levelno >= self._level or logger.isEnabledFor(logging.DEBUG):
            return True
        _keep_for_dashboard(logger, record)
        return False


def _keep_for_dashboard(logger: logging.Logger, record: logging.LogRecord) -> None:
    """The dashboard's log pages read from handlers that the scheduler and workers add, and that print nothing."""
    for handler in logger.handlers:
        if not isinstance(handler, logging.StreamHandler) and record.levelno >= handler.level:
            handler.handle(record)


def quieten_worker_process(level: int) -> None:
    """Print none of Dask's records below `level`, in a worker process that Flagfall has started."""
    # The root has handlers if the caller's script, which a new worker process imports, sets up logging.
    for logger in (logging.getLogger("distributed"), logging.getLogger()):
        for handler in logger.handlers:
            handler.addFilter(lambda record: record.levelno >= level or not _is_from_dask(record))


def _is_from_dask(record: logging.LogRecord) -> bool:
    return record.name.startswith("distributed.")
