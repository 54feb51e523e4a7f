"""A report as one HTML page, which needs no script and no network."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jinja2

from misread import norms
from misread.display.pictures import data_uri, magnified_difference, thumbnail
from misread.errors import ImageError
from misread.evaluation import charts, verdict
from misread.text import printable

if TYPE_CHECKING:
    from misread.evaluation.report import Report

GALLERY_SIZE = 12
MOST_CLASSES = 1000
MOST_ERRORS = 50


def render(report: "Report") -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("misread.evaluation", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["text"] = printable
    environment.filters["share"] = lambda share: "n/a" if share is None else f"{share:.1%}"
    environment.filters["count"] = "{:,}".format
    environment.filters["distance"] = lambda size: "n/a" if size is None else norms.describe(size, report.setup.norm)
    return environment.get_template("page.html").render(
        report=report,
        tally=report.tally,
        verdict=verdict,
        charts=charts.of(report),
        width=charts.WIDTH,
        height=charts.HEIGHT,
        classes=list(report.classes.items())[:MOST_CLASSES],
        gallery=list(_gallery(report)),
        errors=[example for example in report.examples if example.status == "error"][:MOST_ERRORS],
    )


def _gallery(report: "Report") -> Iterator[dict[str, Any]]:
    fooled = [example for example in report.examples if example.file]
    for example in sorted(fooled, key=lambda example: (example.distance or 0, example.queries))[:GALLERY_SIZE]:
        try:
            adversarial, source = example.adversarial, report.source and report.source(example.name)
        except ImageError:  # moved since the run
            continue
        images, factor = [adversarial], 0.0
        if source and adversarial:
            difference, factor = magnified_difference(source, adversarial)
            images = [source, adversarial, difference]
        yield {
            "example": example,
            "factor": factor,
            "pictures": [data_uri(thumbnail(image)) for image in images if image],
        }
