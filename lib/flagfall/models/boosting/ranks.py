"""Where XGBoost's ranks run."""

import socket
from collections import Counter

import psutil

from flagfall.engine.passes import WorkerSlot

ONE_RANK_ON_ONE_MACHINE = (
    "one machine runs one rank with many threads, because several would listen on every interface"
)


def choose_worker_slots(offered: list[WorkerSlot], asked: int | None, blocks: int) -> list[WorkerSlot]:
    """One for each machine, or for each GPU. A rank needs a block of its own."""
    most = 1 if _must_run_alone(offered) else blocks
    if offered[0].gpu is not None:
        # NCCL refuses two ranks on one card.
        return _with_all_of_their_hosts(offered[: min(asked or most, most)], offered)
    first_of_hosts: dict[str, WorkerSlot] = {}
    for seat in offered:
        first_of_hosts.setdefault(seat.host, seat)
    machines = _with_all_of_their_hosts(list(first_of_hosts.values()), offered)
    ranks = min(asked or len(machines), most)
    return [machines[rank % len(machines)] for rank in range(ranks)]


def seating_notes(offered: list[WorkerSlot], asked: int | None, blocks: int, ranks: int) -> list[str]:
    """Why there were fewer `ranks` than were asked for, or than there are GPUs."""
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
        cause = ONE_RANK_ON_ONE_MACHINE
    elif ranks == blocks:
        cause = "a rank needs a block of rows of its own"
    else:
        cause = "the workers changed while it ran"
    return [f"{shortfall}: {cause}."]


def _with_all_of_their_hosts(chosen: list[WorkerSlot], offered: list[WorkerSlot]) -> list[WorkerSlot]:
    """The chosen worker_slots of a machine share the threads and memory of all its worker_slots."""
    sharing = Counter(seat.host for seat in chosen)
    worker_slots = []
    for seat in chosen:
        neighbours = [each for each in offered if each.host == seat.host]
        threads = sum(each.threads for each in neighbours) // sharing[seat.host]
        memory = sum(each.memory for each in neighbours) // sharing[seat.host]
        worker_slots.append(seat._replace(threads=max(threads, 1), memory=memory))
    return worker_slots


def _must_run_alone(offered: list[WorkerSlot]) -> bool:
    """XGBoost's ranks listen on every interface, which a job on one machine must not expose."""
    return len({seat.host for seat in offered}) == 1 and _has_outside_address()


def _has_outside_address() -> bool:
    addresses = (each for found in psutil.net_if_addrs().values() for each in found)
    return any(
        each.family in (socket.AF_INET, socket.AF_INET6) and each.address not in ("127.0.0.1", "::1")
        for each in addresses
    )
