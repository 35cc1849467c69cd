"""The dashboard and the workers' HTTP pages ask for the token that the printed address carries."""

import re
import shlex
import shutil
import subprocess
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from flagfall.engine.cluster.connect import connect
from flagfall.engine.options import ClusterOptions
from tests.support.processes import DASK, FLAGFALL, wait_until

STYLES = "/statics/css/base.css"  # which the scheduler and the workers both serve
PAGES = ["/", "/status", "/metrics", "/json/identity.json", "/info/main/workers.html", "/sitemap.json"]
PAGES += ["/flagfall", "/flagfall-report?job=a", "/proxy/1/127.0.0.1/status", STYLES, "/health/../metrics"]
WEBSOCKET = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}


def get(port, path, headers=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", path, headers=headers or {})
    with connection.getresponse() as response:
        return response


def printed_address(text):
    return re.search(r"Dashboard: +(\S+)", text)[1]


def logged_http_port(worker):
    return int(re.search(r"dashboard at: +\S+:(\d+)", worker.log())[1])


def http_ports(client):
    """The scheduler's, then the workers'."""
    scheduler = client.scheduler_info(n_workers=-1)
    return [each["services"]["dashboard"] for each in [scheduler, *scheduler["workers"].values()]]


def assert_private(ports, token):
    for port in ports:
        assert {get(port, page).status for page in PAGES} == {403}
        assert {get(port, path, WEBSOCKET).status for path in ("/eventstream", "/status/ws")} == {403}
        assert get(port, f"{STYLES}?token=%ff", {"Cookie": "flagfall-token-1=wrong"}).status == 403
        assert get(port, f"{STYLES}?token={token}").status == 200
        assert get(port, "/health").status == 200
        assert get(port, "/health").getheader("Set-Cookie") is None


@pytest.mark.parametrize("workers", [None, 1])
def test_a_local_cluster_asks_for_its_token(workers):
    notices = []
    with connect(ClusterOptions(workers=workers), notices.append) as engine:
        address = urlsplit(printed_address(notices[0].text))
        token = address.query.removeprefix("token=")
        ports = http_ports(engine.client)
        assert (address.port, len(ports)) == (ports[0], 2)
        assert_private(ports, token)

        first = get(address.port, f"/status?{address.query}")  # this loads Dask's pages
        cookie = {"Cookie": first.getheader("Set-Cookie").partition(";")[0]}
        assert get(ports[0], "/status", cookie).status == 200
        assert get(ports[0], "/eventstream", cookie | WEBSOCKET).status == 101
        assert get(ports[1], STYLES, cookie).status == 200
        assert get(ports[1], STYLES, {"Authorization": f"Bearer {token}"}).status == 200
        assert_private(ports, token)


def test_a_persistent_cluster_and_an_added_worker_ask_for_its_token(processes, trips):
    # On a second loopback address, because the dashboard stays on the first.
    up = processes.start(*FLAGFALL, "cluster", "up", "--dashboard", 0, "--host", "127.0.0.2")
    wait_until(lambda: "Ctrl-C" in up.log())
    address = printed_address(up.log())
    token = address.partition("token=")[2]
    setting, _, *command = shlex.split(re.search(r"Add worker: (.*)", up.log())[1])
    on_loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--nthreads", 1]
    added = processes.start(*DASK, *command, *on_loopback, DASK_CONFIG=setting.partition("=")[2])
    wait_until(lambda: "Registered to" in added.log())
    assert_private([urlsplit(address).port, logged_http_port(added)], token)
    port = urlsplit(address).port
    assert get(port, f"/flagfall?token={token}").status == 200  # before any job
    assert get(port, f"/flagfall-report?job=../persistent/cluster.pem&token={token}").status == 404

    submitted = subprocess.run(
        [*FLAGFALL, "submit", "taxi", trips], capture_output=True, text=True, check=True
    )
    assert printed_address(submitted.stderr) == address
    family = [psutil.Process(up.pid), *psutil.Process(up.pid).children(), psutil.Process(added.pid)]
    assert not any(token in word for process in family for word in process.cmdline())
    assert not any(token in file.read_text() for file in Path("persistent").rglob("*.*"))
    if shutil.which("chromium"):
        assert_live_in_a_browser(address)


def assert_live_in_a_browser(address):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic"]
        )
        page = browser.new_page()
        with page.expect_websocket() as opened:
            page.goto(address)
        opened.value.wait_for_event("framereceived")
        page.click("text=Flagfall")
        page.wait_for_selector(".state.finished", timeout=120_000)
        page.click("text=Open the report")
        page.wait_for_selector("text=Time by stage")
