"""On a rare class, nothing leads with accuracy."""

import json

import numpy as np
import pandas as pd
import pytest

import flagfall
from flagfall.report.job_result import _scores
from flagfall.tasks.headline import class_headline
from flagfall.tasks.result import Result
from tests.report.results import visible_text
from tests.tasks.given import given_sums, two_classes


def rare_table(size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    truth, _ = two_classes(rng, size, log_odds=x - 3.5)
    return pd.DataFrame({"x": x, "noise": rng.normal(size=size), "y": np.where(truth, "yes", "no")})


@pytest.mark.parametrize(
    ("counts", "headline"),
    [
        ([75, 25], "accuracy"),
        ([95, 5], "average_precision"),
        ([5, 95], "auc"),
        ([50, 45, 5], "balanced_accuracy"),
        ([50, 45, 0], "accuracy"),
    ],
)
def test_the_headline_follows_the_balance_of_the_classes(counts, headline):
    assert class_headline(counts) == headline


def test_a_rare_class_leads_with_average_precision_everywhere(cli):
    rare_table(3000).to_csv("rare.csv", index=False)
    shown = cli("fit", "rare.csv", "--target=y", "--model=logistic", "--out=run")
    run = flagfall.open_run("run")
    metrics = run.result["metrics"]
    assert metrics["test"]["accuracy"] <= metrics["baseline"]["accuracy"]
    assert (metrics["headline_metric"], metrics["positive_class"]) == ("average_precision", "yes")
    assert all(low <= metrics["test"][name] <= high for name, (low, high) in metrics["intervals"].items())
    assert list(metrics["intervals"]) == list(metrics["test"])

    evaluated = cli("evaluate", "run", "rare.csv")
    report = visible_text(run.report.read_text())
    for text in (shown, evaluated, report, run._repr_html_()):
        assert text.lower().index("average precision on") < text.index("accuracy")
        assert "95% interval" in text
        assert "no better" not in text
    assert all(title in report for title in ["ROC curve", "Precision-recall curve", "Calibration", '"yes"'])
    assert next(iter(_scores(Result.read(run.path)))) == "test average_precision"
    assert set(json.loads(cli("evaluate", "run", "rare.csv", "--json"))["intervals"]) == set(metrics["test"])


def test_a_rare_class_is_judged_by_its_ranking():
    rng = np.random.default_rng(0)

    def warns(truth, probabilities):
        task, sums = given_sums(truth, probabilities, [19, 1])
        return bool(task.baseline_warnings(task.scores(sums)))

    log_odds = rng.normal(-3.5, size=2000)
    truth, probabilities = two_classes(rng, 2000, log_odds=log_odds)
    _, rebalanced = two_classes(rng, 2000, log_odds=log_odds + 3.5)
    assert not warns(truth, probabilities)
    assert not warns(truth, rebalanced)
    assert np.mean([warns(rng.permutation(truth), probabilities) for _ in range(40)]) >= 0.9


def search(table, **tune):
    job = {
        "data": {"target": "y"},
        "model": {"kind": "logistic"},
        "tune": {"grid": {"data.features": [["noise"], ["x"]]}, "folds": 3, **tune},
    }
    return flagfall.tune(job, table, report=False).result["tune"]


@pytest.mark.parametrize("metric", [None, "auc"])
def test_tune_ranks_a_rare_class_by_the_highest_score(metric):
    found = search(rare_table(1500), **({"metric": metric} if metric else {}))
    assert found["metric"] == (metric or "average_precision")
    assert found["trials"][0]["settings"] == {"data.features": ["x"]}


def test_tune_falls_back_on_log_loss_when_a_fold_lacks_the_rare_class():
    table = rare_table(100).assign(y=["yes"] * 2 + ["no"] * 98)
    assert search(table)["metric"] == "log_loss"
    with pytest.raises(flagfall.UserError, match="cannot be auc, because some fold"):
        search(table, metric="auc")
