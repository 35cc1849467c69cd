"""Join the ranks into one torch process group."""

import os
import socket
from datetime import timedelta

import psutil
import torch
from torch import distributed

from flagfall.engine.rank import Rank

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
    if rank.gpu is not None:
        torch.cuda.set_device(rank.gpu)
    backend = "gloo" if rank.gpu is None else "nccl"
    distributed.init_process_group(
        backend, store=store, rank=rank.index, world_size=rank.count, timeout=TIMEOUT
    )
