"""`status` and `logs` with no cluster."""

import time
from pathlib import Path

import flagfall
from flagfall.engine.monitoring.history import History
from flagfall.engine.monitoring.job_status import JobStatus, LogLine


def test_the_history_answers_when_no_cluster_does(cli, refusal):
    assert "flagfall cluster up" in refusal("status")
    history = History(Path("persistent/history"))
    at_work = JobStatus.new("../a/b", "trips", "run").changed(state="running")
    silent = JobStatus.new("taxi", "trips", "run").changed(state="running", updated=time.time() - 61)
    history.save(at_work, [])
    history.save(silent, [LogLine.now("one\x1b[2Jline")])

    assert {job["id"]: job["state"] for job in flagfall.status()} == {
        at_work.id: "running",
        silent.id: "lost",
    }
    assert len(list(history.folder.iterdir())) == 2
    first, last = cli("logs", silent.id, "--follow").splitlines()
    assert first.endswith("one [2Jline") and "ended as lost" in last
    assert f"Did you mean {silent.id!r}" in refusal("logs", silent.id[:-1])
    assert "Cannot read the scheduler file" in refusal("status", "--scheduler-file", "mistyped.json")
    assert "flagfall cluster up" in refusal("cluster", "down")

    (history.folder / "cut.json").write_text("{")
    assert "cut.json" in refusal("status")


def test_a_history_that_cannot_be_written_is_reported_once():
    Path("file").touch()
    notices = []
    history = History(Path("file/history"), notices.append)
    for _ in range(2):
        history.save(JobStatus.new("taxi", "trips", "run"), [])
    [notice] = notices
    assert "file/history" in notice.text and "FLAGFALL_CLUSTER" in notice.text
