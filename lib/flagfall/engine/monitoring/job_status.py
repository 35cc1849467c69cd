"""What is known of a job on a cluster: its status and its log."""

import getpass
import os
import time
from collections.abc import Iterable
from typing import Any, Literal, Self
from uuid import uuid4

import msgspec
from msgspec import Struct, structs

LOST_AFTER_SECONDS = 60  # without a post from a running job's driver
MAX_CURVE_POINTS = 400
HOW_TO_RESUME = "Run the same job with the same --out to resume it."

State = Literal["queued", "running", "finished", "failed", "cancelled", "lost"]
Curve = list[tuple[float, float]]  # a step, and the fit's loss or inertia after it


class StageStatus(Struct, frozen=True):
    """How far one of a job's stages has come. The fields are those of `events.Stage`."""

    name: str
    detail: str
    unit: str
    done: int
    total: int
    rate: float
    seconds: float


class JobStatus(Struct, frozen=True, kw_only=True):
    """A job's status, as `flagfall status --json` prints it. Times are in seconds since 1970."""

    id: str
    job: str  # the job's name
    owner: str = ""  # the login name of whoever started it
    input: str = ""
    out: str  # the run folder
    state: State = "queued"
    started: float
    updated: float = 0  # when it was last posted, which for an ended job is when it ended
    error: str = ""

    # The present stage, or the last one.
    stage: str = ""
    detail: str = ""
    unit: str = ""  # of `done`, `total` and `rate`
    done: int = 0  # in the present pass
    total: int = 0
    rate: float = 0  # a second
    seconds_left: float | None = None  # in the present pass
    stages: list[StageStatus] = []  # all so far, with that one

    measure: str = ""  # what the curve shows, like "inertia"
    curve_unit: str = "step"
    curve: Curve = []

    result: dict[str, float] = {}  # a finished job's scores, like "test accuracy", the main one first
    report_sha256: str = ""  # empty if it has no report

    @classmethod
    def new(cls, name: str, input_name: str, out: str) -> Self:
        """A queued job of this user's, with a new ID, for the job `name`, its input and the run folder `out`."""
        now = time.time()
        identifier = f"{name}-{uuid4().hex[:6]}"
        return cls(
            id=identifier, job=name, owner=_login_name(), input=input_name, out=out, started=now, updated=now
        )

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """The status that `as_dict` gave as `content`."""
        return msgspec.convert(content, cls)

    def as_dict(self) -> dict[str, Any]:
        """This status as plain values, which a scheduler without Flagfall can hold."""
        return msgspec.to_builtins(self)

    @property
    def has_ended(self) -> bool:
        """Whether the job is neither queued nor running."""
        return self.state not in ("queued", "running")

    @property
    def is_silent(self) -> bool:
        """Whether it was last posted too long ago for a driver to be at work on it."""
        return time.time() - self.updated > LOST_AFTER_SECONDS

    def changed(self, **fields: Any) -> Self:
        """A copy with other values for these `fields`."""
        return structs.replace(self, **fields)

    def ended_now(self, state: State, error: str = "") -> Self:
        """This job as one that has just ended in this `state`."""
        return self.changed(state=state, error=error, updated=time.time())

    def lost(self, cause: str) -> Self:
        """This job as one that was cut off. `cause` is a sentence."""
        return self.changed(state="lost", error=f"{cause} {HOW_TO_RESUME}")


class LogLine(Struct, frozen=True):
    """A line of a job's log, with its time in seconds since 1970."""

    time: float
    text: str

    @classmethod
    def now(cls, text: str) -> Self:
        """A line with this `text` and the present time."""
        return cls(time.time(), text)


def last_line(job: JobStatus) -> LogLine:
    """The line that says how `job` ended."""
    return LogLine(job.updated, f"Job {job.id} ended as {job.state}. {job.error}".strip())


def newest_first(jobs: Iterable[JobStatus]) -> list[JobStatus]:
    """The `jobs`, from the last that was started to the first."""
    return sorted(jobs, key=lambda job: job.started, reverse=True)


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())
