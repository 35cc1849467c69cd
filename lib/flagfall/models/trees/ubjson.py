"""Read the part of Universal Binary JSON that XGBoost writes. Its long arrays of numbers need no parsing."""

import struct
from typing import Any

import numpy as np

_CODES = {"i": ">b", "U": ">B", "I": ">h", "l": ">i", "L": ">q", "d": ">f", "D": ">d"}
_NUMBERS = {marker: struct.Struct(code) for marker, code in _CODES.items()}
_CONSTANTS = {"Z": None, "T": True, "F": False}


def read_ubjson(raw: bytes) -> Any:
    """The value in `raw`, with typed arrays as NumPy's. Raises `ValueError` if the bytes are damaged."""
    try:
        return _Reader(raw).value()
    except (IndexError, KeyError, OverflowError, RecursionError, struct.error, TypeError) as error:
        raise ValueError("the bytes are not UBJSON") from error


class _Reader:
    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self._position = 0

    def value(self) -> Any:
        marker = self._marker()
        if marker in _NUMBERS:
            return self._number(marker)
        if marker == "S":
            return self._text()
        if marker == "[":
            return self._array()
        if marker == "{":
            members = {}
            while not self._skips("}"):
                name = self._text()
                members[name] = self.value()
            return members
        return _CONSTANTS[marker]

    def _array(self) -> Any:
        marker = self._marker() if self._skips("$") else None
        if not self._skips("#"):
            items = []
            while not self._skips("]"):
                items.append(self.value())
            return items
        count = self._length()
        if marker is None:
            return [self.value() for _ in range(count)]
        numbers = np.frombuffer(self._raw, _CODES[marker], count, self._position)
        self._position += numbers.nbytes
        return numbers

    def _text(self) -> str:
        length = self._length()
        self._position += length
        return self._raw[self._position - length : self._position].decode()

    def _length(self) -> int:
        length: int = self._number(self._marker())
        if length < 0:
            raise ValueError("a length in the UBJSON is negative")
        return length

    def _number(self, marker: str) -> Any:
        layout = _NUMBERS[marker]
        [number] = layout.unpack_from(self._raw, self._position)
        self._position += layout.size
        return number

    def _marker(self) -> str:
        self._position += 1
        return chr(self._raw[self._position - 1])

    def _skips(self, marker: str) -> bool:
        """Step over the next byte if it is `marker`."""
        is_next = self._raw[self._position] == ord(marker)
        self._position += is_next
        return is_next
