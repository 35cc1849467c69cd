"""Progress on standard error: a bar for each stage in a terminal, and a line for each in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flagfall.cli.terminal import printable
from flagfall.engine.monitoring.progress_log import ProgressLog, stage_text
from flagfall.events import Event, Listener, Notice, Progress

if TYPE_CHECKING:
    from rich.table import Table


@contextmanager
def progress_display() -> Iterator[Listener]:
    """Yield a listener that shows progress for as long as the block lasts."""
    if sys.stderr.isatty():
        bars = _ProgressBars()
        with bars.live:
            yield bars
    else:
        log = ProgressLog(_print_line)
        yield log
        log.log_stage()


def show_notices(event: Event) -> None:
    """Print `event` if it is a notice. This is the listener for a command that has no stages."""
    if isinstance(event, Notice):
        _print_line(event.text)


def _print_line(text: str) -> None:
    print(printable(text), file=sys.stderr)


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
            grid.add_row(stage.name, bar, printable(stage_text(stage)))
        return grid
