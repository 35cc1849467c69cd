"""What each command does: call a verb and show its result. Each imports only what it needs."""

from argparse import Namespace
from datetime import datetime
from functools import partial
from typing import Any

import flagfall
from flagfall.cli.options import cluster_settings, reading_settings, run_settings
from flagfall.cli.progress import progress_display
from flagfall.cli.terminal import printable, show_images, show_json, show_run, show_table, show_tables
from flagfall.report.result_tables import dropped_table, metric_table
from flagfall.report.tables import TextTable


def run(options: Namespace, search: bool = False) -> None:
    with progress_display() as listener:
        finished = flagfall.run(
            options.job, *options.inputs, search=search, listener=listener, **run_settings(options)
        )
    show_run(finished)


def fit(options: Namespace) -> None:
    choices = {"target": options.target, "features": options.features, "model": options.model}
    with progress_display() as listener:
        finished = flagfall.fit(*options.inputs, **choices, listener=listener, **run_settings(options))
    show_run(finished)


tune = partial(run, search=True)


def predict(options: Namespace) -> None:
    output = {"out": options.out, "overwrite": options.overwrite, "columns": options.columns}
    with progress_display() as listener:
        written = flagfall.open_run(options.run).predict(
            *options.inputs, **output, listener=listener, **reading_settings(options)
        )
    _show_written(written, "Rows with no prediction")


def evaluate(options: Namespace) -> None:
    with progress_display() as listener:
        found = flagfall.open_run(options.run).evaluate(
            *options.inputs, listener=listener, **reading_settings(options)
        )
    if options.json:
        return show_json(found)
    metrics = metric_table(
        {"Model": found["metrics"], "Baseline": found["baseline"]},
        f"On {found['rows']['kept']:,} of {found['rows']['read']:,} rows.",
    )
    return show_tables(
        [dropped_table(found)] * any(found["rows"]["dropped"].values()) + [metrics], found["notes"]
    )


def describe(options: Namespace) -> None:
    with progress_display() as listener:
        described = flagfall.describe(
            *options.inputs,
            out=options.out,
            overwrite=options.overwrite,
            listener=listener,
            **reading_settings(options),
        )
    if options.json:
        return show_json(described.as_json())
    print(printable(described.headline), end="\n\n")
    show_tables(described.tables(), described.notes)
    if described.examples:
        show_images(described.examples)
    return print(f"Report: {options.out}") if options.out else None


def prepare(options: Namespace) -> None:
    output = {"out": options.out, "overwrite": options.overwrite, "features": options.features}
    with progress_display() as listener:
        written = flagfall.prepare(*options.inputs, **output, listener=listener, **reading_settings(options))
    _show_written(written, "Rows dropped")


def export(options: Namespace) -> None:
    with progress_display() as listener:
        finished = flagfall.open_run(options.run)
        written = finished.export(
            options.out,
            options.columns,
            overwrite=options.overwrite,
            listener=listener,
            **cluster_settings(options),
        )
    _show_written(written, "")


def fetch(options: Namespace) -> None:
    with progress_display() as listener:
        paths = flagfall.fetch(*options.names, listener=listener)
    print(*paths, sep="\n")


def compare(options: Namespace) -> None:
    out = None if options.no_report else options.out or f"runs/compare-{datetime.now():%Y%m%d-%H%M%S}.html"
    with progress_display() as listener:
        compared = flagfall.compare(*options.runs, out=out, overwrite=options.overwrite, listener=listener)
    show_tables(compared.tables, compared.notes)
    if out:
        print(f"Report: {out}")


def jobs(options: Namespace) -> None:
    from flagfall.pipeline.config.job_files import built_in_jobs, find_job_file, read_job_file

    if options.name:
        read_job_file(options.name)
        print(find_job_file(options.name).read_text("utf-8-sig"), end="")
    else:
        rows = [[name, read_job_file(name)["description"]] for name in built_in_jobs()]
        show_table(TextTable("", ["Job", "What it does"], rows, text_columns=2))


def _show_written(written: Any, title: str) -> None:
    if any(written.counts.values()):
        dropped = dropped_table({"rows": {"read": written.read, "dropped": written.counts}})
        show_tables([dropped._replace(title=title)], [])
    show_tables([], written.notes)
    print(f"Wrote {written.rows:,} rows to {written.path}")
