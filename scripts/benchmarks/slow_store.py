"""A folder served on loopback like a distant object store, over plain HTTP and as an S3 bucket."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

BUCKET = "data"
_BURST = 1 << 20


class SlowStore(ThreadingHTTPServer):
    """Each request waits `latency` seconds, and a connection sends `rate` bytes a second."""

    request_queue_size = 256

    def __init__(self, folder: Path, latency: float = 0.04, rate: float = 60e6) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.latency, self.rate = folder, latency, rate
        self.endpoint = f"http://127.0.0.1:{self.server_port}"

    @contextmanager
    def answering(self, method: str, name: str, start: int, stop: int) -> Iterator[int | None]:
        """The span of a request for a file. It may give the status of a failure."""
        yield None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SlowStore

    def handle(self) -> None:
        with suppress(ConnectionError):  # The client may hang up.
            super().handle()

    def do_GET(self) -> None:
        time.sleep(self.server.latency)
        url = urlsplit(self.path)
        name = unquote(url.path).removeprefix(f"/{BUCKET}").lstrip("/")
        if not name:
            self._list(parse_qs(url.query).get("prefix", [""])[0])
        elif ".." in name or not (self.server.folder / name).is_file():
            self._head(404, 0)
        else:
            self._send(name)

    do_HEAD = do_GET

    def _head(self, status: int, length: int, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def _list(self, prefix: str) -> None:
        found = (self.server.folder / prefix.rpartition("/")[0]).rglob("*") if ".." not in prefix else ()
        files = {path.relative_to(self.server.folder).as_posix(): path for path in found}
        entries = "".join(
            f"<Contents><Key>{escape(name)}</Key><Size>{path.stat().st_size}</Size>"
            "<LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
            for name, path in sorted(files.items())
            if name.startswith(prefix) and path.is_file()
        )
        body = f"<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>".encode()
        self._head(200, len(body))
        if self.command == "GET":
            self.wfile.write(body)

    def _send(self, name: str) -> None:
        status = (self.server.folder / name).stat()
        start, stop = 0, status.st_size
        headers = {
            "ETag": f'"{status.st_size}-{status.st_mtime_ns}"',
            "Last-Modified": formatdate(status.st_mtime, usegmt=True),
            "Accept-Ranges": "bytes",
        }
        if asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            start = int(asked[1]) if asked[1] else max(stop - int(asked[2]), 0)
            stop = min(int(asked[2]) + 1, stop) if asked[1] and asked[2] else stop
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
        with self.server.answering(self.command, name, start, stop) as failure:
            if failure:
                self._head(failure, 0)
                return
            self._head(206 if asked else 200, stop - start, headers)
            began = time.perf_counter()
            with (self.server.folder / name).open("rb") as file:
                for place in range(start, stop, _BURST) if self.command == "GET" else ():
                    count = min(_BURST, stop - place)
                    time.sleep(
                        max(began + (place + count - start) / self.server.rate - time.perf_counter(), 0)
                    )
                    self.connection.sendfile(file, place, count)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    with SlowStore(Path(sys.argv[1])) as store:
        threading.Thread(target=store.serve_forever, daemon=True).start()
        print(store.endpoint, flush=True)
        sys.stdin.read()  # It ends with the process that started it.
