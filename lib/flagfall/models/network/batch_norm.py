"""Batch normalisation over the whole batch, of which each rank holds a part."""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

DEFAULT_MOMENTUM = 0.1


def synchronise_batch_norms(module: nn.Module, ranks: int) -> None:
    """Make the batch normalisation layers of `module`, in place, take their statistics over `ranks` ranks."""
    for layer in module.modules():
        if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            layer.__class__ = _SyncBatchNorm
        if isinstance(layer, _SyncBatchNorm):
            layer.is_distributed = ranks > 1


class _SyncBatchNorm(_BatchNorm):
    """Like torch's `SyncBatchNorm`, which refuses the CPU and a batch of one row."""

    is_distributed = False

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return super().forward(values)
        has_variance = values.numel() > values.shape[1]  # more than one value in each channel
        if has_variance and not self.is_distributed:
            return super().forward(values)
        count, mean, variance = self._batch_statistics(values)
        self._update_running_statistics(count, mean, variance)
        per_channel = [1, -1] + [1] * (values.ndim - 2)  # a shape that broadcasts over the other axes
        normalised = (values - mean.view(per_channel)) * torch.rsqrt(variance + self.eps).view(per_channel)
        if not self.affine:
            return normalised
        return normalised * self.weight.view(per_channel) + self.bias.view(per_channel)

    def _batch_statistics(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each channel's count of values, mean and biased variance, over all ranks."""
        other_axes = [0, *range(2, values.ndim)]
        count = values.new_full((self.num_features,), values.numel() / self.num_features, dtype=torch.float64)
        total = values.sum(other_axes, dtype=torch.float64)
        squares = values.double().square().sum(other_axes)
        sums = torch.stack([count, total, squares])
        if self.is_distributed:
            sums = _SumOverRanks.apply(sums)  # type: ignore[no-untyped-call]
        count, total, squares = sums
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0).float()
        return count, mean.float(), variance

    @torch.no_grad()
    def _update_running_statistics(self, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        momentum = DEFAULT_MOMENTUM if self.momentum is None else self.momentum
        # One value has no variance. Asking with `if` would make the host wait for a GPU.
        weight = torch.where(count > 1, momentum, 0.0)
        bessel_correction = (count / (count - 1).clamp_min(1)).float()
        self.running_mean.lerp_(mean, weight)
        self.running_var.lerp_(variance * bessel_correction, weight)

    def _check_input_dim(self, input: Tensor) -> None:
        """Accept any input, because this class stands in for the 1D, 2D and 3D layers."""


class _SumOverRanks(torch.autograd.Function):
    """An all-reduce that gradients pass through."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone()
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, gradient.contiguous())
