"""The command that lists the built-in jobs. It needs neither NumPy nor Arrow."""

from argparse import Namespace

from flagfall.cli.terminal import show_table
from flagfall.pipeline.config.job_files import built_in_jobs, find_job_file, read_job_file
from flagfall.report.tables import TextTable


def jobs(options: Namespace) -> None:
    """List the built-in jobs, or print the file of the one named in `options`."""
    if options.name:
        read_job_file(options.name)  # to refuse a file that is not a job
        print(find_job_file(options.name).read_text("utf-8-sig"), end="")
    else:
        rows = [[name, read_job_file(name)["description"]] for name in built_in_jobs()]
        show_table(TextTable("", ["Job", "What it does"], rows, text_columns=2))
