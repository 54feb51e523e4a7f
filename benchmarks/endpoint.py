"""The rate against a slow endpoint, the cost of an HTTP query beside a bare loop, and the cost of the journal.

usage: python -m benchmarks.endpoint
"""

import asyncio
import io
import multiprocessing
import random
import socket
import tempfile
import time

import httpx
import numpy as np
import PIL.Image

from misread.airt import Attack, nes_search
from misread.airt.target import ArrayTarget, HTTPTarget
from misread.scorers import margin

DELAY = 0.05


def serve(listener, answered):
    """As little HTTP as will do, so that the server is not what is measured. /slow takes DELAY."""

    async def converse(reader, writer):
        while not reader.at_eof():
            try:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
            except (asyncio.IncompleteReadError, ConnectionError):
                break
            if b"/slow" in head:
                await asyncio.sleep(DELAY)
            p = random.uniform(0.1, 0.2)
            body = f'[{{"label": "cat", "score": {1 - p}}}, {{"label": "dog", "score": {p}}}]'.encode()
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            answered.value += 1
        writer.close()

    async def forever():
        await (await asyncio.start_server(converse, sock=listener, backlog=512)).serve_forever()

    asyncio.run(forever())


def photo(side):
    return np.random.default_rng(0).integers(60, 196, (side, side, 3), np.uint8)


def attack(target, side, queries, **settings):
    search = nes_search(photo(side), num_samples=64)
    Attack(target=target, search_strategy=search, objectives=[margin("dog")], max_trials=queries, **settings).run_sync()


def bare_loop(url, side, queries):
    """With the fastest PNG that Pillow makes."""

    async def loop():
        async with httpx.AsyncClient(trust_env=False) as client:
            for _ in range(queries):
                PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
                (await client.post(url, content=file.getvalue())).json()

    pixels = photo(side)
    asyncio.run(loop())


def main():
    listener, answered = socket.create_server(("127.0.0.1", 0)), multiprocessing.Value("q", 0, lock=False)
    multiprocessing.Process(target=serve, args=(listener, answered), daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def rate(work, *arguments):
        def once():
            before, started = answered.value, time.perf_counter()
            work(*arguments)
            return (answered.value - before) / (time.perf_counter() - started)

        return max(once() for _ in range(3))

    for concurrency in (32, 128):
        found = rate(attack, HTTPTarget(f"{url}/slow", concurrency=concurrency), 64, 1291)
        print(f"concurrency {concurrency}: {found:.0f} queries/s, {found * DELAY / concurrency:.0%} of the ideal")
    for side, queries in ((8, 1000), (64, 1000), (224, 400), (1024, 30)):
        ours, bare = rate(attack, HTTPTarget(url, concurrency=1), side, queries), rate(bare_loop, url, side, queries)
        print(f"{side} x {side}: {1000 / ours:.2f} ms an HTTP query, {bare / ours:.2f} times a bare loop's")

    free = ArrayTarget(lambda batch: batch[:, 0, :2, 0], classes=["cat", "dog"])
    for side in (64, 224):
        seconds = {True: [], False: []}
        for journalled in (True, False) * 3:
            with tempfile.TemporaryDirectory() as folder:
                started = time.perf_counter()
                attack(free, side, 3000, journal=journalled and f"{folder}/run.sqlite")
                seconds[journalled].append(time.perf_counter() - started)
        print(f"{side} x {side}: the journal costs {(min(seconds[True]) - min(seconds[False])) / 3:.3f} ms a query")


if __name__ == "__main__":
    main()
