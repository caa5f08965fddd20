"""Train a tiny model with PaddleFormers' Trainer on the CPU, logging metrics and predictions to SwanLab.

python examples/train_paddleformers.py
"""

import argparse

import paddle
import texts
from paddleformers.trainer import Trainer, TrainingArguments
from paddleformers.transformers import LlamaConfig, LlamaForCausalLM
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from swanlab_ext.integration.paddleformers import PredictionCallback

LENGTH = 32


class Rows(paddle.io.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __getitem__(self, place):
        return self.rows[place]

    def __len__(self):
        return len(self.rows)


def allow_the_cpu():
    """PaddleFormers waits for the device in several places, and Paddle refuses that on a CPU."""
    if paddle.device.get_device() == "cpu":
        paddle.device.synchronize = lambda *_: None


def tiny_tokenizer():
    symbols = ["<pad>", "<eos>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    bytewise = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(symbols)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=bytewise, pad_token="<pad>", eos_token="<eos>")


def tiny_model(**settings):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"tie_word_embeddings": False}
    config = LlamaConfig(vocab_size=258, pad_token_id=0, eos_token_id=1, fuse_rms_norm=False, **sizes | settings)
    return LlamaForCausalLM(config)


def collate(rows):
    ids = paddle.to_tensor([row["input_ids"] + [0] * (LENGTH - len(row["input_ids"])) for row in rows])
    return {"input_ids": ids[:, :-1], "labels": paddle.where(ids[:, 1:] == 0, -100, ids[:, 1:])}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mode", default="offline", help="SwanLab's mode: offline, local or online")
    options = parser.parse_args()

    allow_the_cpu()
    paddle.seed(0)
    tokenizer = tiny_tokenizer()
    args = TrainingArguments(
        output_dir="paddleformers-demo",
        device="cpu",
        amp_master_grad=False,
        per_device_train_batch_size=8,
        num_train_epochs=2,
        learning_rate=1e-2,
        logging_steps=2,
        save_strategy="no",
        report_to="none",
    )
    rows = Rows([{"input_ids": tokenizer(text)["input_ids"] + [1]} for text in texts.sums(256)])
    callback = PredictionCallback(texts.PROMPTS, texts.REFERENCES, max_new_tokens=4, project="demo", mode=options.mode)
    Trainer(
        tiny_model(), args=args, train_dataset=rows, data_collator=collate, tokenizer=tokenizer, callbacks=[callback]
    ).train()


if __name__ == "__main__":
    main()
