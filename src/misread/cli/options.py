"""From the text of flags to the arguments of the library."""

import functools
import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from misread.airt import search as searches
from misread.airt.target.loading import import_object
from misread.errors import SettingsError
from misread.evaluation import criteria
from misread.evaluation.labels_file import read_lines, read_text
from misread.text import excerpt, number
from misread.transforms import JPEG, Crop, RandomView, Resize, Transform, zoom


def numbers(flag: str, text: str | None) -> Any:
    """Read one number, or several: 224, 224x320, 1/255 or 0.485,0.456,0.406."""
    if text is None:
        return None
    try:
        values = [number(part) for part in re.split(r"[\s,;xX]+", text.strip("[]() "))]
    except ValueError:
        raise SettingsError(f"{flag} {excerpt(text)}: give a number, or several with commas between.") from None
    return values[0] if len(values) == 1 else values


def class_names(text: str | None) -> list[str] | None:
    """Read a file with a name on each line, or names with commas between."""
    if text is None:
        return None
    if "," in text and not os.path.isfile(text):  # noqa: PTH113  (Path raises on a long name)
        return [name.strip() for name in text.split(",")]
    return read_lines(Path(text))


def criterion(
    target: str | None,
    top_k: int | None,
    groups: Path | None,
    thresholds: Sequence[str],
    change: str | None,
    function: str | None,
) -> Any:
    flags = {
        "--target": target,
        "--top-k": top_k,
        "--groups": groups,
        "--threshold": thresholds or None,
        "--criterion": function,
    }
    if len(given := [flag for flag, value in flags.items() if value is not None]) > 1:
        raise SettingsError(f"{' and '.join(given)} each say what fooled means. Give one.")
    if change and not thresholds:
        raise SettingsError("--change needs --threshold.")
    if thresholds:
        return criteria.tags_changed(_thresholds(thresholds), change=change or "either")  # type: ignore[arg-type]
    if groups:
        return criteria.out_of_group(
            [[part.strip() for part in re.split(r"[,;\t]", line) if part.strip()] for line in read_lines(groups)]
        )
    if function:
        return import_object(function)
    if top_k is not None:
        return criteria.out_of_top(top_k)
    return None if target is None else criteria.targeted(target)


def _thresholds(given: Sequence[str]) -> Any:
    each = {tag.strip(): value for tag, _, value in (text.rpartition("=") for text in given)}
    if "" in each and len(given) > 1:
        raise SettingsError("Give --threshold once as a number, or for each tag as TAG=NUMBER.")
    return each.get("", each)


def search(name: str | None) -> Any:
    if name is None or ":" in name:
        return name and import_object(name)
    if (maker := f"{name.strip().lower().replace('-', '_')}_search") not in searches.__all__:
        raise SettingsError(f"--search {excerpt(name)}: give patch, simba, hop-skip-jump, nes, zoo or module:function.")
    return None if maker == "patch_search" else getattr(searches, maker)()


def transforms(given: Sequence[str] | None) -> list[Transform] | None:
    makers: dict[str, Callable[..., Transform]] = {
        "view": RandomView,
        "zoom": lambda size=(0.9, 1.4): zoom(*np.broadcast_to(size, 2)),
        "resize": Resize,
        "crop": Crop,
        "jpeg": JPEG,
    }
    made = []
    for name, _, value in (text.strip().lower().partition("=") for text in given or ()):
        try:
            made.append(makers[name](*[numbers(name, value.replace(":", ","))] if value else ()))
        except (KeyError, TypeError):
            raise SettingsError(
                f"{excerpt(name)}: write view, zoom=0.9:1.4, resize=256, crop=224 or jpeg=75."
            ) from None
    return made or None


def keys(
    headers: Sequence[str],
    from_environment: Sequence[str],
    token_env: str | None,
    token_command: str | None,
    login_env: str | None,
) -> dict[str, Any]:
    pairs = [_pair("--header", text, "NAME: VALUE") for text in headers]
    pairs += [
        (name, _secret(variable))
        for name, variable in (_pair("--header-env", text, "NAME=VARIABLE") for text in from_environment)
    ]
    if token_env and token_command:
        raise SettingsError("Give either --token-env or --token-command.")
    return {
        "headers": dict(pairs) or None,
        "token": functools.partial(_output_of, token_command) if token_command else token_env and _secret(token_env),
        "auth": login_env and _secret(login_env).partition(":")[::2],
    }


def protocol_options(given: Sequence[str], template: str | None) -> dict[str, Any]:
    options = {
        name.replace("-", "_"): _literal(value)
        for name, value in (_pair("--option", text, "NAME=VALUE") for text in given)
    }
    if template:
        options["template"] = template if template.lstrip().startswith(("{", "[")) else read_text(Path(template))
    return options


def _pair(flag: str, text: str, form: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"\s*([\w-]+)\s*[:=]\s*(.*)", text, re.DOTALL)):
        raise SettingsError(f"Write {flag} as '{form}'.")  # without the text, which may be a key
    return match[1], match[2]


def _secret(variable: str) -> str:
    if not os.environ.get(variable):
        named = f" {variable}" if re.fullmatch(r"[A-Z][A-Z_]*\d?", variable) else ""  # it may be the key itself
        raise SettingsError(f"The environment variable{named} is not set. Give a variable's name, not its value.")
    return os.environ[variable]


def _output_of(command: str) -> str:
    try:
        return subprocess.run(shlex.split(command), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise SettingsError(
            f"--token-command failed: {getattr(error, 'strerror', 'it exited with an error')}."
        ) from None


def _literal(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        return value
