"""Many files on a web server or in S3 take few requests, many at once, and give what a disk gives."""

import os
import pickle
import shutil
from collections import Counter
from pathlib import Path
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from benchmarks.servers import serving

import flagfall
from flagfall.events import Advanced, PassStarted
from flagfall.inputs.config import DataSettings
from flagfall.io import read_ahead
from flagfall.io.table import InputFile
from flagfall.pipeline.opening.job_input import open_input
from flagfall.store import remote
from tests.support.processes import wait_until
from tests.support.trips import make_trips

FILES = 24
ROWS = pd.DataFrame({"x": np.arange(100.0), "y": np.arange(100.0) % 7})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    with serving(root, delay=0.01) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        server.root = root
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        yield server
        fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.fixture
def folder(server):
    """An empty folder that the server has, with the counts at zero."""
    folder = server.root / "bucket" / uuid4().hex
    folder.mkdir(parents=True)
    server.take_counts()
    return folder


@pytest.fixture(params=["http", "s3"])
def url(request, server, folder):
    """The address of `folder`."""
    root = server.url if request.param == "http" else "s3:/"
    return f"{root}/bucket/{folder.name}"


def opened(*locations):
    return open_input(DataSettings(input=list(map(str, locations))))


def read(source, names):
    """All rows of the columns `names`, through partitions that have been pickled as a cluster would."""
    partitions = pickle.loads(pickle.dumps(source.partitions([], names)))
    return pa.concat_tables(pa.table(batch.copies) for each in partitions for batch in each.batches())


def rewrite(path):
    """Other values, in a file of the same size that is a second newer."""
    status = path.stat()
    content = path.read_bytes()
    path.write_bytes(content[:20] + bytes([content[20] ^ 1]) + content[21:])
    os.utime(path, (status.st_mtime + 1, status.st_mtime + 1))


@pytest.mark.usefixtures("every_pass_on_the_cluster")
@pytest.mark.parametrize("suffix", ["", "/*.parquet"])
def test_the_taxi_job_takes_few_requests_for_each_file(server, folder, url, suffix):
    trips = make_trips(FILES * 100)
    for index in range(FILES):
        trips[index::FILES].to_parquet(folder / f"{index:02}.parquet", row_group_size=40)
    events = []
    run = flagfall.run("taxi", url + suffix, report=False, listener=events.append)
    counts = server.take_counts()
    assert run.result["model"] == flagfall.run("taxi", folder, report=False).result["model"]

    # The footer and the columns. A web server is also asked for each file's version, before and after.
    for_each_file = 4 if url.startswith("http") else 2
    assert for_each_file * FILES < counts["requests"] <= for_each_file * FILES + 12
    assert counts["tails"] == FILES
    assert counts["most_at_once"] > 1
    start = events.index(PassStarted("open", FILES, unit="files"))
    assert events[start + 1 : start + 1 + FILES] == [Advanced(1)] * FILES


def test_a_listing_gives_the_same_versions_as_asking_for_each_file(server, folder, url):
    for name in ("a.parquet", "b c.parquet"):
        ROWS.to_parquet(folder / name)
    files = [table.file for table in opened(url).tables]
    assert files == [InputFile.at(file.path) for file in files]
    statuses = [path.stat() for path in sorted(folder.iterdir())]
    assert [file.version for file in files] == [
        (each.st_size, int(each.st_mtime) * 10**9) for each in statuses
    ]


def test_one_thread_fetches_its_next_files_ahead(server, folder, url):
    for index in range(FILES):
        (ROWS + index).to_parquet(folder / f"{index:02}.parquet")
    [partition] = opened(url).partitions(["x"])
    server.take_counts()
    batches = partition.batches()
    next(batches)
    counts = Counter()
    wait_until(lambda: counts.update(server.take_counts()) or counts["requests"] >= FILES)
    assert [batch.numbers("x")[0] for batch in batches] == list(range(1, FILES))
    assert (counts + server.take_counts())["requests"] == FILES


def test_a_long_row_group_is_fetched_once_and_only_a_little_ahead(server, folder, url, monkeypatch):
    for name in ("MIN_REQUEST_BYTES", "MAX_REQUEST_BYTES", "MAX_GAP_BYTES"):
        monkeypatch.setattr(read_ahead, name, 1 << 18)
    monkeypatch.setattr("flagfall.io.formats.parquet.REMOTE_BUFFER", 1 << 12)
    monkeypatch.setattr("flagfall.io.table.READ_AHEAD_BYTES", 1 << 20)
    column_bytes = 8 << 19
    table = pa.table({name: np.random.default_rng(ord(name)).random(1 << 19) for name in "abc"})
    pq.write_table(
        table, folder / "a.parquet", use_dictionary=False, compression=None, data_page_size=1 << 16
    )
    [partition] = opened(url).partitions(["a", "c"])

    fetched = []
    read_range = remote.read_range

    def counting(url, start, stop, expected):
        fetched.append(stop - start)
        return read_range(url, start, stop, expected)

    monkeypatch.setattr(remote, "read_range", counting)
    rows = 0
    for batch in partition.batches():
        assert batch.arrow("c").equals(table["c"][rows : rows + batch.size].combine_chunks())
        rows += batch.size
        assert sum(fetched) < 2 * 8 * rows + (2 << 20)
    assert sum(fetched) == pytest.approx(2 * column_bytes, rel=0.01)


def test_text_and_nested_columns_take_one_request(server, folder, url):
    table = pa.table({"word": [f"w{row}" for row in range(900)], "pair": [{"a": 1, "b": [2, 3]}] * 900})
    pq.write_table(table, folder / "a.parquet", row_group_size=300)
    source = opened(url)
    server.take_counts()
    assert read(source, ["word", "pair"]).to_pydict() == table.to_pydict()
    assert server.take_counts()["requests"] == 1


