"""Ways to break storage at a chosen write."""

import http.client
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from etl_lib.storage import Store

_PASSED_ON = ("X-Goog-", "Content-Range", "Content-Encoding", "Etag", "ETag")


class Killed(BaseException):
    """The process is dead: no handler of ours catches this, and no later write happens."""


@contextmanager
def intercepted(handle):
    """Send every write, create and delete through `handle(number, path, perform)`. Yields the paths seen."""
    paths, lock = [], threading.Lock()

    def wrap(method):
        def wrapper(store, path, *data):
            with lock:
                paths.append(path)
                number = len(paths) - 1
            return handle(number, path, lambda: method(store, path, *data))

        return wrapper

    with ExitStack() as patches:
        for name in ("write", "write_stream", "create", "delete"):
            patches.enter_context(mock.patch.object(Store, name, wrap(getattr(Store, name))))
        yield paths


@contextmanager
def killed_at(fatal):
    """The process dies just before write number `fatal`. Yields the paths that were written before."""
    done = []

    def handle(number, path, perform):
        if number >= fatal:
            raise Killed
        perform()
        done.append(path)

    with intercepted(handle), suppress(Killed):
        yield done


class Proxy(ThreadingHTTPServer):
    """Stands in front of the emulator. `fault(method, path)` gives None, a status, "timeout" or "lost answer".

    It may also give "cut", for half of the answer's body passed off as all, or "unpacked", to have gzip unpacked.
    With "unconditional", a write that its condition refuses is passed off as done. With "hung up" and "stalled", the
    answer ends or falls silent halfway through its body. With "garbled", its body is reversed.

    With `tls`, a server's context, it speaks HTTPS. `headers` has those of each request.
    """

    def __init__(self, upstream, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = upstream.removeprefix("http://"), f"http://127.0.0.1:{self.server_port}"
        if tls:
            self.socket, self.url = tls.wrap_socket(self.socket, server_side=True), self.url.replace("http", "https")
        self.requests, self.headers, self.fault = [], [], lambda method, path: None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        """A client that timed out has hung up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        self.server.headers.append(self.headers)
        fault = self.server.fault(self.command, self.path)
        status, content = fault if isinstance(fault, int) else 503, b'{"error": {"message": "Try again"}}'
        headers, length = [], None
        if fault == "timeout":
            time.sleep(5)
        elif fault in (None, "lost answer", "cut", "unpacked", "unconditional", "hung up", "stalled", "garbled"):
            connection = http.client.HTTPConnection(self.server.upstream)
            if fault == "unpacked":
                del self.headers["Accept-Encoding"]
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            if fault != "lost answer":
                status, content = response.status, response.read()
                content = content[: len(content) // 2] if fault == "cut" else content
                content = content[::-1] if fault == "garbled" else content
                headers = [each for each in response.getheaders() if each[0].startswith(_PASSED_ON)]
                if (fault, status) == ("unconditional", 412):
                    status, content = 200, b""
                if self.command == "HEAD":
                    length = response.getheader("Content-Length")
            connection.close()
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.send_header("Content-Length", length or str(len(content)))
        self.end_headers()
        if fault in ("hung up", "stalled"):
            self.wfile.write(content[: len(content) // 2])
            time.sleep(5 if fault == "stalled" else 0)
            self.close_connection = True
            return
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass
