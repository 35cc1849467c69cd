from importlib.util import find_spec

import pytest

from tests.support import stand_in


@pytest.fixture
def stand_in_cards():
    """Give this process that many stand-in cards. Returns their driver."""
    if not find_spec("numba_cuda"):
        pytest.skip("numba-cuda is not installed")
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield lambda cards: stand_in.install(monkeypatch, cards)
    stand_in.forget()


@pytest.fixture(params=["stand-in", pytest.param("card", marks=pytest.mark.card)])
def on_card(request):
    """Runs a test on a stand-in, where it is False and only few rows are quick, and on a real card."""
    if request.param == "stand-in":
        request.getfixturevalue("stand_in_cards")(1)
    return request.param == "card"
