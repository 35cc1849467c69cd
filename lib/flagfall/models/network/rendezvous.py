"""Join the ranks into one torch process group, and exchange numbers in it."""

import os
import socket
from collections.abc import Sequence
from datetime import timedelta

import psutil
import torch
from torch import distributed

from flagfall.engine.gang.rank import Rank
from flagfall.models.network.row_exchange import agree_on_key
from flagfall.models.network.torch_state import device_of

TIMEOUT = timedelta(minutes=5)  # the driver sees a lost rank at once; this ends one that hangs


def join_group(rank: Rank) -> None:
    """Make `rank` a member of torch's default process group. Every rank must call this."""
    _use_interface_of(rank.host)
    store = _connect_store(rank)
    backend = "gloo" if rank.gpu is None else "nccl"
    distributed.init_process_group(
        backend, store=store, rank=rank.index, world_size=rank.count, timeout=TIMEOUT
    )
    first_host = rank.share(rank.host)
    [ranks_elsewhere] = sum_over_ranks(rank, [rank.host != first_host])
    if ranks_elsewhere:
        agree_on_key(rank)


def sum_over_ranks(rank: Rank, values: Sequence[float]) -> list[float]:
    """The element-wise sums of the `values` of every `rank`. Every rank must call this."""
    if rank.count == 1:
        return list(values)
    sums = torch.tensor(values, dtype=torch.float64, device=device_of(rank.gpu))
    distributed.all_reduce(sums)
    return sums.tolist()


def from_rank_0(rank: Rank, value: float) -> float:
    """Rank 0's `value`, whichever `rank` this is. Every rank must call this."""
    contribution = value if rank.index == 0 else 0
    [total] = sum_over_ranks(rank, [contribution])
    return total


def _use_interface_of(host: str) -> None:
    """Keep Gloo and NCCL to the network interface of the worker's address, unless the user chose one."""
    host_address = socket.gethostbyname(host)
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == host_address for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def _connect_store(rank: Rank) -> distributed.TCPStore:
    """The key-value store through which the ranks find each other. Rank 0 serves it."""
    if rank.index != 0:
        host, port = rank.share(None)
        return distributed.TCPStore(host, port, rank.count, is_master=False, timeout=TIMEOUT)
    # A free port, so that two jobs never meet, and only on the worker's own address.
    server = socket.create_server((rank.host, 0))
    host, port = rank.share(server.getsockname())
    return distributed.TCPStore(
        host, port, rank.count, is_master=True, timeout=TIMEOUT, master_listen_fd=server.detach()
    )
