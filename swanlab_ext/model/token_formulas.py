"""The ways in which tokens/s per device is worked out. A run's config names its way in `run/tokens_formula`."""

from swanlab_ext.language import say
from swanlab_ext.model import metrics

FIXED_LENGTH = say("global batch size x sequence length / (devices x step time)")
SAMPLE_RATE = say("samples/s/p x sequence length")
NON_PADDING = say("non-padding tokens / (devices x step time)")
TOKENS_SEEN = say("difference of num_input_tokens_seen / (difference of elapsed_time x devices)")
TOTAL_TOKENS = say("difference of total_tokens / (difference of elapsed_time x devices)")
GLOBAL_TOKENS = say("train/global_tokens / (devices x step time)")
VERL_TOKENS = say("perf/total_num_tokens / (devices x step time)")
JOB_RATE = say("tokens per sample, which in this trainer is the job's tokens/s, / devices")
PER_SAMPLE = say("tokens per sample x global batch size / (devices x step time)")
CONSUMED = say("consumed tokens per step / (devices x step time)")
CONSUMED_SHARED = say("consumed tokens per step / (context parallel size x devices x step time)")
# The keys under which frameworks log tokens/s per device themselves.
PADDLE_KEY = "train/interval_tokens_per_second_per_device"
VERL_KEYS = ("perf/throughput", "Tokens/Sec/GPU")
MINDSPEED_RL_KEYS = ("perf/e2e_tps", "tokens/p/s")


def as_logged(key: str) -> str:
    """Return the formula of a run that logs tokens/s per device itself."""
    return say("{key}, as logged", key=key)


# Each formula, with the facts that a report shows beside it.
INPUTS: dict[str, tuple[str, ...]] = {
    FIXED_LENGTH: ("devices", "seq_length", "global_batch_size"),
    SAMPLE_RATE: ("seq_length",),
    PER_SAMPLE: ("devices", "global_batch_size"),
    **dict.fromkeys(
        (NON_PADDING, TOKENS_SEEN, TOTAL_TOKENS, GLOBAL_TOKENS, VERL_TOKENS, JOB_RATE, CONSUMED, CONSUMED_SHARED),
        ("devices",),
    ),
    **dict.fromkeys((as_logged(PADDLE_KEY), metrics.TOKENS_PER_S), ("devices",)),
    **dict.fromkeys(map(as_logged, VERL_KEYS + MINDSPEED_RL_KEYS), ()),
}
