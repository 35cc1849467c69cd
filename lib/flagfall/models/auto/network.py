"""A fitted multilayer perceptron. It is only arrays, so it predicts without torch."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.auto.network_inputs import NetworkInputs

ROWS_AT_ONCE = 1024  # their activations stay in the cache
NANOSECONDS_PER_WEIGHT = 0.03
NANOSECONDS_PER_INPUT = 5


class Layer(NamedTuple):
    """A fully connected layer. A SiLU follows all but the last."""

    weights: Floats  # (input, output)
    biases: Floats


@dataclass(frozen=True)
class Network:
    """Gives scores from the model's columns."""

    inputs: NetworkInputs
    layers: list[Layer]

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """The network that gave these `arrays`."""
        inputs = NetworkInputs._make(arrays[name] for name in NetworkInputs._fields)
        depth = sum(name.startswith("weights") for name in arrays)
        return cls(
            inputs, [Layer(arrays[f"weights{index}"], arrays[f"biases{index}"]) for index in range(depth)]
        )

    def arrays(self) -> dict[str, Array]:
        """All that there is to store."""
        arrays = self.inputs._asdict()
        for index, layer in enumerate(self.layers):
            arrays |= {f"weights{index}": layer.weights, f"biases{index}": layer.biases}
        return arrays

    def scaled(self, factor: float) -> Self:
        """The network whose scores are `factor` times these."""
        last = Layer._make(array * np.float32(factor) for array in self.layers[-1])
        return replace(self, layers=[*self.layers[:-1], last])

    def sums(self, columns: Floats) -> Doubles:
        """The (output, row) scores of a (column, row) array."""
        scores = np.empty((len(self.layers[-1].biases), columns.shape[1]))
        for start in range(0, columns.shape[1], ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            scores[:, rows] = self._forward(self.inputs.read(columns[:, rows])).T
        return scores

    def nanoseconds_per_row(self) -> float:
        """About how long `sums` takes for each of many rows."""
        weights = sum(layer.weights.size for layer in self.layers)
        return weights * NANOSECONDS_PER_WEIGHT + self.inputs.width * NANOSECONDS_PER_INPUT

    def _forward(self, values: Floats) -> Floats:
        *hidden, last = self.layers
        for layer in hidden:
            values = values @ layer.weights
            values += layer.biases
            with np.errstate(over="ignore"):
                values /= 1 + np.exp(-values)
        return values @ last.weights + last.biases
