"""What a threshold and quantiles share: their held-out rows, their checks and their files."""

from typing import ClassVar

import numpy as np
import pytest

import flagfall
from flagfall.dataset.samples import sample_rows
from flagfall.models import kinds
from flagfall.models.calibration.model import CalibratedModel
from flagfall.models.contract import HeldOut, Model, load_arrays
from flagfall.models.linear.penalised import RidgeSettings
from tests.support.tables import make_table

FEATURES = ["a", "b", "colour"]
QUANTILES = {"model.quantiles": [0.1, 0.9]}
F1 = {"model.threshold": "f1"}


class RecordingSettings(RidgeSettings):
    fitted_rows: ClassVar[list[int]] = []

    def fit(self, problem):
        self.fitted_rows.append(problem.rows.size)
        return super().fit(problem)


class OwnRowsSettings(RecordingSettings):
    """Its held-out predictions are all 5 too low."""

    gives_held_out: ClassVar[bool] = True

    def fit(self, problem):
        rows = sample_rows(problem.matrix, 200, seed=0)
        return super().fit(problem)._replace(held_out=HeldOut(rows, rows.targets() - 5))


@pytest.fixture
def fitted_rows(monkeypatch):
    """Adds two kinds, and lists the number of rows in each of their fits."""
    monkeypatch.setitem(kinds.KINDS, "recording", f"{__name__}:RecordingSettings")
    monkeypatch.setitem(kinds.KINDS, "own_rows", f"{__name__}:OwnRowsSettings")
    monkeypatch.setattr(RecordingSettings, "fitted_rows", [])
    return RecordingSettings.fitted_rows


def make_rows(size, seed=0):
    table = make_table(size, seed)
    noise = np.random.default_rng([seed, 1]).normal(size=size)
    amount = table.amount + noise * np.exp(1 + table.b)
    return table.assign(amount=amount, sold=np.where(amount > 130, "yes", "no"))


def fit(table, target, settings, model="ridge", **options):
    return flagfall.fit(
        table, target=target, features=FEATURES, model=model, set=settings, report=False, **options
    )


def calibration(run):
    return load_arrays(run.path / "model" / "calibration")


@pytest.mark.parametrize(("target", "settings"), [("amount", QUANTILES), ("sold", F1)])
@pytest.mark.parametrize("split", [{}, {"data.shuffle": False}])
def test_no_test_rows_target_reaches_the_calibration(target, settings, split):
    table = make_rows(800)
    run = fit(table, target, settings | split)
    is_test = (run.to_dask().compute().split == "test").to_numpy()
    changed = table.copy()
    if target == "amount":
        # Reflected about the stored column's offset, the median, which so stays the same.
        changed.loc[is_test, target] = table.amount[is_test] + 50 * np.sign(
            table.amount - table.amount.median()
        )
    elif split:
        changed.loc[is_test, target] = np.where(table.sold[is_test] == "yes", "no", "yes")
    else:  # a stratified split depends on the classes, so the test rows come from a file
        table[is_test].to_csv("test.csv", index=False)
        table[is_test].assign(sold="yes").to_csv("changed.csv", index=False)
        run = fit(table[~is_test], target, settings | {"data.test_input": "test.csv"})
        changed = table[~is_test]
        split = {"data.test_input": "changed.csv"}
    other = fit(changed, target, settings | split)
    assert other.result["metrics"]["test"] != run.result["metrics"]["test"]
    np.testing.assert_equal(calibration(other), calibration(run))


@pytest.mark.parametrize(
    ("kind", "quick"),
    [
        ("xgboost", {"model.rounds": 10, "model.checkpoint_seconds": 0}),
        ("knn", {}),
        ("network", {"model.epochs": 2}),
    ],
)
def test_other_kinds_predict_as_they_do_without_quantiles(kind, quick):
    table = make_rows(400)
    plain = fit(table, "amount", quick, kind)
    run = fit(table, "amount", quick | QUANTILES, kind)
    assert run.predict(table).prediction.equals(plain.predict(table).prediction)
    assert run.evaluate(make_rows(1000, seed=1))["metrics"]["coverage"] == pytest.approx(0.8, abs=0.1)
    assert not (plain.path / "model" / "calibration").exists()
    if kind != "knn":
        assert type(run.model) is type(plain.model)


