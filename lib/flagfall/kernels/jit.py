"""Kernels that import Numba on their first call, so that a command which runs none does not wait for it."""

from collections.abc import Callable
from threading import Lock
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_LOADING = Lock()


def kernel(function: Function) -> Function:
    """Compile on first call, keep the machine code on disk, and run without the GIL."""
    return cast(Function, _Kernel(function, inline=False))


def inlined(function: Function) -> Function:
    """For a kernel's step that runs once for each row, where a call would cost more than the work."""
    return cast(Function, _Kernel(function, inline=True))


class _Kernel:
    def __init__(self, function: Callable[..., Any], inline: bool) -> None:
        self._function, self._inline = function, inline
        self._compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self._load())(*arguments)

    def __getattr__(self, name: str) -> Any:
        """Numba's own attributes, which it asks for when another kernel calls this one."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._load(), name)

    def _load(self) -> Any:
        with _LOADING:
            from flagfall.kernels.compiler import dispatcher

            self._compiled = self._compiled or dispatcher(self._function, self._inline)
        return self._compiled
