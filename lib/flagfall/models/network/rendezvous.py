"""Join the ranks into one torch process group, and exchange numbers in it."""

import os
import socket
from collections.abc import Sequence
from datetime import timedelta

import psutil
import torch
from torch import distributed

from flagfall.engine.gang.rank import Rank
from flagfall.models.network.torch_state import device_of

TIMEOUT = timedelta(minutes=5)  # the driver sees a lost rank at once; this ends one that hangs


def join_group(rank: Rank) -> None:
    """Rank 0 binds a free port on its worker's own address, so two jobs never meet and none listens widely."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == socket.gethostbyname(rank.host) for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    listener = socket.create_server((rank.host, 0)) if rank.index == 0 else None
    host, port = rank.share(listener.getsockname() if listener else None)
    descriptor = listener.detach() if listener else None
    store = distributed.TCPStore(
        host, port, rank.count, rank.index == 0, TIMEOUT, master_listen_fd=descriptor
    )
    backend = "gloo" if rank.gpu is None else "nccl"
    distributed.init_process_group(
        backend, store=store, rank=rank.index, world_size=rank.count, timeout=TIMEOUT
    )


def sum_over_ranks(rank: Rank, values: Sequence[float]) -> list[float]:
    """Every rank must call this."""
    if rank.count == 1:
        return list(values)
    sums = torch.tensor(values, dtype=torch.float64, device=device_of(rank.gpu))
    distributed.all_reduce(sums)
    return sums.tolist()


def from_rank_0(rank: Rank, value: float) -> float:
    """Every rank must call this."""
    return sum_over_ranks(rank, [value if rank.index == 0 else 0])[0]
