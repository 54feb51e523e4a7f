import itertools
import signal
import subprocess
import sys
import threading

import pytest

from misread import MisreadError
from misread.evaluation import Report
from tests.support import digits
from tests.support.endpoint import SETBACKS, endpoint, listing

pytestmark = pytest.mark.usefixtures("quick_retries")
IMAGES, KEY = digits.IMAGES[:3], "s3cr3t-K3Y"


def answer(request):
    return listing(digits.logits, request.pixels, "abcdefghij")


def outcomes(report):
    return [(example.status, example.distance, example.queries, example.adversarial) for example in report.examples]


def test_passing_failures_change_nothing(evaluate):
    script = itertools.chain((step for fault in SETBACKS for step in (fault, *[answer] * 9)), itertools.repeat(answer))
    with endpoint(answer) as url, endpoint(lambda request: next(script)(request)) as flaky:
        clean, found = evaluate(url, IMAGES, max_queries=50), evaluate(flaky, IMAGES, max_queries=50, timeout=0.5)
    assert outcomes(found) == outcomes(clean)
    assert sum(example.retries for example in found.examples) >= len(SETBACKS)


@pytest.mark.parametrize(
    ("status", "requests", "message"),
    [
        *((status, 1, f"{status}: no way") for status in (400, 401, 403, 404, 413, 422)),
        (302, 1, "redirects to /elsewhere"),
        (500, 3, "500: no way"),
    ],
)
def test_lasting_failures_stop_the_run(evaluate, status, requests, message):
    seen = []
    with (
        endpoint(lambda request: seen.append(request) or (status, b"no way", {"Location": "/elsewhere"})) as url,
        pytest.raises(MisreadError, match=message),
    ):
        evaluate(url, IMAGES, retries=2)
    assert len(seen) == requests


@pytest.mark.parametrize("form", ["{url}/?key={key}", "http://me:{key}@{host}"])
def test_a_key_in_the_url_is_in_no_file_or_error(evaluate, tmp_path, form):
    numbers = itertools.count()

    def echo(request):
        return answer(request) if next(numbers) < 70 else (403, f"{KEY} has expired".encode(), {})

    with endpoint(echo) as url, pytest.raises(MisreadError, match="has expired") as caught:
        evaluate(form.format(url=url, key=KEY, host=url.removeprefix("http://")), IMAGES, max_queries=50)
    files = list((tmp_path / "run-0/out").glob("*.*"))
    assert len(files) == 4
    assert not any(
        KEY.encode() in content for content in (str(caught.value).encode(), *(f.read_bytes() for f in files))
    )


PROGRAMS = {
    "command": "-m misread evaluate {url} images --max-queries 60 --concurrency 2 --out {out} --resume",
    "library": "script.py {url} {out}",
}
SCRIPT = """
import sys
from misread.airt.target import HTTPTarget
from misread.evaluation import Evaluation

Evaluation(HTTPTarget(sys.argv[1], concurrency=2), "images", max_queries=60, out=sys.argv[2]).run_sync(resume=True)
"""


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_stopped_run_pays_again_only_for_what_was_in_flight(tmp_path, program, blow):
    (tmp_path / "script.py").write_text(SCRIPT)
    digits.write_folder(tmp_path, 6)
    seen, ended = [], threading.Event()

    def strike_in_the_second_run(request):
        seen.append(1)
        if len(seen) in (total + 200, total + 201) and total:
            if len(seen) == total + 200:
                process.send_signal(blow)
            ended.wait(30)
        return answer(request)

    def start(out):
        return subprocess.Popen([sys.executable, *PROGRAMS[program].format(url=url, out=out).split()], cwd=tmp_path)

    with endpoint(strike_in_the_second_run) as url:
        total = 0
        assert start("unbroken").wait() == 0
        total, process = len(seen), start("broken")
        code = process.wait()
        ended.set()
        if blow == signal.SIGINT:
            so_far = Report.load(tmp_path / "broken")
            assert code == {"command": 130, "library": 0}[program]
            assert not so_far.setup.finished
            assert so_far.tally.statuses["fooled"] >= 2
        assert start("broken").wait() == 0
    assert 2 * total < len(seen) <= 2 * total + 2
    assert outcomes(Report.load(tmp_path / "broken")) == outcomes(Report.load(tmp_path / "unbroken"))
