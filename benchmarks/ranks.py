"""How much of the data each rank of a network reads. Quality is megabytes of chunks."""

import json
import shutil
import time
from unittest.mock import patch

import flagfall
from benchmarks.inputs import FOLDER, grown
from benchmarks.measure import Timing
from flagfall.store.chunked import BlockArray

RANKS = 4
COUNTS = FOLDER.resolve() / "rank-reads"


def train_and_count(rank, plan):
    """A rank's entry point. It trains as usual, and records the bytes of every chunk that it reads."""
    from flagfall.models.network.training import train

    sizes = []
    real_read = BlockArray.read

    def read(array, chunk):
        values = real_read(array, chunk)
        sizes.append(values.nbytes)
        return values

    with patch.object(BlockArray, "read", read):
        outcome = train(rank, plan)
    (COUNTS / f"{rank.index}.json").write_text(json.dumps(sum(sizes)))
    return outcome


def share(board):
    """An epoch of the synthetic taxi month. Bytes do not depend on the machine's load, so it runs once."""
    month = grown("month")
    out = FOLDER / "run"
    shutil.rmtree(COUNTS, ignore_errors=True)
    COUNTS.mkdir()
    settings = {"model.ranks": RANKS, "model.epochs": 1, "model.batch_size": 8192}
    with patch("flagfall.models.network.estimator.TRAIN", "benchmarks.ranks:train_and_count"):
        start = time.perf_counter()
        flagfall.run("taxi-duration", month, set=settings, out=out, overwrite=True, report=False)
        timing = Timing(time.perf_counter() - start)

    stored = sum(chunk.stat().st_size for chunk in (out / "data.zarr/features").glob("c.*"))
    read = [json.loads((COUNTS / f"{index}.json").read_text()) for index in range(RANKS)]
    shutil.rmtree(COUNTS)
    case = "taxi-duration, an epoch of the month"
    board.row(case, "stored", [timing], stored / 1e6)
    for index, size in enumerate(read):
        board.row(case, f"read by rank {index}", [timing], size / 1e6)
    board.at_most("most bytes read by one of four ranks, over a quarter", max(read) / (stored / RANKS), 1.2)


CASES = [share]
