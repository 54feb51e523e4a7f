import collections
import email.utils
import gzip
import hashlib
import itertools
import logging
import threading
import time
import traceback

import anyio
import httpx
import pytest

from misread.airt import nes_search, simba_search
from misread.airt.target import CustomTarget, HTTPTarget
from misread.errors import EndpointError, ReplyError, SettingsError, StorageError
from misread.scorers import margin, misclassified
from tests.support.endpoint import SETBACKS, endpoint, listing, reset
from tests.support.models import Linear, grey_noise

pytestmark = pytest.mark.usefixtures("quick_retries")
MODEL = Linear(grey_noise())
KEY = "s3cr3t-K3Y"


def answer(request):
    return listing(MODEL, request.pixels)


def attack(target, search=None, **settings):
    goal = {"objectives": {"margin": margin("dog")}, "is_adversarial": misclassified("cat"), "max_trials": 200}
    return MODEL.attack(search or nes_search(learning_rate=0.05), target, **{**goal, **settings})


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_fifth_of_the_requests_failing_changes_nothing(backend):
    in_a_row, faults, numbers, failed = collections.Counter(), itertools.cycle(SETBACKS), itertools.count(), []

    def flaky(request):
        if hashlib.sha256(b"%d" % next(numbers)).digest()[0] < 256 / 5 and in_a_row[request.body] < 2:
            in_a_row[request.body] += 1
            failed.append(fault := next(faults))
            return fault(request)
        in_a_row[request.body] = 0
        return answer(request)

    with endpoint(answer) as url, endpoint(flaky) as flaky_url:
        clean = attack(HTTPTarget(url)).run_sync()
        result = anyio.run(attack(HTTPTarget(flaky_url, timeout=0.5)).run, backend=backend)
    assert clean.success
    assert (result.best_trial, result.queries) == (clean.best_trial, clean.queries)
    assert result.retries >= len(failed) > 30
    assert set(failed) == set(SETBACKS)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 413, 422, 302, 307])
def test_lasting_failures_stop_at_once(status):
    seen = []
    with endpoint(lambda r: seen.append(r) or (status, b"no \x1b[2J way", {"Location": "/elsewhere"})) as url:
        expected = "redirects to /elsewhere" if status < 400 else rf"{status}: no \\x1b\[2J way"
        with pytest.raises(EndpointError, match=expected):
            attack(HTTPTarget(url)).run_sync()
    assert len(seen) == 1


def test_retries_are_bounded():
    seen = []
    with (
        endpoint(lambda r: seen.append(r) or (500, b"down", {})) as url,
        pytest.raises(EndpointError, match="3 retries"),
    ):
        attack(HTTPTarget(url, retries=3)).run_sync()
    assert len(seen) == 4
    with pytest.raises(EndpointError, match="ConnectError"):
        attack(HTTPTarget(url, retries=1)).run_sync()


def test_all_workers_obey_retry_after():
    arrivals, lock = [], threading.Lock()

    def once_busy(request):
        with lock:
            arrivals.append(time.monotonic())
            number = len(arrivals)
        if number == 10:
            return 429, b"", {"Retry-After": email.utils.formatdate(time.time() + 2, usegmt=True)}
        time.sleep(0.05)
        return answer(request)

    with endpoint(once_busy) as url:
        attack(HTTPTarget(url, concurrency=4), max_trials=30).run_sync()
    assert min(arrivals[17:]) - arrivals[9] > 0.9


def test_a_wait_past_max_wait_is_an_error():
    with endpoint(lambda _: (429, b"", {"Retry-After": "86400"})) as url, pytest.raises(EndpointError, match="86400 s"):
        attack(HTTPTarget(url)).run_sync()


def test_a_cold_start_is_waited_for_without_using_up_retries():
    ready = time.monotonic() + 0.4
    with endpoint(lambda r: answer(r) if time.monotonic() > ready else (503, {"error": "loading"}, {})) as url:
        assert attack(HTTPTarget(url, retries=0), max_trials=3).run_sync().queries == 3


def test_rate_and_concurrency_are_limits():
    arrivals, inside, most = [], [], []

    def watched(request):
        arrivals.append(time.monotonic())
        inside.append(1)
        most.append(len(inside))
        time.sleep(0.05)
        inside.pop()
        return answer(request)

    with endpoint(watched) as url:
        attack(HTTPTarget(url, concurrency=3), max_trials=20).run_sync()
        assert max(most) == 3
        arrivals.clear()
        started = time.monotonic()
        attack(HTTPTarget(url, rate_limit=40), max_trials=21).run_sync()
    assert arrivals[-1] - started >= 0.5


