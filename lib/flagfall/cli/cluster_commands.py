"""The commands for a persistent cluster and the jobs on it."""

import shlex
from argparse import Namespace
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import flagfall
from flagfall.cli.options import cluster_arguments, run_arguments
from flagfall.cli.progress import progress_display, show_notices
from flagfall.cli.terminal import printable, show_json, show_table, show_tables
from flagfall.engine.cluster.persistent import SCHEDULER_FILE, default_folder, make_keys, persistent_cluster
from flagfall.engine.monitoring.job_status import JobStatus, last_line
from flagfall.engine.options import ClusterOptions
from flagfall.engine.tokens import PRELOAD
from flagfall.errors import UserError, counted
from flagfall.events import Notice
from flagfall.report.job_status import status_table


def cluster(options: Namespace) -> None:
    """Run a cluster, stop one, or only make a certificate, as the action in `options` says."""
    folder = Path(options.folder).absolute() if options.folder else default_folder()
    if options.action == "keys":
        print(make_keys(folder))
    elif options.action == "up":
        _cluster_up(options, folder)
    else:
        _cluster_down(options, folder)


def submit(options: Namespace) -> None:
    """Start the job in `options` on a cluster. Only its ID goes to standard output, for scripts."""
    submitted = flagfall.submit(options.job, *options.inputs, search=options.tune, **run_arguments(options))
    job = JobStatus.from_dict(submitted)
    show_notices(Notice(f"Dashboard: {submitted['dashboard']}"))
    show_notices(Notice(f"Run folder: {job.out}"))
    if job.state == "queued":
        show_notices(Notice("The job is queued until a worker has a free thread."))
    print(job.id)


def status(options: Namespace) -> None:
    """Show the known jobs, or the one in `options`. Following a job that does not finish is a fault."""
    with progress_display() as listener:
        listed = flagfall.status(
            options.id, follow=options.follow, listener=listener, **cluster_arguments(options)
        )
    jobs = [JobStatus.from_dict(content) for content in listed]
    if options.follow and jobs and jobs[0].state != "finished":
        raise UserError(last_line(jobs[0]).text)
    if options.json:
        show_json(listed)
        return
    table = status_table(jobs, options.all)
    shown = {identifier for identifier, *_ in table.rows}
    errors = [f"{job.id}: {job.error}" for job in jobs if job.error and job.id in shown]
    show_table(table, whole_columns=1)  # so that an ID can be copied
    print()
    show_tables([], errors)


def logs(options: Namespace) -> None:
    """Print the log of the job in `options`."""
    lines = flagfall.logs(
        options.id, follow=options.follow, listener=show_notices, **cluster_arguments(options)
    )
    for line in lines:
        written = datetime.fromtimestamp(line["time"])
        print(f"{written:%Y-%m-%d %H:%M:%S}  {printable(line['text'])}", flush=True)


def cancel(options: Namespace) -> None:
    """Stop the job in `options`, and say how it ended."""
    job = JobStatus.from_dict(flagfall.cancel(options.id, **cluster_arguments(options)))
    print(f"Job {options.id} is {job.state}.")


def _cluster_up(options: Namespace, folder: Path) -> None:
    workers = ClusterOptions(**cluster_arguments(options))
    with persistent_cluster(
        workers, folder, options.host, options.port, options.dashboard, show_notices
    ) as up:
        file = shlex.quote(str(up["file"]))
        settings = shlex.quote(str(up["settings"]))
        print(
            f"Scheduler:  {up['address']} with {counted(up['workers'], 'worker')}\n"
            f"Dashboard:  {up['dashboard']}\n"
            f"Run a job:  flagfall submit taxi --scheduler-file {file}\n"
            f"Add worker: DASK_CONFIG={settings} dask worker --preload {PRELOAD} --scheduler-file {file}\n"
            f"Stop it:    flagfall cluster down --scheduler-file {file}\n"
            f"Whoever can read {folder} can run code on the cluster. Ctrl-C stops it too.",
            flush=True,
        )
        with suppress(KeyboardInterrupt):
            up["serve"]()


def _cluster_down(options: Namespace, folder: Path) -> None:
    arguments = cluster_arguments(options)
    if options.folder:
        if any(arguments.values()):
            raise UserError("Give only one of --folder, --scheduler and --scheduler-file.")
        arguments["scheduler_file"] = str(folder / SCHEDULER_FILE)
    ended = flagfall.cluster_down(
        drain=options.drain, force=options.force, listener=show_notices, **arguments
    )
    for job in map(JobStatus.from_dict, ended):
        print(printable(last_line(job).text))
    print("The cluster has stopped.")
