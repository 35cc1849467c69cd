"""Kernels that import Numba on their first call, so that a command which runs none does not wait for it.

A compiled kernel checks no index. Give each new one a case in `tests/kernels/test_bounds_checked.py`.
"""

from collections.abc import Callable
from threading import Lock
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_LOADING = Lock()


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, keep the machine code on disk, and run it without the GIL."""
    return cast(Function, _LazyKernel(function, inline=False))


def inlined(function: Function) -> Function:
    """Compile `function` into each kernel that calls it, so that the call costs nothing."""
    return cast(Function, _LazyKernel(function, inline=True))


class _LazyKernel:
    def __init__(self, function: Callable[..., Any], inline: bool) -> None:
        self._function = function
        self._inline = inline
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        dispatcher = self._dispatcher or self._load()
        return dispatcher(*arguments)

    def __getattr__(self, name: str) -> Any:
        """The dispatcher's attributes, which Numba reads to inline this kernel into another."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._load(), name)

    def _load(self) -> Any:
        with _LOADING:
            if self._dispatcher is None:
                from flagfall.kernels.compiler import dispatcher, register_wrapper  # imports numba

                register_wrapper(_LazyKernel, _LazyKernel._load)
                self._dispatcher = dispatcher(self._function, self._inline)
        return self._dispatcher
