"""The rate against a slow endpoint, and the cost of the journal.

usage: python -m benchmarks.endpoint
"""

import tempfile
import time

import numpy as np

from benchmarks import loopback
from misread.airt import Attack, nes_search
from misread.airt.target import ArrayTarget, HTTPTarget
from misread.scorers import margin


def photo(side):
    return np.random.default_rng(0).integers(60, 196, (side, side, 3), np.uint8)


def attack(target, side, queries, **settings):
    search = nes_search(photo(side), num_samples=64)
    Attack(target=target, search_strategy=search, objectives=[margin("dog")], max_trials=queries, **settings).run_sync()


def main():
    url, answered = loopback.start()

    def rate(work, *arguments):
        def once():
            before, started = answered.value, time.perf_counter()
            work(*arguments)
            return (answered.value - before) / (time.perf_counter() - started)

        return max(once() for _ in range(3))

    for concurrency in (32, 128):
        found = rate(attack, HTTPTarget(f"{url}/slow", concurrency=concurrency), 64, 1291)
        print(
            f"concurrency {concurrency}: {found:.0f} queries/s, {found * loopback.DELAY / concurrency:.0%} of the ideal"
        )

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
