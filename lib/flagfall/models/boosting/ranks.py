"""Where XGBoost's ranks run, and on how many threads."""

import socket
from collections import Counter
from dataclasses import replace

import psutil

from flagfall.engine.gang.rank import Rank
from flagfall.engine.worker_slots import WorkerSlot
from flagfall.models.boosting.plan import BoostingPlan

MIN_VALUES_FOR_THREADS = 50_000
LOOPBACK_ADDRESSES = ("127.0.0.1", "::1")


def choose_worker_slots(offered: list[WorkerSlot], asked: int | None, blocks: int) -> list[WorkerSlot]:
    """Place the ranks: by default one on each machine, or one on each GPU.

    Args:
        offered: The engine's worker slots. Either all of them have a GPU, or none has.
        asked: The number of ranks that the job asks for, if it does.
        blocks: The number of blocks to share out. Each rank needs at least one.

    Returns:
        A slot for each rank, with its share of all the threads and memory of its machine.
    """
    max_ranks = 1 if _must_run_alone(offered) else blocks
    if offered[0].gpu is not None:
        # NCCL refuses two ranks on one GPU, so no slot is used twice.
        ranks = min(asked or max_ranks, max_ranks)
        return _with_resources_of_hosts(offered[:ranks], offered)
    first_slot_by_host: dict[str, WorkerSlot] = {}
    for slot in offered:
        first_slot_by_host.setdefault(slot.host, slot)
    machines = _with_resources_of_hosts(list(first_slot_by_host.values()), offered)
    ranks = min(asked or len(machines), max_ranks)
    return [machines[rank % len(machines)] for rank in range(ranks)]


def shortfall_notes(offered: list[WorkerSlot], asked: int | None, blocks: int, ranks: int) -> list[str]:
    """A note, if fewer `ranks` ran than were `asked` for or than there are GPUs, that says why.

    `offered` and `blocks` are those of `choose_worker_slots`.
    """
    on_gpus = offered[0].gpu is not None
    if on_gpus and ranks < len(offered):
        shortfall = f"XGBoost trained on {ranks} of the {len(offered)} GPUs"
    elif asked and ranks < asked:
        shortfall = f"XGBoost ran as {ranks} of the {asked} ranks asked for"
    else:
        return []
    if ranks == asked:
        cause = f"model.ranks is {asked}"
    elif on_gpus and ranks == len(offered):
        cause = "a rank needs a GPU of its own"
    elif _must_run_alone(offered):
        cause = "one machine runs one rank with many threads, because several would listen on every interface"
    elif ranks == blocks:
        cause = "a rank needs a block of rows of its own"
    else:
        cause = "the workers changed while it ran"
    return [f"{shortfall}: {cause}."]


def with_useful_threads(rank: Rank, plan: BoostingPlan) -> Rank:
    """`rank`, or a copy with one thread if `plan` is too small to gain from more."""
    values = plan.rows * len(plan.schema.stored_names)
    if values < MIN_VALUES_FOR_THREADS:
        return replace(rank, threads=1)
    return rank


def _with_resources_of_hosts(chosen: list[WorkerSlot], offered: list[WorkerSlot]) -> list[WorkerSlot]:
    """The chosen slots of a machine share the threads and memory of all its offered slots."""
    chosen_per_host = Counter(slot.host for slot in chosen)
    enlarged = []
    for slot in chosen:
        on_same_host = [other for other in offered if other.host == slot.host]
        threads = sum(other.threads for other in on_same_host) // chosen_per_host[slot.host]
        memory = sum(other.memory for other in on_same_host) // chosen_per_host[slot.host]
        enlarged.append(slot._replace(threads=max(threads, 1), memory=memory))
    return enlarged


def _must_run_alone(offered: list[WorkerSlot]) -> bool:
    """XGBoost's ranks listen on every interface, which a job on one machine must not expose."""
    hosts = {slot.host for slot in offered}
    return len(hosts) == 1 and _has_outside_address()


def _has_outside_address() -> bool:
    for addresses in psutil.net_if_addrs().values():
        for entry in addresses:
            is_ip = entry.family in (socket.AF_INET, socket.AF_INET6)
            if is_ip and entry.address not in LOOPBACK_ADDRESSES:
                return True
    return False
