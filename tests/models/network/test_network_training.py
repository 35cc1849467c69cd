"""Optimisers, schedules, precision, callbacks and checkpoints, against ordinary torch."""

from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import flagfall
from flagfall.models.network import torch_state
from tests.support.networks import (
    fit,
    fit_images,
    interrupt,
    interrupt_and_resume,
    plain_training,
    save_images,
    weights,
)
from tests.support.tables import make_table

TABLE = make_table(100)
FULL = {"batch_size": "full", "schedule": "constant"}
RMSPROP = partial(optim.RMSprop, lr=0.02)
PLATEAU = partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.2, factor=0.7)


def one_cycle(optimizer, steps):
    return lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps)


@pytest.mark.parametrize(
    ("model", "plain"),
    [
        (
            {"optimizer": "adamw", "learning_rate": 0.1, "weight_decay": 0.3, "label_smoothing": 0.2},
            {"optimizer": partial(optim.AdamW, lr=0.1, weight_decay=0.3), "smoothing": 0.2},
        ),
        (
            {"optimizer": "sgd", "learning_rate": 0.5, "momentum": 0.9, "max_grad_norm": 0.1},
            {"optimizer": partial(optim.SGD, lr=0.5, momentum=0.9), "max_grad_norm": 0.1},
        ),
        (
            {"optimizer": optim.RMSprop, "schedule": "cosine"},
            {"optimizer": optim.RMSprop, "scheduler": partial(lr_scheduler.CosineAnnealingLR, T_max=4)},
        ),
        (
            {"optimizer": RMSPROP, "schedule": "linear", "warmup": 0.5},
            {
                "optimizer": RMSPROP,
                "scheduler": partial(lr_scheduler.LambdaLR, lr_lambda=[0.5, 1, 1, 0.5, 0].__getitem__),
            },
        ),
        ({"schedule": one_cycle}, {"optimizer": optim.Adam, "scheduler": partial(one_cycle, steps=4)}),
        ({"optimizer": RMSPROP, "schedule": PLATEAU}, {"optimizer": RMSPROP, "scheduler": PLATEAU}),
    ],
    ids=["adamw", "clipped momentum", "a class", "warmup", "one cycle", "plateau"],
)
def test_training_matches_a_plain_loop(model, plain):
    run = fit(TABLE, **FULL | model)
    torch.testing.assert_close(weights(run), plain_training(run, TABLE, **plain), atol=1e-4, rtol=1e-4)


def test_a_schedule_is_told_the_exact_number_of_steps(small_blocks, monkeypatch):
    monkeypatch.setattr(
        "flagfall.models.network.batches.POOL_VALUES", 3000
    )  # each pool ends in a short batch
    told = []
    run = fit(
        make_table(900), batch_size=100, schedule=lambda o, steps: told.append(steps) or one_cycle(o, steps)
    )
    assert told == [run.result["model"]["steps"]]
    assert told[0] > 4 * 9


def test_bfloat16_is_autocast_where_the_hardware_has_it_and_float32_elsewhere(monkeypatch):
    sgd = partial(optim.SGD, lr=0.5)
    for has_it in (True, False):
        monkeypatch.setattr(torch_state, "has_bfloat16", lambda device, answer=has_it: answer)
        run = fit(TABLE, optimizer=sgd, precision="bfloat16", **FULL)
        torch.testing.assert_close(weights(run), plain_training(run, TABLE, sgd, autocast=has_it))
        assert any("no bfloat16" in note for note in run.result["notes"]) != has_it


def test_a_callback_gets_each_epochs_figures_and_can_stop_training():
    seen = []

    def callback(figures):
        seen.append(figures)
        return figures["epoch"] == 2

    run = fit(make_table(1000), batch_size=10, callback=callback, patience=9, schedule="constant")
    model = run.result["model"]
    history = {name: np.array(values, float) for name, values in model["history"].items()}
    first = (history["epoch"] > 0) & (history["epoch"] <= 1)
    shares = np.diff(history["epoch"], prepend=0)[first]
    assert model["epochs"] == len(seen) == 2
    assert first.sum() > 1
    assert seen[0] == pytest.approx(
        {"epoch": 1, "learning rate": 0.002}
        | {name: history[name][first] @ shares for name in ("train loss", "train accuracy")}
        | {name: history[name][first][-1] for name in ("validation loss", "validation accuracy")}
    )
    assert "The callback stopped training after epoch 2." in run.result["notes"]


@pytest.mark.parametrize(
    "model",
    [
        {"schedule": one_cycle, "optimizer": "sgd", "momentum": 0.9},
        {"schedule": partial(PLATEAU, threshold=0.02), "optimizer": partial(optim.RMSprop, lr=0.002)},
        {"schedule": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: np.exp(-step / 9))},
    ],
    ids=["one cycle", "plateau", "numpy"],
)
def test_an_interrupted_run_resumes_exactly(model):
    save_images()
    model = model | {"hidden": [8], "dropout": 0.2, "flip": True, "crop_padding": 1}
    resumed = interrupt_and_resume(fit_images, 10, **model)
    calm = fit_images(**model)
    assert resumed.result["model"]["resumed_at_step"] == 9
    torch.testing.assert_close(weights(resumed), weights(calm), atol=0, rtol=0)
    assert resumed.result["model"]["history"] == calm.result["model"]["history"]


