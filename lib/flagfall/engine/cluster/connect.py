"""Find or start the cluster that a job runs on."""

import json
import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask
from distributed import Client, Security
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from flagfall.engine.cluster.dask_engine import Cluster
from flagfall.engine.cluster.local import local_cluster
from flagfall.engine.cluster.persistent import KEY_FILE, SCHEDULER_FILE, security_from, usual_folder
from flagfall.engine.options import ClusterOptions
from flagfall.engine.tokens import dashboard_address, own_dashboard_address
from flagfall.errors import UserError, first_line
from flagfall.events import Listener, Notice

CONNECT_SECONDS = 5


@contextmanager
def connect(options: ClusterOptions, listener: Listener) -> Iterator[Cluster]:
    """Use the cluster in `options`, else the current client, else Dask's settings, else a local one."""
    with ExitStack() as stack:
        client = existing = _existing_client(options, stack)
        if client is None:
            cluster = stack.enter_context(local_cluster(options))
            client = stack.enter_context(Client(cluster, set_as_default=False))
            address = own_dashboard_address(cluster)
        else:
            address = dashboard_address(client)
        listener(Notice(f"Dashboard: {address}"))
        yield Cluster(client, is_ours=existing is None)


@contextmanager
def persistent_client(options: ClusterOptions) -> Iterator[Client]:
    """For commands that need a cluster that outlives them. The last resort is the one of `cluster up`."""
    with ExitStack() as stack:
        client = _existing_client(options, stack)
        if client is None and (file := usual_folder() / SCHEDULER_FILE).exists():
            client = _existing_client(ClusterOptions(scheduler_file=str(file)), stack)
        if client is None:
            raise UserError(
                "There is no cluster to use. Start one with `flagfall cluster up`, or give --scheduler."
            )
        yield client


def open_client(address: str, security: Security | None = None, seconds: float = CONNECT_SECONDS) -> Client:
    """A refused client is closed at once. Left to the garbage collector, it can deadlock the next one's start."""
    client = Client.__new__(Client)
    try:
        Client.__init__(client, address, security=security, timeout=seconds, set_as_default=False)
    except BaseException:
        with suppress(Exception):
            client.close()
        raise
    return client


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
    address, security = options.scheduler, None
    if not (address or options.scheduler_file):
        if client := current_client():
            stack.enter_context(_noticing_loss(client))
            return client
        address = configured_address()
    if file := options.scheduler_file or (not address and dask.config.get("scheduler-file", None)):
        try:
            address = json.loads(Path(file).read_bytes())["address"]
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"Cannot read the scheduler file {file}: {first_line(error)}. Start the scheduler, or check the path."
            ) from error
        if (keys := Path(file).with_name(KEY_FILE)).exists():
            security = security_from(keys)
    if not address:
        return None
    try:
        client = open_client(address, security)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        remedy = (
            "Give the --scheduler-file that `cluster up` wrote, or Dask's TLS settings"
            if address.startswith("tls") and not security
            else "Check the address and that it is running"
        )
        raise UserError(
            f"Cannot reach a Dask scheduler at {address}: {first_line(error).partition('. ')[0]}. {remedy}."
        ) from error
    stack.enter_context(client)
    stack.enter_context(_noticing_loss(client))
    return client


@contextmanager
def _noticing_loss(client: Client) -> Iterator[None]:
    address = getattr(client.scheduler, "address", "")
    # Dask would log a lost connection as a traceback.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or (
            client.status == "running"
            and not isinstance(error, CancelledError | ClosedClientError | CommClosedError)
        ):
            raise
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)
        raise UserError(
            f"The connection to the scheduler at {address} was lost. Start it again; "
            "the same command and --out then resume the run."
        ) from error
