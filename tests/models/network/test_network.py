import numpy as np
import pytest
import torch
from torch import nn

import flagfall
from flagfall.engine.passes import Threads
from flagfall.models.network.batches import BatchLoader
from tests.support.networks import fit, weights
from tests.support.tables import make_table


@pytest.fixture
def in_this_process(monkeypatch):
    """Saves starting a process for each of many small trainings."""
    monkeypatch.setattr("flagfall.engine.cluster.dask_engine.Cluster.gang", Threads.gang)


@pytest.mark.parametrize(
    ("rows", "ranks", "model"),
    [
        (
            65,
            2,
            {"batch_norm": True, "optimizer": "sgd", "learning_rate": 0.05},
        ),  # the last batch has one row
        (2, 3, {"batch_size": "full", "target": "amount"}),
    ],
)
def test_several_ranks_give_the_weights_of_one(rows, ranks, model):
    one, many = (fit(make_table(rows), ranks=count, **model) for count in (1, ranks))
    for name, expected in weights(one).items():
        if not name.endswith("num_batches_tracked"):
            torch.testing.assert_close(weights(many)[name], expected, atol=2e-5, rtol=1e-3)
    assert many.result["metrics"]["train"] == pytest.approx(one.result["metrics"]["train"], rel=1e-3)
    assert many.result["model"]["history"]["train loss"] == pytest.approx(
        one.result["model"]["history"]["train loss"], rel=1e-3
    )
    assert f"ranks = {ranks}" in (many.path / "job.toml").read_text()


def test_with_dropout_two_ranks_reach_the_accuracy_of_one():
    one, two = (
        fit(make_table(1000), ranks=count, dropout=0.2, batch_norm=True, epochs=8, learning_rate=0.02)
        for count in (1, 2)
    )
    assert two.result["metrics"]["train"]["accuracy"] == pytest.approx(
        one.result["metrics"]["train"]["accuracy"], abs=0.03
    )


@pytest.mark.parametrize(("name", "kind"), [("sgd", torch.optim.SGD), ("adam", torch.optim.Adam)])
def test_full_batches_match_plain_pytorch_even_in_pools(
    in_this_process, small_blocks, monkeypatch, name, kind
):
    monkeypatch.setattr("flagfall.models.network.batches.POOL_VALUES", 3000)
    table = make_table(900)
    run = fit(
        table,
        activation="tanh",
        optimizer=name,
        learning_rate=0.1,
        schedule="constant",
        weight_decay=0.01,
        batch_size="full",
    )
    rows = torch.tensor(run.schema.to_dask_array(table).compute())
    truth = torch.tensor(np.unique(table.grade, return_inverse=True)[1])
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
    optimizer = kind(plain.parameters(), 0.1, weight_decay=0.01)
    before = nn.functional.cross_entropy(plain(rows), truth).item()
    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(plain(rows), truth).backward()
        optimizer.step()
    torch.testing.assert_close(weights(run), dict(plain.state_dict()))
    assert run.result["model"]["history"]["train loss"][0] == pytest.approx(before, rel=1e-5)


def test_an_epoch_in_bounded_memory_holds_each_row_once_and_mixes_sorted_input(
    in_this_process, small_blocks, monkeypatch
):
    monkeypatch.setattr("flagfall.models.network.batches.POOL_VALUES", 20_000)
    seen = []
    real_batches = BatchLoader.batches

    def batches(self, epoch, batch_size, *others):
        for batch in real_batches(self, epoch, batch_size, *others):
            if batch_size == 32:
                seen.append(batch)
            assert self.pool_capacity < 6000
            yield batch

    monkeypatch.setattr(BatchLoader, "batches", batches)
    fit(make_table(6000).sort_values("grade"), epochs=1)
    assert (
        len(torch.cat([batch.rows for batch in seen]).unique(dim=0))
        == sum(batch.global_size for batch in seen)
        == 6000
    )
    assert np.mean([len(batch.targets.unique()) > 1 for batch in seen]) > 0.95


