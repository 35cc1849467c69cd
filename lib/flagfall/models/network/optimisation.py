"""A torch optimiser with its learning rate schedule and gradient clipping."""

import inspect
from collections.abc import Callable
from math import cos, pi
from typing import Any

import torch
from torch import nn, optim
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from flagfall.errors import UserError
from flagfall.models.network.estimator import NetworkSettings

# The share of the learning rate that is left, by the share of the rows that have been seen.
DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + cos(pi * done)) / 2,
}


class Optimisation:
    def __init__(self, module: nn.Module, settings: NetworkSettings, count_steps: Callable[[], int]) -> None:
        self.settings = settings
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        if not self.parameters:
            raise UserError("The module has no parameter to train. Set requires_grad on at least one.")
        self.optimizer = _optimizer(self.parameters, settings)
        self.full_rates = [float(group["lr"]) for group in self.optimizer.param_groups]
        self.scheduler: LRScheduler | None = None
        if callable(settings.schedule):
            self.scheduler = _scheduler(settings.schedule, self.optimizer, count_steps)
        self.learning_rate = self.full_rates[0]  # of the first parameter group, in the last step

    def step(self, start: float, stop: float) -> None:
        """Move the parameters and clear their gradients. The step spans these shares of the training."""
        if self.scheduler is None:
            factor = self._rate_factor(start, stop)
            for group, rate in zip(self.optimizer.param_groups, self.full_rates, strict=True):
                group["lr"] = rate * factor
        if self.settings.max_grad_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.settings.max_grad_norm)
        self.learning_rate = float(self.optimizer.param_groups[0]["lr"])
        self.optimizer.step()
        for each in self.parameters:  # also those that the user's optimiser left out
            each.grad = None
        if self.scheduler is not None and not isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step()

    def end_epoch(self, loss: float) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(loss)

    def state_dict(self) -> dict[str, Any]:
        state = {"optimizer": self.optimizer.state_dict()}
        if self.scheduler is not None:
            state["scheduler"] = self.scheduler.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])

    def _rate_factor(self, start: float, stop: float) -> float:
        warmup = self.settings.warmup
        if start < warmup:
            return min(stop / warmup, 1)
        return DECAYS[self.settings.schedule]((start - warmup) / (1 - warmup))


def _optimizer(parameters: list[nn.Parameter], settings: NetworkSettings) -> optim.Optimizer:
    if callable(settings.optimizer):
        return _users_optimizer(settings.optimizer, parameters)
    options: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    fused = all(torch.is_floating_point(each) for each in parameters)
    if settings.optimizer == "sgd":
        # Fused momentum fails on a parameter that gets its first gradient later than the others.
        if settings.momentum and settings.module is not None:
            fused = False
        return optim.SGD(parameters, momentum=settings.momentum, fused=fused or None, **options)
    kind = optim.AdamW if settings.optimizer == "adamw" else optim.Adam
    return kind(parameters, fused=fused or None, **options)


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
    ours = set(map(id, parameters))
    if any(id(each) not in ours for group in optimizer.param_groups for each in group["params"]):
        raise UserError(
            "model.optimizer must optimise the parameters that it is given, because a copy of the module "
            "is trained. Write it like lambda parameters: torch.optim.RMSprop(parameters)."
        )
    return optimizer


def _scheduler(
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
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True
