import os
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Barrier

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray

import flagfall
from flagfall.store.chunked import BlockArray
from flagfall.store.files import as_path
from flagfall.store.locks import locked
from flagfall.store.remote import read_range
from flagfall.store.run_folder import ENTRIES, claim
from tests.support.processes import FLAGFALL, S3_KEYS
from tests.support.trips import make_trips


@pytest.fixture
def bucket(processes, monkeypatch):
    _, environment = processes.s3()
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("flagfall.store.locks.RENEW_SECONDS", 0.2)
    monkeypatch.setattr("flagfall.store.locks.LEASE_SECONDS", 1.5)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    store = fsspec.filesystem("s3", use_listings_cache=False)
    store.mkdir("bucket")
    yield store
    store.clear_instance_cache()


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_input_and_run_folder_in_s3_give_the_local_result(bucket, cli, trips, small_blocks):
    bucket.put(str(trips), "bucket/in/trips.parquet")
    local = flagfall.run("taxi", trips)
    remote = flagfall.run("taxi", "s3://bucket/in/*.parquet", out="s3://bucket/run")
    assert remote.result["model"] == local.result["model"]
    assert {each.rpartition("/")[2] for each in bucket.ls("bucket/run")} == set(ENTRIES)
    assert int(xarray.open_zarr("s3://bucket/run/data.zarr").rows.sum()) == local.result["rows"]["kept"]
    again = flagfall.run(
        "taxi", "s3://bucket/in/*.parquet", out="s3://bucket/run", set={"model.k": 30}, overwrite=True
    )
    assert again.result["reused"] == ["ingest"]
    cli("export", "s3://bucket/run", "--out", "s3://bucket/rows.csv")
    assert pd.read_csv("s3://bucket/rows.csv").prediction.nunique() == 30
    assert flagfall.describe("s3://bucket/rows.csv").rows == local.result["rows"]["kept"]
    assert not any(
        S3_KEYS["AWS_SECRET_ACCESS_KEY"].encode() in bucket.cat(each) for each in bucket.find("bucket/run")
    )


@pytest.fixture
def requests(bucket, monkeypatch):
    """Each request to the store from this process, as its method and its key."""
    import s3fs

    made, real_call = [], s3fs.S3FileSystem._call_s3

    async def recording_call(store, method, *arguments, **keywords):
        made.append((method, keywords.get("Key", "")))
        return await real_call(store, method, *arguments, **keywords)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", recording_call)
    return made


def of_features(requests, *methods):
    return Counter(key for method, key in requests if method in methods and "/features/c." in key)


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_each_chunk_is_written_once_and_read_once(bucket, requests, trips, small_blocks):
    def run(k, out):
        settings = {"model.k": k, "model.max_iter": 5, "model.tol": 0}
        return flagfall.run("taxi", trips, out=out, set=settings, overwrite=True)

    run(8, "s3://bucket/run")
    chunks = [key.removeprefix("bucket/") for key in bucket.glob("bucket/run/data.zarr/features/c.*")]
    assert len(chunks) > 3
    assert of_features(requests, "put_object", "copy_object") == Counter(chunks)
    assert of_features(requests, "get_object") == Counter(chunks)

    requests.clear()
    remote = run(5, "s3://bucket/run")
    assert not of_features(requests, "put_object", "copy_object")
    pd.testing.assert_frame_equal(remote.to_dask().compute(), run(5, "local").to_dask().compute())
    assert {each.rpartition("/")[2] for each in bucket.ls("bucket/run")} == set(ENTRIES)


def test_a_run_built_in_place_resumes_and_gives_way_to_another(
    bucket, requests, trips, small_blocks, monkeypatch
):
    def interrupted(out):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr("flagfall.pipeline.training.stages.publish", lambda *_: 1 / 0)
            flagfall.run("taxi", trips, out=out, report=False)
        with pytest.raises(flagfall.UserError, match="has not finished"):
            flagfall.open_run(out)
        requests.clear()

    interrupted("s3://bucket/same")
    assert flagfall.run("taxi", trips, out="s3://bucket/same", report=False).result["reused"] == [
        "ingest",
        "fit",
    ]
    assert not of_features(requests, "put_object", "copy_object")

    interrupted("s3://bucket/other")
    settings = {"data.keep": ["trip_distance > 2"]}
    remote = flagfall.run("taxi", trips, out="s3://bucket/other", set=settings, report=False)
    local = flagfall.run("taxi", trips, set=settings, report=False)
    assert xarray.open_zarr("s3://bucket/other/data.zarr").equals(xarray.open_zarr(local.path / "data.zarr"))
    assert remote.result["model"] == local.result["model"]


