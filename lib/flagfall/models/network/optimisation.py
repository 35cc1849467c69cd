"""A torch optimiser with its learning rate schedule and gradient clipping."""

import inspect
from collections.abc import Callable
from math import cos, pi
from typing import Any

import torch
from torch import nn, optim
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from flagfall.errors import UserError
from flagfall.models.network.config import NetworkConfig

# The factor on the learning rate, by the fraction of the training after the warmup that is done.
DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + cos(pi * done)) / 2,
}


class ScheduledOptimizer:
    """Updates the trainable parameters of `module` as `config` says.

    `count_steps` gives the number of steps in the whole training. It is called only if the user's own
    schedule takes that number.

    Attributes:
        base_rates: Each parameter group's learning rate, before any schedule.
        learning_rate: The first parameter group's rate in the last step.
    """

    def __init__(self, module: nn.Module, config: NetworkConfig, count_steps: Callable[[], int]) -> None:
        self._config = config
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not self._parameters:
            raise UserError("The module has no parameter to train. Set requires_grad on at least one.")
        if callable(config.optimizer):
            self._optimizer = _users_optimizer(config.optimizer, self._parameters)
        else:
            self._optimizer = _named_optimizer(config, self._parameters)
        self.base_rates = [float(group["lr"]) for group in self._optimizer.param_groups]
        self.learning_rate = self.base_rates[0]
        self._scheduler: LRScheduler | None = None
        if callable(config.schedule):
            self._scheduler = _users_scheduler(config.schedule, self._optimizer, count_steps)

    def step(self, start: float, stop: float) -> None:
        """Update the parameters and clear their gradients.

        `start` and `stop` are the fractions of the training that are done before and after this step.
        """
        if self._scheduler is None:
            factor = self._rate_factor(start, stop)
            for group, rate in zip(self._optimizer.param_groups, self.base_rates, strict=True):
                group["lr"] = rate * factor
        if self._config.max_grad_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._config.max_grad_norm)
        self.learning_rate = float(self._optimizer.param_groups[0]["lr"])
        self._optimizer.step()
        # `zero_grad` would miss the parameters that the user's optimiser left out.
        for parameter in self._parameters:
            parameter.grad = None
        if self._scheduler is not None and not isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step()

    def end_epoch(self, loss: float) -> None:
        """Give the epoch's `loss` to a scheduler that waits for a plateau."""
        if isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step(loss)

    def state_dict(self) -> dict[str, Any]:
        """The state of the optimiser and of any scheduler, for a checkpoint."""
        state = {"optimizer": self._optimizer.state_dict()}
        if self._scheduler is not None:
            state["scheduler"] = self._scheduler.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the `state` that `state_dict` gave."""
        self._optimizer.load_state_dict(state["optimizer"])
        if self._scheduler is not None:
            self._scheduler.load_state_dict(state["scheduler"])

    def _rate_factor(self, start: float, stop: float) -> float:
        warmup = self._config.warmup
        if start < warmup:
            return min(stop / warmup, 1)
        decay = DECAYS[self._config.schedule]
        return decay((start - warmup) / (1 - warmup))


def _named_optimizer(config: NetworkConfig, parameters: list[nn.Parameter]) -> optim.Optimizer:
    options: dict[str, Any] = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
    if _can_fuse(config, parameters):
        options["fused"] = True
    if config.optimizer == "sgd":
        return optim.SGD(parameters, momentum=config.momentum, **options)
    if config.optimizer == "adamw":
        return optim.AdamW(parameters, **options)
    return optim.Adam(parameters, **options)


def _can_fuse(config: NetworkConfig, parameters: list[nn.Parameter]) -> bool:
    # Fused momentum fails on a parameter that gets its first gradient later than the others, which can
    # happen in the user's own module.
    if config.optimizer == "sgd" and config.momentum and config.module is not None:
        return False
    return all(torch.is_floating_point(parameter) for parameter in parameters)


def _users_optimizer(make: Callable[..., Any], parameters: list[nn.Parameter]) -> optim.Optimizer:
    optimizer = make(list(parameters))
    if not isinstance(optimizer, optim.Optimizer):
        raise UserError(
            f"model.optimizer gave a {type(optimizer).__name__}. Make it return a torch.optim.Optimizer."
        )
    if not _accepts(optimizer.step):
        raise UserError(
            f"model.optimizer gave {type(optimizer).__name__}, whose step needs a closure. Choose another."
        )
    given = {id(parameter) for parameter in parameters}
    optimised = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    if not optimised <= given:
        raise UserError(
            "model.optimizer must optimise the parameters that it is given, because a copy of the module "
            "is trained. Write it like lambda parameters: torch.optim.RMSprop(parameters)."
        )
    return optimizer


def _users_scheduler(
    make: Callable[..., Any], optimizer: optim.Optimizer, count_steps: Callable[[], int]
) -> LRScheduler:
    scheduler = make(optimizer) if _accepts(make, optimizer) else make(optimizer, count_steps())
    if not isinstance(scheduler, LRScheduler):
        raise UserError(
            f"model.schedule gave a {type(scheduler).__name__}. "
            "Make it return a scheduler from torch.optim.lr_scheduler."
        )
    return scheduler


def _accepts(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether the function can be called with just these arguments."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True
