"""Find or start the cluster that a job runs on."""

import json
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import dask
from distributed import Client, Security
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from flagfall.engine.cluster.dask_engine import Cluster
from flagfall.engine.cluster.local import local_cluster
from flagfall.engine.cluster.persistent import KEY_FILE, SCHEDULER_FILE, default_folder, security_from
from flagfall.engine.dask_logging import hide_lost_client_errors
from flagfall.engine.options import ClusterOptions
from flagfall.engine.tokens import dashboard_address, local_dashboard_address
from flagfall.errors import UserError, first_line
from flagfall.events import Listener, Notice

CONNECT_SECONDS = 5


@contextmanager
def connect(options: ClusterOptions, listener: Listener) -> Iterator[Cluster]:
    """Connect to a cluster. Leaving the context closes only what was opened for it.

    Args:
        options: The cluster to use or to start. If they say nothing, the current client is used, else the
            scheduler in Dask's settings, else a new local cluster.
        listener: Is told the dashboard's address, and of any wait for workers.

    Yields:
        The engine that runs passes on that cluster.
    """
    with ExitStack() as stack:
        client = _existing_client(options, stack)
        is_ours = client is None
        if client is None:
            cluster = stack.enter_context(local_cluster(options))
            client = stack.enter_context(Client(cluster, set_as_default=False))
            dashboard = local_dashboard_address(cluster)
        else:
            dashboard = dashboard_address(client)
        listener(Notice(f"Dashboard: {dashboard}"))
        yield stack.enter_context(closing(Cluster(client, is_ours, listener, options.wait)))


@contextmanager
def persistent_client(options: ClusterOptions) -> Iterator[Client]:
    """Connect to a cluster that outlives this command.

    Yields:
        A client of the existing cluster that `connect` would find for `options`, else of the one that
        `flagfall cluster up` started.

    Raises:
        UserError: If there is neither.
    """
    with ExitStack() as stack:
        client = _existing_client(options, stack)
        if client is None:
            scheduler_file = default_folder() / SCHEDULER_FILE
            if not scheduler_file.exists():
                raise UserError(
                    "There is no cluster to use. Start one with `flagfall cluster up`, or give --scheduler."
                )
            client = stack.enter_context(_client_from_file(scheduler_file))
        yield client


def open_client(address: str, security: Security | None = None, seconds: float | None = None) -> Client:
    """Connect to a scheduler, without making the client Dask's default.

    Args:
        address: The scheduler's address.
        security: The TLS settings, if they are not those in Dask's configuration.
        seconds: How long to keep trying. By default, `CONNECT_SECONDS`.

    Returns:
        The client, which the caller must close.
    """
    if seconds is None:
        seconds = CONNECT_SECONDS
    # It is made in two steps so that a refused client can be closed at once. Left to the garbage collector, it
    # can deadlock the start of the next one.
    client = Client.__new__(Client)
    try:
        Client.__init__(client, address, security=security, timeout=seconds, set_as_default=False)
    except BaseException:
        with suppress(Exception):
            client.close()
        raise
    return client


def current_client() -> Client | None:
    """The client that Dask would use in this thread, if there is one."""
    try:
        return Client.current()
    except ValueError:
        return None


def configured_address() -> str | None:
    """The scheduler's address in Dask's settings, such as from `DASK_SCHEDULER_ADDRESS`, if there is one."""
    return dask.config.get("scheduler-address", None)


def _existing_client(options: ClusterOptions, stack: ExitStack) -> Client | None:
    """A client of the first running cluster that is named anywhere. It stays open as long as `stack`."""
    if options.shapes_local_cluster:
        return None
    if options.scheduler:
        return stack.enter_context(_client_at(options.scheduler))
    if options.scheduler_file:
        return stack.enter_context(_client_from_file(options.scheduler_file))
    if client := current_client():
        stack.enter_context(_explaining_lost_connection(client))
        return client
    if address := configured_address():
        return stack.enter_context(_client_at(address))
    if scheduler_file := dask.config.get("scheduler-file", None):
        return stack.enter_context(_client_from_file(scheduler_file))
    return None


@contextmanager
def _client_from_file(scheduler_file: str | Path) -> Iterator[Client]:
    """Connect by a scheduler file, with the certificate that `cluster up` keeps beside it, if there is one."""
    try:
        address = json.loads(Path(scheduler_file).read_bytes())["address"]
        if not address or not isinstance(address, str):
            raise ValueError("it holds no address")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"Cannot read the scheduler file {scheduler_file}: {first_line(error)}. "
            "Start the scheduler, or check the path."
        ) from error
    key_file = Path(scheduler_file).with_name(KEY_FILE)
    security = security_from(key_file) if key_file.exists() else None
    with _client_at(address, security) as client:
        yield client


@contextmanager
def _client_at(address: str, security: Security | None = None) -> Iterator[Client]:
    try:
        client = open_client(address, security)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise _unreachable(address, security, error) from error
    with client, _explaining_lost_connection(client):
        yield client


def _unreachable(address: str, security: Security | None, error: Exception) -> UserError:
    first_sentence = first_line(error).partition(". ")[0]
    if address.startswith("tls") and not security:
        remedy = "Give the --scheduler-file that `cluster up` wrote, or Dask's TLS settings"
    else:
        remedy = "Check the address and that it is running"
    return UserError(f"Cannot reach a Dask scheduler at {address}: {first_sentence}. {remedy}.")


@contextmanager
def _explaining_lost_connection(client: Client) -> Iterator[None]:
    address = getattr(client.scheduler, "address", "")  # a client forgets it when the connection is lost
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        is_connection_error = isinstance(error, CancelledError | ClosedClientError | CommClosedError)
        if client.status == "running" and not is_connection_error:
            raise
        hide_lost_client_errors()
        raise UserError(
            f"The connection to the scheduler at {address} was lost. Start it again; "
            "the same command and --out then resume the run."
        ) from error
