"""Fine-tune with the Hugging Face Trainer, logging metrics and each epoch's predictions to SwanLab.

python examples/train_transformers.py --tiny     # no download
python examples/train_transformers.py --model HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse

import texts
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from swanlab_ext.integration.transformers import PredictionCallback


def tiny_tokenizer():
    symbols = ["<pad>", "<eos>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    bytewise = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(symbols)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = {"pad_token": "<pad>", "eos_token": "<eos>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, model_input_names=["input_ids", "attention_mask"], **special
    )


def tiny_model(**settings):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=258, pad_token_id=0, eos_token_id=1, **sizes | settings)
    return transformers.LlamaForCausalLM(config)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tiny", action="store_true", help="a tiny model made from a config")
    parser.add_argument("--mode", default="offline", help="SwanLab's mode: offline, local or online")
    parser.add_argument("--log-dir", default="swanlog")
    options = parser.parse_args()

    transformers.set_seed(0)
    tokenizer = tiny_tokenizer() if options.tiny else transformers.AutoTokenizer.from_pretrained(options.model)
    model = tiny_model() if options.tiny else transformers.AutoModelForCausalLM.from_pretrained(options.model).float()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def encoded(count, seed):
        return [tokenizer(text + tokenizer.eos_token) for text in texts.sums(count, seed)]

    callback = PredictionCallback(
        texts.PROMPTS, texts.REFERENCES, max_new_tokens=12, project="demo", mode=options.mode, log_dir=options.log_dir
    )
    arguments = transformers.TrainingArguments(
        output_dir="outputs/transformers",
        run_name="transformers-live",
        num_train_epochs=2,
        learning_rate=5e-3 if options.tiny else 5e-5,
        logging_steps=2,
        eval_strategy="epoch",
        save_strategy="no",
        report_to="none",
    )
    trainer = transformers.Trainer(
        model=model,
        args=arguments,
        train_dataset=encoded(256 if options.tiny else 32, seed=0),
        eval_dataset=encoded(16, seed=1),
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        processing_class=tokenizer,
        callbacks=[callback],
    )
    trainer.train()


if __name__ == "__main__":
    main()
