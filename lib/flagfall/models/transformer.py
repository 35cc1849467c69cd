"""The contract of a kind that neither clusters nor predicts a target, and turns each row into new numbers."""

from abc import abstractmethod
from typing import ClassVar

from flagfall.kernels.arrays import Array
from flagfall.models.contract import Model, Settings


class Transformer(Model):
    """A fitted transformation. Its `predict` returns a (row, output) array."""

    @property
    @abstractmethod
    def output_names(self) -> list[str]:
        """The name of each column of `predict`'s result."""

    def reconstruct(self, outputs: Array) -> Array | None:
        """Undo the transformation as far as possible. `evaluate` measures the error of this.

        Args:
            outputs: A result of `predict`.

        Returns:
            The encoded rows as a (row, column) array, or None if the transformation has no inverse.
        """
        return None


class TransformerSettings(Settings):
    """The base of kinds whose `fit` and `load` give a `Transformer`."""

    supervised: ClassVar[bool] = False
