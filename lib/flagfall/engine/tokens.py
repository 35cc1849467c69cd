"""Make the dashboard and the workers' HTTP pages ask for a token, as Jupyter does.

This is a Dask preload: `dask worker --preload flagfall.engine.tokens`, and likewise for `dask scheduler`.
On a scheduler it also adds Flagfall's page, which can then link to the jobs' reports.
"""

import hmac
import secrets
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from distributed import Client, Scheduler, Worker
from distributed.utils import format_dashboard_link
from tornado.httputil import HTTPHeaders, HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, OutputTransform, RequestHandler

from flagfall.engine.monitoring.dashboard import add_page

PRELOAD = __name__
ACCESS_KEY = "flagfall-dashboard"  # in the scheduler's metadata, which only the cluster's clients can read
# The port follows it, because a browser keeps one set of cookies for all ports of a host.
COOKIE_PREFIX = "flagfall-token-"
HEALTH_CHECK = "/health"
TOKEN_LENGTH = 48

_SECRET_OF_PROCESS = secrets.token_bytes()


def dask_setup(server: Scheduler | Worker) -> None:
    """Put the token check in front of the HTTP pages of `server`. Dask calls this as the server starts."""
    token = _token_of(server)
    http: Any = server.http_server  # Dask gives it an address and a port
    http.request_callback = _TokenRouter(server.http_application, token, f"{COOKIE_PREFIX}{http.port}")
    if isinstance(server, Scheduler):
        server.set_metadata([ACCESS_KEY], {"token": token, "host": http.address, "port": http.port})
        add_page(server, has_token=True)


def dashboard_address(client: Client) -> str:
    """The address of the dashboard of the cluster of `client`, with the token if the dashboard asks for one."""
    access = client.get_metadata(ACCESS_KEY, None)
    if access is None:
        return client.dashboard_link
    return _address_with_token(access, client.dashboard_link)


def local_dashboard_address(cluster: Any) -> str:
    """The dashboard's address with its token, for a `cluster` that Flagfall started in this process."""
    access = cluster.scheduler.get_metadata([ACCESS_KEY])
    return _address_with_token(access, cluster.dashboard_link)


def _address_with_token(access: dict[str, Any], link: str) -> str:
    # Dask's link names the scheduler's host, even when the dashboard listens on another interface.
    host = ip_address(access["host"])
    if not host.is_unspecified:
        host_in_url = f"[{host}]" if host.version == 6 else str(host)
        link = format_dashboard_link(host_in_url, access["port"])
    separator = "&" if urlsplit(link).query else "?"
    return f"{link}{separator}token={access['token']}"


def _token_of(server: Scheduler | Worker) -> str:
    """A digest of the TLS key, so that a cluster's members agree on it without a second secret to hand out.

    A cluster without TLS that Flagfall starts lies wholly in one process, and uses that process's secret.
    """
    role = "scheduler" if isinstance(server, Scheduler) else "worker"
    tls = server.security.get_tls_config_for_role(role)
    key = tls["key"] or tls["cert"]  # a certificate's file may hold its key
    if not key:
        secret = _SECRET_OF_PROCESS
    elif "\n" in key:  # the key itself, and not its file
        secret = key.encode()
    else:
        secret = Path(key).read_bytes()
    return hmac.new(secret, b"dashboard token", "sha256").hexdigest()[:TOKEN_LENGTH]


class _TokenRouter(Router):
    """Stands between the HTTP server and its routes, so it also covers websockets and routes added later."""

    def __init__(self, pages: Application, token: str, cookie: str) -> None:
        self._pages = pages
        self._token = token
        self._set_cookie: Any = partial(_SetCookie, cookie, token)
        self._refusal = Application([(r".*", _Refusal)], log_function=lambda handler: None)

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> HTTPMessageDelegate:
        if request.path != HEALTH_CHECK and not _has_token(self._token, _presented_tokens(request)):
            return self._refusal.find_handler(request, **options)
        delegate = self._pages.find_handler(request, **options)
        # Dask's own routes and its Bokeh pages are separate applications.
        if self._set_cookie not in delegate.application.transforms:
            delegate.application.add_transform(self._set_cookie)
        return delegate


def _presented_tokens(request: HTTPServerRequest) -> list[bytes]:
    """Whatever the request presents as a token: in its query, its Authorization header or a cookie."""
    presented = list(_tokens_in_query(request))
    _, _, credentials = request.headers.get("Authorization", "").rpartition(" ")
    presented.append(credentials.encode())
    for name, cookie in request.cookies.items():
        if name.startswith(COOKIE_PREFIX):
            presented.append(cookie.value.encode())
    return presented


def _tokens_in_query(request: HTTPServerRequest) -> list[bytes]:
    return request.query_arguments.get("token", [])


def _has_token(token: str, presented: list[bytes]) -> bool:
    return any(hmac.compare_digest(candidate, token.encode()) for candidate in presented)


class _SetCookie(OutputTransform):
    """Answers a token in the query with a cookie, so that the page's links and websockets need no query."""

    def __init__(self, cookie: str, token: str, request: HTTPServerRequest) -> None:
        self._header = f"{cookie}={token}; Path=/; HttpOnly; SameSite=Lax"
        self._query_has_token = _has_token(token, _tokens_in_query(request))

    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        if self._query_has_token:
            headers.add("Set-Cookie", self._header)
        return status_code, headers, chunk


class _Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain")
        self.finish(
            "This page needs a token. Open the whole address that Flagfall printed after 'Dashboard:'.\n"
        )
