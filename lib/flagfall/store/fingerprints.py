"""Settings as plain data, and short digests that tell when they have changed."""

import hashlib
from typing import Any

import msgspec

FINGERPRINT_LENGTH = 24  # hexadecimal digits
CODE_DIGEST_LENGTH = 12


def fingerprint(*things: Any) -> str:
    """A digest of `things` as JSON, which is the same in every process and can be part of a file's name."""
    encoded = msgspec.json.encode(things, enc_hook=json_fallback)
    return hashlib.sha256(encoded).hexdigest()[:FINGERPRINT_LENGTH]


def to_builtins(thing: Any) -> Any:
    """`thing` as the dicts, sequences, strings and numbers that JSON would hold."""
    return msgspec.to_builtins(thing, enc_hook=json_fallback)


def json_fallback(thing: Any) -> Any:
    """What stands in JSON for a `thing` that msgspec cannot encode.

    NumPy's values become Python's. The user's own code is never stored: it becomes "python:NAME:DIGEST".
    """
    if hasattr(thing, "tolist"):
        return thing.tolist()

    from flagfall.store.user_code import code_digest  # loads numpy

    digested = [thing]
    if hasattr(thing, "state_dict") and not isinstance(thing, type):
        # A TorchScript module keeps its weights and its code outside Python's objects.
        digested += [thing.state_dict(), getattr(thing, "code", None)]
    name = getattr(thing, "__name__", type(thing).__name__)
    return f"python:{name}:{code_digest(digested)[:CODE_DIGEST_LENGTH]}"
