"""Ranks that are lost, interrupted, too large or side by side."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

import flagfall
from flagfall.engine.cluster.connect import connect
from flagfall.engine.options import ClusterOptions
from flagfall.events import ignore
from tests.support.processes import wait_until
from tests.support.tables import make_table

MODELS = {
    "network": {"model.ranks": 2, "model.epochs": 5, "model.batch_size": 32, "model.dropout": 0.1},
    "xgboost": {"model.rounds": 2000, "model.max_depth": 4},
}


def ranks_under(process):
    ranks = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            if "flagfall.engine.gang.rank" in child.cmdline():
                ranks.append(child)
    return ranks


def fit(kind, out, **options):
    settings = MODELS[kind] | {"model.checkpoint_seconds": 0.05} | options.pop("set", {})
    return flagfall.fit(
        "table.parquet",
        target="grade",
        features=["a", "b", "colour"],
        model=kind,
        set=settings,
        out=out,
        report=False,
        **options,
    )


@pytest.fixture(autouse=True)
def table(own_folder):
    make_table(3000).to_parquet("table.parquet", row_group_size=500)


@pytest.mark.parametrize(
    ("kind", "victim"),
    [("network", "worker"), ("network", "rank"), ("xgboost", "worker"), ("xgboost", "frozen worker")],
)
def test_a_loss_in_mid_training_ends_in_the_undisturbed_model(kind, victim, monkeypatch):
    events = []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(fit, kind, "run", workers=2, listener=events.append)
        wait_until(lambda: running.done() or any(Path("run").glob(".work/checkpoints-*/[!.]*")))
        ranks = ranks_under(psutil.Process())
        assert {each.laddr.ip for rank in ranks for each in rank.net_connections()} <= {
            "127.0.0.1",
            "::ffff:127.0.0.1",
        }
        process = ranks[-1] if victim == "rank" else ranks[-1].parent()
        if victim == "frozen worker":
            monkeypatch.setattr("flagfall.engine.membership.SILENT_SECONDS", 2)
            process.suspend()
            wait_until(lambda: any("last checkpoint" in getattr(event, "text", "") for event in events))
        process.kill()
        disturbed = running.result()
    assert any("last checkpoint" in getattr(event, "text", "") for event in events)
    assert kind != "network" or disturbed.result["model"]["resumed_at_step"] > 0
    pd.testing.assert_frame_equal(
        disturbed.predict("table.parquet"), fit(kind, "calm").predict("table.parquet"), atol=1e-4
    )
    assert not ranks_under(psutil.Process())


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_command_leaves_no_process(sent, ranks):
    arguments = (
        f"fit table.parquet --target grade --model network --set model.ranks={ranks} "
        "--set model.epochs=9999 --set model.checkpoint_seconds=0 --out run"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "flagfall", *arguments.split()],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        wait_until(lambda: any(Path("run").glob(".work/checkpoints-*")))
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, sent)
        assert "Traceback" not in process.stderr.read()
    assert len(children) >= 2 if ranks > 1 else not children
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(children, 5)[1])


def test_two_jobs_share_a_one_thread_cluster():
    with connect(ClusterOptions(workers=1, threads=1), ignore) as engine, ThreadPoolExecutor() as pool:

        def job(out):
            with engine.client.as_current():
                return fit("network", out, set={"model.epochs": 2}).result["metrics"]

        first, second = pool.map(job, ["one", "two"])
    assert first == second


def test_a_rank_is_held_to_its_workers_memory_limit():
    with pytest.raises(flagfall.UserError, match="Raise --memory-limit"):
        fit("network", "run", workers=1, memory_limit="500MB", set={"model.ranks": 3})


def test_xgboost_in_external_memory_with_early_stopping(small_blocks):
    inside, outside = (
        fit("xgboost", str(external), set={"model.patience": 5, "model.external_memory": external}).result
        for external in (False, True)
    )
    assert outside["model"]["external_memory"]
    assert outside["model"]["rounds"] == outside["model"]["history"]["round"][-1] - 5 < 500
    assert outside["metrics"]["test"]["accuracy"] == pytest.approx(
        inside["metrics"]["test"]["accuracy"], abs=0.02
    )


def test_xgboost_ranks_agree_with_one_rank_in_a_network_namespace():
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces cannot be made here")
    make_table(600_000).to_parquet("table.parquet")  # three blocks, for four ranks
    arguments = (
        "fit table.parquet --target grade --features a,b,colour --model xgboost --set "
        "model.rounds=8 --set model.ranks=4 --workers 2 --out many"
    )
    subprocess.run([*isolated, sys.executable, "-m", "flagfall", *arguments.split()], check=True)
    many = flagfall.open_run("many").result
    one = fit("xgboost", "one", set={"model.rounds": 8, "model.max_depth": 6}).result
    assert (many["model"]["ranks"], one["model"]["ranks"]) == (3, 1)
    assert many["metrics"]["test"] == pytest.approx(one["metrics"]["test"], abs=0.005)


@pytest.mark.parametrize("external", [False, True])
def test_xgboost_bins_from_a_sample_keep_what_is_rare(external, monkeypatch):
    monkeypatch.setattr("flagfall.models.boosting.training.BIN_ROWS", 100)
    table = make_table(3000)
    table.loc[:9, "colour"], table["a"] = "rare", table.index.isin(range(10, 20)) * 1.0
    table["amount"] = 100.0 * (table.colour == "rare") - 100 * table.a + table.b
    settings = {"data.test_fraction": 0, "model.external_memory": external}
    run = flagfall.fit(table, target="amount", features=["a", "b", "colour"], model="xgboost", set=settings)
    assert run.result["metrics"]["train"]["rmse"] < 0.1
    assert any("bins" in note for note in run.result["notes"])
