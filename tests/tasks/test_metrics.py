"""The metrics against scikit-learn's, and their intervals against simulation."""

import pickle
from collections import defaultdict

import numpy as np
import pytest
from sklearn import metrics

from flagfall.tasks.curves import calibration_curve, class_curves
from tests.tasks.given import given_scores, given_sums, many_classes, two_classes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["kept", "binned"])
def tolerance(request, monkeypatch):
    """Scores the rows themselves, which is exact, and then their histograms."""
    if request.param == "kept":
        return 1e-9
    monkeypatch.setattr("flagfall.tasks.ranking.MAX_KEPT_PROBABILITIES", 3000)
    return 1e-4


def oracle(truth, probabilities, weights, predicted=None):
    classes = np.arange(probabilities.shape[1])
    ranked = classes[1:] if len(classes) == 2 else classes
    predicted = probabilities.argmax(1) if predicted is None else predicted
    options = {"sample_weight": weights}

    def each_against_the_rest(metric):
        return np.mean([metric(truth == index, probabilities[:, index], **options) for index in ranked])

    return {
        "accuracy": metrics.accuracy_score(truth, predicted, **options),
        "auc": each_against_the_rest(metrics.roc_auc_score),
        "average_precision": each_against_the_rest(metrics.average_precision_score),
        "f1": metrics.f1_score(truth, predicted, labels=ranked, average="macro", **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted, **options),
    }


def assert_agree(found, expected, tolerance):
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=tolerance)


CASES = {
    "even": lambda rng: two_classes(rng, 8000),
    "ties": lambda rng: two_classes(rng, 8000, log_odds=rng.integers(-2, 2, 8000)),
    "rare": lambda rng: two_classes(rng, 20_000, shift=-10, spread=2.5),
    "saturated": lambda rng: two_classes(rng, 8000, spread=60),
    "weak": lambda rng: two_classes(rng, 8000, spread=0.02),
    "five": lambda rng: many_classes(rng, 4000, 5),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_class_metrics_and_their_baseline_are_scikit_learns(rng, tolerance, case, is_weighted):
    truth, probabilities = CASES[case](rng)
    weights = rng.integers(4, size=len(truth)) * 0.7 if is_weighted else None
    counts = np.bincount(truth) + 1
    task, sums = given_sums(truth, probabilities, counts, weights, blocks=5)
    scores = task.scores(sums)
    assert (sums.rows, scores.weighted) == (len(truth), is_weighted)
    priors = np.tile(counts / counts.sum(), (len(truth), 1))
    for found, outputs in [(scores.metrics, probabilities), (scores.baseline, priors)]:
        assert_agree(found, oracle(truth, outputs, weights), tolerance)
        assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, outputs, sample_weight=weights))


def test_a_threshold_decides_the_classes(rng):
    truth, probabilities = two_classes(rng, 500, shift=-2)
    scores = given_scores(truth, probabilities, [5, 1], threshold=0.2)
    assert_agree(scores.metrics, oracle(truth, probabilities, None, probabilities[:, 1] >= 0.2), 1e-9)
    assert (scores.threshold, scores.positive_class) == (0.2, "1")


def test_weighted_regression_metrics_are_scikit_learns(rng):
    truth, noise = rng.normal(3, size=(2, 500))
    weights = rng.exponential(size=500)
    outputs = np.column_stack([truth + noise / 9, noise])  # the second column is no target's
    scores = given_scores(truth, outputs, weights=weights, blocks=3)
    for found, predicted in [(scores.metrics, outputs[:, 0]), (scores.baseline, np.zeros(500))]:
        expected = {
            "r2": metrics.r2_score(truth, predicted, sample_weight=weights),
            "rmse": metrics.root_mean_squared_error(truth, predicted, sample_weight=weights),
            "mae": metrics.mean_absolute_error(truth, predicted, sample_weight=weights),
        }
        assert found == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_what_is_undefined_is_none():
    probabilities = np.array([[0.9, 0.1], [0.8, 0.2], [1.0, 0.0]])
    no_positives = given_scores(np.zeros(3), probabilities, [9, 1])
    undefined = [name for name, value in no_positives.metrics.items() if value is None]
    assert undefined == ["auc", "average_precision", "f1"]
    assert no_positives.headline_metric == "log_loss"
    assert not set(undefined) & set(no_positives.intervals)
    assert given_scores(np.zeros(1), probabilities, [9, 1]).intervals == {}
    assert given_scores(np.ones(3), probabilities).metrics["r2"] is None
    for counts in ([9, 1], []):
        task, sums = given_sums(np.array([0, 1, 0]), probabilities, counts, weights=np.zeros(3))
        weightless = task.scores(sums)
        assert (set(weightless.metrics.values()), weightless.intervals) == ({None}, {})
        assert task.baseline_warnings(weightless) == []


