"""The fitted network."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar
from uuid import uuid4

from flagfall.dataset.matrix import Block
from flagfall.errors import UserError
from flagfall.kernels.arrays import Array
from flagfall.models.contract import Model
from flagfall.models.network.architecture import Architecture
from flagfall.models.network.gpus import TORCH
from flagfall.models.placement import GpuLibrary
from flagfall.store.files import write_whole

WEIGHTS_FILE = "weights.safetensors"
# The cost of predicting: a fixed time for each row, and a rate of multiplications.
CPU_ROW_NANOSECONDS = 50
CPU_WORK_PER_NANOSECOND = 20
GPU_ROW_NANOSECONDS = 30
GPU_WORK_PER_NANOSECOND = 10_000


@dataclass(frozen=True)
class Network(Model):
    """A network's architecture and weights. The torch module is built from them where it is needed."""

    gpu: ClassVar[GpuLibrary | None] = TORCH

    architecture: Architecture
    weights: bytes  # in the safetensors format
    # Tells this model from others that are cached on a GPU. A digest would have to read all the weights.
    identity: str = field(default_factory=lambda: uuid4().hex, compare=False)

    def predict(self, block: Block) -> Array:
        """See `Model.predict`."""
        from flagfall.models.network.prediction import predict  # loads torch

        return predict(self.architecture, block, load_module=self.native, cache_key=self.identity)

    def native(self) -> Any:
        """A new torch module on the CPU, with the trained weights and in evaluation mode."""
        from flagfall.models.network.layers import restore  # loads torch

        if self.architecture.lacks_module:
            raise UserError(
                "This run trained your own torch module, whose code is not stored. Give it: "
                "flagfall.open_run(path, module=...)."
            )
        return restore(self.architecture, self.weights)

    def save(self, folder: Path) -> None:
        """Write the weights into `folder`."""
        write_whole(folder / WEIGHTS_FILE, self.weights)

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        return CPU_ROW_NANOSECONDS + self.architecture.work_per_row() / CPU_WORK_PER_NANOSECOND

    def gpu_nanoseconds_per_row(self) -> float:
        """See `Model.gpu_nanoseconds_per_row`."""
        copying = self.architecture.width  # about a nanosecond for each value
        return GPU_ROW_NANOSECONDS + copying + self.architecture.work_per_row() / GPU_WORK_PER_NANOSECOND
