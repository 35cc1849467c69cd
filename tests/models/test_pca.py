"""The `pca` kind against scikit-learn, on rows as a job stores them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import flagfall
from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.engine.passes import Threads
from flagfall.inputs.config import DataSettings
from flagfall.models.pca import PcaSettings, principal_components
from tests.support.tables import make_table


def correlated(size, width):
    rng = np.random.default_rng(0)
    return rng.normal(size=(size, width)) @ rng.normal(size=(width, width))


def problem_of(table, scale="standard"):
    """A quick k-means job stores the rows."""
    settings = {"model.k": 2, "model.max_iter": 1, "model.restarts": 1}
    run = flagfall.fit(table, features=list(table), model="kmeans", set=settings, report=False)
    rows = Subset.whole(Dataset(run.path / "data.zarr"))
    return Problem.of(rows, DataSettings(scale=scale), PcaSettings(), 0, Threads(1))


def predict(model, problem):
    return np.vstack([model.predict(block.load()) for block in problem.matrix.blocks])


def check_against_scikit_learn(problem, encoded, components, folder):
    settings = PcaSettings(components=components)
    fitted = settings.fit(problem)
    expected = PCA(components, svd_solver="full").fit(encoded)
    np.testing.assert_allclose(fitted.summary["components"], expected.components_, atol=2e-5)
    for name in ("explained_variance", "explained_variance_ratio"):
        np.testing.assert_allclose(fitted.summary[name], getattr(expected, f"{name}_"), rtol=1e-5)

    fitted.model.save(folder)
    model = settings.load(folder, problem.schema)
    outputs = predict(model, problem)
    expected_outputs = (encoded - encoded.mean(0)) @ expected.components_.T
    assert model.output_names == [f"component_{index}" for index in range(expected.n_components_)]
    np.testing.assert_allclose(outputs, expected_outputs, atol=1e-4)
    np.testing.assert_allclose(
        model.reconstruct(outputs), expected.inverse_transform(expected_outputs), rtol=0, atol=1e-4
    )


@pytest.mark.parametrize(("scale", "components"), [("standard", 0.9), ("none", 4)])
def test_numbers_with_huge_means_and_a_constant(scale, components, small_blocks, tmp_path):
    table = pd.DataFrame(correlated(900, 6) + 1e9).add_prefix("x").assign(constant=0.1)
    table = table.sort_values("x0")  # so that the blocks' means differ
    problem = problem_of(table, scale)
    assert len(problem.matrix.blocks) > 1
    encoded = table[problem.matrix.encoding.names]
    if scale == "standard":
        encoded = (encoded - encoded.mean()) / encoded.std().clip(1e-3)
    check_against_scikit_learn(problem, encoded.to_numpy(), components, tmp_path)

    with SlowPasses(3) as threads:
        slow = problem.matrix.on(threads)
        np.testing.assert_equal(principal_components(slow, 3), principal_components(problem.matrix, 3))


class SlowPasses(Threads):
    """An engine that takes every pass for a long one, and so shares it out."""

    def map(self, name, function, items, seconds):
        return super().map(name, function, items, 10)


@pytest.mark.parametrize("scale", ["standard", "none"])
def test_missing_values_and_categories_are_encoded_first(scale, small_blocks, tmp_path):
    table = make_table(700)[["a", "b", "amount", "colour"]]
    table["b"] += 1e8
    table.loc[::7, "b"] = np.nan
    numbers = table[["a", "b", "amount"]]
    if scale == "standard":
        numbers = (numbers - numbers.mean()) / numbers.std()
    encoded = numbers.fillna(numbers.mean()).join(pd.get_dummies(table.colour, "colour", "="))
    encoded["b is missing"] = table.b.isna()
    problem = problem_of(table, scale)
    columns = PcaSettings().fit(problem).summary["columns"]
    assert sorted(columns) == sorted(encoded)
    check_against_scikit_learn(problem, encoded[columns].to_numpy(float), 4, tmp_path)


@pytest.mark.parametrize(("unit", "mean"), [(1, 1e4), (1e18, 0), (1e-24, 0)])
def test_float32_rows_need_not_be_centred_or_of_modest_size(unit, mean):
    rows = (correlated(40_000, 5) * unit + mean).astype(np.float32)
    expected = PCA(svd_solver="full").fit(rows.astype(float))
    pca = principal_components(Matrix.of(rows), 3)
    np.testing.assert_allclose(pca.explained_variance, expected.explained_variance_[:3], rtol=1e-5)
    np.testing.assert_allclose(pca.components, expected.components_[:3], atol=1e-5)


def test_rows_that_are_all_the_same_give_one_component_of_no_variance():
    pca = principal_components(Matrix.of(np.full((50, 3), 0.1)), 0.95)
    assert pca.explained_variance.tolist() == pca.explained_variance_ratio.tolist() == [0]


@pytest.mark.parametrize("components", [0, -1, 1.0, 2.5, float("nan")])
def test_components_are_a_count_or_a_share(components):
    with pytest.raises(flagfall.UserError, match=r"model\.components cannot be"):
        PcaSettings(kind="pca", components=components).check(DataSettings())


def test_too_many_components_or_columns_are_refused(monkeypatch):
    problem = problem_of(make_table(30)[["a", "b", "amount"]])
    with pytest.raises(flagfall.UserError, match="30 rows of 3 encoded columns have only 3 components"):
        PcaSettings(components=4).fit(problem)
    monkeypatch.setattr("flagfall.models.pca.MAX_COLUMNS", 2)
    with pytest.raises(flagfall.UserError, match="3 columns after encoding"):
        PcaSettings().fit(problem)
