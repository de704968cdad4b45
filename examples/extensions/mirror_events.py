"""Copies every stored event to a file of your own, one JSON line each."""

import json
from pathlib import Path

OUTPUT_DIRECTORY = Path("~/pliant-events").expanduser()


def on_event(event, session):
    OUTPUT_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
    with (OUTPUT_DIRECTORY / f"{session.id}.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(event) + "\n")


def register(ctx):
    ctx.hooks.add(on_event)
