"""`misread evaluate`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from misread import norms
from misread.cli.conduct import INTERRUPTED, exiting_on_errors, free_folder
from misread.errors import SettingsError, needs_extra
from misread.norms import Eps, Norm
from misread.settings import checked
from misread.text import printable

if TYPE_CHECKING:
    from misread.evaluation import Evaluation

DATA, ATTACK, FOOLED, RESULT, MODEL, ENDPOINT = "Data", "Attack", "Fooled means", "Result", "Model", "Endpoint"


def _flag(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


def evaluate(
    model: Annotated[str, typer.Argument(help="A URL, an .onnx file, timm:NAME, hf:NAME or module:function.")],
    images: Annotated[Path, typer.Argument(help="A folder of images. Sub-folders are classes.")],
    labels: Annotated[Path | None, _flag(DATA, "A table with the columns image and label.", "CSV")] = None,
    no_labels: Annotated[bool, _flag(DATA, "Take the model's own clean answers.", None, "--no-labels")] = False,
    classes: Annotated[str | None, _flag(DATA, "The model's classes in order: a file, or a,b,c.", "NAMES")] = None,
    sample: Annotated[int | None, _flag(DATA, "Draw this many images, evenly across classes.", "N")] = None,
    norm: Annotated[str | None, _flag(ATTACK, "linf, l2, l1 or l0. Without --eps: l2.", "NORM")] = None,
    eps: Annotated[str | None, _flag(ATTACK, "A bound, such as 4/255. Without it: as close as can be.", "E")] = None,
    max_queries: Annotated[int, _flag(ATTACK, "For each image (1000).", "N")] = 1000,
    total_queries: Annotated[int | None, _flag(ATTACK, "For the whole run.", "N")] = None,
    search: Annotated[str | None, _flag(
        ATTACK, "patch (the default), simba, hop-skip-jump, nes, zoo or module:function.", "NAME"
    )] = None,
    surrogate: Annotated[list[str] | None, _flag(ATTACK, "A model whose gradients guide it.", "timm:NAME")] = None,
    gradients: Annotated[bool, _flag(ATTACK, "Use a torch model's own gradients.", None, "--gradients")] = False,
    mask: Annotated[Path | None, _flag(ATTACK, "An image that is white where pixels may change.", "PNG")] = None,
    transform: Annotated[list[str] | None, _flag(
        ATTACK, "Hold under these, in order: view, zoom=0.9:1.4, resize=256, crop=224, jpeg=75.", "T"
    )] = None,
    search_size: Annotated[int | None, _flag(ATTACK, "Search with the shorter side at this size.", "N")] = None,
    no_quantize: Annotated[bool, _flag(ATTACK, "Send floats, not 8-bit pixels.", None, "--no-quantize")] = False,
    seed: Annotated[int, _flag(ATTACK, "(0)", "N")] = 0,
    workers: Annotated[int | None, _flag(ATTACK, "Processes of one thread each, for a local model.", "N")] = None,
    scheduler: Annotated[str | None, _flag(ATTACK, "A Dask cluster, for a local model.", "ADDRESS")] = None,
    target: Annotated[str | None, _flag(FOOLED, "This top label. By default, any other.", "LABEL")] = None,
    top_k: Annotated[int | None, _flag(FOOLED, "The label is out of the top K.", "K")] = None,
    groups: Annotated[Path | None, _flag(FOOLED, "Out of the label's group: a group on each line.", "FILE")] = None,
    threshold: Annotated[list[str] | None, _flag(FOOLED, "A tag crosses it: 0.5, or TAG=0.5 for each.", "T")] = None,
    change: Annotated[str | None, _flag(FOOLED, "Only tags that are dropped, or only added.", "WHICH")] = None,
    criterion: Annotated[str | None, _flag(FOOLED, "Your module:function of prediction and label.", "NAME")] = None,
    out: Annotated[Path | None, _flag(RESULT, "The report's folder (a new misread-report).", "DIR")] = None,
    resume: Annotated[bool, _flag(RESULT, "Go on with the run in that folder.", None, "--resume")] = False,
    dry_run: Annotated[bool, _flag(RESULT, "Show a few predictions and the cost.", None, "--dry-run")] = False,
    survival: Annotated[list[str] | None, _flag(RESULT, "Measure successes under these transforms.", "T")] = None,
    survival_views: Annotated[int, _flag(RESULT, "On this many views of each (20).", "N")] = 20,
    fail_under: Annotated[float | None, _flag(RESULT, "Exit with 1 under this attacked accuracy.", "A")] = None,
    per_class: Annotated[bool, _flag(RESULT, "Hold the worst class to that.", None, "--per-class")] = False,
    size: Annotated[str | None, _flag(MODEL, "Its input, if it does not say: 224 or 224x320.", "HxW")] = None,
    mean: Annotated[str | None, _flag(MODEL, "Subtracted from values of 0 to 1.", "R,G,B")] = None,
    std: Annotated[str | None, _flag(MODEL, "Divided into them. 1/255 gives 0 to 255.", "R,G,B")] = None,
    layout: Annotated[str | None, _flag(MODEL, "nchw, nhwc or flat.", "NAME")] = None,
    outputs: Annotated[str | None, _flag(MODEL, "A single output's kind: logits or probabilities.", "KIND")] = None,
    batch_size: Annotated[int | None, _flag(MODEL, "The most images in one call.", "N")] = None,
    device: Annotated[str | None, _flag(MODEL, "Where a torch model runs, such as cuda.", "NAME")] = None,
    protocol: Annotated[str | None, _flag(
        ENDPOINT, "huggingface (the default), kserve-v2, tf-serving, torchserve, mlflow, multipart or json.", "NAME"
    )] = None,
    template: Annotated[str | None, _flag(ENDPOINT, "For json: the request with {image}, or a file.", "JSON")] = None,
    reply_path: Annotated[str | None, _flag(ENDPOINT, "A JSONPath to the label or scores.", "PATH")] = None,
    option: Annotated[list[str] | None, _flag(ENDPOINT, "Any other option of the protocol.", "NAME=VALUE")] = None,
    header: Annotated[list[str] | None, _flag(ENDPOINT, "A header that is no secret.", "NAME:VALUE")] = None,
    header_env: Annotated[list[str] | None, _flag(ENDPOINT, "A header from the environment.", "NAME=VAR")] = None,
    token_env: Annotated[str | None, _flag(ENDPOINT, "The variable that holds a bearer token.", "VAR")] = None,
    token_command: Annotated[str | None, _flag(ENDPOINT, "Prints a token; run again on a 401.", "COMMAND")] = None,
    login_env: Annotated[str | None, _flag(ENDPOINT, "The variable that holds user:password.", "VAR")] = None,
    ca_file: Annotated[str | None, _flag(ENDPOINT, "Certificates to trust.", "PEM")] = None,
    insecure: Annotated[bool, _flag(ENDPOINT, "Trust any certificate.", None, "--insecure")] = False,
    concurrency: Annotated[int | None, _flag(ENDPOINT, "Requests in flight (8).", "N")] = None,
    rate_limit: Annotated[float | None, _flag(ENDPOINT, "Requests a second.", "R")] = None,
    timeout: Annotated[float | None, _flag(ENDPOINT, "Seconds for a whole request (60).", "S")] = None,
    retries: Annotated[int | None, _flag(ENDPOINT, "For each request (6).", "N")] = None,
    max_wait: Annotated[float | None, _flag(ENDPOINT, "For a cold start or Retry-After (600).", "S")] = None,
    max_reply_bytes: Annotated[int | None, _flag(ENDPOINT, "(32 MB)", "N")] = None,
) -> None:  # fmt: skip
    """Attack every image in a folder, and write a report.

    Exits with 0, with 1 if the model is under --fail-under, or with 2 if it could not be measured.
    """
    from misread.airt.target import load_target
    from misread.cli import options
    from misread.evaluation import Evaluation

    with exiting_on_errors(), ExitStack() as stack:
        bound: dict[str, Any] = dict(norm=norm, eps=eps, quantize=not no_quantize)
        _check_flags(fail_under, per_class, bool(labels and no_labels), **bound)
        fooled_means = options.criterion(target, top_k, groups, threshold or [], change, criterion)
        settings = {
            **{name: options.numbers(f"--{name}", text) for name, text in dict(size=size, mean=mean, std=std).items()},
            **dict(layout=layout, outputs=outputs, batch_size=batch_size, device=device, protocol=protocol),
            **dict(concurrency=concurrency, rate_limit=rate_limit, timeout=timeout, retries=retries, max_wait=max_wait),
            **dict(max_reply_bytes=max_reply_bytes, reply_path=reply_path, verify=False if insecure else ca_file),
            **options.keys(header or [], header_env or [], token_env, token_command, login_env),
            **options.protocol_options(option or [], template),
        }
        out = out or free_folder("misread-report", latest=resume)
        evaluation = Evaluation(
            load_target(model, **{name: value for name, value in settings.items() if value is not None}),
            images,
            False if no_labels else labels,
            max_queries=max_queries,
            total_queries=total_queries,
            criterion=fooled_means,
            classes=options.class_names(classes),
            sample=sample,
            transforms=options.transforms(transform),
            search_size=search_size,
            survival=options.transforms(survival),
            survival_views=survival_views,
            search=options.search(search),
            gradients=gradients,
            surrogates=surrogate or (),
            mask=mask,
            seed=seed,
            workers=workers,
            executor=stack.enter_context(_cluster(scheduler)) if scheduler else None,
            out=out,
            **bound,
        )
        code = _carry_out(evaluation, out, dry_run, resume, fail_under, per_class)
    raise typer.Exit(code)


@checked
def _check_flags(
    fail_under: float | None, per_class: bool, both_labels: bool, norm: Norm | None, eps: Eps | None, quantize: bool
) -> None:
    """Before a model is loaded, which can take a while."""
    norms.bound(norm, eps, quantize)
    if fail_under is not None and eps is None:
        raise SettingsError("--fail-under needs --eps and --norm: with no bound, any model can be fooled.")
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise SettingsError(f"--fail-under is a share from 0 to 1. For {fail_under:g}%, write {fail_under / 100:g}.")
    if per_class and fail_under is None:
        raise SettingsError("--per-class needs --fail-under.")
    if both_labels:
        raise SettingsError("Give either --labels or --no-labels.")


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    with needs_extra("dask"):
        from distributed import Client
    with Client(address, set_as_default=False) as client:
        yield client.get_executor(pure=False)


def _carry_out(
    evaluation: "Evaluation", out: Path, dry_run: bool, resume: bool, fail_under: float | None, per_class: bool
) -> int:
    from misread.evaluation.gate import Outcome, gate

    for note in evaluation.notes:
        print(printable(note), flush=True)
    if dry_run:
        print(evaluation.preview())
        return Outcome.PASSED
    report = evaluation.run_sync(resume=resume, console=True)
    print(f"Report: {printable(out / 'report.html')}")
    if not report.setup.finished:
        return INTERRUPTED
    if fail_under is None:
        return Outcome.PASSED if report.tally.measured else Outcome.COULD_NOT_MEASURE
    outcome, why = gate(report, fail_under, per_class)
    print(why)
    return outcome
