"""Small trainings, and what the tests of networks on the CPU and on a GPU have in common."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import flagfall
from flagfall.events import Measured


def fit(table, target="grade", options=None, **model):
    """A run that predicts `target` from `table`. `options` are those of `flagfall.fit`."""
    model = {"hidden": [8], "epochs": 4, "batch_size": 32} | model
    settings = {f"model.{key}": value for key, value in model.items()}
    return flagfall.fit(
        table,
        target=target,
        features=["a", "b", "colour"],
        model="network",
        set=settings | {"data.test_fraction": 0},
        report=False,
        **(options or {}),
    )


def save_images(count=90, shape=(6, 6, 3)):
    """Save `count` noisy images of `shape` and their labels. The second class is brighter."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=count)
    images = rng.integers(200, size=(count, *shape)) + 50 * labels.reshape(-1, 1, 1, 1)
    np.save("x.npy", images.astype(np.uint8))
    np.save("y.npy", labels)


def fit_images(options=None, **model):
    """A run on what `save_images` saved. `options` are those of `flagfall.fit`."""
    model = {"epochs": 4, "batch_size": 16} | model
    settings = {f"model.{key}": value for key, value in model.items()}
    settings |= {"data.labels": "y.npy", "data.test_fraction": 0}
    return flagfall.fit("x.npy", target="label", set=settings, report=False, **(options or {}))


def weights(run):
    """The tensors that `run` stored, by name."""
    return load_file(run.path / "model/weights.safetensors")


def interrupt(train, step, options=None, **model):
    """Call `train` with `options` into the folder "run" until `step`, with a checkpoint after each earlier step."""

    def stop(event):
        if isinstance(event, Measured) and event.step == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(options=(options or {}) | {"out": "run", "listener": stop}, checkpoint_seconds=0, **model)


def interrupt_and_resume(train, step, options=None, **model):
    """Interrupt `train` at `step`, call it again with the same `options`, and return that run."""
    interrupt(train, step, options, **model)
    return train(options=(options or {}) | {"out": "run"}, checkpoint_seconds=0, **model)


def plain_training(run, table, optimizer, scheduler=None, max_grad_norm=None, autocast=False, smoothing=0):
    """The weights that an ordinary torch loop gives for `run`, which is `fit(table, batch_size="full")`.

    `optimizer` and `scheduler` make torch's objects. `max_grad_norm`, `autocast` and `smoothing` stand for
    gradient clipping, bfloat16 and label smoothing.
    """
    rows = torch.tensor(run.schema.to_dask_array(table).compute())
    truth = torch.tensor(np.unique(table.grade, return_inverse=True)[1])
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 3))
    optimizer = optimizer(network.parameters())
    scheduler = scheduler and scheduler(optimizer)
    for _ in range(4):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = nn.functional.cross_entropy(network(rows), truth, label_smoothing=smoothing)
        loss.backward()
        if max_grad_norm:
            nn.utils.clip_grad_norm_(network.parameters(), max_grad_norm)
        optimizer.step()
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            scheduler.step(loss.item())
        elif scheduler:
            scheduler.step()
    return dict(network.state_dict())
