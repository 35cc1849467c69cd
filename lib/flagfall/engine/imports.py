"""Import a library without a slow companion that it would only look for."""

import sys
from importlib import import_module
from threading import current_thread, main_thread
from types import ModuleType

process_is_ours = False  # a command or a rank. In a user's program, the library must stay whole.


def import_without(module: str, companion: str) -> ModuleType:
    hidden = (
        process_is_ours and current_thread() is main_thread() and not {module, companion} & sys.modules.keys()
    )
    if hidden:
        sys.modules[companion] = None  # type: ignore[assignment]
    try:
        return import_module(module)
    finally:
        if hidden:
            del sys.modules[companion]