def test_an_expired_token_is_renewed_once_for_all_workers():
    issued, served = [], itertools.count()

    def guarded(request):
        valid = f"Bearer token-{1 if next(served) < 20 else 2}"
        return answer(request) if request.headers["Authorization"] == valid else (401, b"expired", {})

    def token():
        issued.append(1)
        return f"token-{len(issued)}"

    with endpoint(guarded) as url:
        assert attack(HTTPTarget(url, token=token, concurrency=1), max_trials=60).run_sync().queries == 60
        assert len(issued) == 2
        with pytest.raises(EndpointError, match="401"):
            attack(HTTPTarget(url, token=token)).run_sync()
        assert len(issued) == 4


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, b"<html>Sign in</html>", {"Content-Type": "text/html"}), "<html>Sign in"),
        ((200, b'[{"label": "cat", "score": NaN}]', {}), "nan"),
        ((200, b"null", {}), "None"),
        ((200, b"[" * 100_000, {}), "recursion"),
        ((200, b" " * 2_000_000, {}), "max_reply_bytes"),
        ((200, gzip.compress(b" " * 50_000_000), {"Content-Encoding": "gzip"}), "max_reply_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_replies(reply, message):
    with endpoint(lambda _: reply) as url, pytest.raises(ReplyError, match=message):
        attack(HTTPTarget(url, max_reply_bytes=1_000_000)).run_sync()


@pytest.mark.parametrize("status", [200, 302, 403, 500])
@pytest.mark.parametrize("place", ["header", "token", "query", "user"])
def test_keys_appear_nowhere(place, status, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    numbers, sent = itertools.count(), []

    def echo(request):
        sent.append(everything := f"{request.path} {request.headers['X-Key']} {request.headers['Authorization']}")
        return answer(request) if next(numbers) < 3 else (status, {"echo": everything}, {"Location": f"/{everything}"})

    with endpoint(echo) as url:
        url = {"query": f"{url}/?key={KEY}", "user": url.replace("//", f"//me:{KEY}@")}.get(place, url)
        target = HTTPTarget(url, **{"header": {"headers": {"X-Key": KEY}}, "token": {"token": KEY}}.get(place, {}))
        running = attack(target, journal=tmp_path / "run.sqlite")
        with pytest.raises((EndpointError, ReplyError)) as caught:
            running.run_sync()
    secret = "bWU6czNjcjN0LUszWQ==" if place == "user" else KEY
    assert secret in sent[0]
    shown = [repr(running), repr(running.result), caplog.text, *traceback.format_exception(caught.value)]
    assert not any(key in text for key in (KEY, secret) for text in shown)
    assert KEY.encode() not in (tmp_path / "run.sqlite").read_bytes()


def test_a_new_key_or_pace_resumes_but_a_new_model_does_not(tmp_path):
    journal = tmp_path / "run.sqlite"
    with endpoint(answer) as url:
        attack(HTTPTarget(f"{url}?model=a&key=old"), max_trials=5, journal=journal).run_sync()
        target = HTTPTarget(f"{url}?model=a&key=new", concurrency=2, rate_limit=500, headers={"A": "b"})
        assert attack(target, max_trials=9, journal=journal).run_sync(resume=True).queries == 9
        with pytest.raises(StorageError, match="query"):
            attack(HTTPTarget(f"{url}?model=b&key=new"), journal=journal).run_sync(resume=True)


def test_loopback_does_not_go_through_a_proxy(monkeypatch):
    with endpoint(answer) as url, endpoint(lambda _: (403, b"proxy", {})) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert HTTPTarget(url).predict(MODEL.source).label == "cat"


@pytest.mark.parametrize(
    ("url", "settings", "message"),
    [
        ("localhost:80", {}, "http://"),
        ("http://127.0.0.1", {"protocol": "triton"}, "kserve-v2"),
        ("http://127.0.0.1", {"concurency": 2}, "concurency"),
        ("http://127.0.0.1", {"headers": {"X-Key": "a\r\nInjected: b"}}, "line break"),
        ("http://127.0.0.1", {"protocol": "json", "template": {"a": 1}}, "{image}"),
    ],
)
def test_bad_settings(url, settings, message):
    with pytest.raises(SettingsError, match=message):
        HTTPTarget(url, **settings)


def test_files_cannot_carry_float_pixels():
    with pytest.raises(SettingsError, match="8-bit"):
        attack(HTTPTarget("http://127.0.0.1"), quantize=False)


def test_a_custom_target_gets_the_same_retries():
    replies = itertools.cycle([reset, answer, lambda _: (429, b"", {"Retry-After": "0.01"}), answer])
    with endpoint(lambda request: next(replies)(request)) as url, httpx.Client(trust_env=False) as client:
        target = CustomTarget(lambda image: client.post(url, content=image.to_png()).raise_for_status().json())
        result = attack(target, simba_search(), max_trials=10).run_sync()
    assert (result.queries, result.retries) == (10, 10)
