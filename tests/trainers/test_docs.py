import re
from functools import partial
from pathlib import Path

import pytest
import swanlab
from support.docs import GUIDES, PAGES, blocks, commands, run_line
from support.kits import CHAT_TEMPLATE
from support.stored import stored_run, stored_runs


def test_the_docs_snippets_train_and_log(kit, warned):
    snippets = [s for page in PAGES for s in blocks(page, "python") if "swanlab_ext.integration." in s]
    snippets = [re.sub(r"integration\.\w+", f"integration.{kit.name}", snippet) for snippet in snippets]
    for snippet in snippets:
        parts = kit.trainer(max_steps=2)
        given = {
            "model": parts.model,
            "args": parts.args,
            "dataset": parts.train_dataset,
            "tokenizer": kit.example.tiny_tokenizer(),
        }
        exec(
            snippet.replace("processing_class", kit.tokenizer_setting),
            {"Trainer": partial(kit.Trainer, data_collator=kit.collate), **given},
        )
        swanlab.finish()
    assert len(snippets) >= 2
    assert ([len(run.values["train/loss"]) for run in stored_runs()], warned()) == ([2] * len(snippets), [])


@pytest.mark.transformers
def test_the_guide_to_fine_tuning(kit, warned):
    """A tiny model lies in a folder of the real one's name, so nothing is downloaded."""
    guide, folder = GUIDES / "finetune.md", "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = kit.example.tiny_tokenizer()
    tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    kit.model().save_pretrained(folder)
    exec(*blocks(guide, "python"), {})
    swanlab.finish()
    for step in (0, 3, 6):
        assert stored_run().texts("Prediction", step)[2::3] == ["RESULT=4", "RESULT=5", "RESULT=6", "RESULT=7"]
    assert (len(stored_run().values["train/loss"]), warned()) == (6, [])
    run_line(commands(guide)[-1])
    assert "Add 4 and 3." in Path("report.html").read_text()