@pytest.mark.usefixtures("small_blocks")
def test_the_quantiles_are_the_same_on_any_number_of_threads(request):
    make_rows(1200).to_parquet("table.parquet", row_group_size=400)
    alone = fit("table.parquet", "amount", QUANTILES, threads=1)
    request.getfixturevalue("every_pass_on_the_cluster")
    np.testing.assert_equal(
        calibration(fit("table.parquet", "amount", QUANTILES, threads=3)), calibration(alone)
    )


def test_only_as_many_folds_are_fitted_as_are_needed(fitted_rows, monkeypatch):
    table = make_rows(1000)
    fit(table, "sold", {"model.threshold": 0.3}, "recording")
    fit(table, "amount", QUANTILES, "recording")
    assert fitted_rows == [800, 800, 640, 640, 640, 640, 640]
    monkeypatch.setattr("flagfall.models.calibration.held_out.ENOUGH_ROWS", 150)
    monkeypatch.setattr("flagfall.models.calibration.held_out.ENOUGH_CLASS_ROWS", 10)
    monkeypatch.setattr("flagfall.models.calibration.conformal.MAX_ROWS", 60)
    notes = " ".join(fit(table, "amount", QUANTILES, "recording").result["notes"])
    assert fitted_rows[7:] == [800, 640]
    assert "once more, which held out 160 training rows" in notes
    assert 40 < int(notes.partition("the errors of ")[2].split()[0]) < 80


def test_a_kinds_own_held_out_rows_are_used(fitted_rows):
    table = make_rows(400)
    predicted = fit(table, "amount", QUANTILES, "own_rows").predict(table)
    assert fitted_rows == [320]
    assert np.allclose(predicted[["prediction_q10", "prediction_q90"]].T, predicted.prediction + 5)


@pytest.mark.parametrize(
    ("target", "settings", "rows", "message"),
    [
        ("amount", {"model.quantiles": []}, 100, "model.quantiles is empty"),
        ("amount", {"model.quantiles": [0.1, 0.9, 0.1]}, 100, "has 0.1 twice"),
        ("amount", {"model.quantiles": [0.9, 0.1]}, 100, r"rising order. Write \[0.1, 0.9\]"),
        ("amount", {"model.quantiles": [10, 90]}, 100, r"model.quantiles in the job cannot be \[10, 90\]"),
        ("amount", {"model.quantiles": [1e-6]}, 100, "Keep each between 0.0001 and 0.9999"),
        ("amount", {"model.quantiles": [0.5, 0.99]}, 100, "80 training rows are too few for 0.99.*needs 99"),
        ("amount", QUANTILES | {"data.task": "regression"}, 10, "8 training rows are too few.*needs 10"),
        ("amount", QUANTILES | F1, 100, "cannot go together"),
        ("amount", F1, 100, "amount is predicted as a number"),
        ("amount", F1 | {"data.task": "regression"}, 100, "data.task is regression"),
        ("grade", QUANTILES, 100, "grade is predicted as classes"),
        ("grade", {"model.threshold": 0.3}, 100, r"grade has 3 \(low, middle, top\)"),
        ("sold", {"model.threshold": 1.5}, 100, "model.threshold in the job cannot be 1.5"),
        ("sold", {"model.threshold": "auc"}, 100, "It takes accuracy, .*f1"),
        ("sold", F1, 10, "takes 5 training rows of each class"),
    ],
)
def test_bad_settings_are_refused_before_any_fit(target, settings, rows, message, fitted_rows):
    with pytest.raises(flagfall.UserError, match=message):
        fit(make_rows(rows), target, settings, "recording")
    assert not fitted_rows


def test_a_quantile_cannot_take_another_targets_name():
    table = make_rows(100).assign(amount_q10=lambda rows: rows.amount - 1)
    with pytest.raises(flagfall.UserError, match="prediction_amount_q10 would name both"):
        fit(table, ["amount", "amount_q10"], QUANTILES)


def test_a_class_that_no_later_period_has_is_refused():
    table = make_rows(300).assign(sold=["yes"] * 20 + ["no"] * 280)
    with pytest.raises(flagfall.UserError, match="no held-out row with a weight has sold = yes"):
        fit(table, "sold", F1 | {"data.shuffle": False})


def test_a_damaged_calibration_is_refused():
    table = make_rows(60)
    run = fit(table, "amount", QUANTILES)
    stored = run.path / "model" / "calibration" / "arrays.npz"
    stored.write_bytes(stored.read_bytes()[:50])
    with pytest.raises(flagfall.UserError, match="missing or damaged"):
        run.predict(table)


def test_the_wrapper_passes_on_all_that_a_model_has():
    assert {name for name in vars(Model) if not name.startswith("_")} <= set(vars(CalibratedModel))
