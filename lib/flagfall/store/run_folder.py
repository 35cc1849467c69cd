"""The run folder. A run is built in `.work`, and takes the earlier result's place only once it is whole."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from flagfall.errors import UserError, writing_to
from flagfall.store.files import (
    explaining_remote_errors,
    is_local,
    links_in,
    make_folder,
    move,
    remove,
    write_whole,
)
from flagfall.store.locks import LOCK, locked

FORMAT = 2  # the version of what is stored

RESULT = "result.json"
REPORT = "report.html"
DATA = "data.zarr"
MODEL = "model"
JOB = "job.toml"
REQUIREMENTS = "requirements.txt"
# A finished run's files and folders. Publishing removes them in this order, and moves them in in reverse.
ENTRIES = (RESULT, REPORT, DATA, MODEL, JOB, REQUIREMENTS)
WORK = ".work"

# An object store cannot rename, so chunks stay where they are if they can. These files in a staged run say so.
IN_PLACE = "in-place"  # the run folder's `DATA` is this run's
SHARES_CHUNKS = "shares-chunks"  # this run's features are those in the run folder's `DATA`
MARKS = ("labels", "split")  # the arrays in `DATA` that depend on the model


class RunFolder:
    """The folder of one run, as `claim` gives it.

    Attributes:
        path: The folder itself, where the finished run's `ENTRIES` go.
        fingerprint: The digest of the job and its input.
        work: The hidden folder that holds all unfinished work.
        staged: Where this run's entries are built. The same job finds it again after being killed.
        data: Where its `DATA` is built: in `staged`, or in an object store with no other run, in place.
        scratch: A folder for tasks' caches, which is removed when this attempt ends.
        check_lock: Raises a `UserError` if another run has taken the folder over.
    """

    def __init__(self, path: Path, fingerprint: str) -> None:
        self.path = path
        self.fingerprint = fingerprint
        self.work = path / WORK
        self.staged = self.work / f"run-{fingerprint}"
        self.data = self.staged / DATA
        self.scratch = self.work / f"scratch-{uuid4().hex}"  # unique, because workers remember it
        self.check_lock: Callable[[], None] = lambda: None

    def result(self) -> dict[str, Any] | None:
        """The result of the finished run that is here, of this job or another, or None if there is none."""
        return _result_if_finished(self.path)

    def earlier(self, entry: str) -> list[Path]:
        """The copies of `entry`, such as `DATA`, that earlier attempts and runs have left, this job's own first."""
        other_attempts = sorted(set(self.work.glob("run-*")) - {self.staged})
        candidates = [folder / entry for folder in [self.staged, *other_attempts, self.path]]
        # Using an entry again gives its files new names, which must not happen to files outside the folder.
        return [candidate for candidate in candidates if candidate.exists() and not links_in(candidate)]

    def work_for(self, purpose: str, fingerprint: str) -> Path:
        """The path for a stage's unfinished work, which a killed run finds again.

        Args:
            purpose: The kind of work, such as "checkpoints".
            fingerprint: The digest of all that the work depends on. Work with another digest is removed.
        """
        folder = self.work / f"{purpose}-{fingerprint}"
        for stale in set(self.work.glob(f"{purpose}-*")) - {folder}:
            remove(stale)
        return folder

    def set_shares_chunks(self, is_shared: bool) -> None:
        """Record whether the staged `DATA` lacks its features, which `is_shared` says the run folder's holds."""
        if is_shared:
            write_whole(self.staged / SHARES_CHUNKS, b"")
        else:
            remove(self.staged / SHARES_CHUNKS)

    def publish(self) -> None:
        """Put the staged run in the earlier result's place. Its `RESULT` must have been written last."""
        self.check_lock()
        self._swap_in(self.staged)

    def _swap_in(self, staged: Path) -> None:
        """`RESULT` leaves first and arrives last, so a folder that has one is whole. Each step can be repeated."""
        has_moved_nothing = (staged / ENTRIES[-1]).exists()
        if has_moved_nothing:
            for outdated in self._replaced_by(staged):
                remove(outdated)
        for entry in reversed(ENTRIES):
            if not (staged / entry).exists():
                continue
            if is_local(staged):  # in an object store, the target may hold what a cut-off move has brought
                remove(self.path / entry)
            move(staged / entry, self.path / entry)
        remove(self.work)

    def _replaced_by(self, staged: Path) -> list[Path]:
        entries = [self.path / entry for entry in ENTRIES]
        all_but_data = [entry for entry in entries if entry.name != DATA]
        if (staged / IN_PLACE).exists():
            return all_but_data
        if (staged / SHARES_CHUNKS).exists():
            return all_but_data + [self.path / DATA / array for array in MARKS]
        return entries

    def _recover(self) -> None:
        """Complete a swap that was cut off. Which entries exist shows how far it came, so there is no journal."""
        for link in links_in(self.work):
            remove(link)
        for attempt in sorted(self.work.glob("run-*")):
            if not (attempt / RESULT).exists():
                continue
            if not (self.path / RESULT).exists() and _result_if_finished(attempt):
                self._swap_in(attempt)
                return
            remove(attempt / RESULT)  # its swap never began, and its stages can still be used again

    def _check_content(self, overwrite: bool) -> None:
        """Refuse a folder that holds anything but this job's run, or a run that may be overwritten."""
        result = self.result()
        if result:
            if result["fingerprint"] != self.fingerprint and not overwrite:
                raise UserError(
                    f"{self.path} holds the result of another job or other input. "
                    "Add --overwrite to replace it, or choose another --out."
                )
            return
        names = (entry.name for entry in self.path.iterdir())
        other_files = {name for name in names if name != WORK and not name.startswith(LOCK)}
        if DATA in other_files and any(self.work.glob(f"run-*/{IN_PLACE}")):
            other_files.remove(DATA)
        if other_files:
            raise UserError(
                f"{self.path} is not a run folder, and holds other files such as {min(other_files)}. "
                "Choose a new or empty folder for --out."
            )

    def _make_work_folders(self) -> None:
        for stale in self.work.glob("scratch-*"):
            remove(stale)
        for folder in (self.work, self.staged, self.scratch):
            _make_real_folder(folder)

    def _choose_place_for_data(self) -> None:
        """In place only where no other job has been, because that job's slow tasks may still be writing."""
        if is_local(self.path):
            return
        marker = self.staged / IN_PLACE
        if self.result():
            remove(marker)
        elif marker.exists() or not any(self.work.glob("run-*")):
            write_whole(marker, b"")
            self.data = self.path / DATA

    def _tidy(self) -> None:
        """Remove the scratch folder, and the work folders if they hold nothing to resume from."""
        with suppress(OSError):
            remove(self.scratch)
            if is_local(self.path):
                self.staged.rmdir()
                self.work.rmdir()


