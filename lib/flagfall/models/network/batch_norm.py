"""Batch normalisation over the whole batch, of which each rank holds a part."""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

USUAL_MOMENTUM = 0.1


class SharedBatchNorm(_BatchNorm):
    """Torch's own `SyncBatchNorm` refuses the CPU, and a batch of one row."""

    is_shared = False

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or (not self.is_shared and values.numel() > values.shape[1]):
            return super().forward(values)
        across = [0, *range(2, values.ndim)]
        size = values.new_full((self.num_features,), values.numel() / self.num_features, dtype=torch.float64)
        sums = torch.stack(
            [size, values.sum(across, dtype=torch.float64), values.double().square().sum(across)]
        )
        count, total, squares = _SumOverRanks.apply(sums) if self.is_shared else sums  # type: ignore[no-untyped-call]
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0).float()
        mean = mean.float()
        self._update_running(mean, variance, count)
        shape = [1, -1, *[1] * (values.ndim - 2)]
        normal = (values - mean.view(shape)) * torch.rsqrt(variance + self.eps).view(shape)
        return normal * self.weight.view(shape) + self.bias.view(shape) if self.affine else normal

    @torch.no_grad()
    def _update_running(self, mean: Tensor, variance: Tensor, count: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        momentum = USUAL_MOMENTUM if self.momentum is None else self.momentum
        # One value has no variance. Asking with `if` would make the host wait for a GPU.
        weight = torch.where(count > 1, momentum, 0.0)
        self.running_mean.lerp_(mean, weight)
        self.running_var.lerp_(variance * (count / (count - 1).clamp_min(1)).float(), weight)

    def _check_input_dim(self, input: Tensor) -> None:
        """It stands in for the layers of every dimension."""


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.clone())
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, gradient.contiguous())


def share_batch_norms(module: nn.Module, ranks: int) -> None:
    for layer in module.modules():
        if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            layer.__class__ = SharedBatchNorm
        if isinstance(layer, SharedBatchNorm):
            layer.is_shared = ranks > 1
