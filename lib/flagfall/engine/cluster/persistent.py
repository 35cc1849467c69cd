"""A cluster that stays up, and the certificate that its members and clients show one another."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypedDict

from distributed import Security
from platformdirs import user_state_path

from flagfall.engine.cluster.local import start_workers
from flagfall.engine.gpu.devices import installed_gpus
from flagfall.engine.options import ClusterOptions
from flagfall.engine.tokens import PRELOAD, local_dashboard_address
from flagfall.engine.worker_slots import LOOPBACK
from flagfall.errors import UserError, first_line, writing_to

SCHEDULER_FILE = "scheduler.json"
KEY_FILE = "cluster.pem"
DASK_SETTINGS_FILE = "dask.yaml"
TLS_ROLES = ("client", "scheduler", "worker")


class ClusterDetails(TypedDict):
    """How to reach a persistent cluster."""

    address: str  # the scheduler's
    dashboard: str  # the address to open in a browser, with its token
    workers: int  # how many were started
    file: Path  # the scheduler file
    settings: Path  # Dask's settings for another member or client


def default_folder() -> Path:
    """The default folder for a persistent cluster's files: `FLAGFALL_CLUSTER`, or one in the user's state folder."""
    folder = os.environ.get("FLAGFALL_CLUSTER") or user_state_path("flagfall") / "cluster"
    return Path(folder).absolute()


def make_keys(folder: Path) -> Path:
    """Write a self-signed certificate with its key, and Dask's settings for it, unless `folder` has them already.

    Returns:
        The file that holds the certificate and the key. Only its owner can read it.
    """
    key_file = folder / KEY_FILE
    if key_file.exists():
        return key_file
    security = Security.temporary()
    settings = json.dumps(_dask_settings(key_file), indent=1)  # JSON is YAML
    with writing_to(folder, "choose another --folder"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / DASK_SETTINGS_FILE).write_text(settings)
        descriptor = os.open(key_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(security.tls_client_cert + security.tls_client_key)
    return key_file


def _dask_settings(key_file: Path) -> dict[str, Any]:
    tls: dict[str, Any] = {"ca-file": str(key_file)}
    for role in TLS_ROLES:
        tls[role] = {"cert": str(key_file), "key": str(key_file)}
    comm = {"require-encryption": True, "default-scheme": "tls", "tls": tls}
    return {"distributed": {"comm": comm, "worker": {"preload": [PRELOAD]}}}


def security_from(key_file: Path) -> Security:
    """Dask's TLS settings that present, and trust, only the certificate in `key_file`."""
    files = {f"tls_{role}_{part}": str(key_file) for role in TLS_ROLES for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=str(key_file), **files)


@contextmanager
def persistent_cluster(
    options: ClusterOptions, folder: Path, host: str, port: int, dashboard: str
) -> Iterator[ClusterDetails]:
    """Run a cluster that other processes can join and use, until the context is left.

    Args:
        options: The number and size of the workers. By default there is one for each GPU, and at least one.
        folder: Holds the certificate and, while the cluster is up, the scheduler file.
        host: The interface that the scheduler and the workers listen on.
        port: The scheduler's port, or 0 for any free one.
        dashboard: The dashboard's "host:port", or a port on loopback. It is not encrypted, so it ignores `host`.

    Yields:
        How to reach the cluster.
    """
    security = security_from(make_keys(folder))
    scheduler_file = folder / SCHEDULER_FILE
    count = _worker_count(options)
    if ":" not in dashboard:
        dashboard = f"{LOOPBACK}:{dashboard}"
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(start_workers(options, count, security, host, port, dashboard))
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Cannot listen on {host}:{port}: {first_line(error)}. Choose another --host or --port."
            ) from error
        scheduler_file.write_text(json.dumps({"address": cluster.scheduler_address}))
        stack.callback(scheduler_file.unlink, missing_ok=True)
        yield ClusterDetails(
            address=cluster.scheduler_address,
            dashboard=local_dashboard_address(cluster),
            workers=count,
            file=scheduler_file,
            settings=folder / DASK_SETTINGS_FILE,
        )


def _worker_count(options: ClusterOptions) -> int:
    if options.workers:
        return options.workers
    if options.device == "cpu":
        return 1
    return max(1, installed_gpus())
