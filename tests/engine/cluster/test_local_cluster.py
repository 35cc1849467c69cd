import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from distributed import Client, LocalCluster

import flagfall
from flagfall.engine.cluster.connect import connect, open_client
from flagfall.engine.options import ClusterOptions
from flagfall.engine.tokens import dashboard_address
from flagfall.events import ignore


def test_one_two_and_six_workers_give_the_same_result(trips, small_blocks):
    runs = [flagfall.run("taxi", trips, workers=count, report=False) for count in (None, 1, 2, 6)]
    for other in runs[1:]:
        assert [other.result[key] for key in ("rows", "features", "model")] == [
            runs[0].result[key] for key in ("rows", "features", "model")
        ]
        assert other.to_dask().compute().equals(runs[0].to_dask().compute())


def test_short_passes_that_skip_the_scheduler_give_the_same_result(trips, small_blocks, monkeypatch):
    sent = flagfall.run("taxi", trips).result["model"]
    monkeypatch.setattr("flagfall.engine.cluster.dask_engine.ROUND_TRIP_SECONDS", 1)
    assert flagfall.run("taxi", trips).result["model"] == sent


def test_an_existing_cluster_is_used_and_its_tasks_are_named_by_stage(cli, trips):
    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, **options) as cluster:
        cli("run", "taxi", trips, "--scheduler", cluster.scheduler_address)
        assert {"ingest", "fit", "label", "report"} <= set(cluster.scheduler.task_prefixes)
        before = cluster.scheduler.n_tasks
        with Client(cluster) as client:
            flagfall.run("taxi", trips, report=False)
            assert client.status == "running"
        assert cluster.scheduler.n_tasks > before


@pytest.mark.parametrize("workers", [None, 1])
def test_a_local_cluster_is_private(workers):
    with connect(ClusterOptions(workers=workers), ignore) as engine:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [
            each for process in processes for each in process.net_connections() if each.status == "LISTEN"
        ]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        address = engine.client.scheduler.address
        assert address.startswith("tls://" if workers else "inproc://127.0.0.1")
        if workers:
            with pytest.raises(OSError, match=r"Timed out|closed"):
                open_client(address.replace("tls", "tcp"), seconds=0.5)
        assert (
            b"bokeh" in build_opener(ProxyHandler({})).open(dashboard_address(engine.client)).read().lower()
        )


def test_a_refused_client_leaves_no_thread_for_the_collector_to_stop():
    before = set(threading.enumerate())
    with pytest.raises(TypeError, match="TLS expects"):
        open_client("tls://127.0.0.1:9")
    assert "IO loop" not in [thread.name for thread in set(threading.enumerate()) - before]


@pytest.mark.parametrize("sign", [".work/parts-*/0.stats", ".work/run-*/data.zarr/zarr.json"])
def test_a_killed_run_resumes(sign):
    command = [sys.executable, "-m", "flagfall", "run", "taxi", "--out", "run", "--set", "model.restarts=300"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not any(Path("run").glob(sign)) and not any(
            Path("run").glob(".work/run-*/data.zarr/zarr.json")
        ):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGKILL)
    with pytest.raises(flagfall.UserError, match="not finished"):
        flagfall.open_run("run")
    resumed, undisturbed = (
        flagfall.run("taxi", set={"model.restarts": 300}, out=out, report=False) for out in ("run", "b")
    )
    assert resumed.result["model"] == undisturbed.result["model"]
    assert "zarr" not in sign or "ingest" in resumed.result["reused"]


def test_a_cached_run_imports_nothing_slow_that_it_does_not_need(trips):
    script = f"import sys, flagfall; flagfall.run('taxi', {str(trips)!r}, report=False); print(*sys.modules)"
    for _ in range(2):
        modules = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
    assert not {"pandas", "scipy.linalg", "sklearn", "torch", "bokeh.server", "zarr"} & set(modules)


def test_prepare_and_describe_do_not_import_the_compiler():
    Path("table.csv").write_text("a,b\n1,2\n3,4\n")
    script = (
        "import sys, flagfall; flagfall.describe('table.csv'); flagfall.prepare('table.csv', out='out.parquet'); "
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
