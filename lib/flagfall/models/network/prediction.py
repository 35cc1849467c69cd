"""Predict a block, on the CPU or on the running task's GPU."""

import numpy as np
import torch
from torch import Tensor, nn

from flagfall.dataset.matrix import Block
from flagfall.engine.gpu import gpu_memory
from flagfall.engine.gpu.devices import current_gpu
from flagfall.kernels.arrays import Array
from flagfall.models.network import layers
from flagfall.models.network.estimator import Network
from flagfall.models.network.torch_state import device_of, using_threads, without_tf32

# Multiplications in one forward call, which bounds its activations too, and the fewest and most rows.
CPU_WORK, CPU_ROWS = 1 << 28, (64, 4096)
GPU_WORK, GPU_ROWS = 1 << 33, (256, 1 << 16)


def predict(network: Network, block: Block) -> Array:
    rows = layers.as_tensor(block.dense())
    gpu = current_gpu.get()
    with using_threads(1):  # tasks already fill the cores
        outputs = _on_cpu(network, rows) if gpu is None else _on_gpu(network, rows, gpu)
    schema = network.schema
    if schema.classes:
        return outputs.numpy()
    mean, std = schema.target_scaling(schema.scale == "standard")
    return outputs.numpy() * std + mean


def _on_cpu(network: Network, rows: Tensor) -> Tensor:
    return _outputs(network, network.native(), rows, _batch_size(network, CPU_WORK, CPU_ROWS))


def _on_gpu(network: Network, rows: Tensor, gpu: int) -> Tensor:
    device = device_of(gpu)
    with torch.cuda.device(device):
        module = gpu_memory.keep(("network", network.identity), lambda: network.native().to(device))
        rows = rows.to(device)
        # It also holds a lock, so threads take turns with the one module. They copy side by side.
        with without_tf32():
            outputs = _outputs(network, module, rows, _batch_size(network, GPU_WORK, GPU_ROWS))
        return outputs.cpu()


def _outputs(network: Network, module: nn.Module, rows: Tensor, batch_size: int) -> Tensor:
    """Probabilities, or scaled targets."""
    with torch.inference_mode():
        parts = [
            layers.forward(module, network.settings, network.schema, part) for part in rows.split(batch_size)
        ]
        outputs = torch.cat(parts).double()
        return outputs.softmax(1) if network.schema.classes else outputs


def _batch_size(network: Network, work: int, limits: tuple[int, int]) -> int:
    work_per_row = max(network.settings.work_per_row(network.schema, network.width), 1)
    return int(np.clip(work // work_per_row, *limits))
