"""Each rank reads only its own chunks, and the batches are still those of one rank."""

from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from threading import Barrier, local
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from flagfall.engine.gang.rank import Rank
from flagfall.models.network import batches, estimator, pools
from flagfall.models.network.augmentation import Augmentation
from flagfall.models.network.batches import BatchLoader
from flagfall.models.readers import assign_readers
from tests.support.networks import fit, interrupt, weights
from tests.support.reads import RECORDED_TRAINING, recorded_reads
from tests.support.tables import make_table

IMAGE = (2, 2)
WIDTH = 4
SCHEMA = SimpleNamespace(classes=["a"], scale="none", target_scaling=lambda scaled: (0, 1))
PLAN = SimpleNamespace(seed=3, mean_weight=None, architecture=SimpleNamespace(schema=SCHEMA, width=WIDTH))
UNEQUAL_BLOCKS = [40, 3, 64, 64, 1, 17, 64, 30, 64, 9, 64, 55, 2, 64]
THREAD = local()


class NumberedBlock:
    """A chunk's only block. A row's target is its number in the table, and its values follow from that."""

    def __init__(self, chunk, first, size):
        self.selected = SimpleNamespace(chunk=chunk)
        self.size = size
        self.numbers = np.arange(first, first + size)[:, None]
        self.read_by = []

    def load(self):
        self.read_by.append(THREAD.rank)
        return self

    def dense(self):
        return np.float32(self.numbers * WIDTH + np.arange(WIDTH))

    def targets(self):
        return self.numbers

    def fit_weights(self):
        return self.numbers[:, 0] * 4.0


def numbered_blocks(sizes):
    firsts = np.cumsum(sizes) - sizes
    return [NumberedBlock(chunk, firsts[chunk], size) for chunk, size in enumerate(sizes)]


@pytest.fixture
def batches_of_ranks(monkeypatch):
    """Runs an epoch on ranks that are threads. Gives, for each step, each rank's slice."""
    monkeypatch.setattr(batches, "POOL_VALUES", 200 * (WIDTH + pools.OVERHEAD_VALUES_PER_ROW))
    monkeypatch.setattr(pools, "EXCHANGE_VALUES", 70 * (WIDTH + pools.OVERHEAD_VALUES_PER_ROW))

    def run(blocks, ranks, **options):
        barrier = Barrier(ranks, timeout=20)
        sent = [None] * ranks

        def all_to_all(rows, send_counts, receive_counts):
            sent[THREAD.rank] = rows.split(send_counts)
            barrier.wait()
            received = [parts[THREAD.rank] for parts in sent]
            barrier.wait()
            assert [len(part) for part in received] == receive_counts
            return torch.cat(received)

        def broadcast(values, source):
            sent[THREAD.rank] = values
            barrier.wait()
            values.copy_(sent[source])
            barrier.wait()

        def run_rank(index):
            THREAD.rank = index
            readers = assign_readers(blocks, [], ranks).train
            return list(BatchLoader(blocks, readers, PLAN, Rank(index, ranks)).batches(**options))

        monkeypatch.setattr(pools, "all_to_all", all_to_all)
        monkeypatch.setattr(torch.distributed, "broadcast", broadcast)
        with ThreadPoolExecutor(ranks) as threads:
            return list(zip(*threads.map(run_rank, range(ranks)), strict=True))

    return run


def joined(steps):
    """Each step's rows and targets, over all ranks."""
    return [
        (
            torch.cat([part.rows for part in step]).tolist(),
            torch.cat([part.targets for part in step]).tolist(),
        )
        for step in steps
    ]


