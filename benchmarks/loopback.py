"""An endpoint that does as little HTTP as will do, so that the server is not what is measured."""

import asyncio
import json
import multiprocessing
import random
import socket

DELAY = 0.05
"""What a request to /slow takes."""


def reply(path):
    """In the form of the protocol that the path names. The first class always wins, by a score that moves."""
    p = random.uniform(0.1, 0.2)
    if path.endswith("/infer"):
        return {"outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [1 - p, p]}]}
    if "/v2" in path:
        return {"name": "kserve", "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, -1, -1, 3]}]}
    if path in ("/tf-serving", "/mlflow"):
        return {"predictions": [[1 - p, p]]}
    return [{"label": "cat", "score": 1 - p}, {"label": "dog", "score": p}]


def serve(listener, answered):
    async def converse(reader, writer):
        while not reader.at_eof():
            try:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                await reader.readexactly(int((head.partition("\ncontent-length:")[2] or "0").split()[0]))
            except (asyncio.IncompleteReadError, ConnectionError):
                break
            if (path := head.split()[1]) == "/slow":
                await asyncio.sleep(DELAY)
            body = json.dumps(reply(path)).encode()
            answered.value += head.startswith("post")
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()

    async def forever():
        await (await asyncio.start_server(converse, sock=listener, backlog=512, limit=2**22)).serve_forever()

    asyncio.run(forever())


def start():
    """Return the URL, and the shared count of answers."""
    listener, answered = socket.create_server(("127.0.0.1", 0)), multiprocessing.Value("q", 0, lock=False)
    multiprocessing.get_context("fork").Process(target=serve, args=(listener, answered), daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}", answered
