"""The `misread` command. Whatever is slow to import is imported by the command that needs it."""

from pathlib import Path
from typing import Annotated

import typer

from misread.cli.conduct import exiting_on_errors, free_folder
from misread.cli.evaluate import evaluate

app = typer.Typer(
    help="Find the small image changes that fool a classifier. Use it on models that you own or may test.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(evaluate)


@app.command()
def compare(
    before: Annotated[Path, typer.Argument(help="The folder of a report.")],
    after: Annotated[Path, typer.Argument(help="The folder of a later report on the same images.")],
) -> None:
    """Compare two reports image by image, as before and after hardening."""
    from misread.evaluation import Report

    with exiting_on_errors():
        print(Report.load(before).compare(Report.load(after)))


@app.command()
def demo(out: Annotated[Path | None, typer.Option(help="Where to write the picture and the report.")] = None) -> None:
    """Attack a small digit reader on this machine, offline."""
    from misread import demo

    with exiting_on_errors():
        demo.run(out or free_folder("misread-demo"))
