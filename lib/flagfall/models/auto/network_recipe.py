"""The shape of a network and the length of its training."""

from typing import NamedTuple

MIN_BATCH_SIZE = 32
MIN_STEPS_PER_EPOCH = 10
MIN_EPOCHS = 4


class Recipe(NamedTuple):
    """Training takes about `steps`, unless that is more than `max_epochs`."""

    width: int = 192
    depth: int = 3
    steps: int = 1500
    max_epochs: int = 60
    batch_size: int = 256
    learning_rate: float = 0.01
    weight_decay: float = 0.3
    dropout: float = 0.1

    def batch_size_for(self, rows: int) -> int:
        """A small table of so many `rows` gets smaller batches."""
        return min(self.batch_size, max(MIN_BATCH_SIZE, rows // MIN_STEPS_PER_EPOCH), rows)

    def epochs_for(self, rows: int) -> int:
        """The number of epochs on so many `rows`."""
        steps_per_epoch = rows // self.batch_size_for(rows)
        return min(self.max_epochs, max(MIN_EPOCHS, self.steps // steps_per_epoch))
