"""A transformer's run, through every command, against scikit-learn's PCA."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import flagfall
from tests.support.tables import make_table

FEATURES = ["a", "b", "amount"]
OUTPUTS = ["component_0", "component_1"]


@pytest.fixture
def table(small_blocks):
    table = make_table(1500)
    table.to_parquet("table.parquet", row_group_size=400)
    return table


def fit(**options):
    settings = {"model.components": 2, "data.keep": ["a > 40"]}
    return flagfall.fit("table.parquet", features=FEATURES, model="pca", set=settings, **options)


def test_outputs_and_metrics_agree_with_scikit_learn(table):
    run = fit(threads=1)
    is_kept = table.a > 40
    kept = table.loc[is_kept, FEATURES]
    scaled = (kept - kept.mean()) / kept.std()
    oracle = PCA(2).fit(scaled)
    model = run.result["model"]
    assert model["outputs"] == OUTPUTS
    np.testing.assert_allclose(model["explained_variance_ratio"], oracle.explained_variance_ratio_, rtol=1e-5)

    predicted = run.predict("table.parquet")
    assert predicted.component_0.notna().tolist() == is_kept.tolist()
    assert set(predicted.reason[~is_kept]) == {"a > 40"}
    exported = pd.read_parquet(run.export("rows.parquet").path)
    assert exported.source_row.tolist() == kept.index.tolist()
    for rows in (predicted[is_kept], exported, run.to_dask().compute()):
        np.testing.assert_allclose(rows[OUTPUTS], oracle.transform(scaled), atol=1e-4)

    new = make_table(400, seed=1).query("a > 40")[FEATURES]
    new_scaled = (new - kept.mean()) / kept.std()
    residuals = new_scaled - oracle.inverse_transform(oracle.transform(new_scaled))
    error = (residuals**2).sum(axis=1).mean()
    variance = new_scaled.var(ddof=0).sum()
    evaluation = run.evaluate(new)
    assert evaluation["metrics"] == pytest.approx(
        {"reconstruction_error": error, "explained_variance_ratio": 1 - error / variance}, rel=1e-4
    )
    assert evaluation["baseline"]["reconstruction_error"] == pytest.approx(variance, rel=1e-4)
    assert "component_1" in run.report.read_text()


def test_the_result_is_the_same_on_worker_processes(table):
    assert fit(workers=2, report=False).result["model"] == fit(threads=1, report=False).result["model"]
