"""Stock Dask processes and an S3 server, for tests to start and kill."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

FLAGFALL = [sys.executable, "-m", "flagfall"]
DASK = [sys.executable, "-m", "dask"]
S3_KEYS = {
    "AWS_ACCESS_KEY_ID": "test-key-id",
    "AWS_SECRET_ACCESS_KEY": "test-secret-key",
    "AWS_DEFAULT_REGION": "us-east-1",
}


def wait_until(condition, seconds=90):
    """Call `condition` until it gives a true value, and return that. Fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def free_port():
    """A port on loopback that nothing listens on at present."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Processes:
    """Starts processes, with their logs in `folder`. Leaving the context kills them and their children."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            self.kill(process)

    def start(self, *command, **environment):
        """Start `command` with more `environment` variables. The returned process's `log()` gives its output."""
        log_path = self.folder / f"{uuid4().hex}.log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=log,
                env=os.environ | environment,
                start_new_session=True,
            )
        process.log = log_path.read_text
        self.started.append(process)
        return process

    def kill(self, process):
        """Kill a `process` that `start` gave, with its children."""
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def scheduler(self, host="127.0.0.1", inside=(), **environment):
        """Start a Dask scheduler, and wait until it listens.

        Args:
            host: The interface to listen on.
            inside: Words that go before the command, to run it in a namespace.
            environment: More variables. With `DASK_CONFIG`, the scheduler uses TLS.

        Returns:
            The process, with the attributes `address` and `file` (the scheduler file).
        """
        file = self.folder / f"{uuid4().hex}.json"
        options = ["--host", host, "--port", 0, "--dashboard-address", "127.0.0.1:0"]
        if "DASK_CONFIG" in environment:
            options += ["--protocol", "tls"]
        process = self.start(*inside, *DASK, "scheduler", *options, "--scheduler-file", file, **environment)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        process.file = file
        process.address = json.loads(file.read_text())["address"]
        return process

    def workers(self, scheduler, hosts=("127.0.0.1",) * 2, inside=None, **environment):
        """Start Dask workers of one thread, and return their processes once they have joined.

        Args:
            scheduler: What `scheduler` returned.
            hosts: The interface that each worker listens on.
            inside: For each worker, the words that go before its command.
            environment: More variables.
        """
        options = ["--nthreads", 1, "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = []
        for index, host in enumerate(hosts):
            prefix = inside[index] if inside else ()
            command = [*prefix, *DASK, "worker", scheduler.address, "--host", host, *options]
            workers.append(self.start(*command, **environment))
        wait_until(lambda: all("Registered to" in worker.log() for worker in workers))
        return workers

    def s3(self, host="127.0.0.1", inside=()):
        """Start a mock S3 server on `host`, after the words `inside`. Returns it, and the variables that reach it."""
        port = free_port()
        server = self.start(*inside, sys.executable, "-m", "moto.server", "-H", host, "-p", port)
        wait_until(lambda: "Running on" in server.log())
        environment = {"AWS_ENDPOINT_URL": f"http://{host}:{port}", "NO_PROXY": host, "no_proxy": host}
        return server, S3_KEYS | environment
