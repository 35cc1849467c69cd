"""A finished run, from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flagfall.engine.passes import Threads
from flagfall.events import Listener, ignore
from flagfall.store.run_folder import REPORT, read_result


class Run:
    """A run folder. `result` is its result.json."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.result: dict[str, Any] = read_result(path)

    @property
    def report(self) -> Path | None:
        return self.path / REPORT if (self.path / REPORT).exists() else None

    def export(
        self,
        out: str | Path,
        columns: Sequence[str] = (),
        *,
        overwrite: bool = False,
        listener: Listener = ignore,
    ) -> int:
        """Write the kept rows with their source file, row number and prediction. Returns how many."""
        from flagfall.pipeline.export import export_rows
        from flagfall.pipeline.table_output import check_output

        check_output(path := Path(out).expanduser().absolute(), overwrite)
        with Threads() as engine:
            return export_rows(self.path, path, columns, engine, listener)

    def to_dask(self) -> Any:
        """The kept rows as a Dask frame: source file and row, stored columns in their own units, prediction."""
        from flagfall.api.frames import run_frame

        return run_frame(self.path, self.result)

    def __repr__(self) -> str:
        return f"<Run {self.result['job']!r}: {self.result['rows']['kept']:,} rows, in {self.path}>"

    def _repr_html_(self) -> str:
        from flagfall.report.page import notebook_summary

        return notebook_summary(self.result)


def open_run(path: str | Path) -> Run:
    """Open a run folder. No code in it is ever executed."""
    return Run(Path(path).expanduser().absolute())
