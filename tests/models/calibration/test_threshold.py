import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import flagfall
from flagfall.models.calibration.threshold import choose_threshold

ORACLES = {
    "accuracy": metrics.accuracy_score,
    "f1": metrics.f1_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
}


def make_churn(size, seed=0):
    """About one row in seven is a yes."""
    rng = np.random.default_rng(seed)
    a = rng.normal(size=size)
    chance = 1 / (1 + np.exp(2.4 - 1.5 * a))
    churn = np.where(rng.random(size) < chance, "yes", "no")
    return pd.DataFrame({"a": a, "b": rng.normal(size=size), "churn": churn})


def fit(table, threshold, model="logistic", **settings):
    settings |= {"model.threshold": threshold}
    return flagfall.fit(table, target="churn", model=model, set=settings, report=False)


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_threshold_scores_better_than_the_chosen_one(metric, dtype):
    rng = np.random.default_rng(1)
    probabilities = rng.beta(0.5, 1, 300).round(1).astype(dtype)  # with ties, zeros and ones
    truth = rng.random(300) < probabilities * 0.6 + 0.02
    weights = rng.exponential(size=300)

    def score(threshold):
        return ORACLES[metric](truth, probabilities >= threshold, sample_weight=weights)

    choice = choose_threshold(metric, probabilities, truth, weights)
    assert score(choice.threshold) == pytest.approx(max(map(score, np.unique(probabilities))))
    assert (choice.score, choice.usual_score) == pytest.approx((score(choice.threshold), score(0.5)))


def test_a_tie_goes_to_the_usual_threshold_or_to_the_middle_of_the_gap():
    truth = np.array([False, False, True, True])
    assert choose_threshold("f1", np.array([0.1, 0.2, 0.6, 0.9]), truth, np.ones(4)) == (0.5, 1, 1)
    assert choose_threshold("f1", np.array([0, 0.125, 0.375, 0.4]), truth, np.ones(4)) == (0.25, 1, 0)


def test_a_threshold_changes_the_prediction_and_never_the_probabilities():
    table = make_churn(4000)
    new = make_churn(4000, seed=1)
    plain = fit(table, None)
    usual = plain.predict(new)
    assert "threshold" not in plain.result["model"]
    for threshold in (0.3, "balanced_accuracy"):
        run = fit(table, threshold)
        predicted = flagfall.open_run(run.path).predict(new)
        chosen = run.result["model"]["threshold"]
        assert predicted.probability_yes.equals(usual.probability_yes)
        assert (predicted.prediction == "yes").equals(predicted.probability_yes >= chosen)
        accuracy = metrics.accuracy_score(new.churn, predicted.prediction)
        assert run.evaluate(new)["metrics"]["accuracy"] == pytest.approx(accuracy)
        notes = " ".join(run.result["notes"])
        assert f"churn = yes is predicted where its probability is at least {chosen:.4g}" in notes
        assert ("held-out" in notes) == (threshold != 0.3)
    # For true probabilities, the best threshold for balanced accuracy is the class's share.
    assert chosen == pytest.approx((table.churn == "yes").mean(), abs=0.05)


def test_the_threshold_is_not_chosen_on_rows_that_the_model_has_seen():
    """A deep forest separates its own rows perfectly, at about 0.5."""
    run = fit(make_churn(1500), "balanced_accuracy", "forest", **{"model.trees": 20})
    assert run.result["model"]["threshold"] < 0.3


def test_rows_count_by_their_weight():
    table = make_churn(3000)
    table["w"] = np.where(table.churn == "yes", 6.0, 1.0)
    run = fit(table, "accuracy", **{"data.weight": "w"})
    predicted = run.predict(table)
    by_cut = [
        metrics.accuracy_score(table.churn == "yes", predicted.probability_yes >= cut, sample_weight=table.w)
        for cut in np.linspace(0.05, 0.95, 19)
    ]
    chosen = metrics.accuracy_score(table.churn, predicted.prediction, sample_weight=table.w)
    assert chosen > max(by_cut) - 0.015


def test_a_sample_keeps_the_rare_class_and_weights_the_other_up(monkeypatch, small_blocks):
    table = make_churn(4000)
    whole = fit(table, "accuracy")
    monkeypatch.setattr("flagfall.models.calibration.fitting.MAX_THRESHOLD_ROWS", 600)
    sampled = fit(table, "accuracy")
    positives = whole.result["targets"][0]["counts"][1]
    [note] = [note for note in sampled.result["notes"] if "best accuracy" in note]
    assert f"rows, {positives} of them" in note and "3,200 held-out" not in note
    assert sampled.result["model"]["threshold"] == pytest.approx(
        0.5, abs=0.15
    )  # and not the 0.17 of equal classes


def test_tune_varies_the_threshold():
    make_churn(800).to_csv("churn.csv", index=False)
    job = {
        "data": {"input": "churn.csv", "target": "churn"},
        "model": {"kind": "logistic"},
        "tune": {
            "grid": {"model.threshold": [0.02, 0.5, "balanced_accuracy"]},
            "folds": 2,
            "metric": "accuracy",
        },
    }
    result = flagfall.tune(job, report=False).result
    ranked = [trial["settings"]["model.threshold"] for trial in result["tune"]["trials"]]
    assert ranked == [0.5, "balanced_accuracy", 0.02]
    assert result["model"]["threshold"] == 0.5
