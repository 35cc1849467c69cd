"""Input over HTTP, from servers that lack one feature or another."""

import gzip
import pickle
import re
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

import flagfall
from flagfall.io.streams import open_bytes
from flagfall.io.table import InputFile
from flagfall.store.files import as_path

SERVERS = [
    {"ranges", "length", "time"},
    {"ranges", "length"},
    {"length", "time"},
    {"length"},
    set(),
    {"gzip"},
]
ROWS = pd.DataFrame({"x": np.arange(500.0), "y": np.arange(500.0) * 2})


class Handler(BaseHTTPRequestHandler):
    """It has no HEAD, and only the features that its server lists."""

    def do_GET(self):
        features = self.server.features
        file = Path(unquote(self.path[1:]))
        if self.server.faults or not file.is_file():
            self.send_error(self.server.faults.pop(0) if self.server.faults else 404)
            return
        content = file.read_bytes()
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and "ranges" in features:
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(content)}")
            content = content[int(asked[1]) : int(asked[2]) + 1]
        else:
            self.send_response(200)
        if "gzip" in features and file.suffix != ".gz":
            self.send_header("Content-Encoding", "gzip")
            content = gzip.compress(content)
        if "length" in features:
            self.send_header("Content-Length", str(len(content)))
        if "time" in features:
            self.send_header("Last-Modified", self.date_time_string(1e9 + sum(file.read_bytes())))
        self.end_headers()
        self.server.sent.append((self.headers.get("Range"), len(content)))
        with suppress(ConnectionError):
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(Handler) as server:
        server.features = SERVERS[0]
        server.faults = []
        server.sent = []
        yield server


@pytest.mark.parametrize("features", SERVERS, ids=lambda features: "+".join(sorted(features)))
def test_any_server_gives_the_rows_of_the_file(server, features):
    server.features = features
    ROWS.to_parquet("a.parquet", row_group_size=200)
    for name in ("é b.csv", "a.csv.gz", "a.csv.zip"):
        ROWS.to_csv(name, index=False)
    for name in ("a.parquet", "é b.csv", "a.csv.gz", "a.csv.zip"):
        assert flagfall.describe(f"{server.url}/{name}")["columns"] == flagfall.describe(name)["columns"]


@pytest.mark.parametrize(
    "features", [SERVERS[0], *SERVERS[2:]], ids=lambda features: "+".join(sorted(features))
)
def test_a_url_counts_as_changed_only_when_it_is(server, features):
    server.features = features
    url = f"{server.url}/a.csv"
    Path("a.csv").write_text("x\n1\n")
    before = InputFile.at(url)
    assert (InputFile.at(url), before.size) == (before, 4)
    Path("a.csv").write_text("x\n2\n")
    assert InputFile.at(url) != before
    with open_bytes(InputFile.at(url), "file") as stream:
        stream.seek(2)
        assert stream.read() == b"2\n"


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_a_job_downloads_once_from_a_server_without_ranges(server):
    server.features = {"length", "time"}
    ROWS.to_parquet("a.parquet", row_group_size=200)
    run = flagfall.fit(f"{server.url}/a.parquet", target="y", model="linear", report=False)
    assert run.result["rows"]["read"] == 500
    assert [asked for asked, _ in server.sent].count(None) == 1


def test_with_ranges_only_what_is_read_is_fetched(server):
    Path("a.bin").write_bytes(bytes(range(256)) * 4000)
    with open_bytes(InputFile.at(f"{server.url}/a.bin"), "file") as stream:
        server.faults = [503, 502]
        stream.seek(256 * 3000 + 7)
        assert stream.read(2) == b"\x07\x08"
    assert sum(size for _, size in server.sent) < 20


def test_a_served_folder_is_read_by_its_index(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("parts").mkdir()
    for name in "ab":
        ROWS.to_parquet(f"parts/{name}.parquet")
    with serving(partial(SimpleHTTPRequestHandler, directory=Path.cwd())) as server:
        for location in ("parts/", "parts/*.parquet"):
            assert flagfall.describe(f"{server.url}/{location}")["rows"] == 1000
        path = as_path(f"{server.url}/parts") / "a.parquet"
        assert pickle.loads(pickle.dumps(path)).is_file()


def test_faults_are_explained(server, refusal):
    assert "does not exist" in refusal("describe", f"{server.url}/absent.csv")
    assert "refused" in refusal("describe", "http://127.0.0.1:9/a.csv")
    for status in (403, 500):
        server.faults = [status] * 20
        assert f"answered {status}" in refusal("describe", f"{server.url}/a.csv")
