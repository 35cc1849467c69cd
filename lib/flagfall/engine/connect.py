"""Find or start the cluster that a job runs on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
from distributed import Client

from flagfall.engine.cluster import Cluster
from flagfall.engine.local import local_cluster
from flagfall.engine.options import ClusterOptions
from flagfall.errors import UserError, first_line
from flagfall.events import Listener, Notice

CONNECT_SECONDS = 5


@contextmanager
def connect(options: ClusterOptions, listener: Listener) -> Iterator[Cluster]:
    """Use the cluster in `options`, else the current client, else Dask's settings, else a local one."""
    with ExitStack() as stack:
        client = _existing_client(options, stack)
        if client is None:
            cluster = stack.enter_context(local_cluster(options))
            client = stack.enter_context(Client(cluster, set_as_default=False))
        listener(Notice(f"Dashboard: {client.dashboard_link}"))
        yield Cluster(client)


def current_client() -> Client | None:
    try:
        return Client.current()
    except ValueError:
        return None


def configured_address() -> str | None:
    return dask.config.get("scheduler-address", None)


def _existing_client(options: ClusterOptions, stack: ExitStack) -> Client | None:
    if options.shapes_local_cluster:
        return None
    address, file = options.scheduler, options.scheduler_file
    if not (address or file):
        if client := current_client():
            return client
        address = configured_address()
    if not (address or file):
        return None
    if file and not Path(file).is_file():
        raise UserError(f"The scheduler file {file} does not exist. Start the scheduler, or check the path.")
    try:
        client = Client(address, scheduler_file=file, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(
            f"Cannot reach a Dask scheduler at {address or file}: {first_line(error)}. "
            "Check the address and that it is running, or leave it out to run on this machine."
        ) from error
    return stack.enter_context(client)
