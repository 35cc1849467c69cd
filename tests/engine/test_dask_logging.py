"""Flagfall's own clusters are quiet, and the caller's logging stays as the caller set it."""

import logging
import subprocess
import sys
from concurrent.futures import CancelledError
from io import StringIO

import pytest

import flagfall
from flagfall.engine.cluster.connect import connect
from flagfall.engine.options import ClusterOptions
from flagfall.events import ignore
from tests.support.tables import make_table

SCHEDULER_LOG = logging.getLogger("distributed.scheduler")
LOGGERS = ["", "dask", "distributed", "tornado", "bokeh"]
CLIENT_LOGGERS = ["distributed.batched", "distributed.client"]


def logging_settings(names=LOGGERS):
    return {
        logger.name: (
            logger.level,
            logger.propagate,
            list(logger.filters),
            [(handler, handler.level, list(handler.filters)) for handler in logger.handlers],
        )
        for logger in map(logging.getLogger, names)
    }


@pytest.fixture
def dask_log(caplog):
    """The text that a user's own handler on Dask's logger gets, at Dask's default level."""
    caplog.set_level(logging.INFO, "distributed")
    handler = logging.StreamHandler(StringIO())
    logging.getLogger("distributed").addHandler(handler)
    yield handler.stream
    logging.getLogger("distributed").removeHandler(handler)


@pytest.mark.parametrize("workers", [None, 1])
def test_a_fit_is_quiet_and_leaves_the_callers_logging_alone(workers, dask_log, capfd):
    before = logging_settings()
    during = []

    def listener(event):
        during.append(logging_settings())
        SCHEDULER_LOG.info("the caller's own")

    flagfall.fit(make_table(200), features=["a", "b"], workers=workers, listener=listener, report=False)
    assert during
    for settings in [*during, logging_settings()]:
        assert settings == before
    assert not SCHEDULER_LOG.filters
    assert dask_log.getvalue().splitlines() == ["the caller's own"] * len(during)
    assert "INFO" not in capfd.readouterr().err.replace("INFO - the caller's own", "")


def test_errors_are_heard_and_the_dashboard_keeps_the_rest(dask_log):
    with connect(ClusterOptions(), ignore) as engine:
        engine.client.run_on_scheduler(lambda: SCHEDULER_LOG.error("a real fault"))
        assert any("Register worker" in line for _, line in engine.client.get_scheduler_logs())
    assert dask_log.getvalue() == "a real fault\n"


def test_a_caller_who_debugs_dask_hears_everything(dask_log, caplog):
    caplog.set_level(logging.DEBUG, "distributed")
    with connect(ClusterOptions(), ignore):
        assert "Register worker" in dask_log.getvalue()


def test_a_lost_connection_to_the_callers_cluster_silences_nothing():
    with connect(ClusterOptions(), ignore) as engine, engine.client.as_current():
        before = logging_settings(CLIENT_LOGGERS)
        with pytest.raises(flagfall.UserError, match="was lost"), connect(ClusterOptions(), ignore):
            raise CancelledError
        assert logging_settings(CLIENT_LOGGERS) == before


def test_settings_made_before_dask_is_imported_are_kept():
    """In a new process, because importing `distributed` sets up these loggers once."""
    script = """
import logging
dask_logger, handler = logging.getLogger("distributed"), logging.NullHandler()
dask_logger.setLevel(logging.WARNING)
dask_logger.addHandler(handler)
logging.getLogger("tornado").setLevel(logging.INFO)
import flagfall.engine.cluster.connect
assert (dask_logger.level, dask_logger.handlers, dask_logger.propagate) == (logging.WARNING, [handler], True)
assert logging.getLogger("tornado").level == logging.INFO
"""
    subprocess.run([sys.executable, "-c", script], check=True)
