"""The commands for a persistent cluster and the jobs on it."""

import shlex
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from threading import Event

import flagfall
from flagfall.cli.options import cluster_arguments, run_arguments
from flagfall.cli.progress import progress_display
from flagfall.cli.terminal import show_json, show_tables
from flagfall.engine.cluster.persistent import default_folder, make_keys, persistent_cluster
from flagfall.engine.options import ClusterOptions
from flagfall.engine.tokens import PRELOAD
from flagfall.errors import UserError, counted
from flagfall.events import Notice
from flagfall.report.job_status import PostedJob, status_table


def cluster(options: Namespace) -> None:
    """Run a cluster until Ctrl-C, or only make its certificate, as the action in `options` says."""
    folder = Path(options.folder).absolute() if options.folder else default_folder()
    if options.action == "keys":
        print(make_keys(folder))
        return
    workers = ClusterOptions(**cluster_arguments(options))
    with persistent_cluster(workers, folder, options.host, options.port, options.dashboard) as up:
        file = shlex.quote(str(up["file"]))
        settings = shlex.quote(str(up["settings"]))
        print(
            f"Scheduler:  {up['address']} with {counted(up['workers'], 'worker')}\n"
            f"Dashboard:  {up['dashboard']}\n"
            f"Run a job:  flagfall submit taxi --scheduler-file {file}\n"
            f"Add worker: DASK_CONFIG={settings} dask worker --preload {PRELOAD} --scheduler-file {file}\n"
            f"Whoever can read {folder} can run code on the cluster. Ctrl-C stops it.",
            flush=True,
        )
        with suppress(KeyboardInterrupt):
            Event().wait()


def submit(options: Namespace) -> None:
    """Start the job in `options` on a cluster. Only its ID goes to standard output, for scripts."""
    state = flagfall.submit(options.job, *options.inputs, search=options.tune, **run_arguments(options))
    with progress_display() as listener:
        listener(Notice(f"Dashboard: {state['dashboard']}"))
        listener(Notice(f"Run folder: {state['out']}"))
    print(state["id"])


def status(options: Namespace) -> None:
    """Show the cluster's jobs, or the one in `options`. Following a job that does not finish is a fault."""
    with progress_display() as listener:
        states = flagfall.status(
            options.id, follow=options.follow, listener=listener, **cluster_arguments(options)
        )
    jobs = [PostedJob.of(state) for state in states]
    if options.follow and jobs and jobs[0].state != "finished":
        followed = jobs[0]
        raise UserError(f"Job {followed.id} ended as {followed.state}. {followed.error}".strip())
    if options.json:
        show_json(states)
    else:
        errors = [f"{job.id}: {job.error}" for job in jobs if job.error]
        show_tables([status_table(jobs)], errors)


def cancel(options: Namespace) -> None:
    """Stop the job in `options`, and say how it ended."""
    job = PostedJob.of(flagfall.cancel(options.id, **cluster_arguments(options)))
    print(f"Job {options.id} is {job.state}.")
