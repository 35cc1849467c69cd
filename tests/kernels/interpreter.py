"""Run the CPU kernels' own source as Python, with every index checked and nothing compiled.

NumPy refuses an index past the end. `CheckedArray` also refuses a negative one, which would wrap round to
the wrong entry, and `np.empty` is filled with values that fail as an index or spoil a result.
"""

from types import FunctionType

import numpy as np

from flagfall.kernels.jit import _LazyKernel


class CheckedArray(np.ndarray):
    def __getitem__(self, index):
        return super().__getitem__(_not_negative(index))

    def __setitem__(self, index, value):
        super().__setitem__(_not_negative(index), value)


def _not_negative(index):
    for part in index if type(index) is tuple else (index,):
        ends = (part.start, part.stop) if type(part) is slice else (part,)
        for end in ends:
            if end is not None and end < 0:
                raise IndexError(f"index {end} is negative")
    return index


def _viewed_as(array_type, value):
    """Arrays, alone or in a tuple, become views of `array_type`."""
    if isinstance(value, np.ndarray):
        return value.view(array_type)
    if not isinstance(value, tuple):
        return value
    parts = [_viewed_as(array_type, part) for part in value]
    return value._make(parts) if hasattr(value, "_make") else tuple(parts)


def garbage(shape, dtype=float):
    """What `np.empty` holds on an unlucky day."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max, dtype)


class _CheckedNumPy:
    """What `np` is inside a kernel."""

    def empty(self, *arguments):
        return garbage(*arguments).view(CheckedArray)

    def __getattr__(self, name):
        value = getattr(np, name)
        if name in ("arange", "full", "ones", "zeros"):
            return lambda *arguments: value(*arguments).view(CheckedArray)
        return value


class Interpreter:
    """Takes over every call of a kernel, and lists in `called` the kernels that ran."""

    def __init__(self, monkeypatch):
        self.called = set()
        self._functions = {}
        self._is_in_kernel = False
        monkeypatch.setattr(_LazyKernel, "__call__", lambda kernel, *arguments: self._call(kernel, arguments))

    def _call(self, kernel, arguments):
        if kernel not in self._functions:
            source = kernel._function
            self._functions[kernel] = FunctionType(
                source.__code__, source.__globals__ | {"np": _CheckedNumPy()}
            )
            self.called.add(source)
        function = self._functions[kernel]
        if self._is_in_kernel:  # called by another kernel, whose arrays are checked already
            return function(*arguments)
        self._is_in_kernel = True
        try:
            with np.errstate(all="ignore"):
                return _viewed_as(np.ndarray, function(*_viewed_as(CheckedArray, arguments)))
        finally:
            self._is_in_kernel = False