@pytest.mark.parametrize("ranks", [2, 3, 5, 7, 20])
@pytest.mark.parametrize(
    ("sizes", "batch_size"),
    [
        pytest.param(UNEQUAL_BLOCKS, 32, id="pools"),
        pytest.param(UNEQUAL_BLOCKS, 101, id="large batches"),
        pytest.param(UNEQUAL_BLOCKS, 1000, id="full batch"),
        pytest.param([199, 4], 3, id="tiny batches from a block each"),
        pytest.param([9, 30, 4], 5, id="one pool"),
        pytest.param([50], 16, id="one block"),
        pytest.param([2], 2, id="two rows"),
    ],
)
def test_ranks_read_each_block_once_and_cut_the_batches_of_one_rank_evenly(
    batches_of_ranks, sizes, batch_size, ranks
):
    options = {
        "epoch": 1,
        "batch_size": batch_size,
        "augmentation": Augmentation(IMAGE, flip=True, padding=1),
    }
    blocks = numbered_blocks(sizes)
    steps = batches_of_ranks(blocks, ranks, **options)
    assert joined(steps) == joined(batches_of_ranks(numbered_blocks(sizes), 1, **options))
    assert sorted(number for _, targets in joined(steps) for number in targets) == list(range(sum(sizes)))
    assert all(np.ptp([len(part.rows) for part in step]) <= 1 for step in steps)
    assert all(len(block.read_by) == 1 for block in blocks)
    assert np.ptp(np.bincount([block.read_by[0] for block in blocks], minlength=ranks)) <= 1


def test_an_epoch_resumes_at_any_step_on_other_ranks(batches_of_ranks):
    whole = joined(batches_of_ranks(numbered_blocks(UNEQUAL_BLOCKS), 2, epoch=0, batch_size=48))
    rows_done = 0
    for step, (_, targets) in enumerate(whole):
        rest = batches_of_ranks(numbered_blocks(UNEQUAL_BLOCKS), 3, epoch=0, batch_size=48, skip=rows_done)
        assert joined(rest) == whole[step:]
        rows_done += len(targets)


def test_the_order_is_the_one_that_existing_checkpoints_count_in(batches_of_ranks):
    """A checkpoint's position is a count of rows. If the order changes, `resume` must refuse older ones."""
    steps = batches_of_ranks(numbered_blocks(UNEQUAL_BLOCKS), 3, epoch=2, batch_size=32)
    order = [targets for _, targets in joined(steps)]
    assert sha256(str(order).encode()).hexdigest()[:16] == "1f4c93f6f315dfb7"


def test_four_real_ranks_each_read_a_quarter_and_finish_what_one_began(small_blocks, monkeypatch):
    monkeypatch.setattr(estimator, "TRAIN", RECORDED_TRAINING)
    table = make_table(4096).sort_values("grade")
    model = {"epochs": 3, "patience": 3, "batch_size": 250, "batch_norm": True, "optimizer": "sgd"}
    interrupt(lambda **settings: fit(table, **settings), 4, **model)
    alone = fit(table, **model)
    with monkeypatch.context() as more_workers:
        more_workers.setattr(estimator, "_default_ranks", lambda engine, plan: 4)
        together = fit(table, options={"out": "run"}, checkpoint_seconds=0, **model)

    summary = together.result["model"]
    assert (summary["ranks"], summary["resumed_at_step"]) == (4, 3)
    for name, expected in weights(alone).items():
        if not name.endswith("num_batches_tracked"):
            torch.testing.assert_close(weights(together)[name], expected, atol=2e-5, rtol=1e-3)
    expected_losses = alone.result["model"]["history"]["validation loss"]
    assert summary["history"]["validation loss"] == pytest.approx(expected_losses, rel=1e-4)

    [reads_alone] = recorded_reads(1)
    reads = recorded_reads(4)
    assert len(reads_alone) > 3 * len(set(reads_alone))  # in each epoch, and for validation
    assert sorted(chunk for chunks in reads for chunk in set(chunks)) == sorted(set(reads_alone))
    assert max(map(len, reads)) <= 1.2 * len(reads_alone) / 4


@pytest.mark.parametrize("sizes", [[40, 3, 64], UNEQUAL_BLOCKS], ids=["one pool", "many pools"])
def test_weights_stay_with_their_rows(sizes, batches_of_ranks, monkeypatch):
    plain = batches_of_ranks(numbered_blocks(sizes), 3, epoch=0, batch_size=32)
    monkeypatch.setattr(PLAN, "mean_weight", 2.0)
    weighted = batches_of_ranks(numbered_blocks(sizes), 3, epoch=0, batch_size=32)
    assert joined(weighted) == joined(plain)
    assert all(part.weights.tolist() == (2 * part.targets).tolist() for step in weighted for part in step)
