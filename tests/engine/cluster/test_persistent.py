import getpass
import json
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from distributed import Client, Security

import flagfall
from flagfall.engine.cluster.connect import open_client, persistent_client
from flagfall.engine.monitoring.cluster_jobs import ClusterJobs
from flagfall.engine.monitoring.job_status import JobStatus
from flagfall.engine.options import ClusterOptions
from tests.support.processes import FLAGFALL, wait_until
from tests.support.trips import make_trips

SLOW = [
    "--set",
    "model.k=40",
    "--set",
    "model.tol=0",
    "--set",
    "model.max_iter=100000",
    "--set",
    "model.restarts=1",
]
ENDLESS = ["taxi-duration", "--set", "model.epochs=10000"]


@pytest.fixture
def cluster_up(processes):
    return start_cluster(processes)


def start_cluster(processes, workers=2):
    up = processes.start(*FLAGFALL, "cluster", "up", "--workers", workers, "--dashboard", 0)
    wait_until(lambda: "Ctrl-C" in up.log())
    return up


def submit(*arguments):
    """As its own process, which has gone by the time this returns."""
    return subprocess.run(
        [*FLAGFALL, "submit", *map(str, arguments)], capture_output=True, text=True, check=True
    ).stdout.strip()


def test_submitted_jobs_finish_fail_and_are_cancelled(processes, cluster_up, cli, refusal, trips):
    good, bad = submit("taxi", trips, "--out", "good"), submit("taxi", trips, "--set", "model.k=9999")
    assert "finished" in cli("status", good, "--follow")
    assert flagfall.open_run("good").result["model"] == flagfall.run("taxi", trips).result["model"]
    assert "k is 9,999" in refusal("status", bad, "--follow")
    endless = submit(*ENDLESS)
    wait_until(lambda: flagfall.status(endless)[0]["curve"])
    assert "rows/s" in cli("status")
    assert "cancelled" in cli("cancel", endless)
    assert [each["state"] for each in json.loads(cli("status", "--json"))] == [
        "cancelled",
        "failed",
        "finished",
    ]
    wait_until(
        lambda: (
            not any(
                "flagfall.engine.gang.rank" in each.info["cmdline"]
                for each in psutil.process_iter(["cmdline", "ppid"])
                if each.info["ppid"] in [child.pid for child in psutil.Process(cluster_up.pid).children()]
            )
        )
    )
    assert "knows no job" in refusal("cancel", "other")

    # Each log has the stages and the ending, and `cluster down` spares a running job unless it is forced.
    log = cli("logs", good)
    stages = [line.split()[2] for line in log.splitlines() if line.endswith(" started")]
    assert stages[-4:] == ["ingest", "fit", "label", "report"]
    assert "ended as finished" in log and "token" not in log
    assert "k is 9,999" in cli("logs", bad)
    endless = flagfall.submit("taxi-duration", set={"model.epochs": 100_000})["id"]
    assert f"{endless} ({getpass.getuser()})" in refusal("cluster", "down")
    logged_before = cluster_up.log()
    assert f"Job {endless} ended as cancelled" in cli("cluster", "down", "--force")
    assert cluster_up.wait(30) == 0
    assert "Traceback" not in cluster_up.log().removeprefix(logged_before)
    assert not Path("persistent/scheduler.json").exists()

    # The history outlives the cluster, and the next one has it for clients that do not see the folder.
    assert cli("logs", good) == log
    [job] = flagfall.status(good)
    assert (job["owner"], job["input"]) == (getpass.getuser(), str(trips))
    assert job["result"]["inertia"] == flagfall.open_run("good").result["model"]["inertia"]
    next_cluster = start_cluster(processes, workers=1)
    shutil.rmtree("persistent/history")
    assert cli("logs", good) == log
    next_cluster.send_signal(signal.SIGINT)
    assert next_cluster.wait(30) == 0


def test_a_persistent_cluster_is_on_loopback_and_needs_its_certificate(cluster_up, refusal, monkeypatch):
    family = [psutil.Process(cluster_up.pid), *psutil.Process(cluster_up.pid).children(recursive=True)]
    assert {
        each.laddr.ip for process in family for each in process.net_connections() if each.status == "LISTEN"
    } == {"127.0.0.1"}
    assert Path("persistent/cluster.pem").stat().st_mode & 0o077 == 0
    address = json.loads(Path("persistent/scheduler.json").read_text())["address"]
    for security in (
        Security(tls_ca_file="persistent/cluster.pem", tls_client_cert=None),
        Security.temporary(),
    ):
        with pytest.raises((OSError, TypeError)):
            open_client(address, security, seconds=1)
    assert "--scheduler-file" in refusal("run", "taxi", "--scheduler", address)


