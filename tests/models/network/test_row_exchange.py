import torch

from flagfall.models.network import row_exchange


def test_rows_on_the_wire_are_encrypted_and_never_alike(monkeypatch):
    """A rank that sends to itself, twice."""
    on_the_wire = []

    def loop_back(received, sent, *_):
        on_the_wire.append(sent.numpy().tobytes())
        received.copy_(sent)

    monkeypatch.setattr(row_exchange, "_key", bytes(32))
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "all_to_all_single", loop_back)
    rows = torch.arange(12.0).view(4, 3)
    for _ in range(2):
        assert torch.equal(row_exchange.all_to_all(rows, [4], [4]), rows)
    assert len({rows.numpy().tobytes(), *on_the_wire}) == 3
