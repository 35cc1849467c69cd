import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import flagfall
from flagfall.engine.cluster.local import local_cluster
from flagfall.engine.gpu import gpu_memory
from flagfall.engine.options import ClusterOptions
from tests.support import oracle
from tests.support.processes import wait_until
from tests.support.stand_in import cupy as stand_in_cupy
from tests.support.trips import make_trips


def blobs(size, width, k=3, seed=0):
    rng = np.random.default_rng(seed)
    return (8 * rng.normal(size=(k, width))[np.arange(size) % k] + rng.normal(size=(size, width))).astype(
        "f4"
    )


def table(rows):
    return pd.DataFrame(rows, columns=[f"x{column}" for column in range(rows.shape[1])])


def fit(frame, device, **settings):
    frame.to_parquet("table.parquet")
    job = {"data": {"input": "table.parquet"}, "model": {"kind": "kmeans", "k": 3}}
    return flagfall.run(job, set=settings, device=device, report=False)


def labels_of(run):
    return run.to_dask().compute().prediction.tolist()


def assert_same_clusters(ours, expected):
    assert ours.result["device"].startswith("gpu (")
    assert expected.result["device"] == "cpu"
    found, wanted = ours.result["model"], expected.result["model"]
    assert (found["method"], found["iterations"], found["sizes"]) == (
        "gpu",
        wanted["iterations"],
        wanted["sizes"],
    )
    np.testing.assert_allclose(found["scaled_centers"], wanted["scaled_centers"], atol=1e-5)
    np.testing.assert_allclose(found["inertia"], wanted["inertia"], rtol=1e-4)
    assert labels_of(ours) == labels_of(expected)


def test_the_taxi_job_gives_the_cpu_result(on_card, small_blocks, cli):
    make_trips(20_000 if on_card else 600).to_parquet("trips.parquet")
    assert "on gpu (" in cli("run", "taxi", "trips.parquet", "--out", "gpu", "--device", "gpu")
    assert_same_clusters(flagfall.open_run("gpu"), flagfall.run("taxi", "trips.parquet", device="cpu"))


def test_categories_and_missing_values_give_the_cpu_result(on_card):
    frame = table(blobs(9000 if on_card else 45, 14))
    frame["colour"] = np.array(["red", "green", "blue"])[np.arange(len(frame)) % 3]
    frame.loc[::7, "x0"] = np.nan
    assert_same_clusters(fit(frame, "gpu"), fit(frame, "cpu"))


def test_blocks_that_do_not_fit_are_streamed(on_card, small_blocks, monkeypatch):
    from flagfall.models.clustering import gpu_blocks

    monkeypatch.setattr(gpu_blocks, "_spare_room", lambda: 300 * 20)
    monkeypatch.setattr(gpu_blocks, "STREAMED_BYTES", 520 * 20)
    frame = table(blobs(1000, 2))
    assert_same_clusters(fit(frame, "gpu"), fit(frame, "cpu"))


def test_several_cards_share_the_blocks_and_give_their_memory_back(stand_in_cards, small_blocks):
    stand_in_cards(3)
    frame = table(blobs(1500, 2))
    frame.loc[[*range(256), *range(512, 768)], "x0"] = 1e3  # whole chunks without a kept row
    keep = {"data.keep": ["x0 < 100"]}
    ours = fit(frame, "gpu", **keep)
    assert ours.result["device"] == "gpu (Stand-in 0, Stand-in 1, Stand-in 2)"
    assert_same_clusters(ours, fit(frame, "cpu", **keep))
    assert [(card.launches >= 2, card.used, card.pooled) for card in stand_in_cupy.cards] == [
        (True, 0, 0)
    ] * 3


def test_only_the_cards_that_got_rows_are_named(stand_in_cards):
    stand_in_cards(8)
    assert fit(table(blobs(90, 2)), "gpu").result["device"] == "gpu (Stand-in 0)"


def test_rows_are_sent_once_and_a_step_is_one_launch_for_all_blocks(stand_in_cards, small_blocks):
    stand_in_cards(1)
    rows = np.random.default_rng(0).random((1024, 2), np.float32)
    settings = {"model.init": rows[:3].tolist(), "model.max_iter": 5, "model.tol": 0}
    assert fit(table(rows), "gpu", **settings).result["model"]["iterations"] == 5
    [card] = stand_in_cupy.cards
    assert card.launches == 2 + 5 + 1  # the probes, the steps and the labels
    assert rows.nbytes <= card.bytes_received < 1.1 * rows.nbytes


