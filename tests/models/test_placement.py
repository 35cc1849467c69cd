import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flagfall
from flagfall.engine.cluster.connect import open_client
from flagfall.engine.gpu.devices import has_gpu_driver
from flagfall.engine.gpu.on_gpus import assign_gpus
from flagfall.engine.worker_slots import WorkerSlot
from flagfall.events import Notice, PassStarted
from flagfall.models.clustering.kmeans import KMeansSettings
from flagfall.models.placement import Estimate
from tests.support.stand_in import cupy as stand_in_cupy
from tests.support.trips import make_trips

ROOT = Path(__file__).parents[2]
WITH_A_CARD = {
    "PYTHONPATH": ":".join([str(ROOT), *sys.path]),
    "DASK_DISTRIBUTED__WORKER__PRELOAD": '["tests.support.stand_in.preload"]',
}


@pytest.fixture
def few_trips():
    make_trips(300).to_parquet("trips.parquet")
    return "trips.parquet"


@pytest.fixture
def worth_a_gpu(monkeypatch):
    monkeypatch.setattr(KMeansSettings, "estimate", lambda *_: Estimate(cpu_seconds=100, gpu_seconds=1))


@pytest.mark.skipif(has_gpu_driver(), reason="there is a GPU")
def test_without_a_gpu_auto_is_silent_and_gpu_is_refused(refusal, few_trips, worth_a_gpu):
    run = flagfall.run("taxi", few_trips, report=False)
    assert run.result["device"] == "cpu"
    assert "device_note" not in run.result
    assert "no NVIDIA GPU was found" in refusal("run", "taxi", few_trips, "--device", "gpu")
    assert "no NVIDIA GPU was found" in refusal(
        "predict", run.path, few_trips, "--out", "p.csv", "--device", "gpu"
    )
    with pytest.raises(ValueError, match="needs a GPU"):
        flagfall.KMeans(1, device="gpu").fit([[1.0]])


def test_a_small_job_on_eight_cards_opens_none_and_says_why(stand_in_cards, few_trips, monkeypatch):
    driver = stand_in_cards(8)
    monkeypatch.setattr(
        "flagfall.engine.cluster.local.start_workers", lambda *_: pytest.fail("Workers were started.")
    )
    result = flagfall.run("taxi", few_trips, report=False).result
    assert result["device"] == "cpu"
    assert "did not use a GPU: it should take under a second on the CPU" in result["device_note"]
    pd.DataFrame({"x": np.arange(20.0), "y": np.arange(20.0) % 7}).to_csv("line.csv", index=False)
    events = []
    run = flagfall.fit("line.csv", target="y", model="linear", listener=events.append)
    note = "The model kind linear did not use a GPU: it runs only on a CPU."
    assert Notice(note) in events
    assert note in run.report.read_text()
    assert "did not use a GPU" in flagfall.KMeans(1).fit([[1.0]]).device_note_
    assert driver.starts == 0


def test_auto_takes_a_card_where_that_pays(stand_in_cards, few_trips, worth_a_gpu):
    stand_in_cards(1)
    assert flagfall.run("taxi", few_trips, report=False).result["device"] == "gpu (Stand-in 0)"
    assert flagfall.run("taxi", few_trips, report=False, device="cpu").result["device"] == "cpu"


def test_cupy_without_cublas_is_found_out_before_the_fit(
    stand_in_cards, few_trips, worth_a_gpu, refusal, monkeypatch
):
    def dot(*_):
        raise ImportError("libcublas.so.13: cannot open shared object file")

    stand_in_cards(1)
    monkeypatch.setattr(stand_in_cupy.ndarray, "dot", dot, raising=False)
    result = flagfall.run("taxi", few_trips, report=False).result
    assert result["device"] == "cpu"
    for message in (result["device_note"], refusal("run", "taxi", few_trips, "--device", "gpu")):
        assert "libcublas" in message
        assert "[cuda13]" in message


def test_a_card_that_gives_a_wrong_answer_is_not_used(stand_in_cards, few_trips, worth_a_gpu, monkeypatch):
    stand_in_cards(1)
    monkeypatch.setattr(stand_in_cupy.Module, "_launch", lambda *_: None)
    result = flagfall.run("taxi", few_trips, report=False).result
    assert result["device"] == "cpu"
    assert "wrong answer" in result["device_note"]


def test_make_gpu_times_the_jobs_after_a_failed_test_and_then_fails(tmp_path):
    python = tmp_path / "bin/python"
    python.parent.mkdir()
    python.write_text('#!/bin/sh\necho "ran $2"\n[ "$2" != pytest ]\n')
    python.chmod(0o755)
    command = ["make", "--silent", "--no-print-directory", "--old-file=.venv/.gpu", "gpu", f"GPU={tmp_path}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split("\n") == ["ran compileall", "ran pytest", "ran benchmarks", ""]
    assert done.returncode != 0


def test_each_card_of_a_host_gets_one_worker_slot():
    workers = [
        WorkerSlot("a", "one", 8, 800),
        WorkerSlot("b", "one", 8, 800),
        WorkerSlot("c", "two", 4),
        WorkerSlot("d", "two", 4),
    ]
    visible = {"a": ("", 3), "b": ("", 3), "c": ("0", 1), "d": ("1", 1)}
    assert assign_gpus(workers, visible) == [
        WorkerSlot("a", "one", 4, 400, gpu=0),
        WorkerSlot("b", "one", 8, 800, gpu=1),
        WorkerSlot("a", "one", 4, 400, gpu=2),
        WorkerSlot("c", "two", 4, gpu=0),
        WorkerSlot("d", "two", 4, gpu=0),
    ]


@pytest.mark.skipif(has_gpu_driver(), reason="every worker here has a GPU")
def test_gpu_tasks_stay_off_cpu_workers_and_outlive_a_gpu_worker(processes, few_trips, small_blocks):
    pytest.importorskip("numba_cuda")
    scheduler = processes.scheduler()
    processes.workers(scheduler, ["127.0.0.1"])
    with_cards = processes.workers(scheduler, ["127.0.0.2", "127.0.0.3"], **WITH_A_CARD)

    def kill_one(event):
        if isinstance(event, PassStarted) and event.stage == "label":
            processes.kill(with_cards[0])

    ours = flagfall.run(
        "taxi", few_trips, report=False, scheduler=scheduler.address, device="gpu", listener=kill_one
    )
    assert ours.result["device"] == "gpu (Stand-in 0, Stand-in 0)"
    expected = flagfall.run("taxi", few_trips, report=False, device="cpu")
    assert ours.result["model"]["sizes"] == expected.result["model"]["sizes"]

    def bytes_held():
        cupy = sys.modules.get("cupy")
        return cupy and cupy.cards[0].used + cupy.cards[0].pooled

    with open_client(scheduler.address) as client:
        assert set(client.run(bytes_held).values()) == {None, 0}
