"""How several runs relate: the same model on more devices, or the same job again."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from swanlab_ext.analysis.figures.throughput import Throughput, steady_throughput
from swanlab_ext.analysis.settings import model_of
from swanlab_ext.analysis.window import within_steps
from swanlab_ext.model.facts import contradict
from swanlab_ext.model.run import Run

Measured = tuple[Run, Throughput]

GOOD_LINEARITY = 0.8
_FEWEST_STEADY_STEPS = 4

# Many models have 32 layers of 4,096. The other settings tell them apart, and LoRA from full training.
_OF_THE_MODEL = (
    "ffn_hidden_size", "intermediate_size", "num_attention_heads", "num_query_groups", "num_key_value_heads", "swiglu",
    "model_type", "lora_target_modules", "finetuning_type", "stage", "run/architecture", "run/trainable_parameters",
    "model_trainable_parameters", "run/layers", "run/hidden_size", "run/experts", "run/seq_length",
)  # fmt: skip
_LAYOUT = (
    "run/devices", "run/global_batch_size", "run/tensor_parallel", "run/pipeline_parallel", "run/context_parallel",
    "run/expert_parallel",
)  # fmt: skip


@dataclass
class Linearity:
    """A run's throughput per device, against that of its model's smallest run."""

    name: str
    devices: int
    ratio: float
    good: bool
    measure: str
    per_device: float
    base_name: str
    base_devices: int
    base_per_device: float


def _same_model(one: Run, other: Run, *settings: str) -> bool:
    """Tell whether two runs surely train the same model, for the same objective and in the same framework."""
    names = {(model_of(run) or "").lower() for run in (one, other)}
    if one.format != other.format or one.convergence_key != other.convergence_key or len(names - {""}) > 1:
        return False
    if contradict(one.config, other.config, *_OF_THE_MODEL, *settings):
        return False
    return "" not in names or all(run.fact("layers") and run.fact("hidden_size") for run in (one, other))


def is_settled(speed: Throughput) -> bool:
    """Tell whether a throughput rests on enough steps to judge another run by it."""
    return (speed.last_step or 0) - (speed.first_step or 0) + 1 >= _FEWEST_STEADY_STEPS


def per_device(*measured: Measured) -> tuple[str, list[float]] | None:
    """Return the best measure of throughput per device that all runs have, and each run's value."""
    tokens = [speed.tokens_per_s_per_device or 0 for _, speed in measured]
    if all(tokens):
        return "tokens/s/device", tokens
    if all(speed.samples_per_s and run.fact("devices") for run, speed in measured):
        return "samples/s/device", [(speed.samples_per_s or 0) / run.fact("devices") for run, speed in measured]
    return None


def rates_at_same_steps(*runs: Run) -> tuple[str, list[float]] | None:
    """Do as `per_device`, over the steady steps that all runs trained."""
    speeds = [steady_throughput(run) for run in runs]
    first, last = max(speed.first_step or 0 for speed in speeds), min(speed.last_step or -1 for speed in speeds)
    if last - first + 1 < _FEWEST_STEADY_STEPS:
        return None
    if not all(((run.training_steps >= first) & (run.training_steps <= last)).any() for run in runs):
        return None
    parts = [run if run.fact("thinned_to") else within_steps(run, f"{first}:{last}") for run in runs]
    return per_device(*((part, steady_throughput(part)) for part in parts))


def _by_model(measured: list[Measured], *settings: str) -> Iterator[tuple[str, dict[Run, float]]]:
    """Group the runs that have one model and do not differ in `settings`. Yield `per_device` of each group."""
    kinds: dict[str, list[Measured]] = {}  # runs that state the same, so that one can be compared for all
    for run, speed in measured:
        if run.fact("devices") and is_settled(speed) and _same_model(run, run) and per_device((run, speed)):
            stated = [run.format, run.convergence_key, model_of(run), *map(run.config.get, _OF_THE_MODEL + settings)]
            measures = bool(speed.tokens_per_s_per_device), bool(speed.samples_per_s)
            kinds.setdefault(repr([stated, measures]), []).append((run, speed))
    groups: list[list[list[Measured]]] = []
    for kind in kinds.values():
        for group in groups:
            others = [other[0] for other in group]
            if all(_same_model(kind[0][0], run, *settings) for run, _ in others) and per_device(kind[0], *others):
                group.append(kind)
                break
        else:
            groups.append([kind])
    for group in groups:
        entries = sorted(chain(*group), key=lambda entry: entry[0].fact("devices"))
        if rates := per_device(*entries):
            yield rates[0], {run: rate for (run, _), rate in zip(entries, rates[1], strict=True)}


def gaps_to_fastest(measured: list[Measured]) -> dict[Run, tuple[float, Run]]:
    """Return by what share each run is slower than the fastest with its configuration, and that run."""
    gaps: dict[Run, tuple[float, Run]] = {}
    for _, rates in _by_model([entry for entry in measured if entry[0].fact("global_batch_size")], *_LAYOUT):
        fastest = max(rates, key=rates.__getitem__)
        gaps |= {run: (1 - rate / rates[fastest], fastest) for run, rate in rates.items()}
    return gaps


def linearity(measured: list[Measured]) -> list[Linearity]:
    rows = []
    for measure, rates in _by_model(sorted(measured, key=lambda entry: entry[0].fact("devices") or 0)):
        base = min(rates, key=lambda run: (run.fact("devices"), -rates[run]))
        if all(run.fact("devices") == base.fact("devices") for run in rates):
            continue
        for run, rate in rates.items():
            ratio = rate / rates[base]
            figures = run.fact("devices"), ratio, ratio >= GOOD_LINEARITY, measure, rate
            rows.append(Linearity(run.name, *figures, base.name, base.fact("devices"), rates[base]))
    return rows
