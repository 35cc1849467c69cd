"""The run folder. A run is built in `.work`, and takes the earlier result's place only once it is whole."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from flagfall.errors import UserError, writing_to
from flagfall.store.files import is_local, make_folder, move, reaching, remove, write_whole
from flagfall.store.locks import LOCK, locked
from flagfall.store.scratch import forget_finished_runs

FORMAT = 2
RESULT, REPORT, DATA, MODEL, JOB, REQUIREMENTS = ENTRIES = (
    "result.json",
    "report.html",
    "data.zarr",
    "model",
    "job.toml",
    "requirements.txt",
)
WORK = ".work"
SWAP = "swap"  # in WORK: the run that is being published, and how far that has come


class RunFolder:
    def __init__(self, path: Path, fingerprint: str) -> None:
        self.path, self.fingerprint = path, fingerprint
        self.work = path / WORK
        self.check_lock: Callable[[], None] = lambda: None
        self.staged = self.work / f"run-{fingerprint}"
        self.scratch = self.work / f"scratch-{uuid4().hex}"  # unique, because workers remember it

    def result(self) -> dict[str, Any] | None:
        """The finished run that is here, of this job or another."""
        try:
            return read_result(self.path)
        except UserError:
            return None

    def earlier(self, entry: str) -> list[Path]:
        """Where an earlier attempt or run may have left a stage that can be used again."""
        attempts = [self.staged, *sorted(set(self.work.glob("run-*")) - {self.staged}), self.path]
        return [attempt / entry for attempt in attempts if (attempt / entry).exists()]

    def work_for(self, purpose: str, fingerprint: str) -> Path:
        """A folder that a killed run finds again. What an attempt at other work left is of no more use."""
        wanted = self.work / f"{purpose}-{fingerprint}"
        for stale in set(self.work.glob(f"{purpose}-*")) - {wanted}:
            remove(stale)
        return wanted

    def publish(self) -> None:
        self.check_lock()
        write_whole(self.work / SWAP, f"{self.staged.name} clearing".encode())
        self._finish_publishing()

    def _finish_publishing(self) -> None:
        """Each step can be repeated, so the next run completes a swap that was cut off."""
        if not (swap := self.work / SWAP).exists():
            return
        name, step = swap.read_text().split()
        if step == "clearing":
            for entry in ENTRIES:
                remove(self.path / entry)
            write_whole(swap, f"{name} moving".encode())
        for entry in reversed(ENTRIES):
            if (self.work / name / entry).exists():
                move(self.work / name / entry, self.path / entry)
        remove(swap)
        remove(self.work)

    def _check_content(self, overwrite: bool) -> None:
        if result := self.result():
            if result.get("fingerprint") != self.fingerprint and not overwrite:
                raise UserError(
                    f"{self.path} holds the result of another job or other input. "
                    "Add --overwrite to replace it, or choose another --out."
                )
        elif others := sorted({entry.name for entry in self.path.iterdir()} - {WORK, LOCK}):
            raise UserError(
                f"{self.path} is not a run folder, and holds other files such as {others[0]}. "
                "Choose a new or empty folder for --out."
            )


@contextmanager
def claim(path: Path, fingerprint: str, overwrite: bool) -> Iterator[RunFolder]:
    """Take sole use of `path` for one run."""
    folder = RunFolder(path, fingerprint)
    with writing_to(path), ExitStack() as stack:
        with reaching(path):
            make_folder(path)
            folder.check_lock = stack.enter_context(locked(path))
        folder._finish_publishing()
        folder._check_content(overwrite)
        for stale in folder.work.glob("scratch-*"):
            remove(stale)
        for needed in (folder.staged, folder.scratch):
            make_folder(needed)
        try:
            yield folder
        finally:
            with suppress(OSError):
                remove(folder.scratch)
                forget_finished_runs()
                for maybe_empty in (folder.staged, folder.work) if is_local(path) else ():
                    maybe_empty.rmdir()


def read_result(path: Path) -> dict[str, Any]:
    try:
        with reaching(path):
            content = (path / RESULT).read_bytes() if (path / RESULT).exists() else b""
        result = json.loads(content)
        version, _ = result["format"] + 0, result["fingerprint"]
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        if (path / WORK).exists():
            raise UserError(f"The run in {path} has not finished. Run its job again to resume it.") from None
        raise UserError(f"{path} is not a run folder: it has no readable {RESULT}. Check the path.") from None
    if version > FORMAT:
        raise UserError(
            f"{path} was written by a newer Flagfall (format {version}). Upgrade Flagfall to open it."
        )
    return result
