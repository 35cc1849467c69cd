"""Record the chunks that a rank reads."""

import json
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from flagfall.store.chunked import BlockArray

RECORDED_TRAINING = "tests.support.reads:train_and_record"
SMALL_POOL_VALUES = 12_000


@contextmanager
def recording_reads():
    """Gives a list, which gains a chunk's number whenever this process reads it."""
    chunks = []
    real_read = BlockArray.read

    def read(array, chunk):
        chunks.append(chunk)
        return real_read(array, chunk)

    with patch.object(BlockArray, "read", read):
        yield chunks


def train_and_record(rank, plan):
    """A network rank's entry point. It trains in small pools, and lists its reads in reads-INDEX-of-COUNT.json."""
    from flagfall.models.network import batches, training

    with recording_reads() as chunks, patch.object(batches, "POOL_VALUES", SMALL_POOL_VALUES):
        outcome = training.train(rank, plan)
    Path(f"reads-{rank.index}-of-{rank.count}.json").write_text(json.dumps(chunks))
    return outcome


def recorded_reads(ranks):
    """For each rank of the last training on so many `ranks`: the chunks that it read."""
    return [json.loads(Path(f"reads-{index}-of-{ranks}.json").read_text()) for index in range(ranks)]
