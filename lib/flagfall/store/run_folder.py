"""The run folder. A run is built in `.work`, and takes the earlier result's place only once it is whole."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from flagfall.errors import UserError, writing_to
from flagfall.store.files import is_local, links_in, make_folder, move, reaching, remove
from flagfall.store.locks import LOCK, locked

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


class RunFolder:
    def __init__(self, path: Path, fingerprint: str) -> None:
        self.path, self.fingerprint = path, fingerprint
        self.work = path / WORK
        self.check_lock: Callable[[], None] = lambda: None
        self.staged = self.work / f"run-{fingerprint}"
        self.scratch = self.work / f"scratch-{uuid4().hex}"  # unique, because workers remember it

    def result(self) -> dict[str, Any] | None:
        """The finished run that is here, of this job or another."""
        return _finished_run(self.path)

    def earlier(self, entry: str) -> list[Path]:
        """Where an earlier attempt or run may have left a stage that can be used again."""
        attempts = [self.staged, *sorted(set(self.work.glob("run-*")) - {self.staged}), self.path]
        stages = [attempt / entry for attempt in attempts]
        # Using a stage again gives its files new names, which must not happen to files outside the folder.
        return [stage for stage in stages if stage.exists() and not links_in(stage)]

    def work_for(self, purpose: str, fingerprint: str) -> Path:
        """A folder that a killed run finds again. What an attempt at other work left is of no more use."""
        wanted = self.work / f"{purpose}-{fingerprint}"
        for stale in set(self.work.glob(f"{purpose}-*")) - {wanted}:
            remove(stale)
        return wanted

    def publish(self) -> None:
        """Put the staged run in the earlier result's place. Its RESULT must have been written last."""
        self.check_lock()
        self._swap_in(self.staged)

    def _swap_in(self, staged: Path) -> None:
        """RESULT leaves first and arrives last, so a folder that has one is whole. Each step can be repeated."""
        if (staged / ENTRIES[-1]).exists():  # nothing has been moved yet
            for entry in ENTRIES:
                remove(self.path / entry)
        for entry in reversed(ENTRIES):
            if not (staged / entry).exists():
                continue
            if is_local(staged):  # in an object store, the target may hold what a cut-off move has brought
                remove(self.path / entry)
            move(staged / entry, self.path / entry)
        remove(self.work)

    def _recover(self) -> None:
        """Complete a swap that was cut off. What to do is told from the entries alone, and from no note."""
        for link in links_in(self.work):
            remove(link)
        for attempt in sorted(self.work.glob("run-*")):
            if not (attempt / RESULT).exists():
                continue
            if not (self.path / RESULT).exists() and _finished_run(attempt):
                self._swap_in(attempt)
                return
            remove(attempt / RESULT)  # its swap never began, and its stages can still be used again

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
        folder._recover()
        folder._check_content(overwrite)
        for stale in folder.work.glob("scratch-*"):
            remove(stale)
        for needed in (folder.work, folder.staged, folder.scratch):
            _make_real_folder(needed)
        try:
            yield folder
        finally:
            with suppress(OSError):
                remove(folder.scratch)
                for maybe_empty in (folder.staged, folder.work) if is_local(path) else ():
                    maybe_empty.rmdir()


def make_work_folder(path: Path) -> Path:
    """The hidden folder of the run in `path`, for use before the run has claimed it."""
    make_folder(path)
    _make_real_folder(path / WORK)
    return path / WORK


def _make_real_folder(path: Path) -> None:
    """A link or a file that has the folder's name gives way."""
    if is_local(path) and (path.is_symlink() or path.is_file()):
        remove(path)
    make_folder(path)


def _finished_run(path: Path) -> dict[str, Any] | None:
    try:
        return read_result(path)
    except UserError:
        return None


def read_result(path: Path) -> dict[str, Any]:
    try:
        with reaching(path):
            content = (path / RESULT).read_bytes() if (path / RESULT).is_file() else b""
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
