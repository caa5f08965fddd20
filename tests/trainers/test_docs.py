import re
from functools import partial

import swanlab
from support.docs import PAGES, blocks
from support.stored import stored_runs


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
