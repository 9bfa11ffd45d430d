"""A real HTTP or TLS proxy on loopback, in front of the node. `intercept` can fail or alter any request."""

import http.client
import json
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

RESET = object()


@dataclass
class Request:
    upstream: str
    method: str
    path: str
    headers: dict
    body: bytes

    def forward(self):
        connection = http.client.HTTPConnection(urlsplit(self.upstream).netloc, timeout=60)
        try:
            connection.request(
                self.method, self.path, self.body or None, {"content-type": self.headers["content-type"]}
            )
            response = connection.getresponse()
            return response.status, response.read()
        except OSError, http.client.HTTPException:
            return 502, b"<html>Bad gateway</html>"
        finally:
            connection.close()


def error(status, kind, reason="made up by the test"):
    return status, json.dumps({"error": {"type": kind, "reason": reason}, "status": status}).encode()


@contextmanager
def proxy(upstream, intercept=Request.forward, tls=None):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            answer = intercept(Request(upstream, self.command, self.path, headers, body))
            if answer is RESET:
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.close_connection = True
                return
            with suppress(OSError):
                self.send_response(answer[0])
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(answer[1])))
                self.end_headers()
                self.wfile.write(answer[1])

        do_GET = do_POST = do_PUT = do_DELETE = relay

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()