def test_what_a_killed_job_kept_lapses(stand_in_cards, monkeypatch):
    stand_in_cards(1)
    monkeypatch.setattr(gpu_memory, "IDLE_SECONDS", 0.04)
    [card] = stand_in_cupy.cards
    with gpu_memory.using_gpu("killed", 0):
        gpu_memory.keep("rows", lambda: stand_in_cupy.zeros(100))
        time.sleep(0.1)
        assert card.used == 800
    wait_until(lambda: card.used == card.pooled == 0)


@pytest.mark.parametrize("width", [2, 18])
def test_the_estimator_matches_the_oracle_and_reseeds_an_empty_cluster(on_card, width):
    rows = blobs(3000 if on_card else 30, width)
    fitted = flagfall.KMeans(3, init=rows[:3], device="gpu").fit(rows)
    centers, labels, inertia, steps = oracle.lloyd(rows, rows[:3])
    assert fitted.device_.startswith("gpu (")
    assert (fitted.n_iter_, fitted.labels_.tolist()) == (steps, labels.tolist())
    np.testing.assert_allclose(fitted.cluster_centers_, centers, atol=1e-4)
    np.testing.assert_allclose(fitted.inertia_, inertia, rtol=1e-4)

    start = np.vstack([rows[:2], np.full(width, 1e3)])
    weights = np.arange(len(rows)) % 4
    ours, expected = (
        flagfall.KMeans(3, init=start, device=device).fit(rows, sample_weight=weights)
        for device in ("gpu", "cpu")
    )
    np.testing.assert_allclose(ours.cluster_centers_, expected.cluster_centers_, atol=1e-4)


@pytest.mark.parametrize("width", [2, 18])
def test_the_estimator_refuses_nan(on_card, width):
    rows = blobs(12, width)
    rows[5, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        flagfall.KMeans(3, init=rows[:3], device="gpu").fit(rows)


def test_long_restarts_run_on_the_card(on_card, monkeypatch):
    monkeypatch.setattr("flagfall.models.clustering.seeding.LONG_RESTART_SECONDS", 0)
    rows = blobs(30_000, 40, k=20) if on_card else blobs(90, 2)
    k = 20 if on_card else 3
    ours, expected = (
        flagfall.KMeans(k, n_init=2, random_state=0, device=device).fit(rows) for device in ("gpu", "cpu")
    )
    np.testing.assert_allclose(ours.inertia_, expected.inertia_, rtol=1e-4)


def test_a_dask_array_on_a_cluster_goes_to_the_workers_card(on_card):
    rows = blobs(300, 2)
    with local_cluster(ClusterOptions(threads=1)) as cluster, Client(cluster):
        fitted = flagfall.KMeans(3, init=rows[:3], device="gpu").fit(da.from_array(rows, chunks=(100, 2)))
    assert fitted.device_.startswith("gpu (")
    np.testing.assert_allclose(fitted.cluster_centers_, oracle.lloyd(rows, rows[:3])[0], atol=1e-4)


@pytest.mark.parametrize("width", [2, 18])
def test_predict_and_evaluate_use_the_card(on_card, width):
    run = fit(table(blobs(5000 if on_card else 30, width)), "cpu")
    events = []
    predicted = run.predict("table.parquet", device="gpu", listener=events.append)
    assert any("Predicting on gpu (" in getattr(event, "text", "") for event in events)
    assert predicted.prediction.tolist() == labels_of(run)
    inertia = run.evaluate("table.parquet", device="gpu")["metrics"]["inertia"]
    np.testing.assert_allclose(inertia, run.result["model"]["inertia"], rtol=1e-4)
    assert on_card or stand_in_cupy.cards[0].launches == 6  # two probes and a block for each


@pytest.mark.card
def test_worker_processes_give_the_cpu_result_and_keep_no_rows_on_the_card(tmp_path):
    def held():
        import cupy

        return cupy.get_default_memory_pool().total_bytes()

    frame = table(blobs(300_000, 20))
    expected = fit(frame, "cpu")
    with local_cluster(ClusterOptions(workers=2)) as cluster, Client(cluster) as client:
        assert_same_clusters(fit(frame, "gpu"), expected)
        assert set(client.run(held).values()) == {0}
        rows = da.from_array(frame.to_numpy(), chunks=(50_000, 20))
        fitted = flagfall.KMeans(3, random_state=0, device="gpu").fit(rows)
        assert np.bincount(fitted.labels_.compute()).tolist() == [100_000] * 3
