"""The texts that a callback logged, as a table of prompts by step: one prompt's answers can be read across epochs."""

import re

import numpy as np

from swanlab_ext.language import say
from swanlab_ext.model.run import Run
from swanlab_ext.report.document import Block, Heading, Paragraph, Table

_MOST_STEPS = 6
_MOST_PROMPTS = 20
_MOST_CHARS = 1_000
# What PredictionCallback logs. Any other text is shown whole, under its caption.
_CARD = re.compile(
    r"\[Prompt\] (?P<prompt>.*?)\n\[Output\] (?P<output>.*?)(?:\n\[Reference\] (?P<reference>.*))?", re.S
)


def prediction_blocks(run: Run) -> list[Block]:
    blocks: list[Block] = []
    for key, by_step in run.texts.items():
        blocks += [Heading(say("Predictions: {key}", key=key), 3), *_table(by_step)]
    return blocks


def _table(by_step: dict[int, list[tuple[str, str]]]) -> list[Block]:
    logged = sorted(by_step)
    steps = [logged[place] for place in np.unique(np.linspace(0, len(logged) - 1, _MOST_STEPS).round().astype(int))]
    answers: dict[tuple[int, str], dict[int, str]] = {}  # by a text's place among those of its step, and its prompt
    references: dict[tuple[int, str], str] = {}
    for step in steps:
        for place, (caption, text) in enumerate(by_step[step]):
            card = _CARD.fullmatch(text)
            row = (place, card["prompt"] if card else caption or str(place + 1))
            answers.setdefault(row, {})[step] = card["output"] if card else text
            if card and card["reference"] is not None:
                references[row] = card["reference"]
    columns: list[str] = [say("Prompt"), *(say("Step {step:,}", step=step) for step in steps)]
    if references:
        columns.append(say("Reference"))
    rows = []
    for row in list(answers)[:_MOST_PROMPTS]:
        cells = [row[1], *(answers[row].get(step, "-") for step in steps), references.get(row, "-")]
        rows.append([cell[:_MOST_CHARS] + "..." if len(cell) > _MOST_CHARS else cell for cell in cells[: len(columns)]])
    blocks: list[Block] = [Table(columns, rows, is_of_prose=True)]
    if len(steps) < len(logged) or len(rows) < len(answers):
        shown = say(
            "Shown: {prompts:,} of {all_prompts:,} prompts, at {steps:,} of {all_steps:,} steps.",
            prompts=len(rows),
            all_prompts=len(answers),
            steps=len(steps),
            all_steps=len(logged),
        )
        blocks.append(Paragraph(shown, "note"))
    return blocks
