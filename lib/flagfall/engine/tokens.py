"""Make the dashboard and the workers' HTTP pages ask for a token, as Jupyter does.

This is a Dask preload: `dask worker --preload flagfall.engine.tokens`, and likewise for `dask scheduler`.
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

PRELOAD = __name__
ACCESS = "flagfall-dashboard"  # in the scheduler's metadata, which only the cluster's clients can read
COOKIE = "flagfall-token-"  # and a port, because a browser keeps one set of cookies for all ports of a host
HEALTH_CHECK = "/health"
TOKEN_LENGTH = 48

_SECRET_OF_PROCESS = secrets.token_bytes()


def dask_setup(server: Scheduler | Worker) -> None:
    """Dask calls this as the scheduler or worker starts."""
    token = _token_of(server)
    http: Any = server.http_server  # Dask gives it an address and a port
    http.request_callback = _TokenRouter(server.http_application, token, f"{COOKIE}{http.port}")
    if isinstance(server, Scheduler):
        server.set_metadata([ACCESS], {"token": token, "host": http.address, "port": http.port})


def dashboard_address(client: Client) -> str:
    """The address to open in a browser, with the token if the dashboard asks for one."""
    access = client.get_metadata(ACCESS, None)
    if access is None:
        return client.dashboard_link
    return _address_with_token(access, client.dashboard_link)


def own_dashboard_address(cluster: Any) -> str:
    """The same, for a cluster whose scheduler is in this process."""
    return _address_with_token(cluster.scheduler.get_metadata([ACCESS]), cluster.dashboard_link)


def _address_with_token(access: dict[str, Any], link: str) -> str:
    # Dask's link names the scheduler's host, even when the dashboard listens on another interface.
    host = ip_address(access["host"])
    if not host.is_unspecified:
        link = format_dashboard_link(f"[{host}]" if host.version == 6 else host, access["port"])
    separator = "&" if urlsplit(link).query else "?"
    return f"{link}{separator}token={access['token']}"


def _token_of(server: Scheduler | Worker) -> str:
    """A digest of the TLS key, so that a cluster's members agree on it without a second secret to hand out.

    A cluster without TLS that Flagfall starts lies wholly in one process.
    """
    tls = server.security.get_tls_config_for_role("scheduler" if isinstance(server, Scheduler) else "worker")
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
        if request.path != HEALTH_CHECK and not _has_token(self._token, _offers(request)):
            return self._refusal.find_handler(request, **options)
        delegate = self._pages.find_handler(request, **options)
        # Dask's own routes and its Bokeh pages are separate applications.
        if self._set_cookie not in delegate.application.transforms:
            delegate.application.add_transform(self._set_cookie)
        return delegate


def _offers(request: HTTPServerRequest) -> list[bytes]:
    """Whatever the request presents as a token: in its query, its Authorization header or a cookie."""
    header = request.headers.get("Authorization", "").rpartition(" ")[2]
    cookies = [cookie.value for name, cookie in request.cookies.items() if name.startswith(COOKIE)]
    return [*_in_query(request), header.encode(), *(cookie.encode() for cookie in cookies)]


def _in_query(request: HTTPServerRequest) -> list[bytes]:
    return request.query_arguments.get("token", [])


def _has_token(token: str, offers: list[bytes]) -> bool:
    return any(hmac.compare_digest(offer, token.encode()) for offer in offers)


class _SetCookie(OutputTransform):
    """Answers a token in the query with a cookie, so that the page's links and websockets need no query."""

    def __init__(self, cookie: str, token: str, request: HTTPServerRequest) -> None:
        self._header = f"{cookie}={token}; Path=/; HttpOnly; SameSite=Lax"
        self._is_due = _has_token(token, _in_query(request))

    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        if self._is_due:
            headers.add("Set-Cookie", self._header)
        return status_code, headers, chunk


class _Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain")
        self.finish(
            "This page needs a token. Open the whole address that Flagfall printed after 'Dashboard:'.\n"
        )
