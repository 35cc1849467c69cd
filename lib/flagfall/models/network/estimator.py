"""The `network` kind. Torch is imported only by the ranks and by whoever predicts."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from importlib import import_module
from itertools import chain, pairwise
from math import ceil, prod
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from uuid import uuid4

from msgspec import Meta, field, structs

from flagfall.dataset.matrix import Block, BlockHandle, Matrix
from flagfall.dataset.problem import Problem
from flagfall.engine.passes import WorkerSlot
from flagfall.errors import UserError
from flagfall.inputs.config import DataSettings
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
from flagfall.models.network.gpus import TORCH, WORK_PER_CPU_RANK, WORK_PER_GPU_RANK, training_time
from flagfall.models.placement import Estimate, GpuLibrary
from flagfall.schema.features import Schema
from flagfall.store.files import write_whole

WEIGHTS = "weights.safetensors"
DEFAULT_STEPS, MAX_DEFAULT_EPOCHS = 5000, 100
MAX_PARAMETERS = 1e9
PIXELS_PER_USE = 256  # ResNets and vision transformers apply a weight about once for each 16 × 16 pixels
USUAL_LEARNING_RATE = 0.002
# The settings that take a function from Python, with the names that they take otherwise.
FUNCTION_SETTINGS: dict[str, tuple[str | None, ...]] = {
    "loss": (None, "cross_entropy", "mse"),
    "optimizer": ("adam", "adamw", "sgd"),
    "schedule": ("constant", "linear", "cosine"),
    "callback": (None,),
}
Share = Annotated[float, Meta(ge=0, lt=1)]


class NetworkSettings(Settings):
    gpu: ClassVar[GpuLibrary | None] = TORCH
    extra: ClassVar[str] = "torch"
    packages: ClassVar[tuple[str, ...]] = ("torch", "safetensors")

    hidden: list[Count] = field(default_factory=lambda: [128, 64])
    convolutions: list[Count] = field(default_factory=list)
    activation: Literal["relu", "sigmoid", "tanh"] = "relu"
    batch_norm: bool = False
    dropout: Share = 0
    module: Any = None
    loss: Any = None
    label_smoothing: Share = 0
    optimizer: Any = "adam"
    learning_rate: Positive = USUAL_LEARNING_RATE
    momentum: Share = 0
    schedule: Any = "cosine"
    warmup: Share = 0
    weight_decay: NotNegative = 0
    max_grad_norm: Positive | None = None
    precision: Literal["float32", "bfloat16"] = "float32"
    flip: bool = False
    crop_padding: Annotated[int, Meta(ge=0)] = 0
    callback: Any = None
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
        if isinstance(self.module, type):
            raise UserError(
                f"model.module takes a module, and not its class. Pass {self.module.__name__}(...)."
            )
        self._check_functions()
        self._check_optimisation()
        self.module = on_cpu(self.module)
        self.loss = on_cpu(self.loss)

    def _check_functions(self) -> None:
        for name, choices in FUNCTION_SETTINGS.items():
            value = getattr(self, name)
            if value in choices or callable(value):
                continue
            named = ", ".join(filter(None, choices))
            takes = f"{named} or, from Python, a function" if named else "a function, from Python"
            shown = value if isinstance(value, str | int | float) else f"a {type(value).__name__}"
            raise UserError(f"model.{name} cannot be {shown}. It takes {takes}.")

    def _check_optimisation(self) -> None:
        if callable(self.optimizer):
            for name, usual in {
                "learning_rate": USUAL_LEARNING_RATE,
                "momentum": 0,
                "weight_decay": 0,
            }.items():
                if getattr(self, name) != usual:
                    raise UserError(
                        f"model.{name} cannot go with your own model.optimizer. "
                        f"Leave it at {usual}, and set it in your function."
                    )
        if self.momentum and self.optimizer != "sgd":
            raise UserError(
                f'model.momentum cannot go with {self.optimizer}. Leave it out, or set model.optimizer = "sgd".'
            )
        if self.warmup and callable(self.schedule):
            raise UserError(
                "model.warmup cannot go with your own model.schedule. Leave it out, and warm up in your scheduler."
            )

    def _check_schema(self, schema: Schema, width: int) -> None:
        for name in ("convolutions", "flip", "crop_padding"):
            if getattr(self, name) and not schema.has_only_images:
                raise UserError(
                    f"model.{name} needs images as the only feature. Leave it out, or change the input."
                )
        if self.crop_padding and self.crop_padding >= (side := min(image_layout(schema.image_shape)[1:])):
            raise UserError(
                f"With model.crop_padding = {self.crop_padding}, a crop could miss the image. "
                f"Set it below {side}, the images' shorter side."
            )
        if self.label_smoothing and not (schema.classes and self.loss in (None, "cross_entropy")):
            raise UserError("model.label_smoothing needs classes and the cross_entropy loss. Leave it out.")
        if self.loss == "cross_entropy" and not schema.classes:
            raise UserError(
                f'{schema.targets[0].name} is not a class, so model.loss cannot be cross_entropy. Use "mse".'
            )
        if (
            self.module is None
            and not self.convolutions
            and self.work_per_row(schema, width) > MAX_PARAMETERS
        ):
            raise UserError(
                f"The network would have over {MAX_PARAMETERS:,.0f} weights, which is the limit. Narrow model.hidden."
            )

    def estimate(self, schema: Schema, matrix: Matrix) -> Estimate:
        batch, epochs = self._batch_size_and_epochs(matrix.size)
        work = batch * self.work_per_row(schema, matrix.width)
        return training_time(epochs * matrix.size / batch, work, matrix.engine.threads)

    def _batch_size_and_epochs(self, rows: int) -> tuple[int, int]:
        usual = 64 if rows < 10_000 else 128 if rows < 1_000_000 else 1024
        batch = rows if self.batch_size == "full" else min(self.batch_size or usual, rows)
        return batch, self.epochs or min(ceil(DEFAULT_STEPS * batch / rows), MAX_DEFAULT_EPOCHS)

    def fit(self, problem: Problem) -> Fitted:
        schema, matrix, engine = problem.schema, problem.matrix, problem.matrix.engine
        self._check_schema(schema, matrix.width)
        train, held, notes = problem.with_validation(self.validation_fraction, bool(self.patience))
        batch, epochs = self._batch_size_and_epochs(train.size)
        work = batch * self.work_per_row(schema, matrix.width)
        useful_ranks = int(work / (WORK_PER_GPU_RANK if engine.gpus else WORK_PER_CPU_RANK))
        count = self.ranks or max(1, min(len(engine.worker_slots()), useful_ranks))
        if 0 < len(engine.gpus) < count:
            notes.append(
                f"Training ran as {len(engine.gpus)} of the {count} ranks asked for: each needs a GPU of its own."
            )

        def worker_slots() -> list[WorkerSlot]:
            offered = engine.worker_slots()
            if engine.gpus:
                return offered[:count]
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
            weights, summary, training_notes = engine.gang(
                "fit", "flagfall.models.network.training:train", training, worker_slots, matrix.listener
            )
        summary |= {"batch_size": batch}
        network = Network(self._for_prediction(), schema, matrix.width, weights)
        return Fitted(network, summary, notes + training_notes)

    def load(self, folder: Path, schema: Schema) -> Model:
        from safetensors import deserialize

        from flagfall.dataset.encoding import Encoding

        deserialize(weights := (folder / WEIGHTS).read_bytes())  # a damaged file fails here
        return Network(self._for_prediction(), schema, Encoding.of(schema).width, weights)

    def _for_prediction(self) -> Self:
        """A model is sent to the workers with its settings, and has no use for the functions that trained it."""
        return structs.replace(self, module=on_cpu(self.module), **dict.fromkeys(FUNCTION_SETTINGS))

    def work_per_row(self, schema: Schema, width: int) -> int:
        """Multiplications in a forward pass, roughly."""
        if isinstance(self.module, str):
            return 0
        if self.module is not None:
            pixels = prod(image_layout(schema.image_shape)[1:]) if schema.has_only_images else 0
            uses = max(1, pixels // PIXELS_PER_USE)
            return uses * sum(each.numel() for each in self.module.parameters())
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
    gpu: ClassVar[GpuLibrary | None] = TORCH

    settings: NetworkSettings
    schema: Schema
    width: int
    weights: bytes
    # Tells this model from others on a GPU. A digest would have to read all the weights.
    identity: str = dataclass_field(default_factory=lambda: uuid4().hex, compare=False)

    def predict(self, block: Block) -> Array:
        from flagfall.models.network.prediction import predict

        return predict(self, block)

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

    def gpu_nanoseconds_per_row(self) -> float:
        return 30 + self.width + self.settings.work_per_row(self.schema, self.width) / 10_000


def on_cpu(module: Any) -> Any:
    """The user's module, or a copy if it is on a GPU, which a worker may not have."""
    if not hasattr(module, "parameters"):
        return module
    if any(each.is_cuda for each in chain(module.parameters(), module.buffers())):
        return deepcopy(module).cpu()
    return module


def image_layout(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Channels, height and width."""
    return shape if channels_first(shape) else (shape[2] if len(shape) > 2 else 1, *shape[:2])
