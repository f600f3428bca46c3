"""A proxy on loopback: python slow_proxy.py PORT UPSTREAM_PORT SECONDS LOG.

It keeps silent before it passes on the download of a name with "slow", and logs a line for each.
It is a process of its own, since Arrow can hold the GIL while it waits for a server.
"""

import re
import select
import socket
import socketserver
import sys
import time
from contextlib import suppress

# Google's library first asks for an object's size, with a GET that has no alt=media.
_DOWNLOAD = re.compile(rb"GET (?!/storage/v1/\S*/o/(?!\S*alt=media))\S*slow")


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", upstream_port)) as upstream, suppress(OSError):
            other_end = {self.request: upstream, upstream: self.request}
            while True:
                for end in select.select(list(other_end), [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    if _DOWNLOAD.match(data):
                        with open(sys.argv[4], "ab") as log:
                            log.write(data.splitlines(keepends=True)[0])
                        time.sleep(seconds)
                    other_end[end].sendall(data)


if __name__ == "__main__":
    port, upstream_port, seconds = map(int, sys.argv[1:4])
    socketserver.ThreadingTCPServer(("127.0.0.1", port), _Handler).serve_forever()
