"""The commands for a persistent cluster and the jobs on it."""

import shlex
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from threading import Event

import flagfall
from flagfall.cli.options import cluster_settings, run_settings
from flagfall.cli.progress import progress_display
from flagfall.cli.terminal import show_json, show_tables
from flagfall.engine.options import ClusterOptions
from flagfall.errors import UserError
from flagfall.events import Notice
from flagfall.report.job_status import status_table


def cluster(options: Namespace) -> None:
    from flagfall.engine.cluster.persistent import make_keys, persistent_cluster, usual_folder
    from flagfall.engine.tokens import PRELOAD

    folder = Path(options.folder).absolute() if options.folder else usual_folder()
    if options.action == "keys":
        print(make_keys(folder))
        return
    with persistent_cluster(
        ClusterOptions(**cluster_settings(options)), folder, options.host, options.port, options.dashboard
    ) as up:
        file, settings = shlex.quote(str(up["file"])), shlex.quote(str(up["settings"]))
        print(
            f"Scheduler:  {up['address']} with {up['workers']} worker{'s' * (up['workers'] > 1)}\n"
            f"Dashboard:  {up['dashboard']}\n"
            f"Run a job:  flagfall submit taxi --scheduler-file {file}\n"
            f"Add worker: DASK_CONFIG={settings} dask worker --preload {PRELOAD} --scheduler-file {file}\n"
            f"Whoever can read {folder} can run code on the cluster. Ctrl-C stops it.",
            flush=True,
        )
        with suppress(KeyboardInterrupt):
            Event().wait()


def submit(options: Namespace) -> None:
    state = flagfall.submit(options.job, *options.inputs, search=options.tune, **run_settings(options))
    with progress_display() as listener:
        for line in (f"Dashboard: {state['dashboard']}", f"Run folder: {state['out']}"):
            listener(Notice(line))
    print(state["id"])


def status(options: Namespace) -> None:
    with progress_display() as listener:
        states = flagfall.status(
            options.id, follow=options.follow, listener=listener, **cluster_settings(options)
        )
    if options.follow and states and states[0]["state"] != "finished":
        raise UserError(f"Job {states[0]['id']} ended as {states[0]['state']}. {states[0]['error']}".strip())
    if options.json:
        show_json(states)
    else:
        show_tables(
            [status_table(states)], [f"{state['id']}: {state['error']}" for state in states if state["error"]]
        )


def cancel(options: Namespace) -> None:
    print(f"Job {options.id} is {flagfall.cancel(options.id, **cluster_settings(options))['state']}.")
