"""Progress on standard error: a bar for each stage in a terminal, and a line for each in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flagfall.cli.terminal import printable
from flagfall.events import Event, Listener, Notice, PassStarted, Progress, Stage
from flagfall.report.tables import number

LOG_SECONDS = 15


def stage_text(stage: Stage) -> str:
    speed = f"{stage.rate / 1e6:,.1f}M" if stage.rate >= 1e6 else f"{stage.rate:,.0f}"
    measure = f"{stage.measure.name} {number(stage.measure.value, 6)}" if stage.measure else ""
    pace = f"{stage.done:>11,} {stage.unit} {speed:>8} {stage.unit}/s {stage.seconds:5.1f} s"
    return "  ".join(filter(None, [pace, stage.detail, measure]))


class Log(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._logged = time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.say(event.text)
        is_new_stage = isinstance(event, PassStarted) and self.stages and self.stages[-1].name != event.stage
        if is_new_stage or time.monotonic() > self._logged + LOG_SECONDS:
            self.end_stage()
        super().__call__(event)

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr)

    def end_stage(self) -> None:
        self._logged = time.monotonic()
        if self.stages:
            self.say(f"{self.stages[-1].name:<9}{stage_text(self.stages[-1])}")


class Bars(Log):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.live = Live(
            console=console, get_renderable=self._draw, refresh_per_second=8, redirect_stdout=False
        )

    def say(self, text: str) -> None:
        self.live.console.print(printable(text), soft_wrap=True)

    def end_stage(self) -> None:
        """Its bar stays."""

    def _draw(self) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table

        grid = Table.grid(Column(width=8), Column(), Column(no_wrap=True), padding=(0, 1))
        for stage in list(self.stages):
            grid.add_row(
                stage.name,
                ProgressBar(max(stage.total, 1), stage.done, width=16),
                printable(stage_text(stage)),
            )
        return grid


@contextmanager
def progress_display() -> Iterator[Listener]:
    if sys.stderr.isatty():
        bars = Bars()
        with bars.live:
            yield bars
    else:
        yield (log := Log())
        log.end_stage()
