"""A cluster that stays up, and the certificate that its members and clients show one another."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distributed import Security

from flagfall.engine.cluster.local import LOOPBACK, start_workers
from flagfall.engine.gpu.devices import installed_gpus
from flagfall.engine.options import ClusterOptions
from flagfall.engine.tokens import PRELOAD, own_dashboard_address
from flagfall.errors import UserError, first_line, writing_to

SCHEDULER_FILE, KEY_FILE, DASK_SETTINGS = "scheduler.json", "cluster.pem", "dask.yaml"
ROLES = ("client", "scheduler", "worker")


def usual_folder() -> Path:
    from platformdirs import user_state_path

    return Path(os.environ.get("FLAGFALL_CLUSTER") or user_state_path("flagfall") / "cluster").absolute()


def make_keys(folder: Path) -> Path:
    """One self-signed certificate with its key, and Dask's settings for it. Existing ones are kept."""
    keys = folder / KEY_FILE
    if not keys.exists():
        made = Security.temporary()
        tls = {"ca-file": str(keys), **{role: {"cert": str(keys), "key": str(keys)} for role in ROLES}}
        comm = {"require-encryption": True, "default-scheme": "tls", "tls": tls}
        settings = {"distributed": {"comm": comm, "worker": {"preload": [PRELOAD]}}}
        with writing_to(folder, "choose another --folder"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / DASK_SETTINGS).write_text(json.dumps(settings, indent=1))  # JSON is YAML
            with os.fdopen(os.open(keys, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(made.tls_client_cert + made.tls_client_key)
    return keys


def security_from(keys: Path) -> Security:
    files = {f"tls_{role}_{part}": str(keys) for role in ROLES for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=str(keys), **files)


@contextmanager
def persistent_cluster(
    options: ClusterOptions, folder: Path, host: str, port: int, dashboard: str
) -> Iterator[dict[str, Any]]:
    """Gives how to reach it. The dashboard is not encrypted, so `host` does not open it."""
    security, file = security_from(make_keys(folder)), folder / SCHEDULER_FILE
    count = options.workers or (options.device != "cpu" and installed_gpus()) or 1
    try:
        cluster = start_workers(
            options, count, security, host, port, dashboard if ":" in dashboard else f"{LOOPBACK}:{dashboard}"
        )
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {first_line(error)}. Choose another --host or --port."
        ) from error
    with cluster:
        file.write_text(json.dumps({"address": cluster.scheduler_address}))
        try:
            yield {
                "address": cluster.scheduler_address,
                "dashboard": own_dashboard_address(cluster),
                "workers": count,
                "file": file,
                "settings": folder / DASK_SETTINGS,
            }
        finally:
            file.unlink(missing_ok=True)
