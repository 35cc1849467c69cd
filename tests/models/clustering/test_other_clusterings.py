import kmedoids
import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances, silhouette_score

import flagfall
from tests.support.tables import make_table
from tests.support.trips import FEATURES, plausible

SETTINGS = {"kmedoids": {"k": 6}, "hierarchical": {"k": 6}, "dbscan": {"eps": 0.15, "min_samples": 10}}


def direct(kind, rows):
    if kind == "kmedoids":
        return kmedoids.fasterpam(pairwise_distances(rows.astype("f4")), 6, random_state=0, n_cpu=1).labels
    if kind == "hierarchical":
        return hierarchy.fcluster(hierarchy.ward(rows), 6, "maxclust")
    return DBSCAN(0.15, min_samples=10).fit_predict(rows)


def blobs(size, centers):
    rows, truth = make_blobs(size, centers=centers, cluster_std=0.5, random_state=0)
    pd.DataFrame(rows, columns=["x", "y"]).to_parquet("blobs.parquet", row_group_size=1000)
    return rows, truth


@pytest.mark.parametrize("kind", SETTINGS)
def test_real_pickups_agree_with_the_library(data, kind):
    trips = pd.read_parquet(data / "taxi/yellow_2015_2016h1/yellow_2016-01_random10k.parquet").head(4000)
    trips.to_parquet("trips.parquet")
    run = flagfall.run("taxi-spatial", "trips.parquet", set={"model": {"kind": kind, **SETTINGS[kind]}})
    kept = plausible(trips)[FEATURES[:2]]
    expected = direct(kind, ((kept - kept.mean()) / kept.std()).to_numpy())
    assert adjusted_rand_score(expected, run.to_dask().prediction.compute()) == pytest.approx(1, abs=1e-3)
    assert run.result["model"]["exact"]
    assert ("Dendrogram" in run.report.read_text()) == (kind == "hierarchical")


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_a_summary_stands_in_for_many_rows_and_says_so(kind, monkeypatch):
    monkeypatch.setattr("flagfall.models.clustering.summaries.COPIES", 1500)
    rows, truth = blobs(30_000, [[0, 0], [9, 0], [0, 9], [9, 9], [20, 4], [4, 20]])
    run = flagfall.run({"model": {"kind": kind, **SETTINGS[kind]}}, "blobs.parquet", report=False)
    model = run.result["model"]
    assert adjusted_rand_score(truth, run.to_dask().prediction.compute()) > 0.999
    assert not model["exact"]
    assert "weighted summary" in run.result["notes"][0]
    assert sum(model["sizes"]) + model.get("noise", 0) == 30_000
    assert kind != "kmedoids" or pairwise_distances(model["centers"], rows).min(1).max() < 1e-4


def test_dbscan_leaves_noise_out_of_the_clusters(small_blocks):
    rows, _ = blobs(3000, [[0, 0], [5, 5]])
    job = {"data": {"scale": "none"}, "model": {"kind": "dbscan", **SETTINGS["dbscan"]}}
    run, expected = flagfall.run(job, "blobs.parquet"), direct("dbscan", rows)
    labels = run.to_dask().prediction.compute().to_numpy()
    assert (adjusted_rand_score(expected, labels), run.result["model"]["noise"]) == (1, sum(expected == -1))
    np.testing.assert_allclose(run.result["model"]["centers"][0], rows[labels == 0].mean(0), atol=1e-5)


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_k_is_chosen_from_candidates_that_share_passes():
    rows, _ = blobs(2000, [[0, 0], [9, 0], [0, 9], [9, 9]])
    events = []
    run = flagfall.run({"model": {"k": [2, 3, 4, 5, 6, 7, 8]}}, "blobs.parquet", listener=events.append)
    model, scaled = run.result["model"], (rows - rows.mean(0)) / rows.std(0, ddof=1)
    assert model["k"] == 4
    assert model["candidates"][2]["silhouette"] == pytest.approx(
        silhouette_score(scaled, run.to_dask().prediction.compute()), abs=1e-4
    )
    assert model["candidates"][2]["inertia"] == pytest.approx(model["inertia"])
    assert [getattr(event, "detail", "") for event in events].count("step 1") == 1
    assert all(title in run.report.read_text() for title in ("Elbow", "Silhouette"))


def test_compare_crosses_the_rows_that_both_runs_read(cli, trips, small_blocks):
    runs = [flagfall.run(job, trips, out=job, report=False) for job in ("taxi", "taxi-tips")]
    one, other = (run.to_dask().compute().set_index("source_row").prediction for run in runs)
    both = pd.concat([one, other], axis=1, join="inner", keys=["a", "b"])
    crossed = flagfall.compare(*runs).tables[1]
    assert [[int(cell) for cell in row[1:7]] for row in crossed.rows[:6]] == pd.crosstab(
        both.a, both.b
    ).values.tolist()
    assert f"{adjusted_rand_score(both.a, both.b):.3f}" in crossed.footnote
    assert "taxi-tips" in cli("compare", "taxi", "taxi-tips", "--out", "page.html")
    assert (runs[0].path.parent / "page.html").read_text().count('class="map"') == 2


def test_kmeans_on_many_categories_takes_the_steps_of_filled_indicators(small_blocks):
    table = make_table(3000).assign(
        shop=[f"s{each}" for each in np.random.default_rng(0).zipf(1.5, 3000) % 90]
    )
    table.loc[::7, ["b", "shop"]] = None
    run = flagfall.fit(table, features=["a", "b", "colour", "shop"], set={"model.tol": 0}, report=False)
    model, rows = run.result["model"], run.schema.to_dask_array(table).compute().astype(float)
    expected = KMeans(6, init=np.array(model["scaled_centers"]), n_init=1).fit(rows)
    assert (model["method"], model["inertia"]) == ("codes", pytest.approx(expected.inertia_, rel=1e-5))
    np.testing.assert_allclose(model["scaled_centers"], expected.cluster_centers_, atol=1e-4)
    assert model["inertia"] < 1.01 * KMeans(6, n_init=10, random_state=0).fit(rows).inertia_
    assert flagfall.open_run(run.path).predict(table).prediction.tolist() == expected.labels_.tolist()
