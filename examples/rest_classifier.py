"""Wrap a REST classifier as a CustomTarget. Here it is the demo's digit reader, served on this machine."""

import asyncio

import httpx

import misread
from misread.airt import Attack, nes_search
from misread.airt.target import CustomTarget
from misread.demo.server import DIGITS, serving
from misread.optimization import stop
from misread.scorers import image_distance, json_path


async def main(url):
    async with httpx.AsyncClient(trust_env=False) as client:

        @misread.task
        async def classify(image: misread.Image):
            response = await client.post(url, content=image.to_png())
            return response.raise_for_status().json()  # a 429 or a 503 is retried

        three = misread.Image(DIGITS["images"][9])
        result = await Attack(
            name="a three that reads as a nine",
            target=CustomTarget(classify, concurrency=4),
            search_strategy=nes_search(three, learning_rate=0.03),
            objectives={
                "nine": json_path('$[?(@.label == "nine")].score'),
                "l2": image_distance(three).bind(misread.TaskInput("image")),
            },
            directions=["maximize", "minimize"],
            stop_conditions=[stop.score_value("nine", gte=0.9)],
            max_trials=3000,
        ).console()

        result.best_trial.candidate.save("nine.png")
        print("three ->", (await classify(misread.Image("nine.png")))[0]["label"])


with serving() as url:
    asyncio.run(main(url))
