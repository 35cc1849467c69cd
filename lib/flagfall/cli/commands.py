"""What each command does: call a verb and show its result. Each imports only what it needs."""

from argparse import Namespace
from datetime import datetime
from typing import Any

import flagfall
from flagfall.cli.progress import progress_display
from flagfall.cli.terminal import show_run, show_table, show_tables
from flagfall.report.tables import Table


def run(options: Namespace) -> None:
    with progress_display() as listener:
        finished = flagfall.run(options.job, *options.inputs, listener=listener, **_run_settings(options))
    show_run(finished)


def export(options: Namespace) -> None:
    with progress_display() as listener:
        finished = flagfall.open_run(options.run)
        rows = finished.export(options.out, options.columns, overwrite=options.overwrite, listener=listener)
    print(f"Wrote {rows:,} rows to {options.out}")


def compare(options: Namespace) -> None:
    out = None if options.no_report else options.out or f"runs/compare-{datetime.now():%Y%m%d-%H%M%S}.html"
    with progress_display() as listener:
        compared = flagfall.compare(*options.runs, out=out, overwrite=options.overwrite, listener=listener)
    show_tables(compared.tables, compared.notes)
    if out:
        print(f"Report: {out}")


def jobs(options: Namespace) -> None:
    from flagfall.pipeline.job_files import built_in_jobs, find_job_file, read_job_file

    if options.name:
        read_job_file(options.name)
        print(find_job_file(options.name).read_text("utf-8-sig"), end="")
    else:
        rows = [[name, read_job_file(name)["description"]] for name in built_in_jobs()]
        show_table(Table("", ["Job", "What it does"], rows, text_columns=2))


def _run_settings(options: Namespace) -> dict[str, Any]:
    return {
        "set": _overrides(options),
        "out": options.out,
        "overwrite": options.overwrite,
        "report": not options.no_report,
        **_cluster_settings(options),
    }


def _overrides(options: Namespace) -> dict[str, Any]:
    from flagfall.pipeline.job import parse_override

    return dict(map(parse_override, options.set))


def _cluster_settings(options: Namespace) -> dict[str, Any]:
    names = ("scheduler", "scheduler_file", "workers", "threads", "memory_limit", "device")
    return {name: getattr(options, name) for name in names}
