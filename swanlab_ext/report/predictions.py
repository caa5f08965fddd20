"""The texts that a callback logged, as a table of prompts by step: one prompt's answers can be read across epochs."""

import re

import numpy as np

from swanlab_ext.language import say
from swanlab_ext.model.run import Run
from swanlab_ext.report.document import Block, Heading, Paragraph, Table

_MOST_STEPS = 6
_MOST_PROMPTS = 20
_MOST_CHARS = 1_000
# What the callbacks log: the parts of each example, or up to version 0.3 one card. Any other text is shown whole.
_PART = re.compile(r"(\d+)\. (Prompt|Output|Reference|Reward)")
_CARD = re.compile(
    r"\[Prompt\] (?P<Prompt>.*?)\n\[Output\] (?P<Output>.*?)(?:\n\[Reference\] (?P<Reference>.*))?", re.S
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
        for place, example in enumerate(_examples(by_step[step])):
            row = (place, example.get("Prompt") or str(place + 1))
            reward = f" [{example['Reward']}]" if "Reward" in example else ""
            answers.setdefault(row, {})[step] = example.get("Output", "") + reward
            if "Reference" in example:
                references[row] = example["Reference"]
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


def _examples(texts: list[tuple[str, str]]) -> list[dict[str, str]]:
    """Return the parts of each example among one step's texts, by their names."""
    examples: dict[int | str, dict[str, str]] = {}
    for place, (caption, text) in enumerate(texts):
        if part := _PART.fullmatch(caption):
            examples.setdefault(part[1], {})[part[2]] = text
        elif card := _CARD.fullmatch(text):
            examples[place] = {name: words for name, words in card.groupdict().items() if words is not None}
        else:
            examples[place] = {"Prompt": caption, "Output": text}
    return list(examples.values())
