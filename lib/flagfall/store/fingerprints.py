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
    import cloudpickle

    state = thing
    if hasattr(thing, "state_dict"):
        state = repr(thing), [value.cpu().numpy().tobytes() for value in thing.state_dict().values()]
    digest = hashlib.sha256(cloudpickle.dumps((type(thing), state))).hexdigest()[:12]
    return f"python:{getattr(thing, '__name__', type(thing).__name__)}:{digest}"
