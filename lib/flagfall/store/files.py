"""File operations that stay safe when a process is killed."""

import hashlib
import mmap
import os
import shutil
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

import msgspec

MAP_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
FROM_PYTHON = "python:"


def as_path(location: str | Path) -> Path:
    """A local path, or an object with the same methods for an fsspec URL."""
    if not isinstance(location, str) or "://" not in location:
        return Path(location) if isinstance(location, str) else location
    from upath import UPath

    return cast(Path, UPath(location))


def write_whole(path: Path, *pieces: bytes | memoryview) -> None:
    """Write a file so that a reader, or a retry of the same task, never sees part of it."""
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_json(path: Path, content: Any) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(content, enc_hook=_plain), indent=1), b"\n")


def map_file(path: Path) -> mmap.mmap | bytes:
    """The file's content, mapped until the last view of it is dropped."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, flags=MAP_FLAGS, prot=mmap.PROT_READ)


def link(source: Path, target: Path) -> None:
    """Give a file that never changes a second name, without copying it where the disk allows."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def link_tree(source: Path, target: Path, without: tuple[str, ...] = ()) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir():
        if entry.name not in without:
            (link_tree if entry.is_dir() else link)(entry, target / entry.name)


def move(source: Path, target: Path) -> None:
    source.rename(target)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def fingerprint(*things: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(things, enc_hook=_plain)).hexdigest()[:24]


def builtins(thing: Any) -> Any:
    """As JSON would hold it."""
    return msgspec.to_builtins(thing, enc_hook=_plain)


def _plain(thing: Any) -> Any:
    """NumPy's values as Python's. The user's own code is never stored: only its name and a digest are."""
    if hasattr(thing, "tolist"):
        return thing.tolist()
    import cloudpickle

    name = getattr(thing, "__name__", type(thing).__name__)
    state = (
        [(key, value.cpu().numpy().tobytes()) for key, value in thing.state_dict().items()]
        if hasattr(thing, "state_dict")
        else thing
    )
    return f"{FROM_PYTHON}{name}:{hashlib.sha256(cloudpickle.dumps((type(thing), state))).hexdigest()[:12]}"