def test_a_large_footer_stays_out_of_the_tasks(server, folder, url, small_blocks):
    table = pa.table({f"x{index}": np.random.default_rng(index).random(4000) for index in range(100)})
    pq.write_table(table, folder / "a.parquet", row_group_size=250)
    source = opened(url)
    partitions = source.partitions(["x7"])
    assert len(partitions) == 4
    assert len(pickle.dumps(partitions[0])) < pq.read_metadata(folder / "a.parquet").serialized_size / 20
    server.take_counts()
    assert read(source, ["x7"]).equals(table.select(["x7"]))
    assert server.take_counts()["tails"] == 1


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_the_reply_shows_that_a_file_has_changed(folder, url, name):
    write = ROWS.to_parquet if name.endswith("parquet") else ROWS.to_csv
    write(folder / name, index=False)
    source = opened(url)
    [partition] = source.partitions(["x"])
    source.check_unchanged()
    rewrite(folder / name)
    for action in (lambda: next(partition.batches()), source.check_unchanged):
        with pytest.raises(flagfall.UserError, match=f"{name} changed while"):
            action()
    (folder / name).unlink()
    for action in (lambda: next(partition.batches()), source.check_unchanged):
        with pytest.raises(flagfall.UserError, match=f"Cannot open .*{name}"):
            action()


def test_a_store_whose_replies_have_no_version_is_asked_after_the_read(folder, monkeypatch):
    monkeypatch.setattr(remote, "_is_s3", lambda location: False)  # as for Google's and Azure's stores
    ROWS.to_csv(folder / "a.csv", index=False)
    os.utime(folder / "a.csv", (1e9, 1e9))
    source = opened(f"s3://bucket/{folder.name}")
    assert read(source, ["x"])["x"].to_pylist() == list(ROWS.x)
    rewrite(folder / "a.csv")
    with pytest.raises(flagfall.UserError, match=r"a\.csv changed while"):
        read(source, ["x"])


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda content: b"", "is not a whole Parquet file"),
        (lambda content: content[:-9], "is not a whole Parquet file"),
        (lambda content: content[:-300] + bytes([255] * 292) + content[-8:], "is corrupt"),
        (lambda content: b"x,y\n1,2\n3,4\n", "is not a Parquet file"),
    ],
)
def test_the_first_bad_file_is_named(folder, url, damage, fault):
    ROWS.to_parquet(folder / "a.parquet")
    for name in "bc":
        (folder / f"{name}.parquet").write_bytes(damage((folder / "a.parquet").read_bytes()))
    with pytest.raises(flagfall.UserError, match=f"b.parquet {fault}"):
        opened(url)


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/d*/*", "/**/*.csv", "/day=2/*"])
def test_a_folder_holds_what_it_holds_on_a_disk(folder, url, pattern):
    for name in ("day=1/a.parquet", "day=2/nameless", "_temporary/a.parquet", "run/a.parquet"):
        (folder / name).parent.mkdir()
        ROWS.to_parquet(folder / name)
    ROWS.to_csv(folder / "day=2/b.csv", index=False)
    ROWS.to_json(folder / "day=2/c.jsonl", orient="records", lines=True)
    ROWS.to_feather(folder / "day=2/d.feather")
    ROWS.to_csv(folder / "day=2/e.csv.zip", index=False)
    (folder / "day=2/empty.csv").touch()
    (folder / "day=1/_SUCCESS").touch()
    (folder / "run/result.json").write_text('{"format": 1, "fingerprint": ""}')
    local = opened(f"{folder}{pattern}")
    served = opened(url + pattern)
    assert [path.removeprefix(url) for path in served.paths] == [
        path.removeprefix(str(folder)) for path in local.paths
    ]
    assert served.notes == local.notes
    assert read(served, ["x", "day"]).equals(read(local, ["x", "day"]))


def test_a_zarr_store_in_a_bucket_is_one_table(folder):
    zarr.save_array(folder / "values", ROWS.to_numpy())
    source = opened(f"s3://bucket/{folder.name}")
    assert read(source, ["x1"])["x1"].to_pylist() == list(ROWS.y)
    source.check_unchanged()
    shutil.rmtree(folder / "values/c")
    with pytest.raises(flagfall.UserError, match="values changed while"):
        source.check_unchanged()


def test_a_remote_csv_file_is_cut_where_a_local_one_is(server, folder, url, small_blocks):
    notes = [f'line\n{row},"{"x" * (row % 10)}"' for row in range(40_000)]
    pd.DataFrame({"x": range(40_000), "note": notes}).to_csv(folder / "a.csv", index=False)
    source = opened(url)
    server.take_counts()
    assert source.plan == opened(folder).plan
    assert server.take_counts()["requests"] < len(source.plan) / 10
    assert read(source, ["note"])["note"].to_pylist() == notes


def test_export_reads_the_files_of_a_remote_run_again(folder, url):
    for name in "ab":
        ROWS.to_parquet(folder / f"{name}.parquet")
    run = flagfall.fit(url, target="y", model="linear", report=False)
    run.export("rows.parquet", columns=["x"])
    assert list(pd.read_parquet("rows.parquet").x) == 2 * list(ROWS.x)
    rewrite(folder / "b.parquet")
    with pytest.raises(flagfall.UserError, match=r"b\.parquet has changed since the run"):
        run.export("again.parquet")
    assert not Path("again.parquet").exists()
