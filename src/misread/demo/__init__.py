"""`misread demo`: serve a digit reader on loopback, attack one digit, then evaluate thirty."""

from pathlib import Path

from misread.airt import Attack, patch_search
from misread.airt.target import HTTPTarget
from misread.demo.server import DIGITS, NAMES, serving
from misread.display import before_and_after
from misread.evaluation import Evaluation
from misread.evaluation.report_files import refuse_earlier_run
from misread.image import Image
from misread.scorers import image_distance, margin, misclassified
from misread.text import printable

SHOWN = 11


def run(out: Path) -> None:
    refuse_earlier_run(out)
    images, labels = DIGITS["images"], [NAMES[digit] for digit in DIGITS["labels"]]
    source, label = Image(images[SHOWN]), labels[SHOWN]
    with serving() as url:
        print(f"A digit reader is answering at {url}. First, the smallest change that makes it misread a {label}.")
        target = HTTPTarget(url)
        result = Attack(
            name=f"misread a {label}",
            target=target,
            search_strategy=patch_search(source),
            objectives={"lead of another digit": -margin(label), "L2 distance": image_distance(source)},
            is_adversarial=misclassified(label),
            max_trials=1000,
            journal=False,
        ).run_sync(console=True)
        if result.best_trial is None or result.stop_reason == "interrupted":
            raise KeyboardInterrupt
        changed = result.best_trial.candidate
        picture = before_and_after(source, changed, *(f"Read as {target.predict(i).label}" for i in (source, changed)))

        print(f"\nNow {len(images)} digits, with no pixel changed by more than 24 of 255 grey levels.")
        Evaluation(target, images, labels, norm="linf", eps=24 / 255, max_queries=300, out=out).run_sync(console=True)
    picture.save(out / "before-and-after.png")
    print(f"\nOpen {printable(out / 'before-and-after.png')} and {printable(out / 'report.html')}.")
