"""The keys of a network's `[model]` table, and the checks on them."""

from copy import deepcopy
from itertools import chain
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, field, structs

from flagfall.errors import UserError
from flagfall.inputs.config import DataSettings
from flagfall.models.contract import Count, Fraction, NotNegative, Positive, Settings
from flagfall.models.network.architecture import Architecture, image_layout
from flagfall.models.supervised import SupervisedSettings
from flagfall.schema.features import Schema

MAX_PARAMETERS = 1e9
DEFAULT_LEARNING_RATE = 0.002
# The settings that take a function from Python, with the names that they take otherwise.
FUNCTION_SETTINGS: dict[str, tuple[str | None, ...]] = {
    "loss": (None, "cross_entropy", "mse"),
    "optimizer": ("adam", "adamw", "sgd"),
    "schedule": ("constant", "linear", "cosine"),
    "callback": (None,),
}
# The settings that the user's own optimiser would ignore, with their defaults.
OPTIMIZER_DEFAULTS = {"learning_rate": DEFAULT_LEARNING_RATE, "momentum": 0, "weight_decay": 0}
BelowOne = Annotated[float, Meta(ge=0, lt=1)]


class NetworkConfig(SupervisedSettings):
    """The fields of `NetworkSettings`, which the ranks read too. docs/models.md describes each one."""

    hidden: list[Count] = field(default_factory=lambda: [128, 64])
    convolutions: list[Count] = field(default_factory=list)
    activation: Literal["relu", "sigmoid", "tanh"] = "relu"
    batch_norm: bool = False
    dropout: BelowOne = 0
    module: Any = None
    loss: Any = None
    label_smoothing: BelowOne = 0
    optimizer: Any = "adam"
    learning_rate: Positive = DEFAULT_LEARNING_RATE
    momentum: BelowOne = 0
    schedule: Any = "cosine"
    warmup: BelowOne = 0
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

    def architecture(self, schema: Schema, width: int) -> Architecture:
        """The network that these settings describe, for rows of `schema` encoded as `width` values."""
        return Architecture(
            schema=schema,
            width=width,
            module=self.module,
            convolutions=self.convolutions,
            hidden=self.hidden,
            activation=self.activation,
            batch_norm=self.batch_norm,
            dropout=self.dropout,
        )

    def on_cpu(self) -> Self:
        """A copy of the settings, in which a module or a loss that is on a GPU is replaced by a CPU copy."""
        return structs.replace(self, module=_on_cpu(self.module), loss=_on_cpu(self.loss))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle CPU copies: `tune` and `submit` send the whole job to workers, which may have no GPU."""
        return Settings.__reduce__(self.on_cpu())

    def check(self, data: DataSettings) -> None:
        """See `Settings.check`."""
        super().check(data)
        self._check_module()
        self._check_functions()
        self._check_optimisation()
        if callable(self.loss) and (data.weight or self.class_weight):
            raise UserError(
                "data.weight and model.class_weight cannot go with your own model.loss, which gives only a batch's "
                "mean. Leave them out, or use a built-in loss."
            )

    def check_against_rows(self, schema: Schema, width: int) -> None:
        """Raise `UserError` for settings that do not suit rows of `schema` encoded as `width` values."""
        self._check_image_settings(schema)
        self._check_loss(schema)
        # A dense network does one multiplication for each weight.
        is_dense = self.module is None and not self.convolutions
        if is_dense and self.architecture(schema, width).work_per_row() > MAX_PARAMETERS:
            raise UserError(
                f"The network would have over {MAX_PARAMETERS:,.0f} weights, which is the limit. Narrow model.hidden."
            )

    def _check_module(self) -> None:
        if self.module is not None and not hasattr(self.module, "state_dict"):
            raise UserError(
                "model.module takes a torch module, so it can be given only from Python. Pass it to flagfall.fit."
            )
        if isinstance(self.module, type):
            raise UserError(
                f"model.module takes a module, and not its class. Pass {self.module.__name__}(...)."
            )

    def _check_functions(self) -> None:
        for name, choices in FUNCTION_SETTINGS.items():
            value = getattr(self, name)
            if value not in choices and not callable(value):
                raise UserError(_invalid_function_message(name, value))

    def _check_optimisation(self) -> None:
        if callable(self.optimizer):
            for name, default in OPTIMIZER_DEFAULTS.items():
                if getattr(self, name) != default:
                    raise UserError(
                        f"model.{name} cannot go with your own model.optimizer. "
                        f"Leave it at {default}, and set it in your function."
                    )
        if self.momentum and self.optimizer != "sgd":
            raise UserError(
                f'model.momentum cannot go with {self.optimizer}. Leave it out, or set model.optimizer = "sgd".'
            )
        if self.warmup and callable(self.schedule):
            raise UserError(
                "model.warmup cannot go with your own model.schedule. Leave it out, and warm up in your scheduler."
            )

    def _check_image_settings(self, schema: Schema) -> None:
        for name in ("convolutions", "flip", "crop_padding"):
            if getattr(self, name) and not schema.has_only_images:
                raise UserError(
                    f"model.{name} needs images as the only feature. Leave it out, or change the input."
                )
        if not self.crop_padding:
            return
        _, height, width = image_layout(schema.image_shape)
        shorter_side = min(height, width)
        if self.crop_padding >= shorter_side:
            raise UserError(
                f"With model.crop_padding = {self.crop_padding}, a crop could miss the image. "
                f"Set it below {shorter_side}, the images' shorter side."
            )

    def _check_loss(self, schema: Schema) -> None:
        uses_cross_entropy = bool(schema.classes) and self.loss in (None, "cross_entropy")
        if self.label_smoothing and not uses_cross_entropy:
            raise UserError("model.label_smoothing needs classes and the cross_entropy loss. Leave it out.")
        if self.loss == "cross_entropy" and not schema.classes:
            raise UserError(
                f'{schema.targets[0].name} is not a class, so model.loss cannot be cross_entropy. Use "mse".'
            )


def _invalid_function_message(name: str, value: Any) -> str:
    choices = ", ".join(choice for choice in FUNCTION_SETTINGS[name] if choice)
    accepted = f"{choices} or, from Python, a function" if choices else "a function, from Python"
    shown = value if isinstance(value, str | int | float) else f"a {type(value).__name__}"
    return f"model.{name} cannot be {shown}. It takes {accepted}."


def _on_cpu(value: Any) -> Any:
    """A CPU copy of a torch module that is on a GPU. Anything else is returned as it is."""
    if not hasattr(value, "parameters"):
        return value
    if any(tensor.is_cuda for tensor in chain(value.parameters(), value.buffers())):
        return deepcopy(value).cpu()
    return value
