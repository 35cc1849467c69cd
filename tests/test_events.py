"""Speed and time left, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from flagfall import events
from flagfall.api.following import _replay
from flagfall.engine.monitoring.job_status import JobStatus, StageStatus
from flagfall.events import Advanced, PassStarted, Progress, Resumed


def test_rows_of_an_earlier_attempt_count_as_done_but_not_as_speed(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(events, "time", clock)
    progress = Progress()
    progress(PassStarted("fit", 1000))
    progress(Resumed(900))
    [stage] = progress.stages
    assert (stage.done, stage.seconds_left) == (900, None)

    clock.monotonic = lambda: 2.0
    progress(Advanced(20))
    assert (stage.done, stage.rate, stage.seconds_left) == (920, 10, 8)

    # A gang that starts again a minute later goes back to its checkpoint.
    clock.monotonic = lambda: 62.0
    progress(PassStarted("fit", 1000))
    progress(Resumed(910))
    clock.monotonic = lambda: 63.0
    progress(Advanced(10))
    assert (stage.done, stage.rate, stage.seconds_left) == (920, 10, 8)


def test_a_follower_that_joins_late_shows_the_speed_that_the_driver_measured():
    ingest = StageStatus("ingest", "", "rows", done=500, total=500, rate=250, seconds=2)
    first = [ingest, StageStatus("fit", "", "rows", done=900, total=1000, rate=10, seconds=90)]
    second = [ingest, StageStatus("fit", "", "rows", done=940, total=1000, rate=12, seconds=93)]
    job = JobStatus.new("taxi", "trips", "run")
    progress = Progress()
    _replay([], job.changed(stages=first), progress)
    _replay(first, job.changed(stages=second), progress)
    shown = [(stage.name, stage.done, stage.rate, stage.seconds) for stage in progress.stages]
    assert shown == [("ingest", 500, 250, 2), ("fit", 940, 12, 93)]
    assert progress.stages[-1].seconds_left == pytest.approx(5)
