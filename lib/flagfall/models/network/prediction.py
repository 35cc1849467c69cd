"""Predict a block, on the CPU or on the running task's GPU."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flagfall.dataset.matrix import Block
from flagfall.engine.gpu import gpu_memory
from flagfall.engine.gpu.devices import current_gpu
from flagfall.kernels.arrays import Array
from flagfall.models.network import layers
from flagfall.models.network.architecture import Architecture
from flagfall.models.network.torch_state import device_of, using_threads, without_tf32


class _BatchLimits(NamedTuple):
    """The size of one forward call."""

    work: int  # multiplications, which bound the memory of its activations too
    min_rows: int
    max_rows: int


CPU_LIMITS = _BatchLimits(work=1 << 28, min_rows=64, max_rows=4096)
GPU_LIMITS = _BatchLimits(work=1 << 33, min_rows=256, max_rows=1 << 16)


def predict(
    architecture: Architecture, block: Block, load_module: Callable[[], nn.Module], cache_key: str
) -> Array:
    """Predict a block with a trained network.

    Args:
        architecture: What the module was built from.
        block: The rows to predict.
        load_module: Builds the trained module on the CPU.
        cache_key: Names the module on a GPU, where it is kept for the job's later tasks.

    Returns:
        A (row, class) array of probabilities, or a (row, target) array in the targets' own units.
    """
    rows = layers.as_tensor(block.dense())
    gpu = current_gpu.get()
    with using_threads(1):  # tasks already fill the cores
        if gpu is None:
            outputs = _outputs(architecture, load_module(), rows, CPU_LIMITS)
        else:
            outputs = _outputs_on_gpu(architecture, load_module, cache_key, rows, gpu)
    schema = architecture.schema
    if schema.classes:
        return outputs.numpy()
    mean, std = schema.target_scaling(schema.scale == "standard")
    return outputs.numpy() * std + mean


def _outputs_on_gpu(
    architecture: Architecture, load_module: Callable[[], nn.Module], cache_key: str, rows: Tensor, gpu: int
) -> Tensor:
    device = device_of(gpu)
    with torch.cuda.device(device):
        module = gpu_memory.keep(("network", cache_key), lambda: load_module().to(device))
        rows = rows.to(device)
        # `without_tf32` holds a lock, so threads take turns with the one module. Their copies overlap.
        with without_tf32():
            outputs = _outputs(architecture, module, rows, GPU_LIMITS)
        return outputs.cpu()


def _outputs(architecture: Architecture, module: nn.Module, rows: Tensor, limits: _BatchLimits) -> Tensor:
    """Probabilities, or scaled targets."""
    work_per_row = max(architecture.work_per_row(), 1)
    batch_size = int(np.clip(limits.work // work_per_row, limits.min_rows, limits.max_rows))
    with torch.inference_mode():
        parts = [layers.forward(module, architecture, batch) for batch in rows.split(batch_size)]
        outputs = torch.cat(parts).double()
        if architecture.schema.classes:
            return outputs.softmax(1)
        return outputs