def test_a_late_task_cannot_write_over_a_chunk(bucket):
    array = BlockArray(as_path("s3://bucket/labels"), "int8", (4,))
    array.write(0, np.full(4, 1, np.int8))
    array.write(0, np.full(4, 2, np.int8))
    assert array.read(0).tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("left_behind", [{}, {".lock": b"killed"}, {".lock-0": b"killed while taking it"}])
def test_one_of_several_runs_at_once_gets_the_lock(bucket, left_behind):
    for name, content in left_behind.items():
        bucket.pipe(f"bucket/run/{name}", content)
    bucket.pipe("bucket/run/.work/any", b"")
    contenders = 4
    all_have_tried = Barrier(contenders)

    def contend(_):
        with ExitStack() as stack:
            stack.callback(all_have_tried.wait)
            with suppress(flagfall.UserError), locked(as_path("s3://bucket/run")):
                stack.close()
                return True
        return False

    with ThreadPoolExecutor(contenders) as pool:
        assert sum(pool.map(contend, range(contenders))) == 1
    assert bucket.ls("bucket/run") == ["bucket/run/.work"]


def test_only_the_needed_columns_are_fetched(bucket, monkeypatch):
    make_trips(50_000).assign(
        **{f"x{each}": np.random.default_rng(each).random(50_000) for each in range(30)}
    ).to_parquet("wide.parquet")
    bucket.put("wide.parquet", "bucket/wide.parquet")
    fetched = []

    def counting(url, start, stop, expected):
        fetched.append(stop - start)
        return read_range(url, start, stop, expected)

    monkeypatch.setattr("flagfall.store.remote.read_range", counting)
    flagfall.run("taxi", "s3://bucket/wide.parquet", report=False)
    assert 0 < sum(fetched) < bucket.size("bucket/wide.parquet") / 6


def test_a_live_run_keeps_its_folder_and_a_dead_one_does_not(bucket, trips):
    with (
        claim(as_path("s3://bucket/run"), "other", False),
        pytest.raises(flagfall.UserError, match="Another run"),
    ):
        flagfall.run("taxi", trips, out="s3://bucket/run")
    bucket.pipe("bucket/run/.lock", b"left by a killed run")
    assert flagfall.run("taxi", trips, out="s3://bucket/run", report=False).result["rows"]["read"] == 3000


def test_a_public_bucket_is_read_as_the_error_says(bucket, refusal, trips, monkeypatch):
    bucket.mkdir("public", acl="public-read")
    bucket.pipe("public/trips.parquet", trips.read_bytes(), ACL="public-read")
    for name in list(os.environ):
        if name.startswith("AWS_") and name not in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED"):
            monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, "absent")
    bucket.clear_instance_cache()
    for location in ("s3://public/trips.parquet", "s3://public/*.parquet"):
        assert "for a public bucket FSSPEC_S3_ANON=true" in refusal("describe", location)
    described = subprocess.run(  # fsspec reads its settings on import
        [*FLAGFALL, "describe", "s3://public/trips.parquet"],
        env=os.environ | {"FSSPEC_S3_ANON": "true"},
        capture_output=True,
        text=True,
    )
    assert "3,000" in described.stdout, described.stderr


def test_faults_are_explained_and_credentials_refused(bucket, refusal, trips):
    assert "s3://bucket/absent.parquet does not exist" in refusal("run", "taxi", "s3://bucket/absent.parquet")
    assert "Cannot reach s3://no-bucket/run" in refusal("run", "taxi", trips, "--out", "s3://no-bucket/run")
    for url in (
        "s3://key:hunter2@bucket/in",
        "s3://key:hun/ter2@bucket/in",
        "https://127.0.0.1/a.csv?signature=hunter2",
    ):
        assert "ter2" not in refusal("run", "taxi", url)
