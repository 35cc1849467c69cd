"""The shape of a network and the length of its training."""

from typing import NamedTuple

BATCH_SIZE = 512
MIN_BATCH_SIZE = 32
MIN_STEPS_PER_EPOCH = 8
MIN_EPOCHS = 4


class Recipe(NamedTuple):
    """Training takes about `steps`, unless that is more than `max_epochs`. See `network_inputs` for `ramps`."""

    width: int = 128
    depth: int = 3
    ramps: int = 12  # for each number, at most
    steps: int = 450
    max_epochs: int = 40
    dropout: float = 0.1

    def batch_size(self, rows: int) -> int:
        """A small table of so many `rows` gets smaller batches."""
        return min(BATCH_SIZE, max(MIN_BATCH_SIZE, rows // MIN_STEPS_PER_EPOCH), rows)

    def epochs(self, rows: int) -> int:
        """The number of epochs on so many `rows`."""
        steps_per_epoch = rows // self.batch_size(rows)
        return min(self.max_epochs, max(MIN_EPOCHS, self.steps // steps_per_epoch))
