"""Progress on standard error: a bar for each stage in a terminal, and a line for each in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from flagfall.cli.terminal import printable
from flagfall.events import Advanced, Event, Listener, Measured, Notice, PassStarted
from flagfall.report.tables import number

LOG_SECONDS = 15


@dataclass
class Stage:
    name: str
    detail: str = ""
    measure: str = ""
    unit: str = "rows"
    total: int = 0  # rows of the present pass
    done: int = 0
    rows: int = 0  # of all passes
    started: float = field(default_factory=time.monotonic)
    seconds: float = 0

    @property
    def text(self) -> str:
        rate = self.rows / max(self.seconds, 1e-6)
        speed = f"{rate / 1e6:,.1f}M" if rate >= 1e6 else f"{rate:,.0f}"
        return f"{self.done:>13,} {self.unit}  {speed:>8} {self.unit}/s  {self.seconds:6.1f} s  {self.detail}  {self.measure}".rstrip()


class Log:
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self._logged = time.monotonic()

    def __call__(self, event: Event) -> None:
        match event:
            case Notice(text):
                self.say(text)
            case PassStarted(name, rows, detail, unit):
                if not self.stages or self.stages[-1].name != name:
                    self.end_stage()
                    self.stages.append(Stage(name, unit=unit))
                self.stages[-1].detail, self.stages[-1].total, self.stages[-1].done = detail, rows, 0
            case Measured(name, _, value) if self.stages:
                self.stages[-1].measure = f"{name} {number(value, 6)}"
            case Advanced(rows):
                stage = self.stages[-1]
                stage.done, stage.rows = stage.done + rows, stage.rows + rows
                stage.seconds = time.monotonic() - stage.started
                if time.monotonic() > self._logged + LOG_SECONDS:
                    self.end_stage()

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr)

    def end_stage(self) -> None:
        self._logged = time.monotonic()
        if self.stages:
            self.say(f"{self.stages[-1].name:<9}{self.stages[-1].text}")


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
                stage.name, ProgressBar(max(stage.total, 1), stage.done, width=16), printable(stage.text)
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
