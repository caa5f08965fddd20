"""The stored FLOPs against what torch's `FlopCounterMode` counts for the same samples, one by one and unpadded."""

import numpy as np
import pytest
import swanlab
from support.stored import stored_run

pytestmark = pytest.mark.transformers5

SIZES = {"vocab_size": 258, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4}
SIZES |= {"num_attention_heads": 4, "pad_token_id": 0}
TEXT = SIZES | {"num_key_value_heads": 2}
EXPERTS = TEXT | {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LATENT = SIZES | {"num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16, "first_k_dense_replace": 4}
LATENT |= {"qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 8}
EVEN = [14, 16, 15, 16]
MIXED = [4, 4, 4, 200]


def build(kind, head="CausalLM", **settings):
    import transformers

    config = transformers.AutoConfig.for_model(kind, **settings)
    options = {"experts_implementation": "eager"} if "num_experts" in settings else {}
    # The counter does not know the CPU's fused attention.
    return getattr(transformers, f"AutoModelFor{head}").from_config(config, attn_implementation="eager", **options)


def train_only(model, *parts):
    for name, parameter in model.named_parameters():
        parameter.requires_grad = any(part in name for part in parts)
    return model


def with_adapter(model, kind, **settings):
    import peft

    return peft.get_peft_model(model, getattr(peft, kind)(task_type="CAUSAL_LM", **settings))


MODELS = {
    "plain": lambda: build("llama", **TEXT),
    "tied": lambda: build("llama", **TEXT, tie_word_embeddings=True),
    "tied reward model": lambda: build("llama", "SequenceClassification", **TEXT, tie_word_embeddings=True),
    "last layer only": lambda: train_only(build("llama", **TEXT), "layers.3.", "lm_head"),
    "head only": lambda: train_only(build("llama", **TEXT), "lm_head"),
    "lora": lambda: with_adapter(build("llama", **TEXT), "LoraConfig", r=2),
    "lora with a trained head": lambda: with_adapter(build("llama", **TEXT), "LoraConfig", modules_to_save=["lm_head"]),
    "wide heads": lambda: build("qwen3", **TEXT, head_dim=32),
    "experts": lambda: build("qwen3_moe", **EXPERTS),
    "latent attention": lambda: build("deepseek_v3", **LATENT),
    "gpt2": lambda: build("gpt2", vocab_size=258, n_embd=32, n_layer=4, n_head=4, bos_token_id=1, eos_token_id=1),
    "bert": lambda: build("bert", "SequenceClassification", **SIZES),
}


def train(kit, model, lengths, **more_inputs):
    """Train one step on one padded batch, and return its rows."""
    rows = []
    for length in lengths:
        ids = np.array([5] * length + [0] * (max(lengths) - length))
        labels = np.array(1) if "Classification" in type(model).__name__ else np.where(ids, ids, -100)
        rows.append({"input_ids": ids, "attention_mask": (ids != 0).astype("int64"), "labels": labels, **more_inputs})
    kit.trainer(kit.Callback(), model=model, data=rows, remove_unused_columns=False).train()
    swanlab.finish()
    return rows


@pytest.mark.parametrize("lengths", [EVEN, MIXED], ids=["even", "mixed"])
@pytest.mark.parametrize("name", MODELS)
def test_flops_are_within_a_tenth_of_torchs_count(kit, name, lengths, warned):
    from torch.utils.flop_counter import FlopCounterMode

    model = MODELS[name]()
    rows = train(kit, model, lengths)
    with FlopCounterMode(display=False) as counter:
        for row, length in zip(rows, lengths, strict=True):
            unpadded = {key: value[:length] if value.ndim else value for key, value in row.items()}
            kit.loss(model, [unpadded]).backward()
    values = stored_run().values
    ratio = 1e12 * values["perf/tflops_per_device"][1] * values["perf/step_time_s"][1] / counter.get_total_flops()
    print(f"ours over torch's: {ratio:.3f}")
    assert (ratio, warned()) == (pytest.approx(1, abs=0.1), [])


UNFIT = {
    "may run several times": lambda: build("albert", "MaskedLM", **SIZES, embedding_size=16),
    "encoder-decoder": lambda: build(
        "t5", "Seq2SeqLM", vocab_size=258, d_model=32, d_ff=64, num_layers=2, num_heads=4, decoder_start_token_id=0
    ),
    "images": MODELS["plain"],
}


@pytest.mark.parametrize("reason", UNFIT)
def test_a_model_that_the_formula_does_not_fit_gets_none_and_a_reason(kit, reason, warned):
    images = {"pixel_values": np.zeros(3, "float32")} if reason == "images" else {}
    train(kit, UNFIT[reason](), EVEN, **images)
    values = stored_run().values
    assert ("perf/tflops_per_device" in values, values["train/total_tokens"]) == (False, {1: sum(EVEN)})
    assert [reason in message for message in warned() if "TFLOP/s" in message] == [True]
