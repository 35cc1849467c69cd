"""The taxi job on ten billion rows and many threads, simulated on a few cores.

The passes of a real run on a year are recorded, and played again on real worker processes with 65 times the items.
The scheduler, the tasks' contents, their results and the merges are real. The work on an item is a sleep for the time
that it took in the real run. There is no network, and no storage to saturate.
"""

import pickle
import threading
import time
from contextlib import closing
from dataclasses import dataclass, replace
from math import ceil
from unittest.mock import patch

import numpy as np
from distributed import Client, LocalCluster
from distributed.worker import thread_state

from benchmarks.inputs import grown
from benchmarks.measure import Timing
from benchmarks.scaling import taxi
from flagfall.dataset.stored_blocks import StoredBlocks
from flagfall.engine.cluster.dask_engine import Cluster
from flagfall.engine.passes import Engine
from flagfall.inputs.partitions import Partition

ROWS = 10**10
THREADS_PER_WORKER = 16
CLUSTER_THREADS = (16, 32, 64, 128, 256)
# Blocks are slept for in groups. One at a time, the sleeping alone would need more cores than there are.
BLOCKS_PER_SLEEP = 16
OVERSLEEP_SECONDS = 0.001

_clock = threading.local()


@dataclass
class RecordedPass:
    name: str
    function: object
    merge: object  # None for a pass whose results the driver takes in turn
    items: object
    guessed_seconds: float
    seconds: float = 0
    result: object = None  # of one item


@dataclass
class Sleeper:
    """Stands for a pass's function, which it carries so that tasks have their real size."""

    seconds: float
    result: object
    function: object

    def __call__(self, item):
        # By a deadline, because the measured time includes what the engine does between a task's items.
        if getattr(_clock, "task", None) != thread_state.key:
            _clock.task = thread_state.key
            _clock.deadline = time.perf_counter()
        _clock.deadline += self.seconds
        early = _clock.deadline - time.perf_counter()
        if early > 0:
            time.sleep(early + OVERSLEEP_SECONDS)
        return self.result


@dataclass
class BlockGroups:
    """Real handles, sliced and sent as usual."""

    blocks: StoredBlocks

    def __len__(self):
        return ceil(len(self.blocks) / BLOCKS_PER_SLEEP)

    def __getitem__(self, groups):
        return BlockGroups(self.blocks[groups.start * BLOCKS_PER_SLEEP : groups.stop * BLOCKS_PER_SLEEP])

    def __iter__(self):
        return iter(range(len(self)))


def record_passes():
    """Run the taxi year on one thread. Returns its passes and its rows."""
    passes = []
    merges = []
    real_reduce = Engine.reduce
    real_map = Cluster.map

    def reduce(engine, name, function, merge, *arguments, **options):
        if isinstance(engine, Cluster):
            merges.append(merge)
        return real_reduce(engine, name, function, merge, *arguments, **options)

    def map_(engine, name, function, items, seconds):
        recorded = RecordedPass(name, function, merges.pop() if merges else None, items, seconds)
        start = time.perf_counter()
        results = list(real_map(engine, name, function, items, seconds))
        passes.append(replace(recorded, seconds=time.perf_counter() - start, result=results[0]))
        return iter(results)

    taxi(grown("year"), threads=1)()  # loads the kernels
    with patch.object(Engine, "reduce", reduce), patch.object(Cluster, "map", map_):
        run = taxi(grown("year"), threads=1)()
    return passes, run.result["rows"]["read"]


def enlarged(recorded, copies):
    """The pass as it would be on so many `copies` of the input. Passes over a sample do not grow."""
    items = getattr(recorded.items, "blocks", recorded.items)
    result = recorded.result
    if isinstance(items, StoredBlocks):
        items = BlockGroups(_repeated_blocks(items, copies))
        if recorded.name == "fit" and isinstance(result[0], tuple) and len(result[0]) == 2:
            # The sample has a fixed size, so each block gives less of it.
            result = [tuple(part[: len(part) * BLOCKS_PER_SLEEP // copies].copy() for part in result[0])]
    elif recorded.name == "tidy":
        items = range(len(items) * copies // BLOCKS_PER_SLEEP)
    elif isinstance(items[0], Partition) and len(items) > 1:
        items = [partition for _ in range(copies) for partition in pickle.loads(pickle.dumps(items))]
    else:
        copies = 1
    seconds = recorded.seconds * copies
    sleeper = Sleeper(seconds / len(items), result, recorded.function)
    return RecordedPass(
        recorded.name, sleeper, recorded.merge, items, recorded.guessed_seconds * copies, seconds
    )


def _repeated_blocks(blocks, copies):
    order = np.tile(np.arange(len(blocks)), copies)
    return replace(
        blocks,
        indices=range(len(order)),
        selections=blocks.selections[order],
        steps=blocks.steps * copies,
        starts=blocks.starts[order],
        sizes=blocks.sizes[order],
        offsets=blocks.offsets.for_blocks(order),
    )


def play(passes, engine):
    """The answer is each pass's seconds."""
    seconds = []
    for each in passes:
        start = time.perf_counter()
        if each.merge:
            engine.reduce(each.name, each.function, each.merge, each.items, each.guessed_seconds)
        else:
            list(engine.map(each.name, each.function, each.items, each.guessed_seconds))
        seconds.append(time.perf_counter() - start)
    return Timing(sum(seconds), answer=seconds)


def many_threads(board):
    recorded, rows = record_passes()
    passes = [enlarged(each, round(ROWS / rows)) for each in recorded]
    work = sum(each.seconds for each in passes)
    for threads in CLUSTER_THREADS:
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
        workers = threads // THREADS_PER_WORKER
        with (
            LocalCluster(n_workers=workers, threads_per_worker=THREADS_PER_WORKER, **options) as cluster,
            Client(cluster) as client,
            closing(Cluster(client)) as engine,
        ):
            client.run(pickle.loads, pickle.dumps([each.function for each in passes]))  # the imports
            runs = [play(passes, engine) for _ in board.seeds[: threads // THREADS_PER_WORKER]]
        efficiency = work / threads / np.median([run.seconds for run in runs])
        board.row(
            f"{work:.0f} s of work, simulated (efficiency, %)", f"{threads} threads", runs, 100 * efficiency
        )
        if threads == 128:
            board.at_least("128 simulated threads: efficiency", efficiency, 0.7)
            for index, each in enumerate(passes):
                timings = [Timing(run.answer[index]) for run in runs]
                board.row(f"{each.name} (seconds if perfect)", "128 threads", timings, each.seconds / threads)


CASES = [many_threads]
