"""Adam and plain gradient descent, by torch's fused functions. Its optimiser classes import its compiler: 2 s."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from flagfall.models.network.settings import NetworkSettings


class Optimiser:
    def __init__(self, module: nn.Module, settings: NetworkSettings) -> None:
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        self.settings = settings
        # For each parameter: the mean of its gradient and of the square, and its number of steps.
        self.state: list[list[Tensor]] = [
            [torch.zeros_like(each), torch.zeros_like(each), torch.zeros((), device=each.device)]
            for each in self.parameters
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move the parameters, and clear their gradients."""
        moving = [
            (each, each.grad, *state)
            for each, state in zip(self.parameters, self.state, strict=True)
            if each.grad is not None
        ]
        parameters, gradients, means, squares, steps = map(list, zip(*moving, strict=True))
        decay = self.settings.weight_decay
        if self.settings.optimizer == "adam":
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )
        else:
            sgd(
                parameters,
                gradients,
                [None] * len(parameters),
                fused=True,
                weight_decay=decay,
                momentum=0,
                lr=rate,
                dampening=0,
                nesterov=False,
                maximize=False,
            )
        for each in parameters:
            each.grad = None
