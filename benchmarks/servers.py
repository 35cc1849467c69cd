"""A read-only server for a folder, which delays each request and counts what it sends.

It is a web server with index pages, and an S3 server whose buckets are the folder's subfolders. It runs in its
own process, and uses little CPU, because it shares the machine with the job that is measured.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from html import escape
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

from aiohttp import web

DELAY_SECONDS = 0.05
PAGE_KEYS = 1000  # in one reply to ListObjectsV2, as on AWS
COUNTS_PATH = "/.counts"


@dataclass
class Server:
    url: str

    @property
    def environment(self):
        """The variables with which s3fs and Polars reach it."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "test-key-id",
            "AWS_SECRET_ACCESS_KEY": "test-secret-key",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def take_counts(self):
        """Since the last call: `requests`, `listings`, `bytes`, `most_at_once`, and `tails` (reads to a file's end)."""
        with build_opener(ProxyHandler({})).open(self.url + COUNTS_PATH) as response:
            return Counter(json.load(response))


@contextmanager
def serving(folder, delay=DELAY_SECONDS):
    """Serve `folder` on loopback for as long as the block lasts. Yields a `Server`."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        command = [sys.executable, __file__, str(folder), str(delay), str(listener.fileno())]
        process = subprocess.Popen(
            command, pass_fds=[listener.fileno()], env=os.environ | {"PYTHONSAFEPATH": "1"}
        )
        server = Server(f"http://127.0.0.1:{listener.getsockname()[1]}")
    try:
        server.take_counts()  # waits until it has started
        yield server
    finally:
        process.kill()
        process.wait()


class Handler:
    def __init__(self, root, delay):
        self.root = root
        self.delay = delay
        self.counts = Counter()
        self.waiting = 0

    async def __call__(self, request):
        if request.path == COUNTS_PATH:
            counts = self.counts
            self.counts = Counter()
            return web.json_response(counts)
        self.counts["requests"] += 1
        self.waiting += 1
        self.counts["most_at_once"] = max(self.counts["most_at_once"], self.waiting)
        await asyncio.sleep(self.delay)
        self.waiting -= 1
        response = self.respond(request)
        if request.method == "GET":
            self.counts["bytes"] += len(response.body or b"")
        return response

    def respond(self, request):
        if request.method not in ("GET", "HEAD") or ".." in request.path.split("/"):
            return web.Response(status=403)
        path = self.root / request.path.strip("/")
        if path.is_file():
            return self.file(request, path)
        if path.is_dir() and "list-type" in request.query:
            self.counts["listings"] += 1
            return objects_page(path, request.query)
        if path.is_dir() and "Authorization" not in request.headers:
            return index_page(request, path)
        is_bucket = path.is_dir() and path.parent == self.root
        return web.Response(status=200 if is_bucket else 404)

    def file(self, request, path):
        status = path.stat()
        size = status.st_size
        headers = {"ETag": etag(status), "Last-Modified": formatdate(int(status.st_mtime), usegmt=True)}
        if request.method == "HEAD":
            return web.Response(headers=headers | {"Content-Length": str(size)})
        start, stop, _ = request.http_range.indices(size)
        is_range = "Range" in request.headers
        if is_range and start >= stop:
            return web.Response(status=416)
        if is_range:
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        self.counts["tails"] += stop == size
        with path.open("rb") as file:
            body = os.pread(file.fileno(), stop - start, start)
        return web.Response(status=206 if is_range else 200, headers=headers, body=body)


def etag(status):
    return f'"{status.st_mtime_ns:x}-{status.st_size:x}"'


def index_page(request, folder):
    if not request.path.endswith("/"):
        return web.Response(status=301, headers={"Location": quote(request.path) + "/"})
    names = [entry.name + "/" * entry.is_dir() for entry in os.scandir(folder)]
    links = [f'<a href="{quote(name, safe="/=")}">{escape(name)}</a>' for name in sorted(names)]
    return web.Response(text="\n".join(links), content_type="text/html")


def objects_page(bucket, query):
    """The reply to ListObjectsV2. The only delimiter that it knows is the slash."""
    after = query.get("continuation-token") or query.get("start-after", "")
    keys = [
        key for key in keys_under(bucket, query.get("prefix", ""), not query.get("delimiter")) if key > after
    ]
    page = sorted(keys)[: min(int(query.get("max-keys", PAGE_KEYS)), PAGE_KEYS)]
    is_truncated = len(page) < len(keys)
    parts = [f"<KeyCount>{len(page)}</KeyCount><IsTruncated>{json.dumps(is_truncated)}</IsTruncated>"]
    if is_truncated:
        parts.append(f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>")
    parts += [object_entry(bucket, key) for key in page if not key.endswith("/")]
    parts += [
        f"<CommonPrefixes><Prefix>{escape(key)}</Prefix></CommonPrefixes>"
        for key in page
        if key.endswith("/")
    ]
    return web.Response(
        text=f"<ListBucketResult>{''.join(parts)}</ListBucketResult>", content_type="text/xml"
    )


def keys_under(bucket, prefix, is_recursive):
    folder = re.sub("[^/]*$", "", prefix)
    if ".." in folder.split("/") or folder.startswith("/") or not (bucket / folder).is_dir():
        return
    for entry in os.scandir(bucket / folder):
        key = folder + entry.name + "/" * entry.is_dir()
        if key.startswith(prefix) and is_recursive and entry.is_dir():
            yield from keys_under(bucket, key, is_recursive)
        elif key.startswith(prefix):
            yield key


def object_entry(bucket, key):
    status = (bucket / key).stat()
    modified = datetime.fromtimestamp(status.st_mtime_ns // 10**6 / 1000, UTC).isoformat(
        timespec="milliseconds"
    )
    return (
        f"<Contents><Key>{escape(key)}</Key><Size>{status.st_size}</Size><ETag>{escape(etag(status))}</ETag>"
        f"<LastModified>{modified.replace('+00:00', 'Z')}</LastModified></Contents>"
    )


async def serve(folder, delay, descriptor):
    runner = web.ServerRunner(web.Server(Handler(Path(folder), float(delay)), access_log=None))
    await runner.setup()
    await web.SockSite(runner, socket.socket(fileno=int(descriptor)), backlog=1024).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
