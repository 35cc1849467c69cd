"""Settings as plain data, and short digests that tell when they have changed."""

import hashlib
from typing import Any

import msgspec


def fingerprint(*things: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(things, enc_hook=plain)).hexdigest()[:24]


def builtins(thing: Any) -> Any:
    """As JSON would hold it."""
    return msgspec.to_builtins(thing, enc_hook=plain)


def plain(thing: Any) -> Any:
    """NumPy's values as Python's. The user's own code is never stored: only its name and a digest are."""
    if hasattr(thing, "tolist"):
        return thing.tolist()
    from flagfall.store.user_code import code_digest

    state = []
    if hasattr(thing, "state_dict") and not isinstance(thing, type):
        # A TorchScript module keeps its weights and its code outside Python's objects.
        state = [thing.state_dict(), getattr(thing, "code", None)]
    digest = code_digest([thing, *state])[:12]
    return f"python:{getattr(thing, '__name__', type(thing).__name__)}:{digest}"
