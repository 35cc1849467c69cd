"""Progress on standard error: a bar for each stage in a terminal, and a line for each in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flagfall.cli.terminal import printable
from flagfall.events import Event, Listener, Notice, PassStarted, Progress, Stage
from flagfall.formatting import number

if TYPE_CHECKING:
    from rich.table import Table

LOG_SECONDS = 15  # between two lines of one long stage


@contextmanager
def progress_display() -> Iterator[Listener]:
    """Yield a listener that shows progress for as long as the block lasts."""
    if sys.stderr.isatty():
        bars = _ProgressBars()
        with bars.live:
            yield bars
    else:
        log = _ProgressLog()
        yield log
        log.log_stage()


class _ProgressLog(Progress):
    """Writes a line when a stage ends, and now and then while it lasts."""

    def __init__(self) -> None:
        super().__init__()
        self._last_logged = time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            print(printable(event.text), file=sys.stderr)
        is_due = time.monotonic() > self._last_logged + LOG_SECONDS
        if is_due or self._ends_stage(event):
            self.log_stage()
        super().__call__(event)

    def log_stage(self) -> None:
        self._last_logged = time.monotonic()
        if self.stages:
            stage = self.stages[-1]
            print(printable(f"{stage.name:<9}{_stage_text(stage)}"), file=sys.stderr)

    def _ends_stage(self, event: Event) -> bool:
        if not (isinstance(event, PassStarted) and self.stages):
            return False
        return event.stage != self.stages[-1].name


class _ProgressBars(Progress):
    """Redraws a bar for each stage while `live` is entered. Notices go above the bars."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.live = Live(
            console=console, get_renderable=self._draw, refresh_per_second=8, redirect_stdout=False
        )

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.live.console.print(printable(event.text), soft_wrap=True)
        super().__call__(event)

    def _draw(self) -> "Table":
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table

        grid = Table.grid(Column(width=8), Column(), Column(no_wrap=True), padding=(0, 1))
        for stage in list(self.stages):  # a copy, because this runs in rich's thread
            bar = ProgressBar(max(stage.total, 1), stage.done, width=16)
            grid.add_row(stage.name, bar, printable(_stage_text(stage)))
        return grid


def _stage_text(stage: Stage) -> str:
    speed = f"{stage.rate / 1e6:,.1f}M" if stage.rate >= 1e6 else f"{stage.rate:,.0f}"
    parts = [f"{stage.done:>11,} {stage.unit} {speed:>8} {stage.unit}/s {stage.seconds:5.1f} s"]
    if stage.detail:
        parts.append(stage.detail)
    if stage.measure:
        parts.append(f"{stage.measure.name} {number(stage.measure.value, 6)}")
    return "  ".join(parts)