def test_code_in_a_checkpoint_is_never_run():
    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    save_images()
    interrupt(fit_images, 3, hidden=[8])
    (checkpoint,) = Path("run").glob(".work/checkpoints-*/network.pt")
    torch.save({"module": Touch()}, checkpoint)
    run = fit_images({"out": "run"}, hidden=[8], checkpoint_seconds=0)
    assert "resumed_at_step" not in run.result["model"]
    assert not Path("touched").exists()


def test_a_state_that_is_not_plain_data_turns_checkpoints_off():
    run = fit(
        TABLE, schedule=partial(lr_scheduler.ExponentialLR, gamma=Fraction(9, 10)), checkpoint_seconds=0
    )
    assert any("no checkpoints" in note and "Fraction" in note for note in run.result["notes"])


def test_functions_decide_whether_a_run_is_the_same_but_are_not_needed_to_open_it():
    model = {"optimizer": RMSPROP, "schedule": one_cycle, "callback": lambda figures: False}
    TABLE.to_parquet("table.parquet")
    run = fit("table.parquet", **model)
    assert fit("table.parquet", **model).result["fingerprint"] == run.result["fingerprint"]
    for change in (
        {"optimizer": partial(RMSPROP, lr=0.03)},
        {"schedule": PLATEAU},
        {"callback": lambda _: None},
    ):
        assert fit("table.parquet", **model | change).result["fingerprint"] != run.result["fingerprint"]
    accuracy = (flagfall.open_run(run.path).predict(TABLE).prediction == TABLE.grade).mean()
    assert accuracy == pytest.approx(run.result["metrics"]["train"]["accuracy"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"optimizer": "lion"}, "It takes adam, adamw, sgd or, from Python, a function"),
        ({"optimizer": optim.SGD([nn.Parameter(torch.ones(1))])}, "cannot be a SGD"),
        ({"callback": "stop"}, "It takes a function, from Python"),
        ({"momentum": 0.9}, 'set model.optimizer = "sgd"'),
        (
            {"optimizer": RMSPROP, "learning_rate": 0.1},
            "learning_rate cannot go with your own model.optimizer",
        ),
        ({"schedule": one_cycle, "warmup": 0.1}, "warm up in your scheduler"),
        ({"optimizer": list}, "Make it return a torch.optim.Optimizer"),
        ({"optimizer": optim.LBFGS}, "needs a closure"),
        ({"optimizer": lambda _: optim.SGD(nn.Linear(1, 1).parameters())}, "the parameters that it is given"),
        ({"schedule": lambda optimizer: 0.1}, "Make it return a scheduler"),
        ({"label_smoothing": 0.1, "loss": "mse"}, "needs classes and the cross_entropy loss"),
        ({"flip": True}, "model.flip needs images"),
        ({"module": nn.Linear}, "not its class"),
        ({"module": nn.Linear(5, 3).requires_grad_(False)}, "no parameter to train"),
        ({"module": nn.LSTM(5, 3)}, "gave a tuple"),
    ],
)
def test_settings_that_cannot_work_are_refused(model, message):
    with pytest.raises(flagfall.UserError, match=message):
        fit(TABLE, **model)


def test_two_ranks_train_like_one_with_unused_parameters_augmentation_and_a_callback():
    class Experts(nn.Module):
        def __init__(self):
            super().__init__()
            self.usual = nn.Linear(108, 2)
            self.rare = nn.Linear(108, 2)
            self.unused = nn.Linear(1, 1)

        def forward(self, images):
            rows = images.flatten(1)
            is_rare = rows[:, 50:51] > 0.92  # in some steps no row is, and in others only one rank's
            outputs = self.usual(rows)
            return outputs + is_rare * self.rare(rows) if is_rare.any() else outputs

    save_images(81)  # the last batch has one row
    module = Experts()
    model = {
        "module": module,
        "optimizer": "sgd",
        "momentum": 0.9,
        "weight_decay": 0.01,
        "learning_rate": 0.02,
    }
    model |= {"flip": True, "crop_padding": 1, "schedule": PLATEAU, "max_grad_norm": 1}
    one, two = (
        fit_images(ranks=count, callback=lambda figures: figures["epoch"] == 3, **model) for count in (1, 2)
    )
    assert two.result["model"]["epochs"] == 3
    torch.testing.assert_close(weights(two), weights(one))
    assert torch.equal(weights(two)["unused.weight"], module.unused.weight)
    assert not torch.equal(weights(two)["rare.weight"], module.rare.weight)


def test_training_and_predicting_leave_torchs_state_as_it_was():
    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.backends.cudnn.allow_tf32

    before = state()
    fit(TABLE, dropout=0.5).predict(TABLE)
    with torch_state.without_tf32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert state() == before
