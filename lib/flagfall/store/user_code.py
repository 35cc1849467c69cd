"""A digest of the user's own Python objects that changes when their code does.

Pickling an importable class or function records only its name. This follows the code instead: bytecode,
constants, closures, and the globals that it names. File names, line numbers and addresses are left out, so
the digest is the same in every process.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

SCALARS = (type(None), bool, int, float, complex, str, bytes)
STANDARD_LIBRARY = Path(dis.__file__).parent
PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
# Entries of a class that Python keeps for itself, some of which appear only once it has been used.
BOOKKEEPING = {
    "__dict__",
    "__weakref__",
    "__doc__",
    "__firstlineno__",
    "__slotnames__",
    "__annotations__",
    "__dataclass_fields__",
    "_abc_impl",
}


def code_digest(thing: Any) -> str:
    """Of `thing`, such as a torch module or a loss function, with all the state and code that it reaches."""
    digest = hashlib.sha256()
    seen: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id from being used again
    pending = [thing]
    while pending:
        value = pending.pop()
        if type(value) in SCALARS:
            digest.update(value if isinstance(value, bytes) else ascii(value).encode())
        elif id(value) in seen:
            digest.update(b"object %d" % seen[id(value)][0])
        else:
            # Whether equal tuples are one object depends on how their module was loaded.
            if not isinstance(value, tuple | frozenset | CodeType):
                seen[id(value)] = (len(seen), value)
            parts = _parts(value)
            digest.update(f"{type(value).__name__} of {len(parts)}".encode())
            pending.extend(parts)
        digest.update(b"\0")
    return digest.hexdigest()


def _parts(value: Any) -> list[Any]:
    """What decides how `value` behaves."""
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if type(value) in (list, tuple):
        return list(value)
    if type(value) is dict:
        return list(value.items())
    if type(value) in (set, frozenset):
        return sorted(value, key=repr)
    return _object_parts(value)


def _object_parts(value: Any) -> list[Any]:
    torch = sys.modules.get("torch")
    # What cannot be pickled, such as a lock or an open file, counts by its type and attributes.
    with suppress(Exception):
        if torch and isinstance(value, torch.Tensor):
            content = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8).numpy()
            return [str(value.dtype), tuple(value.shape), value.requires_grad, content]
        if torch and isinstance(value, torch.nn.Module):
            return [type(value), *_module_attributes(value)]
        if torch and isinstance(value, torch.utils.hooks.RemovableHandle):
            return []
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
        recipe = value.__reduce_ex__(4)  # what pickle would store
        if isinstance(recipe, str):
            return [recipe, getattr(value, "__wrapped__", None)]
        return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in recipe)]
    return [type(value), getattr(value, "__dict__", None)]


def _module_attributes(module: Any) -> Iterator[tuple[str, Any]]:
    """Torch keys a module's hooks by a count of all hooks in the process, so the keys are left out."""
    for name, value in vars(module).items():
        holds_hooks = name.startswith("_") and "hooks" in name and isinstance(value, dict)
        yield name, list(value.values()) if holds_hooks else value


def _class_parts(class_: type) -> list[Any]:
    if _is_installed(class_.__module__):
        return [class_.__module__, class_.__qualname__, _source_digest(class_.__module__)]
    members = [(name, member) for name, member in vars(class_).items() if name not in BOOKKEEPING]
    return [class_.__qualname__, class_.__bases__, *members]


def _function_parts(function: FunctionType) -> list[Any]:
    # A decorator copies `__module__` from what it wraps, so the globals tell where the code is from.
    module = function.__globals__.get("__name__", "")
    if _is_installed(module):
        return [module, function.__qualname__, _source_digest(module), getattr(function, "__wrapped__", None)]
    codes = list(_nested_codes(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    steps = [step for code in codes for step in dis.get_instructions(code)]
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    used = [function.__globals__[name] for name in sorted(loaded & function.__globals__.keys())]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            used.append(cell.cell_contents)
    imported = [_source_digest(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        *_with_module_members(used, names),
        *imported,
    ]


def _nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_codes(constant)


def _with_module_members(used: list[Any], names: list[str]) -> list[Any]:
    """Add what the code can reach as `module.name`, where the module is the user's."""
    found = list(used)
    opened = set()
    for value in found:  # it grows, for a module inside a package
        if isinstance(value, ModuleType) and value not in opened and not _is_installed(value.__name__):
            opened.add(value)
            found += [vars(value)[name] for name in names if name in vars(value)]
    return found


def _is_installed(module: str) -> bool:
    """Whether it belongs to Python or to an installed package, whose code is not followed."""
    package = str(module).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    if package in sys.stdlib_module_names:
        return file is None or Path(file).is_relative_to(STANDARD_LIBRARY)
    return file is not None and not PACKAGE_FOLDERS.isdisjoint(Path(file).parts)


def _source_digest(module: str) -> bytes:
    """Of a module's Python file, for code that is not followed."""
    with suppress(ImportError, ValueError, AttributeError, OSError):
        spec = find_spec(module)
        if spec and spec.origin and spec.origin.endswith(".py"):
            return hashlib.sha256(Path(spec.origin).read_bytes()).digest()
    return b""
