"""A scheduler and three workers, each in its own network namespace, with TLS and no shared run folder."""

import json
import os
import subprocess
import sys
from uuid import uuid4

import pytest

import flagfall
from flagfall.engine.cluster.persistent import make_keys
from tests.support.processes import FLAGFALL, S3_KEYS
from tests.support.trips import make_trips

HOSTS = [
    f"10.77.0.{number}" for number in range(1, 6)
]  # the client and the store, the scheduler, the workers


@pytest.fixture
def inside():
    """For each host, the words that run a command there. The first holds the bridge."""
    names = [f"ff{uuid4().hex[:8]}" for _ in HOSTS]

    def ip(words):
        return subprocess.run(f"ip {words}", shell=True, capture_output=True).returncode

    if ip(f"netns add {names[0]}"):
        pytest.skip("network namespaces cannot be made here")
    try:
        commands = [f"-n {names[0]} link add net type bridge"]
        for name in names[1:]:
            commands += [
                f"netns add {name}",
                f"-n {names[0]} link add {name} type veth peer name net netns {name}",
            ]
            commands += [f"-n {names[0]} link set {name} master net up"]
        for name, host in zip(names, HOSTS, strict=True):
            commands += [
                f"-n {name} address add {host}/24 dev net",
                f"-n {name} link set net up",
                f"-n {name} link set lo up",
            ]
        assert not any(map(ip, commands))
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            ip(f"netns delete {name}")


def test_jobs_give_their_local_results(data, inside, processes, tmp_path):
    make_trips(600_000).assign(dropoff_longitude=-73.9, dropoff_latitude=40.7).to_parquet("trips.parquet")
    _, store = processes.s3(HOSTS[0], inside[0])
    tls = {"DASK_CONFIG": str(make_keys(tmp_path / "keys").with_name("dask.yaml"))}
    scheduler = processes.scheduler(HOSTS[1], inside[1], **tls)
    processes.workers(scheduler, HOSTS[2:], inside[2:], **tls, **store)

    def client(*command, settings=tls):
        return subprocess.run(
            [*inside[0], *command],
            env=os.environ | store | settings,
            capture_output=True,
            text=True,
            timeout=400,
        )

    def with_store(code):
        done = client(sys.executable, "-c", f"import fsspec; s3 = fsspec.filesystem('s3'); {code}")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def remote_and_local(job, source, settings, local_source):
        words = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        done = client(
            *FLAGFALL,
            "run",
            job,
            source,
            *words,
            "--scheduler",
            scheduler.address,
            "--out",
            f"s3://bucket/{job}",
        )
        assert done.returncode == 0, done.stderr
        local = flagfall.run(job, local_source, set=settings, report=False).result
        return json.loads(with_store(f"print(s3.cat('bucket/{job}/result.json').decode())")), local

    with_store(
        f"s3.mkdir('bucket'); s3.put('trips.parquet', 'bucket/'); s3.put('{data}/mnist/t10k*', 'bucket/digits/')"
    )
    remote, local = remote_and_local("taxi", "s3://bucket/trips.parquet", {}, "trips.parquet")
    assert remote["model"] == local["model"]
    remote, local = remote_and_local(
        "mnist", "s3://bucket/digits", {"model.ranks": 2, "model.epochs": 2}, "mnist:test"
    )
    assert remote["metrics"]["test"] == pytest.approx(local["metrics"]["test"], abs=2e-3)
    remote, local = remote_and_local(
        "taxi-fare", "s3://bucket/trips.parquet", {"model.rounds": 20}, "trips.parquet"
    )
    assert (remote["model"]["ranks"], local["model"]["ranks"]) == (3, 1)
    assert remote["metrics"]["test"] == pytest.approx(local["metrics"]["test"], rel=0.02)

    keys = tmp_path / "keys/cluster.pem"
    stranger = client(
        sys.executable,
        "-c",
        f"import ssl, socket; context = ssl.create_default_context(cafile='{keys}'); context.check_hostname = False; "
        f"print(context.wrap_socket(socket.create_connection(('{HOSTS[1]}', "
        f"{scheduler.address.rpartition(':')[2]}))).recv(9))",
        settings={},
    )
    assert "CERTIFICATE_REQUIRED" in stranger.stderr or stranger.stdout.strip() == "b''"
    assert not any(S3_KEYS["AWS_SECRET_ACCESS_KEY"] in each.log() for each in processes.started)
