"""What the views of all tasks show alike."""

from typing import get_args

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, confusion_matrix

from flagfall.report.comparison import cross_table
from flagfall.report.views.selection import VIEWS, view_for
from flagfall.schema.features import Feature
from flagfall.tasks.findings import ClassificationFindings, Importance, RegressionFindings, TransformFindings
from flagfall.tasks.result import RunMetrics, TaskName
from tests.report.results import MARKUP, make_result, visible_text

IMPORTANCE = Importance({MARKUP: 0.5}, rows=100)
CLUSTERS = {
    "columns": [MARKUP],
    "centers": [[0.0], [1.0]],
    "scaled_centers": [[-1.0], [1.0]],
    "sizes": [50, 50],
    "inertia": 3.0,
}


def outside_run(task, figures):
    """A result with these figures of a kind that is not Flagfall's own, and what its page needs."""
    model = {"kind": "outside", **figures}
    if task == "clustering":
        return make_result(task, model | CLUSTERS), None
    if task == "transform":
        return make_result(task, model | {"outputs": ["x", "y"]}), TransformFindings(np.eye(2))
    if task == "regression":
        target = Feature(MARKUP, "continuous")
        metrics = RunMetrics(train={"rmse": 1.0}, test={}, baseline={"rmse": 2.0})
        findings = RegressionFindings("train", IMPORTANCE, np.ones((10, 10), int), (0, 1))
    else:
        target = Feature("y", "categorical", categories=[MARKUP, "no"], counts=[60, 40])
        metrics = RunMetrics(train={"accuracy": 1.0}, test={}, baseline={"accuracy": 0.6})
        confusion = np.array([[60, 0], [0, 40], [0, 0]])
        findings = ClassificationFindings("train", IMPORTANCE, confusion, np.ones((3, 10), int), [])
    return make_result(task, model, targets=[target], metrics=metrics), findings


def test_every_task_has_a_view():
    assert set(VIEWS) == set(get_args(TaskName))


@pytest.mark.parametrize("task", VIEWS)
def test_an_outside_kind_shows_its_single_figures_as_text(task):
    figures = {
        "alpha": 0.25,
        "steps": 1200,
        "converged": True,
        "solver": MARKUP,
        "table": [1, 2],
        "gap": None,
    }
    result, findings = outside_run(task, figures)
    view = view_for(result)
    expected = [["alpha", "0.25"], ["steps", "1,200"], ["converged", "yes"], ["solver", MARKUP]]
    assert view.tables()[-1].rows == expected

    page = view.page(findings)
    assert "<script" not in page
    assert f"alpha 0.25 steps 1,200 converged yes solver {MARKUP}" in visible_text(page)


def test_flagfalls_own_kinds_have_no_table_of_other_figures():
    view = view_for(make_result("clustering", {"kind": "kmeans", "k": 2, **CLUSTERS}))
    assert [table.title for table in view.tables()] == ["Clusters"]


def test_coefficients_need_no_intercept():
    result, _ = outside_run("regression", {"coefficients": {"a": 2.0}, "alpha": 0.5})
    coefficients, _ = view_for(result).tables()
    assert coefficients.rows == [["a", "2"]]
    assert "alpha = 0.5" in coefficients.footnote


def test_the_parts_of_a_blend_are_shown():
    parts = [
        {"name": "boosting", "weight": 0.75, "held_out_error": 1.5, "detail": "5 folds"},
        {"name": "network", "weight": 0.25, "held_out_error": 1.75, "detail": ""},
        {"name": "linear", "weight": 0, "held_out_error": None, "detail": ""},
    ]
    figures = {"parts": parts, "held_out_metric": "rmse", "held_out_error": 1.25, "choice": MARKUP}
    result, findings = outside_run("regression", figures)
    view = view_for(result)
    assert [table.title for table in view.tables()] == ["What was chosen", "Metrics"]
    rows = "boosting 5 folds 75% 1.500 network 25% 1.750 linear left out blend 1.250"
    assert f"Held-out RMSE {rows} {MARKUP}" in visible_text(view.page(findings))


def test_coverage_stands_beside_what_was_wanted():
    result, findings = outside_run("regression", {"quantiles": [0.1, 0.9]})
    result.metrics.train |= {"coverage": 0.79, "interval_width": 12.5, "below_q10": 0.11, "below_q90": 0.9}
    view = view_for(result)
    metrics, quantiles = view.tables()
    assert [name for name, *_ in metrics.rows] == ["rmse"]
    assert quantiles.rows == [
        ["Coverage: rows from q10 to q90", "80.0%", "79.0%"],
        ["Rows below q10", "10.0%", "11.0%"],
        ["Rows below q90", "90.0%", "90.0%"],
        ["Mean width from q10 to q90", "", "12.50"],
    ]
    assert "79.0% coverage (80% wanted)" in visible_text(view.page(findings))


def test_the_threshold_and_the_positive_class_are_named():
    result, _ = outside_run("classification", {"threshold": 0.125})
    result.metrics.positive_class = "no"
    footnote = view_for(result).tables()[0].footnote
    assert 'the class "no". It is predicted from a probability of 0.125' in footnote


def test_an_earlier_run_on_a_rare_class_leads_with_its_log_loss():
    result, _ = outside_run("classification", {})
    result.targets[0].counts = [95, 5]
    result.metrics.train["log_loss"] = 0.1
    assert view_for(result).tables()[0].rows == [["log_loss", "0.10000", ""], ["accuracy", "1", "0.60000"]]


def test_the_cross_table_has_the_adjusted_rand_index_of_the_rows_that_both_kept():
    rng = np.random.default_rng(0)
    first = rng.integers(-2, 3, 500)  # -2 is dropped and -1 is noise
    second = np.where(rng.random(500) < 0.7, first, rng.integers(-2, 3, 500))
    table = cross_table("first", "second", confusion_matrix(first, second))
    both_kept = (first > -2) & (second > -2)
    assert f"{adjusted_rand_score(first[both_kept], second[both_kept]):.3f}" in table.footnote
    assert table.headers == ["", "0", "1", "2", "noise", "dropped"]
    assert table.rows[0][-1] == str(np.sum((first == 0) & (second == -2)))
