"""Progress, as events that a display subscribes to."""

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
