import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import flagfall
from flagfall.io.catalogue import FILES
from flagfall.pipeline.opening.catalogue import NAMES
from flagfall.report.outlines import outline_around
from tests.support.trips import make_trips

MONTHS = ["2023-12", "2024-01"]


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault is None:
            super().do_GET()
        elif fault != "hang up":
            self.send_error(fault)

    def copyfile(self, source, target):
        self.server.requests.append(self.path)
        target.write(source.read()[: self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    (folder := tmp_path / "served/taxi/yellow").mkdir(parents=True)
    for seed, month in enumerate(MONTHS):
        make_trips(200, seed).to_parquet(folder / f"yellow_tripdata_{month}.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as server:
        server.asked = []
        server.requests = []  # those that were answered with a file
        server.faults = []
        server.cut = None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("FLAGFALL_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("FLAGFALL_DATA", raising=False)
        yield server
        server.shutdown()


def cached(tmp_path):
    return sorted(path.name for path in (tmp_path / "cache").rglob("*") if path.is_file())


def test_a_range_of_months_is_downloaded_once(cli, server, tmp_path):
    assert len(cli("fetch", "yellow:2023-12..2024-01").splitlines()) == 2
    assert flagfall.run("taxi", "yellow:2023-12..2024-01", report=False).result["rows"]["read"] == 400
    assert len(server.requests) == len(cached(tmp_path)) == 2


def test_a_broken_download_leaves_nothing(refusal, server, tmp_path):
    server.cut = 1000
    assert "closed early" in refusal("fetch", "yellow:2024-01")
    (tmp_path / "served/iris").mkdir()
    (tmp_path / "served/iris/iris.csv").write_text("something else")
    assert "checksum" in refusal("fetch", "iris")
    assert "404 File not found" in refusal("fetch", "penguins")
    assert cached(tmp_path) == []


def test_a_download_is_tried_again_after_transient_faults(cli, refusal, server):
    server.faults = [503, "hang up", 429]
    cli("fetch", "yellow:2024-01")
    server.faults = [503] * 10
    assert "answered 503" in refusal("fetch", "yellow:2023-12")
    assert len(server.asked) == 8


@pytest.mark.parametrize("status", [403, 404])
def test_a_month_that_the_server_lacks_is_named_at_once(refusal, server, status):
    server.faults = [None, status]
    assert "yellow:2024-01 does not exist" in refusal("fetch", "yellow:2023-12..2024-01")
    assert len(server.asked) == 2


def test_a_month_that_cannot_exist_starts_no_download(refusal, server):
    assert "begin with 2013-08" in refusal("fetch", "green:2012-01")
    assert "begin with 2009-01" in refusal("describe", "yellow:1999-01")
    assert "in the future" in refusal("fetch", "yellow:2024-01..2199-01")
    assert server.asked == []


def test_a_map_of_california_starts_no_download(server):
    assert outline_around(-120, 36) is None
    assert server.asked == []


def test_the_california_data_set_brings_its_counties(data, server, tmp_path):
    shutil.copytree(data / "california", tmp_path / "served/california")
    assert [path.name for path in flagfall.fetch("california")] == ["housing.csv"]
    assert outline_around(-120, 36).rings


def test_offline_the_message_says_which_file_to_put_where(refusal, monkeypatch, tmp_path):
    monkeypatch.delenv("FLAGFALL_DATA", raising=False)
    assert f"put it at {tmp_path}/cache/penguins/penguins.csv" in refusal("describe", "penguins")
    assert "Did you mean 'penguins'?" in refusal("fetch", "pengiuns")
    assert "like yellow:2024-01..2024-12" in refusal("fetch", "yellow:2024-13")


def test_the_data_folder_comes_first_and_matches_the_checksums(data):
    for path in flagfall.fetch(*NAMES):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        assert FILES.get(str(path.relative_to(data)), {}).get("sha256", digest) == digest
