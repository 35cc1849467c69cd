"""The tables and the page of a transformation."""

import re

import numpy as np
import pytest
from sklearn.decomposition import PCA

from flagfall.report.comparison import facts_table
from flagfall.report.views.selection import view_for
from flagfall.tasks.findings import TransformFindings
from tests.report.results import MARKUP, make_result, visible_text


def pca_view(columns, components, rows=5000):
    """The view of scikit-learn's PCA, that PCA, and the first two outputs of 300 rows."""
    values = np.random.default_rng(0).normal(size=(300, len(columns))) * np.geomspace(1, 9, len(columns))
    pca = PCA(components, svd_solver="full").fit(values)
    model = {
        "kind": "pca",
        "outputs": [f"component_{index}" for index in range(components)],
        "columns": columns,
        "components": pca.components_.tolist(),
        "explained_variance": pca.explained_variance_.tolist(),
        "explained_variance_ratio": pca.explained_variance_ratio_.tolist(),
    }
    view = view_for(make_result("transform", model, rows))
    return view, pca, TransformFindings(pca.transform(values)[:, :2])


@pytest.mark.parametrize(("width", "components"), [(2, 1), (2, 2), (200, 40)])
def test_a_projection_shows_its_variances_and_loadings(width, components):
    columns = [f"{MARKUP}{index}" for index in range(width)]
    view, pca, findings = pca_view(columns, components)

    (table,) = view.tables()
    assert len(table.rows) == min(components, 24)
    cumulative = pca.explained_variance_ratio_.cumsum()
    for index, (_, heaviest, variance, share, total) in enumerate(table.rows):
        assert heaviest.startswith(f"{columns[np.abs(pca.components_[index]).argmax()]} (")
        assert float(variance) == pytest.approx(pca.explained_variance_[index], rel=1e-3)
        assert share == f"{pca.explained_variance_ratio_[index]:.1%}"
        assert total == f"{cumulative[index]:.1%}"

    page = view.page(findings)
    assert "<script" not in page
    text = visible_text(page)
    assert f"{cumulative[-1]:.1%} of the variance explained" in text
    assert "A random sample of 300 of the 5,000 rows." in text
    assert "Loadings" in text
    assert ("Scree chart" in text) == (components > 1)


def test_the_scatter_has_every_finite_row_and_is_not_squeezed_by_an_outlier():
    view, _, findings = pca_view(["a", "b"], 2, rows=300)
    findings.sample[0] = 1e9
    findings.sample[1] = np.nan
    page = view.page(findings)

    path = re.search(r'class="scatter" d="([^"]*)"', page)[1]
    points = np.array(re.findall(r"M([\d.]+),([\d.]+)", path), float)
    assert len(points) == 299
    assert np.corrcoef(points[1:, 0], findings.sample[2:, 0])[0, 1] > 0.999
    assert "All 300 rows. Drawn on the edge: 1 outlier. Left out: 1 row" in visible_text(page)


@pytest.mark.parametrize("sample", [np.arange(100.0), np.zeros(100, int), np.full(100, np.nan)])
def test_a_transformer_may_give_only_one_output(sample):
    view = view_for(make_result("transform", {"kind": "length", "outputs": [MARKUP]}))
    assert [table.rows for table in view.tables()] == [[[MARKUP]]]
    page = view.page(TransformFindings(sample[:, None]))
    assert "<script" not in page
    assert "1 output from the model length" in visible_text(page)
    assert not re.search("variance|component|loading|nan", visible_text(page), re.IGNORECASE)


def test_figures_that_do_not_match_the_outputs_are_left_out():
    model = {"kind": "odd", "outputs": ["x", "y"], "components": [[1.0], [1.0]], "explained_variance": [1.0]}
    view = view_for(make_result("transform", model))
    assert view.tables()[0].headers == ["Output"]
    assert "Loadings" not in view.page(TransformFindings(np.eye(2)))


def test_transformations_are_compared():
    narrow, pca, _ = pca_view(["a", "b"], 1)
    wide, _, _ = pca_view(["a", "b", "c"], 3)
    bare = view_for(make_result("transform", {"kind": "length", "outputs": ["length"]}))
    table = facts_table(["narrow", "wide", "bare"], [narrow, wide, bare])
    assert ["Outputs", "1", "3", "1"] in table.rows
    assert ["Variance explained", f"{pca.explained_variance_ratio_[0]:.1%}", "100.0%", ""] in table.rows
    assert "do not compare" in table.footnote
    assert not facts_table(["narrow", "bare"], [narrow, bare]).footnote
