"""What a result must not let the reader miss."""

import numpy as np
import pandas as pd
import pytest

import flagfall
from flagfall.tasks.classification import ClassificationTask
from flagfall.tasks.scores import Scores
from tests.support.tables import make_table

WARNING = "no better than its baseline"


def test_a_model_no_better_than_its_baseline_says_so_first(cli):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("aby"))
    table.to_csv("noise.csv", index=False)
    shown = cli("fit", "noise.csv", "--target=y", "--model=tree", "--set=model.max_rows=99", "--out=run")
    run = flagfall.open_run("run")
    assert len(run.result["notes"]) > 1
    assert WARNING in run.result["notes"][0]
    assert WARNING in shown.splitlines()[0]
    for page, later in [(shown, "kept"), (run.report.read_text(), "rows read"), (run._repr_html_(), "kept")]:
        assert page.count(WARNING) == 1
        assert page.index(WARNING) < page.index(later)


@pytest.mark.parametrize(
    ("accuracy", "log_loss", "words"),
    [
        (0.9, 0.3, None),
        (0.9, 2.0, None),
        (0.7, 0.5, "probabilities are better"),
        (0.71, 0.8, WARNING),
        (0.7, 0.6, WARNING),
    ],
)
def test_a_classifier_is_judged_by_both_metrics(accuracy, log_loss, words):
    scores = Scores({"accuracy": accuracy, "log_loss": log_loss}, {"accuracy": 0.7, "log_loss": 0.6})
    notes = ClassificationTask(model=None, schema=None).baseline_warnings(scores)
    assert [words in note for note in notes] == ([True] if words else [])


def test_the_terminal_names_ignored_columns(cli):
    make_table(200).assign(**{f"flat{each}": 1 for each in range(30)}).to_csv("table.csv", index=False)
    shown = cli("fit", "table.csv", "--target=amount", "--model=linear")
    assert "Ignored (identifier): row_id" in shown
    assert "Ignored (constant): flat0, flat1, " in shown
    assert "and 22 more" in shown
    assert WARNING not in shown
