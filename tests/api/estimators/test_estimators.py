import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
import sklearn.decomposition
import sklearn.preprocessing
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks

import flagfall
from flagfall.engine.cluster.connect import connect
from flagfall.engine.options import ClusterOptions
from flagfall.events import ignore


@parametrize_with_checks([flagfall.KMeans(), flagfall.KMeans(2), flagfall.StandardScaler(), flagfall.PCA()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=["numpy", "dask", "unknown chunks", "larger than memory", "cluster"])
def as_array(request, monkeypatch):
    def lazy(rows):
        array = da.from_array(rows, chunks=((700, 0, len(rows) - 700), 2))
        return (
            array
            if request.param == "dask"
            else array[da.ones(len(rows), dtype=bool, chunks=array.chunks[:1])]
        )

    if request.param == "larger than memory":
        monkeypatch.setattr("flagfall.engine.graphs.MEMORY_SHARE", 0)
    if request.param == "cluster":
        with connect(ClusterOptions(threads=2), ignore) as engine, engine.client.as_current():
            yield lazy
    else:
        yield np.asarray if request.param == "numpy" else lazy


@pytest.mark.parametrize("width", [3, 40])
def test_kmeans_matches_scikit_learn_far_from_the_origin(as_array, width):
    rows = make_blobs(3000, width, centers=5, cluster_std=2, random_state=0)[0] / 100 - 74
    weights = np.random.default_rng(0).random(3000)
    expected = sklearn.cluster.KMeans(5, init=rows[:5]).fit(rows, sample_weight=weights)
    model = flagfall.KMeans(5, init=rows[:5]).fit(as_array(rows), sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-6, rtol=0)
    assert (model.inertia_, model.n_iter_) == (pytest.approx(expected.inertia_, rel=1e-5), expected.n_iter_)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.predict(as_array(rows)), expected.labels_)
    np.testing.assert_allclose(
        np.asarray(model.transform(as_array(rows))), expected.transform(rows), atol=1e-5
    )
    assert flagfall.KMeans(5, random_state=0).fit(as_array(rows)).inertia_ <= -expected.score(rows) * 1.001


def test_the_scaler_matches_scikit_learn(as_array):
    rows = np.random.default_rng(0).normal(1e6, [1, 50, 0], size=(2000, 3))
    rows[::7, 0] = np.nan
    scaler = flagfall.StandardScaler().fit(as_array(rows))
    scaled = scaler.transform(as_array(rows))
    np.testing.assert_allclose(np.asarray(scaled), sklearn.preprocessing.scale(rows), atol=1e-7)
    np.testing.assert_allclose(np.asarray(scaler.inverse_transform(scaled)), rows)


def check_pca(rows, as_array, tolerance, **parameters):
    expected = sklearn.decomposition.PCA(svd_solver="full", **parameters).fit(rows)
    model = flagfall.PCA(**parameters)
    outputs = model.fit_transform(as_array(rows))
    assert model.get_feature_names_out().tolist() == expected.get_feature_names_out().tolist()
    attributes = ["components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"]
    for name in [*attributes, "mean_", "n_components_", "noise_variance_"]:
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), tolerance, tolerance)
    np.testing.assert_allclose(np.asarray(outputs), expected.transform(rows), 0, tolerance)
    restored = expected.inverse_transform(expected.transform(rows))
    np.testing.assert_allclose(np.asarray(model.inverse_transform(outputs)), restored, 0, tolerance)


def test_pca_matches_scikit_learn_far_from_the_origin(as_array):
    rows = make_blobs(2000, 8, centers=5, random_state=0)[0] + 1e7
    check_pca(rows, as_array, 1e-6, n_components=0.9, whiten=True)


@pytest.mark.parametrize(("size", "n_components"), [(300, None), (300, 2), (6, 3)])
def test_pca_keeps_the_components_asked_for(size, n_components):
    rows = make_blobs(size, 10, random_state=0)[0]
    check_pca(rows, np.asarray, 1e-9, n_components=n_components)


@pytest.mark.parametrize("n_components", [0, 1.0, 4, "mle"])
def test_pca_refuses_impossible_components(n_components):
    with pytest.raises(ValueError, match="n_components"):
        flagfall.PCA(n_components).fit(np.eye(3))


def test_a_dask_frame_is_scaled_and_clustered():
    rows, truth = make_blobs(900, centers=[[0, 0], [9, 900]], random_state=0)
    frame = dd.from_pandas(pd.DataFrame(rows, columns=["x", "y"]), npartitions=3)
    scaled = flagfall.StandardScaler().fit_transform(frame)
    assert list(scaled.columns) == ["x", "y"]
    assert len(set(zip(flagfall.KMeans(2).fit_predict(scaled).compute(), truth, strict=True))) == 2


def test_nan_in_a_late_chunk_is_refused(as_array):
    rows = np.random.default_rng(0).normal(size=(2000, 4))
    rows[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        flagfall.KMeans(3).fit(as_array(rows))


def test_small_arrays_start_no_cluster(monkeypatch):
    monkeypatch.delattr("distributed.Client.__init__")
    assert flagfall.KMeans(2).fit([[0.0], [1], [10], [11]]).inertia_ == pytest.approx(1)


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(("width", "k"), [(2, 3), (2, 40), (20, 10), (100, 5)])
def test_every_way_to_step_refuses_a_value_that_is_not_finite(width, k, given, bad):
    rows = np.random.default_rng(0).normal(size=(20_000, width))
    rows[12_345, 1] = bad
    with pytest.raises(ValueError, match="NaN, infinity"):
        flagfall.KMeans(k, init=rows[:k] if given else "k-means++").fit(rows)