@contextmanager
def claim(path: Path, fingerprint: str, overwrite: bool) -> Iterator[RunFolder]:
    """Take sole use of a folder for one run, making it if need be.

    Args:
        path: The run folder.
        fingerprint: The digest of the job and its input.
        overwrite: Whether a finished run with another fingerprint may be replaced.

    Yields:
        The locked folder, with its work folders made.

    Raises:
        UserError: If the folder is in use, cannot be written, or holds something that must not be replaced.
    """
    folder = RunFolder(path, fingerprint)
    with writing_to(path), ExitStack() as stack:
        with explaining_remote_errors(path):
            make_folder(path)
            folder.check_lock = stack.enter_context(locked(path))
        folder._recover()
        folder._check_content(overwrite)
        folder._choose_place_for_data()
        folder._make_work_folders()
        stack.callback(folder._tidy)
        yield folder


def make_work_folder(path: Path) -> Path:
    """Make and return the hidden folder of the run in `path`, for use before the run has claimed it."""
    make_folder(path)
    _make_real_folder(path / WORK)
    return path / WORK


def _make_real_folder(path: Path) -> None:
    """Make a folder, in place of any link or file that has its name."""
    if is_local(path) and (path.is_symlink() or path.is_file()):
        remove(path)
    make_folder(path)


def read_result(path: Path) -> dict[str, Any]:
    """The content of `RESULT` in the run folder `path`.

    Raises:
        UserError: If the folder holds no finished run, or one in a newer format.
    """
    result = _parse_result(path)
    if result is None:
        if (path / WORK).exists():
            raise UserError(f"The run in {path} has not finished. Run its job again to resume it.")
        raise UserError(f"{path} is not a run folder: it has no readable {RESULT}. Check the path.")
    if result["format"] > FORMAT:
        raise UserError(
            f"{path} was written by a newer Flagfall (format {result['format']}). Upgrade Flagfall to open it."
        )
    return result


def _parse_result(path: Path) -> dict[str, Any] | None:
    """None if the file is missing, is damaged, or is another program's."""
    try:
        with explaining_remote_errors(path):
            if not (path / RESULT).is_file():
                return None
            content = (path / RESULT).read_bytes()
        result = json.loads(content)
    except (OSError, json.JSONDecodeError, UnicodeDecodeError):
        return None
    if isinstance(result, dict) and isinstance(result.get("format"), int | float) and "fingerprint" in result:
        return result
    return None


def _result_if_finished(path: Path) -> dict[str, Any] | None:
    try:
        return read_result(path)
    except UserError:
        return None
