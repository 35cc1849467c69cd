"""The commands in the deployment files, run without a container engine or a queue."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

import flagfall
from tests.engine.test_tokens import assert_private, logged_http_port, printed_address
from tests.support.processes import FLAGFALL, free_port, wait_until

CLUSTER = Path(__file__).parents[3] / "cluster"


@pytest.fixture(autouse=True)
def commands_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("DASK_ROOT_CONFIG", str(CLUSTER / "dask.yaml"))


def compose_commands():
    services = yaml.safe_load((CLUSTER / "compose.yaml").read_text())["services"]
    return services["scheduler"]["command"], services["worker"]["command"], services["worker"]["environment"]


def kubernetes_commands():
    deployments = [
        each
        for each in yaml.safe_load_all((CLUSTER / "kubernetes.yaml").read_text())
        if each["kind"] == "Deployment"
    ]
    containers = [each["spec"]["template"]["spec"]["containers"][0] for each in deployments]
    return *(each["command"] + each["args"] for each in containers), {}


@pytest.mark.parametrize("commands", [compose_commands, kubernetes_commands])
def test_container_commands_make_a_cluster(commands, processes, cli, trips):
    port, (scheduler, worker, environment) = free_port(), commands()

    def here(word):
        for old, new in {
            "/keys": f"{Path.cwd()}/keys",
            "/work/.flagfall": f"{Path.cwd()}/.flagfall",
            "8786": port,
            ":8787": "127.0.0.1:0",
            "//scheduler": "//127.0.0.1",
            "//flagfall": "//127.0.0.1",
        }.items():
            word = word.replace(old, str(new))
        return word

    cli("cluster", "keys", "--folder", "keys")
    settings = {name: here(value) for name, value in environment.items()}
    processes.start(*map(here, scheduler), "--host", "127.0.0.1", **settings)
    started = processes.start(
        *map(here, worker), "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", **settings
    )
    wait_until(lambda: "Registered to" in started.log())
    client = {"DASK_CONFIG": "keys/dask.yaml", "DASK_SCHEDULER_ADDRESS": f"tls://127.0.0.1:{port}"}
    run = partial(
        subprocess.run, env=os.environ | client, check=True, timeout=120, capture_output=True, text=True
    )
    submitted = run([*FLAGFALL, "submit", "taxi", trips, "--out", "run"])
    run([*FLAGFALL, "status", "--follow"])
    address = urlsplit(printed_address(submitted.stderr))
    assert_private([address.port, logged_http_port(started)], address.query.removeprefix("token="))
    assert flagfall.open_run("run").result["rows"]["read"] == 3000


def test_what_composes_client_downloads_is_on_a_volume_of_the_workers():
    services = yaml.safe_load((CLUSTER / "compose.yaml").read_text())["services"]
    client, worker = services["client"], services["worker"]
    shared = [volume.partition(":")[2] for volume in client["volumes"] if volume in worker["volumes"]]
    assert any(Path(client["environment"]["FLAGFALL_CACHE"]).is_relative_to(folder) for folder in shared)


def start_slurm_script(processes, trips, srun, **environment):
    """`srun` is the shell code that stands in for that program."""
    Path("srun").write_text(f"#!/bin/sh\n{srun}\n")
    Path("srun").chmod(0o755)
    command = [CLUSTER / "slurm.sh", "taxi", trips, "--out", "run"]
    return processes.start(*command, SLURMD_NODENAME="127.0.0.1", SLURM_CPUS_PER_TASK="2", **environment)


def test_the_slurm_script_ends_if_its_workers_do(processes, trips):
    node = {"SLURM_MEM_PER_NODE": "12000", "SLURM_TASKS_PER_NODE": "2(x10),3"}
    script = start_slurm_script(processes, trips, 'echo "$@"; exit 1', **node)
    assert script.wait(120) == 1
    assert "--memory-limit 2000MiB" in script.log() and "workers have ended" in script.log()


def test_the_slurm_script_runs_a_job(processes, trips):
    srun = '[ "$1 $2" = "--cpus-per-task 2" ] && shift 2 && exec "$@" --host 127.0.0.1'
    script = start_slurm_script(processes, trips, srun, SLURM_MEM_PER_CPU="2048")
    assert script.wait(120) == 0, script.log()
    assert re.search(r"Memory: +2.00 GiB", script.log())
    assert flagfall.status()[0]["state"] == "finished"
    assert flagfall.open_run("run").result["rows"]["read"] == 3000
    assert "token=" in script.log()
    assert all(log.stat().st_mode & 0o077 == 0 for log in processes.folder.glob("*.log"))
    assert not list(Path().glob(".flagfall-cluster-*"))
