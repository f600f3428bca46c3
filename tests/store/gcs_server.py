"""gcp-storage-emulator on loopback: python gcs_server.py PORT SPARE_PORT.

Arrow speaks GCS's JSON API, which the emulator has. obstore and deltalake speak the XML API, of
which it lacks listings, ETags, generations and preconditions. A proxy in front of it adds those.
"""

import hashlib
import http.client
import json
import sys
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit
from xml.sax.saxutils import escape

from gcp_storage_emulator import server as emulator


class _XmlApi(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.one_at_a_time:
            if self.path.startswith(("/storage/", "/upload/", "/download/")):
                status, headers, body = self._upstream(self.command, self.path, body, self.headers)
            elif "list-type=2" in self.path:
                status, headers, body = 200, {}, self._listing()
            else:
                status, headers, body = self._object(body)
        self.send_response_only(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def _object(self, body):
        wanted = self.headers.get("x-goog-if-generation-match")
        if wanted is not None and wanted != self._generation():
            return 412, {}, b""
        method = "GET" if self.command == "HEAD" else self.command
        status, headers, body = self._upstream(method, self.path, body, self.headers)
        generation = self._generation()
        headers |= {"x-goog-generation": generation, "ETag": f'"{generation}"'}
        return status, headers | {"Last-Modified": formatdate(usegmt=True)}, body

    def _generation(self):
        status, _, content = self._upstream("GET", self.path)
        return str(int(hashlib.sha256(content).hexdigest()[:12], 16)) if status == 200 else "0"

    def _listing(self):
        address = urlsplit(self.path)
        found = json.loads(
            self._upstream("GET", f"/storage/v1/b{address.path}/o?{address.query}")[2]
        )
        (after,) = parse_qs(address.query).get("start-after", [""])
        objects = [
            f"<Contents><Key>{escape(item['name'])}</Key><Size>{item['size']}</Size>"
            f"<LastModified>{item['updated']}</LastModified></Contents>"
            for item in found.get("items", [])
            if item["name"] > after
        ]
        folders = [
            f"<CommonPrefixes><Prefix>{escape(prefix)}</Prefix></CommonPrefixes>"
            for prefix in found.get("prefixes", [])
        ]
        return f"<ListBucketResult>{''.join(objects + folders)}</ListBucketResult>".encode()

    def _upstream(self, method, path, body=None, headers=()):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(method, path, body, dict(headers))
        with upstream.getresponse() as reply:
            return reply.status, dict(reply.getheaders()), reply.read()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    port, upstream_port = map(int, sys.argv[1:])
    # The emulator takes an empty body for none, and then fails to store an empty object.
    read_data = emulator._read_data
    emulator._read_data = lambda request, query: read_data(request, query) or b""
    emulator.create_server("127.0.0.1", upstream_port, in_memory=True).start()
    proxy = ThreadingHTTPServer(("127.0.0.1", port), _XmlApi)
    proxy.upstream_port, proxy.one_at_a_time = upstream_port, threading.Lock()
    proxy.serve_forever()