def test_early_stopping_keeps_the_best_epoch(in_this_process):
    table = make_table(150).assign(grade=np.random.default_rng(0).choice(["x", "y"], 150))
    model = fit(table, hidden=[64], epochs=300, patience=3, learning_rate=0.02).result["model"]
    assert model["epochs"] == model["best_epoch"] + 3 == np.argmin(model["history"]["validation loss"]) + 3


def test_a_loss_that_explodes_is_explained():
    with pytest.raises(flagfall.UserError, match=r"NaN or infinite.*Lower model\.learning_rate"):
        fit(make_table(300), "amount", optimizer="sgd", learning_rate=1e4, ranks=2)


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_the_users_own_module_and_loss():
    class Line(nn.Module):
        def __init__(self):
            super().__init__()
            self.slope = nn.Parameter(torch.zeros(()))

        def forward(self, rows):
            return self.slope * rows[:, 0]

    table = make_table(500).assign(y=lambda each: 3 * each.b + 100 * (each.a > 65))
    settings = {
        "data.scale": "none",
        "model.loss": nn.functional.l1_loss,
        "model.learning_rate": 0.1,
        "model.epochs": 20,
    }
    run = flagfall.fit(table, target="y", features=["b"], model=Line(), set=settings)
    assert run.model.slope.item() == pytest.approx(3, abs=0.02)
    with pytest.raises(flagfall.UserError, match="module="):
        flagfall.open_run(run.path).predict(table)
    np.testing.assert_allclose(
        flagfall.open_run(run.path, Line()).predict(table).prediction, 3 * table.b, rtol=0.01
    )


def test_an_error_in_one_rank_reaches_the_user_with_its_cause():
    class Faulty(nn.Linear):
        def forward(self, rows):
            if torch.distributed.get_rank() == 1:
                raise KeyError("my own bug")
            return super().forward(rows)

    with pytest.raises(RuntimeError, match=r"(?s)Rank 1 failed.*my own bug"):
        flagfall.fit(
            make_table(100), target="amount", features=["a"], model=Faulty(1, 1), set={"model.ranks": 2}
        )


def test_convolutions_find_a_pattern_anywhere_and_the_report_shows_mistakes(in_this_process):
    rng = np.random.default_rng(0)
    images, labels = rng.integers(60, size=(600, 9, 9, 3), dtype=np.uint8), rng.integers(2, size=600)
    for image, label, (y, x) in zip(images, labels, rng.integers(7, size=(600, 2)), strict=True):
        image[y : y + 1 + 2 * label, x : x + 3 - 2 * label] = 255
    labels[::40] ^= 1
    np.save("x.npy", images)
    np.save("y.npy", labels)
    run = flagfall.fit(
        "x.npy",
        target="label",
        set={
            "data.labels": "y.npy",
            "model.convolutions": [8, 8],
            "model.batch_norm": True,
            "model.epochs": 8,
        },
    )
    assert run.result["metrics"]["test"]["accuracy"] > 0.9
    assert "taken for" in run.report.read_text()


def mean_accuracy(job, **settings):
    runs = [flagfall.run(job, set=settings | {"seed": seed}, report=False) for seed in range(5)]
    return np.mean([run.result["metrics"]["test"]["accuracy"] for run in runs]), runs[0]


def test_penguins_need_scaling(data, in_this_process):
    assert mean_accuracy("penguins")[0] >= 0.97
    assert (
        mean_accuracy(
            "penguins", **{"data.scale": "none", "model.activation": "sigmoid", "model.batch_norm": False}
        )[0]
        < 0.7
    )


def test_titanic(data, in_this_process):
    accuracy, run = mean_accuracy("titanic")
    predicted = run.predict("titanic:test")
    assert accuracy >= 0.79
    assert predicted.PassengerId.tolist() == list(range(892, 1310))
    assert set(predicted.prediction) == {0, 1}


def test_mnist(data):
    """Two of its ten epochs. The benchmarks hold the whole job to 0.98."""
    run = flagfall.run("mnist", set={"model.epochs": 2}, report=False)
    assert run.result["metrics"]["test"]["accuracy"] >= 0.96
