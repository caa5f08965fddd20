"""Fine-tune with PaddleNLP's SFTTrainer, logging metrics and each epoch's predictions to SwanLab.

python examples/train_paddlenlp_sft.py --tiny    # no download
python examples/train_paddlenlp_sft.py           # Qwen/Qwen2.5-0.5B
"""

import argparse
import atexit
import json
import shutil
import tempfile
from pathlib import Path

import paddle
import texts
from datasets import Dataset
from paddlenlp.transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer
from paddlenlp.transformers.qwen2.tokenizer import bytes_to_unicode
from paddlenlp.trl import SFTConfig, SFTTrainer

from swanlab_ext.integration.paddlenlp import PredictionCallback


def tiny_tokenizer():
    symbols = ["<pad>", "<|endoftext|>", *bytes_to_unicode().values()]
    folder = Path(tempfile.mkdtemp())  # the tokenizer reads these files again when it is saved
    atexit.register(shutil.rmtree, folder)
    (folder / "vocab.json").write_text(json.dumps({symbol: number for number, symbol in enumerate(symbols)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return Qwen2Tokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"), pad_token="<pad>")


def tiny_model(**settings):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = Qwen2Config(vocab_size=258, num_key_value_heads=4, pad_token_id=0, eos_token_id=1, **sizes | settings)
    return Qwen2ForCausalLM(config)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="Qwen/Qwen2.5-0.5B")
    parser.add_argument("--tiny", action="store_true", help="a tiny model made from a config")
    parser.add_argument("--mode", default="offline", help="SwanLab's mode: offline, local or online")
    parser.add_argument("--log-dir", default="swanlog")
    options = parser.parse_args()

    paddle.seed(0)
    callback = PredictionCallback(
        texts.PROMPTS, texts.REFERENCES, max_new_tokens=4, project="demo", mode=options.mode, log_dir=options.log_dir
    )
    arguments = SFTConfig(
        output_dir="outputs/paddlenlp",
        run_name="paddlenlp-live",
        device=paddle.device.get_device().partition(":")[0],
        num_train_epochs=3,
        per_device_train_batch_size=8,
        learning_rate=5e-3 if options.tiny else 2e-5,
        max_seq_length=64,
        logging_steps=2,
        evaluation_strategy="epoch",
        save_strategy="no",
        report_to="none",
    )
    trainer = SFTTrainer(
        model=tiny_model() if options.tiny else options.model,
        tokenizer=tiny_tokenizer() if options.tiny else None,
        args=arguments,
        train_dataset=Dataset.from_dict({"text": texts.sums(512)}),
        eval_dataset=Dataset.from_dict({"text": texts.sums(16, seed=1)}),
        callbacks=[callback],
    )
    trainer.train()


if __name__ == "__main__":
    main()