def test_a_submitted_job_survives_the_worker_that_drives_it(processes):
    scheduler = processes.scheduler()
    workers = processes.workers(scheduler)
    job = submit("taxi", *SLOW, "--out", "run", "--scheduler-file", scheduler.file)
    wait_until(lambda: any(Path("run").glob(".work/run-*/data.zarr")))
    lock = str(Path("run/.lock").absolute())
    processes.kill(
        next(
            each for each in workers if lock in [file.path for file in psutil.Process(each.pid).open_files()]
        )
    )
    assert flagfall.status(job, follow=True, scheduler=scheduler.address)[0]["state"] == "finished"
    assert (
        sum(flagfall.open_run("run").result["model"]["sizes"])
        == flagfall.open_run("run").result["rows"]["kept"]
    )


def test_a_worker_that_joins_is_used_and_stages_are_spans(processes):
    scheduler = processes.scheduler()
    processes.workers(scheduler, ["127.0.0.1"])
    make_trips(2_200_000).to_parquet("trips.parquet")
    job = submit("taxi", "trips.parquet", *SLOW, "--scheduler", scheduler.address)
    processes.workers(scheduler, ["127.0.0.1"])
    with Client(scheduler.address) as client:
        wait_until(lambda: all(client.run(lambda dask_worker: dask_worker.state.executed_count > 2).values()))
        spans = client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.extensions["spans"].spans_search_by_name)
        )
    assert {("flagfall", "taxi", "ingest"), ("flagfall", "taxi", "fit")} <= set(spans)
    flagfall.cancel(job, scheduler=scheduler.address)


def test_a_worker_that_cannot_do_the_job_is_named(processes, refusal, trips):
    scheduler = processes.scheduler()
    processes.workers(scheduler, ["127.0.0.1"])
    on_cluster = ["--scheduler", scheduler.address]
    with Client(scheduler.address, set_as_default=False) as client:
        [worker] = client.nthreads()
        client.run(exec, "import flagfall, sys; flagfall.__version__ = '0.0'; sys.modules['xgboost'] = None")
        assert f"Worker {worker} has Flagfall 0.0. Install" in refusal("run", "taxi", *on_cluster)
        client.run(exec, f"import flagfall; flagfall.__version__ = {flagfall.__version__!r}")
        assert f"Worker {worker} does not have xgboost" in refusal("submit", "taxi-fare", *on_cluster)


def test_a_worker_on_another_disk_is_named(processes, refusal, trips, tmp_path):
    (tmp_path / "private").mkdir()
    hiding = [
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        'mount -t tmpfs none private && exec "$@"',
        "sh",
    ]
    if subprocess.run([*hiding, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces cannot be made here")
    scheduler = processes.scheduler()
    processes.workers(scheduler, ["127.0.0.1"], [hiding])
    assert "cannot see the output folder" in refusal(
        "run", "taxi", trips, "--out", "private/run", "--scheduler", scheduler.address
    )
    assert "cannot see the input" in refusal(
        "describe", shutil.copy(trips, "private"), "--scheduler", scheduler.address
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_dashboard_page_is_linked_and_moves(processes):
    from playwright.sync_api import sync_playwright

    scheduler = processes.scheduler()
    processes.workers(scheduler, ["127.0.0.1"])
    submit(*ENDLESS, "--scheduler", scheduler.address, "--out", "<img src=x>")
    with (
        persistent_client(ClusterOptions(scheduler=scheduler.address)) as client,
        sync_playwright() as playwright,
    ):
        wait_until(lambda: flagfall.status(scheduler=scheduler.address)[0]["curve"])
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic"]
        ).new_page()
        page.goto(client.dashboard_link)
        page.click("text=Flagfall")
        before = page.inner_text(".figures"), page.get_attribute(".chart path", "d")
        wait_until(
            lambda: (
                page.inner_text(".figures") != before[0]
                and page.get_attribute(".chart path", "d") != before[1]
            ),
            30,
        )
        assert all(words in page.inner_text("#jobs") for words in ("rows/s", "left", "Loss", "<img src=x>"))

        # A selection outlasts refreshes, and a new job's arrival.
        page.click("dd >> nth=3", click_count=3)
        selected = page.evaluate("getSelection().toString()")
        assert "<img src=x>" in selected
        newer = JobStatus.new("newer", "trips", "run")
        ClusterJobs(client).post(newer)
        page.wait_for_selector(f"article:first-child#job-{newer.id}")
        assert page.evaluate("getSelection().toString()") == selected

        processes.kill(scheduler)
        page.wait_for_selector("#offline", state="visible")
        assert page.locator(".state").all_inner_texts() == ["unknown", "unknown"]
        assert "rows/s" not in page.inner_text("#jobs")
