"""How the chunks are shared out among ranks."""

from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import flagfall
from flagfall.engine.gang.rank import Rank
from flagfall.models.boosting import training
from flagfall.models.readers import assign_readers
from tests.support.reads import recording_reads
from tests.support.tables import make_table

# The sizes of each chunk's blocks. A chunk can have none.
CHUNKS = st.lists(st.lists(st.integers(1, 100), max_size=3), max_size=30)


def blocks_of(chunks):
    return [
        SimpleNamespace(size=size, selected=SimpleNamespace(chunk=chunk))
        for chunk, sizes in enumerate(chunks)
        for size in sizes
    ]


@given(CHUNKS, CHUNKS, st.integers(1, 9))
def test_a_chunk_has_one_reader_and_every_rank_gets_its_share_of_each_list(train, validation, ranks):
    block_lists = (blocks_of(train), blocks_of(validation))
    readers_of_chunk = defaultdict(set)
    for blocks, readers in zip(block_lists, assign_readers(*block_lists, ranks), strict=True):
        chunks_of_rank = [set() for _ in range(ranks)]
        for block, reader in zip(blocks, readers, strict=True):
            chunks_of_rank[reader].add(block.selected.chunk)
            readers_of_chunk[block.selected.chunk].add(reader)
        assert np.ptp([len(chunks) for chunks in chunks_of_rank]) <= 1
    assert all(len(readers) == 1 for readers in readers_of_chunk.values())


def test_files_that_each_end_in_a_short_chunk_are_shared_evenly():
    blocks = blocks_of([[1000], [10]] * 8)
    readers = assign_readers(blocks, [], 4).train
    assert np.bincount(readers, [block.size for block in blocks]).tolist() == [2020] * 4


def test_each_xgboost_rank_reads_a_quarter_of_the_chunks_validation_included(small_blocks, monkeypatch):
    chunks_by_rank = []
    real_train = training.train

    def train_each_rank_alone(rank, plan):
        for index in range(4):
            with recording_reads() as chunks:
                outcome = real_train(Rank(index, 4), plan)
            chunks_by_rank.append(set(chunks))
        assert len(plan.validation) < len(plan.blocks)
        return outcome

    monkeypatch.setattr(training, "_communicator", lambda rank: nullcontext())
    monkeypatch.setattr(training, "train", train_each_rank_alone)
    # So few rows are held out that some chunks have none.
    settings = {"model.rounds": 2, "model.patience": 2, "model.validation_fraction": 0.002}
    flagfall.fit(make_table(4096), target="amount", model="xgboost", set=settings, report=False)
    chunks = sorted(chunk for chunks in chunks_by_rank for chunk in chunks)
    assert chunks == list(range(len(chunks)))
    assert max(map(len, chunks_by_rank)) <= 1.2 * len(chunks) / 4
