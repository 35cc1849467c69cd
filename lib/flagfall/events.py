"""Progress, as events that a display subscribes to."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """A line for the user, such as the dashboard's address."""

    text: str


@dataclass(frozen=True)
class PassStarted:
    """A stage begins one of its passes over `rows` rows."""

    stage: str
    rows: int
    detail: str = ""  # what this pass does, such as which epoch it is
    unit: str = "rows"  # what `rows` counts


@dataclass(frozen=True)
class Advanced:
    """The current pass has finished `rows` more rows."""

    rows: int


@dataclass(frozen=True)
class Resumed:
    """The current pass skips `rows` rows that an earlier attempt finished. They do not count towards its speed."""

    rows: int


@dataclass(frozen=True)
class Timed:
    """The current stage runs in another process, which measured this `rate` after `seconds` in the stage."""

    rate: float
    seconds: float


@dataclass(frozen=True)
class Measured:
    """A fit's measure called `name`, such as its inertia or loss, had this `value` after `step` steps."""

    name: str
    step: float
    value: float


Event = Notice | PassStarted | Advanced | Resumed | Timed | Measured
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """Drop `event`. This is the listener for work that nobody watches."""


@dataclass
class Stage:
    """How far one stage of a job has come.

    Attributes:
        name: The stage's name, such as "ingest" or "fit".
        unit: What `total`, `done` and `rows` count.
        detail: What the present pass does.
        measure: The latest loss or inertia, if the stage has reported one.
        total: The rows in the present pass.
        done: The rows that the present pass has finished.
        started: When the stage began, by `time.monotonic`.
        seconds: The time from then until it last advanced.
        timed_from: When it began, or last resumed.
        rows: The rows that all its passes have finished since then.
        rate: Those rows a second.
    """

    name: str
    unit: str
    detail: str = ""
    measure: Measured | None = None
    total: int = 0
    done: int = 0
    started: float = 0
    seconds: float = 0
    timed_from: float = 0
    rows: int = 0
    rate: float = 0

    @property
    def seconds_left(self) -> float | None:
        """The time that the present pass should still take, or None until the stage has finished a row."""
        if not self.rate:
            return None
        rows_left = max(self.total - self.done, 0)
        return float(rows_left / self.rate)

    def advance(self, rows: int) -> None:
        """Count `rows` that have just been finished."""
        now = time.monotonic()
        self.done += rows
        self.rows += rows
        self.seconds = now - self.started
        self.rate = float(self.rows / max(now - self.timed_from, 1e-6))

    def resume(self, rows: int) -> None:
        """Count `rows` that an earlier attempt finished, and measure the speed afresh."""
        self.done += rows
        self.rows = 0
        self.timed_from = time.monotonic()


class Progress:
    """A listener that adds the events up. `stages` lists the stages so far, the present one last."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []

    def __call__(self, event: Event) -> None:
        match event:
            case PassStarted(name, rows, detail, unit):
                if not self.stages or self.stages[-1].name != name:
                    now = time.monotonic()
                    self.stages.append(Stage(name, unit, started=now, timed_from=now))
                stage = self.stages[-1]
                stage.detail = detail
                stage.total = rows
                stage.done = 0
            case Measured() if self.stages:
                self.stages[-1].measure = event
            case Advanced(rows) if self.stages:
                self.stages[-1].advance(rows)
            case Resumed(rows) if self.stages:
                self.stages[-1].resume(rows)
            case Timed(rate, seconds) if self.stages:
                self.stages[-1].rate = rate
                self.stages[-1].seconds = seconds