def test_a_class_that_training_never_saw_is_a_negative(rng, tolerance):
    truth, probabilities = two_classes(rng, 4000)
    truth[:400] = -1
    found = given_scores(truth, probabilities, [1, 1]).metrics
    assert found["auc"] == pytest.approx(
        metrics.roc_auc_score(truth == 1, probabilities[:, 1]), abs=tolerance
    )
    assert found["f1"] == pytest.approx(metrics.f1_score(truth == 1, probabilities.argmax(1)))


def test_the_sums_of_a_thousand_classes_are_bounded(rng):
    truth, probabilities = many_classes(rng, 600, 1000)
    sizes = [len(pickle.dumps(given_sums(truth[:rows], probabilities, [1] * 1000)[1])) for rows in (300, 600)]
    assert sizes[0] == sizes[1] < 40e6


def test_the_curves_enclose_their_metrics_and_true_probabilities_are_calibrated(rng, tolerance):
    truth, probabilities = two_classes(rng, 20_000, shift=-2)
    _, sums = given_sums(truth, probabilities, [4, 1])
    [curves] = class_curves(sums.ranking, 2)
    expected = oracle(truth, probabilities, None)
    for curve, name in [(curves.roc, "auc"), (curves.precision_recall, "average_precision")]:
        assert len(curve.xs) < 2000
        assert np.trapezoid(curve.ys, curve.xs) == pytest.approx(expected[name], abs=1e-3)
    predicted, observed = calibration_curve(sums.ranking, 2, sums.rows)
    tenths = np.sort(probabilities[:, 1]).reshape(10, -1).mean(1)
    np.testing.assert_allclose(predicted, tenths, atol=1e-3)
    np.testing.assert_allclose(observed, tenths, atol=0.03)


def few_rows(rng, scale):
    truth, probabilities = two_classes(rng, 40 * scale)
    return given_scores(truth, probabilities, [1, 1])


def weighted_numbers(rng, scale):
    predicted, noise, log_weights = rng.normal(size=(3, 200 * scale))
    return given_scores(2 * predicted + noise, 2 * predicted[:, None], weights=np.exp(log_weights))


def repeated_in_groups(rng, scale):
    truth, probabilities = two_classes(rng, 60 * scale)
    groups = rng.integers(1 << 19, size=len(truth)) * 32  # as if a split had fixed their lowest bits
    return given_scores(truth.repeat(8), probabilities.repeat(8, 0), [1, 1], groups=groups.repeat(8))


@pytest.mark.parametrize("draw", [few_rows, weighted_numbers, repeated_in_groups])
def test_intervals_cover_the_true_value_about_95_times_in_100(rng, draw):
    true_values = draw(rng, 1000).metrics
    covered = defaultdict(list)
    for _ in range(300):
        for name, (low, high) in draw(rng, 1).intervals.items():
            covered[name].append(low <= true_values[name] <= high)
    coverage = {name: np.mean(hits) for name, hits in covered.items()}
    assert coverage == pytest.approx(dict.fromkeys(true_values, 0.945), abs=0.045)


def test_binned_rows_give_the_same_intervals(rng, monkeypatch):
    truth, probabilities = two_classes(rng, 5000, shift=-2)
    kept = given_scores(truth, probabilities, [4, 1]).intervals
    monkeypatch.setattr("flagfall.tasks.ranking.MAX_KEPT_PROBABILITIES", 0)
    binned = given_scores(truth, probabilities, [4, 1]).intervals
    np.testing.assert_allclose(list(binned.values()), list(kept.values()), atol=1e-3)


def test_a_perfect_score_on_few_rows_is_not_certain():
    truth = np.arange(30) % 2
    low, high = given_scores(truth, np.eye(2)[truth], [1, 1]).intervals["accuracy"]
    assert (low, high) == (pytest.approx(0.025 ** (1 / 30), abs=0.03), 1)  # Clopper and Pearson's bound
