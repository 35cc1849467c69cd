"""The commands that make a run, or use a finished one."""

from argparse import Namespace
from datetime import datetime

import msgspec

import flagfall
from flagfall.api.finished_run import Run, open_run
from flagfall.cli.options import cluster_arguments, reading_arguments, run_arguments
from flagfall.cli.progress import progress_display
from flagfall.cli.terminal import show_json, show_tables, show_written
from flagfall.report.inputs import ignored_columns
from flagfall.report.metrics import headline_lines, metric_table, quantile_table
from flagfall.report.tables import dropped_table
from flagfall.report.views.selection import view_for
from flagfall.tasks.result import Evaluation, Result


def run(options: Namespace) -> None:
    """Run the job in `options`, and show its result."""
    with progress_display() as listener:
        finished = flagfall.run(options.job, *options.inputs, listener=listener, **run_arguments(options))
    _show_run(finished)


def tune(options: Namespace) -> None:
    """Search the grid of the job in `options`, and show the leaderboard with the best trial's result."""
    with progress_display() as listener:
        finished = flagfall.tune(options.job, *options.inputs, listener=listener, **run_arguments(options))
    _show_run(finished)


def fit(options: Namespace) -> None:
    """Fit a model to the inputs in `options`, and show its result."""
    with progress_display() as listener:
        finished = flagfall.fit(
            *options.inputs,
            target=options.target,
            features=options.features,
            model=options.model,
            listener=listener,
            **run_arguments(options),
        )
    _show_run(finished)


def predict(options: Namespace) -> None:
    """Write the predictions of the run in `options`, and say how many rows have none."""
    with progress_display() as listener:
        written = open_run(options.run).predict(
            *options.inputs,
            out=options.out,
            columns=options.columns,
            overwrite=options.overwrite,
            listener=listener,
            **reading_arguments(options),
        )
    show_written(written, "Rows with no prediction")


def evaluate(options: Namespace) -> None:
    """Show the metrics of the run in `options` on new input."""
    with progress_display() as listener:
        finished = open_run(options.run)
        content = finished.evaluate(*options.inputs, listener=listener, **reading_arguments(options))
    if options.json:
        show_json(content)
    else:
        _show_evaluation(msgspec.convert(content, Evaluation), finished.result["model"].get("quantiles", []))


def export(options: Namespace) -> None:
    """Write the kept rows of the run in `options`."""
    with progress_display() as listener:
        written = open_run(options.run).export(
            options.out,
            options.columns,
            overwrite=options.overwrite,
            listener=listener,
            **cluster_arguments(options),
        )
    show_written(written, "")


def compare(options: Namespace) -> None:
    """Show the runs in `options` side by side, and write their page."""
    out = None
    if not options.no_report:
        out = options.out or f"runs/compare-{datetime.now():%Y%m%d-%H%M%S}.html"
    with progress_display() as listener:
        compared = flagfall.compare(*options.runs, out=out, overwrite=options.overwrite, listener=listener)
    show_tables(compared.tables, compared.notes)
    if out:
        print(f"Report: {out}")


def _show_run(finished: Run) -> None:
    result = Result.parse(finished.result, finished.path)
    view = view_for(result)
    heading = [view.first_line(), *ignored_columns(result.features), *view.score_lines()]
    show_tables(view.tables(), result.notes, heading)
    print(f"Report: {finished.report}" if finished.report else f"Run: {finished.path}")


def _show_evaluation(evaluation: Evaluation, quantiles: list[float]) -> None:
    rows = evaluation.rows
    tables = []
    if rows.kept < rows.read:
        tables.append(dropped_table(rows.read, rows.dropped))
    columns = {"Model": evaluation.metrics}
    tables.append(metric_table(evaluation.scores, columns, f"On {rows.kept:,} of {rows.read:,} rows."))
    if coverage := quantile_table(quantiles, columns):
        tables.append(coverage)
    show_tables(tables, evaluation.notes, headline_lines(evaluation.scores, "these rows"))
