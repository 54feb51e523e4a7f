"""A loopback endpoint whose behaviour a test writes as one function."""

import contextlib
import io
import json
import socket
import struct
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import PIL.Image


@dataclass
class Request:
    path: str
    headers: object
    body: bytes
    handler: BaseHTTPRequestHandler

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def pixels(self):
        return decode(self.body)


def decode(png):
    return np.atleast_3d(np.asarray(PIL.Image.open(io.BytesIO(png)))) / np.float32(255)


def listing(model, pixels, names=("cat", "dog")):
    """Hugging Face's form of a reply."""
    logits = model(pixels[None])[0].astype(float)
    scores = np.exp(logits - np.logaddexp.reduce(logits))
    return [{"label": names[i], "score": scores[i]} for i in np.argsort(-scores)]


def reset(request):
    request.handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.handler.connection.close()


def drip(request):
    request.handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")
    for _ in range(40):
        request.handler.wfile.write(b" ")
        time.sleep(0.05)


SETBACKS = [
    *(lambda _, status=status: (status, b"busy", {"Retry-After": "0.02"}) for status in (429, 503)),
    *(lambda _, status=status: (status, b"oops", {}) for status in (500, 502, 504)),
    reset,
    lambda _: time.sleep(1),
    drip,
]


@contextlib.contextmanager
def endpoint(respond):
    """`respond(request)` returns JSON, (status, body, headers), or None after using the socket itself."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            reply = respond(
                Request(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)), self)
            )
            if reply is None:
                self.close_connection = True
                return
            status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *_):
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
