"""The `network` kind. Torch is imported only by the ranks and by whoever predicts."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, field

from flagfall.engine.devices import NO_GPU, installed_gpus
from flagfall.engine.passes import Seat
from flagfall.errors import UserError
from flagfall.features.matrix import Block, BlockHandle
from flagfall.features.problem import Problem
from flagfall.features.schema import Schema
from flagfall.features.settings import DataSettings
from flagfall.kernels.arrays import Array, channels_first
from flagfall.models.contract import (
    Count,
    Fitted,
    Fraction,
    Model,
    NotNegative,
    Positive,
    Settings,
)
from flagfall.models.placement import GpuLibrary
from flagfall.store.files import write_whole

WEIGHTS = "weights.safetensors"
# Multiplications in a forward step. With fewer, exchanging gradients costs more than it saves.
WORK_PER_RANK = 5e7
DEFAULT_STEPS, MOST_DEFAULT_EPOCHS = 5000, 100
MOST_PARAMETERS = 1e9


class NetworkSettings(Settings):
    gpu: ClassVar[GpuLibrary | None] = GpuLibrary(
        lambda: torch_gpus(), "Install a build of torch for your CUDA version", 3
    )
    extra: ClassVar[str] = "torch"
    packages: ClassVar[tuple[str, ...]] = ("torch", "safetensors")

    hidden: list[Count] = field(default_factory=lambda: [128, 64])
    convolutions: list[Count] = field(default_factory=list)
    activation: Literal["relu", "sigmoid", "tanh"] = "relu"
    batch_norm: bool = False
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0
    module: Any = None
    loss: Any = None
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 0.002
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
    weight_decay: NotNegative = 0
    batch_size: Count | Literal["full"] | None = None
    epochs: Count | None = None
    patience: Count | None = None
    validation_fraction: Fraction = 0.1
    ranks: Annotated[int, Meta(ge=1, le=1024)] | None = None
    checkpoint_seconds: NotNegative = 10

    def check(self, data: DataSettings) -> None:
        super().check(data)
        if self.module is not None and not hasattr(self.module, "state_dict"):
            raise UserError(
                "model.module takes a torch module, so it can be given only from Python. Pass it to flagfall.fit."
            )
        if not (self.loss in (None, "cross_entropy", "mse") or callable(self.loss)):
            raise UserError(
                f"model.loss cannot be {self.loss}. It takes cross_entropy, mse or, from Python, a function."
            )

    def fit(self, problem: Problem) -> Fitted:
        schema, matrix, engine = problem.schema, problem.matrix, problem.matrix.engine
        if self.convolutions and (not schema.image_shape or len(schema.inputs) > 1):
            raise UserError(
                "model.convolutions needs images as the only feature. Leave it out, or change the input."
            )
        if self.loss == "cross_entropy" and not schema.classes:
            raise UserError(
                f'{schema.targets[0].name} is not a class, so model.loss cannot be cross_entropy. Use "mse".'
            )
        if self.work_per_row(schema, matrix.width) > MOST_PARAMETERS and not self.convolutions:
            raise UserError(
                f"The network would have over {MOST_PARAMETERS:,.0f} weights, which is the limit. Narrow model.hidden."
            )
        train, held, notes = problem.with_validation(self.validation_fraction, bool(self.patience))
        usual = 64 if train.size < 10_000 else 128 if train.size < 1_000_000 else 1024
        batch = train.size if self.batch_size == "full" else min(self.batch_size or usual, train.size)
        epochs = self.epochs or min(ceil(DEFAULT_STEPS * batch / train.size), MOST_DEFAULT_EPOCHS)
        work = batch * self.work_per_row(schema, matrix.width)
        count = self.ranks or max(1, min(len(engine.seats()), int(work / WORK_PER_RANK)))

        def seats() -> list[Seat]:
            offered = engine.seats()
            if engine.gpus and count > len(offered):
                raise UserError(
                    f"model.ranks is {count}, but there are {len(offered)} GPUs. Lower it, or use --device cpu."
                )
            return [offered[rank % len(offered)] for rank in range(count)]

        training = Training(
            self,
            schema,
            matrix.width,
            list(train.blocks),
            held,
            batch,
            epochs,
            work,
            problem.seed,
            problem.work,
        )
        # Predicting needs torch here too, so it loads while the ranks start.
        with ThreadPoolExecutor(1) as idle:
            idle.submit(import_module, "torch")
            weights, summary = engine.gang(
                "fit", "flagfall.models.network.training:train", training, seats, matrix.listener
            )
        summary |= {"ranks": count, "batch_size": batch}
        return Fitted(Network(self, schema, matrix.width, weights), summary, notes)

    def load(self, folder: Path, schema: Schema) -> Model:
        from safetensors import deserialize

        from flagfall.features.encoding import Encoding

        deserialize(weights := (folder / WEIGHTS).read_bytes())  # a damaged file fails here
        return Network(self, schema, Encoding.of(schema).width, weights)

    def work_per_row(self, schema: Schema, width: int) -> int:
        if self.module is not None:
            return (
                0 if isinstance(self.module, str) else sum(each.numel() for each in self.module.parameters())
            )
        work = 0
        if self.convolutions:
            channels, height, across = image_layout(schema.image_shape)
            for out in self.convolutions:
                work += 9 * channels * out * height * across
                channels, height, across = out, ceil(height / 2), ceil(across / 2)
            width = channels * height * across
        return work + sum(
            a * b for a, b in pairwise([width, *self.hidden, len(schema.classes or schema.targets)])
        )


@dataclass(frozen=True)
class Training:
    """What each rank is given."""

    settings: NetworkSettings
    schema: Schema
    width: int
    blocks: list[BlockHandle]
    validation: list[BlockHandle]
    batch_size: int
    epochs: int
    work_per_step: int
    seed: int
    checkpoints: Path | None


@dataclass(frozen=True)
class Network(Model):
    settings: NetworkSettings
    schema: Schema
    width: int
    weights: bytes

    def predict(self, block: Block) -> Array:
        from flagfall.models.network.layers import predict

        return predict(self.native(), self.settings, self.schema, block)

    def native(self) -> Any:
        from flagfall.models.network.layers import restore

        if isinstance(self.settings.module, str):
            raise UserError(
                "This run trained your own torch module, whose code is not stored. Give it: "
                "flagfall.open_run(path, module=...)."
            )
        return restore(self.settings, self.schema, self.width, self.weights)

    def save(self, folder: Path) -> None:
        write_whole(folder / WEIGHTS, self.weights)

    def nanoseconds_per_row(self) -> float:
        return 50 + self.settings.work_per_row(self.schema, self.width) / 20


def image_layout(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Channels, height and width."""
    return shape if channels_first(shape) else (shape[2] if len(shape) > 2 else 1, *shape[:2])


def torch_gpus() -> list[str] | str:
    if not installed_gpus():
        return NO_GPU
    import torch

    names = [
        torch.cuda.get_device_name(each)
        for each in range(torch.cuda.device_count() * torch.cuda.is_available())
    ]
    return names or "this build of torch cannot use it"
