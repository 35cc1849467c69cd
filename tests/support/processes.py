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

FLAGFALL, DASK = ([sys.executable, "-m", name] for name in ("flagfall", "dask"))
S3_KEYS = {
    "AWS_ACCESS_KEY_ID": "test-key-id",
    "AWS_SECRET_ACCESS_KEY": "test-secret-key",
    "AWS_DEFAULT_REGION": "us-east-1",
}


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Processes:
    def __init__(self, folder):
        self.folder, self.started = Path(folder), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            self.kill(process)

    def start(self, *command, **environment):
        path = self.folder / f"{uuid4().hex}.log"
        with path.open("w") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=log,
                env=os.environ | environment,
                start_new_session=True,
            )
        process.log = path.read_text
        self.started.append(process)
        return process

    def kill(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def scheduler(self, host="127.0.0.1", inside=(), **environment):
        file = self.folder / f"{uuid4().hex}.json"
        options = [
            "--host",
            host,
            "--port",
            0,
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            file,
        ]
        process = self.start(
            *inside,
            *DASK,
            "scheduler",
            *options,
            *["--protocol", "tls"] * ("DASK_CONFIG" in environment),
            **environment,
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        process.file, process.address = file, json.loads(file.read_text())["address"]
        return process

    def workers(self, scheduler, hosts=("127.0.0.1",) * 2, inside=None, **environment):
        options = ["--nthreads", 1, "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        started = [
            self.start(
                *(inside[place] if inside else ()),
                *DASK,
                "worker",
                scheduler.address,
                "--host",
                host,
                *options,
                **environment,
            )
            for place, host in enumerate(hosts)
        ]
        wait_until(lambda: all("Registered to" in worker.log() for worker in started))
        return started

    def s3(self, host="127.0.0.1", inside=()):
        """The server, and the environment that reaches it."""
        port = free_port()
        server = self.start(*inside, sys.executable, "-m", "moto.server", "-H", host, "-p", port)
        wait_until(lambda: "Running on" in server.log())
        return server, S3_KEYS | {
            "AWS_ENDPOINT_URL": f"http://{host}:{port}",
            "NO_PROXY": host,
            "no_proxy": host,
        }
