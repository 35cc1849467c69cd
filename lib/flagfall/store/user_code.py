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
PICKLE_PROTOCOL = 4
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
    """The hexadecimal digest of `thing`, such as a torch module, with all the state and code that it reaches."""
    digest = hashlib.sha256()
    # By id: the order in which each object was met, and the object, which keeps its id from being used again.
    seen: dict[int, tuple[int, Any]] = {}
    pending = [thing]
    while pending:
        value = pending.pop()
        if type(value) in SCALARS:
            digest.update(value if isinstance(value, bytes) else ascii(value).encode())
        elif id(value) in seen:
            order, _ = seen[id(value)]
            digest.update(b"object %d" % order)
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
            flat = value.detach().cpu().to_dense().flatten().contiguous()
            content = flat.view(torch.uint8).numpy()  # as bytes, since NumPy has no bfloat16
            return [str(value.dtype), tuple(value.shape), value.requires_grad, content]
        if torch and isinstance(value, torch.nn.Module):
            return [type(value), *_module_attributes(value)]
        if torch and isinstance(value, torch.utils.hooks.RemovableHandle):
            return []
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
        return _pickled_parts(value)
    return [type(value), getattr(value, "__dict__", None)]


def _pickled_parts(value: Any) -> list[Any]:
    """What pickle would store."""
    reduced = value.__reduce_ex__(PICKLE_PROTOCOL)
    if isinstance(reduced, str):  # the name of a global, such as a function under `functools.cache`
        return [reduced, getattr(value, "__wrapped__", None)]
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    return [type(value), *parts]


def _module_attributes(module: Any) -> Iterator[tuple[str, Any]]:
    """Torch keys a module's hooks by a count of all hooks in the process, so the keys are left out."""
    for name, value in vars(module).items():
        holds_hooks = name.startswith("_") and "hooks" in name and isinstance(value, dict)
        if holds_hooks:
            yield name, list(value.values())
        else:
            yield name, value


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
    used = _globals_used(function, codes) + _closure_values(function)
    imported_sources = [_source_digest(name) for name in _operands(codes, "IMPORT_NAME")]
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        *_with_module_members(used, names),
        *imported_sources,
    ]


def _globals_used(function: FunctionType, codes: list[CodeType]) -> list[Any]:
    loaded_names = set(_operands(codes, "LOAD_GLOBAL", "LOAD_NAME"))
    global_names = sorted(loaded_names & function.__globals__.keys())  # the rest are built in
    return [function.__globals__[name] for name in global_names]


def _closure_values(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            values.append(cell.cell_contents)
    return values


def _operands(codes: list[CodeType], *operations: str) -> Iterator[Any]:
    """The argument of every bytecode instruction that is one of `operations`."""
    for code in codes:
        for instruction in dis.get_instructions(code):
            if instruction.opname in operations:
                yield instruction.argval


def _nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_codes(constant)


def _with_module_members(used: list[Any], names: list[str]) -> list[Any]:
    """Add what the code can reach as `module.name`, where the module is the user's."""
    reachable = list(used)
    searched_modules = set()
    for value in reachable:  # the list grows meanwhile, so a module inside a package is searched too
        is_users_module = isinstance(value, ModuleType) and not _is_installed(value.__name__)
        if is_users_module and value not in searched_modules:
            searched_modules.add(value)
            members = vars(value)
            reachable += [members[name] for name in names if name in members]
    return reachable


def _is_installed(module: str) -> bool:
    """Whether it belongs to Python or to an installed package, whose code is not followed."""
    package = str(module).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    if package in sys.stdlib_module_names:
        return file is None or Path(file).is_relative_to(STANDARD_LIBRARY)
    return file is not None and not PACKAGE_FOLDERS.isdisjoint(Path(file).parts)


def _source_digest(module: str) -> bytes:
    """The digest of a module's Python file, for code that is not followed."""
    with suppress(ImportError, ValueError, AttributeError, OSError):
        spec = find_spec(module)
        if spec and spec.origin and spec.origin.endswith(".py"):
            return hashlib.sha256(Path(spec.origin).read_bytes()).digest()
    return b""
