"""A loopback proxy in front of an S3 server, which answers chosen requests with an error."""

import http.client
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CODES = {403: "AccessDenied", 429: "TooManyRequests", 500: "InternalError", 503: "SlowDown"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self._body()
        for pattern, status in self.server.faults.items():
            if re.search(pattern, f"{self.command} {self.path}"):
                if status is None:
                    self.close_connection = True
                    return None
                text = f"<Error><Code>{CODES[status]}</Code><Message>No</Message></Error>".encode()
                return self._reply(status, [("Content-Length", len(text))], text)
        headers = {k: v for k, v in self.headers.items() if k.lower() != "transfer-encoding"}
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self.path, body, headers)
        with upstream.getresponse() as reply:
            self._reply(reply.status, reply.getheaders(), reply.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = [b""]
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _reply(self, status, headers, body):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def faulty_s3(upstream_port):
    """Yield the proxy's address, and a dict from a pattern for "METHOD path" to a status.

    With a status of None, the connection is dropped without an answer.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.upstream_port, server.faults = upstream_port, {}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.faults
        finally:
            server.shutdown()
