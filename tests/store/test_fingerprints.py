"""The fingerprint of the user's own code follows that code, and nothing else."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from flagfall.store.fingerprints import fingerprint

SOURCES = {
    "own_steps": "def bend(rows):\n    return rows.relu()\n",
    "own_late": "SHIFT = 7\n",
    "own_net": """
import functools, logging, threading
import torch
import own_steps

LOG, LOCK = logging.getLogger(__name__), threading.Lock()
POWER = 2

@functools.cache
def scale():
    return 1.5

class Inner(torch.nn.Module):
    @torch.no_grad()
    def forward(self, rows):
        return rows.sin()

class Base(torch.nn.Module):
    @property
    def gain(self):
        return 4

class Net(Base):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3))
        self.inner = Inner()
        self.lags = {"day", "week", "year"}
        self.squash = lambda rows: rows.tanh()

    def forward(self, rows, offset=0.25):
        from own_late import SHIFT
        with LOCK:
            LOG.debug("forward")
        return own_steps.bend(self.squash(self.inner(rows))) ** POWER * scale() * self.gain + offset + SHIFT

def penalty(outputs):
    return outputs.abs().mean()

def make_loss(share):
    return lambda outputs, targets: (outputs - targets).square().mean() + share * penalty(outputs)

LOSS = make_loss(0.125)
""",
}
EDITS = {
    "forward": ("+ offset", "- offset"),
    "a default": ("0.25", "0.5"),
    "a constant": ("POWER = 2", "POWER = 3"),
    "a cached helper": ("1.5", "2.5"),
    "a submodule": ("sin", "cos"),
    "a base class": ("return 4", "return 5"),
    "an attribute": ('"week"', '"month"'),
    "a lambda": ("tanh", "sigmoid"),
    "another module": ("relu", "exp"),
    "a late import": ("SHIFT = 7", "SHIFT = 8"),
    "the weights": ("ones", "zeros"),
    "the loss's helper": ("abs", "square"),
    "the loss's closure": ("0.125", "0.75"),
}


@pytest.fixture
def digest(monkeypatch):
    """Write the sources with one replacement, import them afresh, and take the fingerprint."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def digest(old="", new=""):
        for name, source in SOURCES.items():
            Path(f"{name}.py").write_text(source.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        module = importlib.import_module("own_net")
        return fingerprint(module.Net(), module.LOSS)

    return digest


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_it(digest, edit):
    assert digest() != digest(*EDITS[edit])


def test_a_comment_or_another_process_does_not(digest):
    first = digest()
    assert digest("class Net", "# A comment.\n\nclass Net") == first
    script = (
        "import own_net; from flagfall.store.fingerprints import fingerprint; "
        "print(fingerprint(own_net.Net(), own_net.LOSS))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "5"}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == first
    )
