"""The demo's digit model, behind Hugging Face's protocol. scripts/train_demo_model.py makes its weights."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np

from misread.image import Image

DIGITS = dict(np.load(Path(__file__).with_name("digits.npz")))
NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def classify(image: Image) -> list[dict[str, Any]]:
    hidden = np.maximum(image.pixels.ravel() @ DIGITS["hidden_weights"] + DIGITS["hidden_biases"], 0)
    logits = (hidden @ DIGITS["output_weights"] + DIGITS["output_biases"]).astype(np.float64)
    scores = np.exp(logits - np.logaddexp.reduce(logits))
    return [{"label": NAMES[digit], "score": scores[digit]} for digit in np.argsort(-scores)[:5]]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        reply = json.dumps(classify(Image(self.rfile.read(int(self.headers["Content-Length"]))))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: Any, **__: Any) -> None:
        """The console belongs to the attack."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_: Any, **__: Any) -> None:
        """A client that is interrupted hangs up in the middle of a request."""


@contextmanager
def serving() -> Iterator[str]:
    with _Server(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
