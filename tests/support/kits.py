"""One way to drive all real Trainers."""

import importlib
import random

import numpy as np

LENGTH = 16
CHAT_TEMPLATE = "{% for message in messages %}<{{ message['role'] }}>{{ message['content'] }}{% endfor %}<bot>"


def samples(count=32, seed=0):
    """Padded on the right. Every other one is longer, so that ranks and steps see different numbers of tokens."""
    numbers = random.Random(seed)
    rows = []
    for place in range(count):
        real = numbers.randint(3, 8) + 8 * (place % 2)
        ids = np.array([numbers.randint(2, 257) for _ in range(real)] + [0] * (LENGTH - real))
        rows.append(
            {"input_ids": ids, "attention_mask": (ids != 0).astype("int64"), "labels": np.where(ids, ids, -100)}
        )
    return rows


def instructions(kit, form="{}=", masks_prompt=True, ends=True):
    """32 sums with their answers, a token a character. Paddle's labels stand one place earlier."""
    tokenizer, rows = kit.example.tiny_tokenizer(), []
    for number in range(32):
        prompt = tokenizer(form.format(f"{number}+{number}"))["input_ids"]
        answer = tokenizer(f"{2 * number}.")["input_ids"] + [tokenizer.eos_token_id] * ends
        ids = np.array(prompt + answer + [0] * (2 * LENGTH - len(prompt + answer)))
        labels = np.where((ids != 0) & (np.arange(len(ids)) >= len(prompt) * masks_prompt), ids, -100)
        labels = labels if kit.name == "transformers" else np.append(labels[1:], -100)
        rows.append({"input_ids": ids, "attention_mask": (ids != 0).astype("int64"), "labels": labels})
    return rows


def real_tokens(rows):
    return sum(int((row["input_ids"] != 0).sum()) for row in rows)


class Kit:
    def __init__(self, name):
        self.name = name
        adapter = importlib.import_module(f"swanlab_ext.integration.{name}")
        self.Callback, self.PredictionCallback, self.Hook = (
            adapter.SwanLabCallback,
            adapter.PredictionCallback,
            adapter.TrainerCallback,
        )

    def trainer(
        self, *callbacks, model=None, data=None, trainer_options=None, arguments_class=None, eval_steps=None, **settings
    ):
        defaults = {"output_dir": "out", "per_device_train_batch_size": 4, "logging_steps": 1, "learning_rate": 1e-2}
        defaults |= {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "num_train_epochs": 1}
        if eval_steps:
            defaults |= {self.eval_setting: "steps", "eval_steps": eval_steps}
        if "save_steps" in settings:
            defaults["save_strategy"] = "steps"
        arguments = (arguments_class or self.Arguments)(**self.on_cpu | defaults | settings)
        options = {
            "eval_dataset": self.dataset(samples(8, seed=1)),
            self.tokenizer_setting: self.example.tiny_tokenizer(),
        }
        options |= {"data_collator": self.collate, "train_dataset": self.dataset(data or samples())} | (
            trainer_options or {}
        )
        model = None if "model_init" in options else model or self.model()
        return self.Trainer(model=model, args=arguments, callbacks=list(callbacks), **options)

    def hook(self, **hooks):
        """Another callback, from functions of the state and the hook's other arguments."""

        def method(hook):
            def call(_, args, state, control, **kwargs):
                hook(state, **kwargs)

            return call

        return type("Hook", (self.Hook,), {name: method(hook) for name, hook in hooks.items()})()

    def collate(self, rows):
        return {key: self.tensor(np.stack([row[key] for row in rows])) for key in rows[0]}


class Transformers(Kit):
    eval_setting, tokenizer_setting, on_cpu = "eval_strategy", "processing_class", {"use_cpu": True}

    def __init__(self):
        import torch
        import train_transformers
        import transformers

        super().__init__("transformers")
        self.torch, self.example, self.tensor, self.dataset = torch, train_transformers, torch.tensor, list
        self.Trainer, self.Arguments = transformers.Trainer, transformers.TrainingArguments

    def model(self, **settings):
        self.torch.manual_seed(0)
        return self.example.tiny_model(**settings)

    def with_lora(self, model):
        import peft

        return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj"], task_type="CAUSAL_LM"))

    def regression(self):
        torch = self.torch

        class Regression(torch.nn.Linear):
            def forward(self, x, labels):
                return {"loss": (super().forward(x) - labels).square().mean()}

        return Regression(2, 1)

    def loss(self, model, rows):
        return model(**self.collate(rows)).loss

    def random(self):
        return float(self.torch.rand(1))

    def poison(self, model):
        next(model.parameters()).data.fill_(float("nan"))


class PaddleNLP(Kit):
    eval_setting, tokenizer_setting, on_cpu = "evaluation_strategy", "tokenizer", {"device": "cpu"}

    def __init__(self):
        import paddle
        import train_paddlenlp_sft
        from paddlenlp.trainer import Trainer, TrainingArguments

        super().__init__("paddlenlp")
        self.paddle, self.example, self.tensor = paddle, train_paddlenlp_sft, paddle.to_tensor
        self.Trainer, self.Arguments = Trainer, TrainingArguments

    def dataset(self, rows):
        from paddlenlp.datasets import MapDataset

        return MapDataset(rows)

    def model(self, **settings):
        self.paddle.utils.unique_name.switch()  # a resume matches the optimizer's state by these names
        self.paddle.seed(0)
        return self.example.tiny_model(**settings)

    def with_lora(self, model):
        from paddlenlp.peft import LoRAConfig, LoRAModel

        wrapped = LoRAModel(model, LoRAConfig(r=2, target_modules=[".*q_proj.*"], dtype="float32"))
        wrapped.mark_only_lora_as_trainable()
        return wrapped

    def regression(self):
        paddle = self.paddle

        class Regression(paddle.nn.Linear):
            def forward(self, x, labels):
                return ((super().forward(x) - labels).square().mean(),)

        return Regression(2, 1)

    def loss(self, model, rows):
        return model(**self.collate(rows))[0]

    def random(self):
        return float(self.paddle.rand([1]))

    def poison(self, model):
        weight = model.parameters()[0]
        weight.set_value(np.full(weight.shape, np.nan, "float32"))


class PaddleFormers(PaddleNLP):
    on_cpu = {"device": "cpu", "amp_master_grad": False, "split_param": False}
    on_cpu |= dict.fromkeys(["save_checkpoint_format", "load_checkpoint_format"], "unified_checkpoint")

    def __init__(self):
        import paddle
        import train_paddleformers
        from paddleformers.trainer import Trainer, TrainingArguments

        Kit.__init__(self, "paddleformers")
        train_paddleformers.allow_the_cpu()
        self.paddle, self.example, self.tensor = paddle, train_paddleformers, paddle.to_tensor
        self.Trainer, self.Arguments, self.dataset = Trainer, TrainingArguments, train_paddleformers.Rows

    def with_lora(self, model):
        from paddleformers.peft import LoRAConfig, LoRAModel

        wrapped = LoRAModel(model, LoRAConfig(r=2, target_modules=[".*o_proj.*"], dtype="float32"))
        wrapped.mark_only_lora_as_trainable()
        return wrapped


KITS = {"transformers": Transformers, "paddlenlp": PaddleNLP, "paddleformers": PaddleFormers}
