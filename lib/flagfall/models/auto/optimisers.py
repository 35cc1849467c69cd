"""The two optimisers of the blend's networks.

The classes in `torch.optim` import a compiler on their first use, which takes as long as training a network here.
Its Muon also takes no batch of matrices.
"""

import torch
from torch import Tensor
from torch.optim.adamw import adamw

MEAN_DECAY = 0.9
SQUARE_DECAY = 0.95
# Muon's odd polynomial of the singular values (Jordan and others, 2024).
LINEAR = 3.4445
CUBIC = -4.775
QUINTIC = 2.0315
NEWTON_SCHULZ_STEPS = 2


class AdamW:
    """Torch's fused AdamW step for some `parameters`, with this `weight_decay`."""

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        self._parameters = [parameter.requires_grad_() for parameter in parameters]
        self._weight_decay = weight_decay
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [torch.zeros((), dtype=torch.float32) for _ in parameters]

    def step(self, rate: float) -> None:
        """Apply the parameters' gradients at this learning `rate`, and clear them."""
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        with torch.no_grad():
            adamw(
                self._parameters,
                gradients,
                exp_avgs=self._means,
                exp_avg_sqs=self._squares,
                max_exp_avg_sqs=[],
                state_steps=self._steps,
                fused=True,
                amsgrad=False,
                maximize=False,
                beta1=MEAN_DECAY,
                beta2=SQUARE_DECAY,
                eps=1e-8,
                lr=rate,
                weight_decay=self._weight_decay,
            )
        for parameter in self._parameters:
            parameter.grad = None


class Muon:
    """Momentum whose steps are made orthogonal. It trains a hidden layer in far fewer steps than AdamW.

    Args:
        parameters: (network, input, output) tensors.
        weight_decay: As in AdamW.
        dtype: Of the matrix products.
    """

    def __init__(self, parameters: list[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        self._parameters = [parameter.requires_grad_() for parameter in parameters]
        self._weight_decay = weight_decay
        self._dtype = dtype
        self._means = [torch.zeros_like(parameter) for parameter in parameters]

    def step(self, rate: float) -> None:
        """Apply the parameters' gradients at this learning `rate`, and clear them."""
        with torch.no_grad():
            for parameter, mean in zip(self._parameters, self._means, strict=True):
                assert parameter.grad is not None
                mean.lerp_(parameter.grad, 1 - MEAN_DECAY)
                direction = _orthogonalised(parameter.grad.lerp_(mean, MEAN_DECAY).to(self._dtype))
                parameter.mul_(1 - rate * self._weight_decay).add_(direction, alpha=-rate)
                parameter.grad = None


def _orthogonalised(matrices: Tensor) -> Tensor:
    """A few Newton-Schulz steps, which bring the singular values of each matrix near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=LINEAR)
    return matrices
