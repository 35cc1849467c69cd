"""Progress events as lines of text, for a job's log and for standard error when it is not a terminal."""

import time
from collections.abc import Callable

from flagfall.events import Event, Notice, PassStarted, Progress, Stage
from flagfall.formatting import number

LOG_SECONDS = 15  # at least, between two lines of one stage
LOG_SHARE = 0.05  # and at least this share of the stage's time so far, so that a day takes 130 lines


class ProgressLog(Progress):
    """A listener that calls `write` with a line for each notice, when a stage ends, and now and then within one."""

    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write
        self._last_logged = time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            self._write(event.text)
        if self.stages and (self._is_due() or self.begins_stage(event)):
            self.log_stage()
        super().__call__(event)

    def log_stage(self) -> None:
        """Write how far the present stage has come, if one has begun."""
        self._last_logged = time.monotonic()
        if self.stages:
            stage = self.stages[-1]
            self._write(f"{stage.name:<9}{stage_text(stage)}")

    def begins_stage(self, event: Event) -> bool:
        """Whether `event` is the first of another stage than the present one."""
        if not isinstance(event, PassStarted):
            return False
        return not self.stages or event.stage != self.stages[-1].name

    def _is_due(self) -> bool:
        interval = max(LOG_SECONDS, LOG_SHARE * self.stages[-1].seconds)
        return time.monotonic() > max(self._last_logged, self.stages[-1].started) + interval


def stage_text(stage: Stage) -> str:
    """The rows, speed, time and latest measure of `stage`, in columns."""
    speed = f"{stage.rate / 1e6:,.1f}M" if stage.rate >= 1e6 else f"{stage.rate:,.0f}"
    parts = [f"{stage.done:>11,} {stage.unit} {speed:>8} {stage.unit}/s {stage.seconds:5.1f} s"]
    if stage.detail:
        parts.append(stage.detail)
    if stage.measure:
        parts.append(f"{stage.measure.name} {number(stage.measure.value, 6)}")
    return "  ".join(parts)
