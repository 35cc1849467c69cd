"""Send rows between ranks. Torch's sockets have no TLS, so rows that leave a machine are encrypted here."""

import os
import struct
from itertools import count

import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from torch import Tensor, distributed

from flagfall.engine.gang.rank import Rank

KEY_BYTES = 32

# Like torch's process group, these belong to the rank's process.
_key: bytes | None = None
_exchange_numbers = count()


def agree_on_key(rank: Rank) -> None:
    """Have the exchanges of `rank` encrypted from now on. Every rank must call this.

    The key is new for each start of a gang, and travels by Dask's connections.
    """
    global _key
    _key = rank.share(os.urandom(KEY_BYTES))


def broadcast(rows: Tensor, source: int) -> None:
    """Fill every rank's `rows` with those of the rank `source`. Every rank must call this."""
    if _key is None:
        distributed.broadcast(rows, source)
        return
    exchange = next(_exchange_numbers)
    is_source = distributed.get_rank() == source
    message = _ciphered(rows, exchange, source, source) if is_source else rows
    distributed.broadcast(message, source)
    if not is_source:
        rows.copy_(_ciphered(message, exchange, source, source))


def all_to_all(rows: Tensor, send_counts: list[int], receive_counts: list[int]) -> Tensor:
    """Send each rank its count of `rows`, in rank order, and return those received. Every rank must call this."""
    received = rows.new_empty(sum(receive_counts), *rows.shape[1:])
    if _key is None:
        distributed.all_to_all_single(received, rows, receive_counts, send_counts)
        return received
    exchange = next(_exchange_numbers)
    own = distributed.get_rank()
    outgoing = [_ciphered(part, exchange, own, other) for other, part in enumerate(rows.split(send_counts))]
    distributed.all_to_all_single(received, torch.cat(outgoing), receive_counts, send_counts)
    parts = enumerate(received.split(receive_counts))
    return torch.cat([_ciphered(part, exchange, other, own) for other, part in parts])


def _ciphered(rows: Tensor, exchange: int, sender: int, receiver: int) -> Tensor:
    """Encrypt or decrypt with AES in counter mode, which keeps the size. No two messages share a counter."""
    assert _key
    if not rows.numel():
        return rows
    first_counter = struct.pack(">IHHQ", exchange, sender, receiver, 0)
    cipher = Cipher(algorithms.AES(_key), modes.CTR(first_counter)).encryptor()
    content = cipher.update(rows.cpu().contiguous().numpy().tobytes())
    return torch.frombuffer(bytearray(content), dtype=rows.dtype).view(rows.shape).to(rows.device)
