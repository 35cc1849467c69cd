"""Progress, as events that a display subscribes to."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Notice:
    """A line for the user, such as the dashboard's address."""

    text: str


@dataclass(frozen=True)
class PassStarted:
    """A stage begins one of its passes over `rows` rows."""

    stage: str
    rows: int
    detail: str = ""
    unit: str = "rows"


@dataclass(frozen=True)
class Advanced:
    """The current pass has finished `rows` more rows."""

    rows: int


@dataclass(frozen=True)
class Measured:
    """A fit's inertia or loss, after `step` steps."""

    name: str
    step: float
    value: float


Event = Notice | PassStarted | Advanced | Measured
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener for work that nobody watches."""


@dataclass
class Stage:
    name: str
    unit: str
    detail: str = ""
    measure: Measured | None = None
    total: int = 0  # of the present pass
    done: int = 0
    rows: int = 0  # of all its passes
    started: float = field(default_factory=time.monotonic)
    seconds: float = 0

    @property
    def rate(self) -> float:
        return float(self.rows / max(self.seconds, 1e-6))

    @property
    def seconds_left(self) -> float | None:
        return float(max(self.total - self.done, 0) / self.rate) if self.rows else None


class Progress:
    """A listener that adds the events up, stage by stage."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []

    def __call__(self, event: Event) -> None:
        match event:
            case PassStarted(name, rows, detail, unit):
                if not self.stages or self.stages[-1].name != name:
                    self.stages.append(Stage(name, unit))
                self.stages[-1].detail, self.stages[-1].total, self.stages[-1].done = detail, rows, 0
            case Measured() if self.stages:
                self.stages[-1].measure = event
            case Advanced(rows) if self.stages:
                stage = self.stages[-1]
                stage.done, stage.rows = stage.done + rows, stage.rows + rows
                stage.seconds = time.monotonic() - stage.started
