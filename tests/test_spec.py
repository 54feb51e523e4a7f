"""The code blocks of the black-box API's source document run with only the package's name changed."""

import ast
import asyncio
import inspect
import math
import re

import pytest

import misread
from misread.airt import Attack, simba_search
from misread.airt.target import CustomTarget
from tests.support.models import Linear, through_png

LAST_LINE = re.compile(r"    asyncio\.run\(main\(\)\)|result = await attack\.run\(\)|\)")
CODE = re.compile(r"(import|from) dreadnode|attack = Attack\(")


@pytest.fixture(scope="module")
def blocks(data):
    found, lines = [], (data.parent / "spec/black-box-api.txt").read_text().splitlines()
    while start := next((i for i, line in enumerate(lines) if CODE.match(line)), None):
        ends = (i + 1 for i in range(start, len(lines)) if LAST_LINE.fullmatch(lines[i]))
        end = next(i for i in ends if re.match(r"[A-Z]", lines[i + 1]))  # prose follows
        found.append("\n".join(lines[start:end]).replace("dreadnode", "misread"))
        lines = lines[end:]
    assert len(found) == 8
    return found


def undefined_names(cat, model, right, wrong):
    @misread.task
    async def classify(image):
        p = 1 / (1 + math.exp(-model.lead(image.to_numpy())))
        predictions = [{"label": right, "confidence": 1 - p}, {"label": wrong, "confidence": p}]
        label = wrong if p > 0.5 else right
        return {"label": label, "predictions": predictions, "adversarial_detection_score": 0.1}

    confidence = misread.scorers.json_path(f'$.predictions[?(@.label == "{wrong}")].confidence')
    return {
        **dict.fromkeys(["target", "classifier_target"], CustomTarget(task=classify)),
        **dict.fromkeys(["original", "original_image", "source_image"], cat),
        **dict.fromkeys(["target_class_scorer", "confidence_scorer"], confidence),
        "distance_scorer": misread.scorers.image_distance(cat).bind(misread.TaskInput("image")),
        "is_adversarial": lambda output: float(output["label"] != right),
        "dn": misread,
        "Attack": Attack,
        "simba_search": simba_search,
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("number", range(1, 9))
def test_block_fools_its_model_through_png(blocks, number, seed, cat, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "path/to").mkdir(parents=True)
    cat.save("path/to/cat.png")
    cat.save("cat.png")
    model = Linear(cat, seed=seed)
    names = undefined_names(cat, model, "original_class" if number == 2 else "cat", "target" if number == 8 else "dog")
    names["__name__"] = "__main__"

    running = eval(compile(blocks[number - 1], f"block {number}", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(running):
        asyncio.run(running)
    result = names["attack"].result or names["attack"].run_sync()

    pixels = through_png(result.best_trial.candidate)
    if number == 1:
        assert cat.to_numpy().mean() < 0.5 < pixels.mean()
        assert result.queries <= 500
        assert result.best_trial.distance < 1.1 * (0.5 - cat.to_numpy().mean()) * math.sqrt(pixels.size)
    else:
        assert model.lead(pixels) > 0
