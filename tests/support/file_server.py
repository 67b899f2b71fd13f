"""A loopback HTTP server for download tests."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from timbre.training.importers.downloads import PinnedFile


class FileServer(ThreadingHTTPServer):
    """Serves `contents` by path. Each of `injected_errors` affects one request: an HTTP status, or "disconnect"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.contents, self.redirects, self.injected_errors, self.requests = {}, {}, [], []
        self.supports_ranges = True

    def add_file(self, path, content):
        self.contents[f"/{path}"] = content
        return PinnedFile(path, f"{self.url}/{path}", len(content), hashlib.sha256(content).hexdigest())


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, byte_range = self.server, self.headers["Range"]
        server.requests.append((self.path, byte_range))
        injected_error = server.injected_errors.pop(0) if server.injected_errors else None
        if self.path in server.redirects:
            self.send_response(302)
            self.send_header("Location", server.redirects[self.path])
            self.end_headers()
        elif isinstance(injected_error, int) or self.path not in server.contents:
            self.send_error(injected_error or 404)
        else:
            offset = int(byte_range.removeprefix("bytes=")[:-1]) if byte_range and server.supports_ranges else 0
            body = server.contents[self.path][offset:]
            self.send_response(206 if offset else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if injected_error == "disconnect" else body)

    def log_message(self, *arguments):
        pass


@contextmanager
def run_file_server():
    with FileServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
