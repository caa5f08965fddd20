"""How several runs relate: the same model on more devices, or the same job again."""

from dataclasses import dataclass

from swanlab_ext.analysis.figures.throughput import Throughput, steady_throughput
from swanlab_ext.analysis.settings import model_of
from swanlab_ext.analysis.window import within_steps
from swanlab_ext.model.facts import contradict
from swanlab_ext.model.run import Run

Measured = tuple[Run, Throughput]

GOOD_LINEARITY = 0.8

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


def _model_name(run: Run) -> str | None:
    name = model_of(run)
    return name.lower() if name else None


def _same_model(one: Run, other: Run) -> bool:
    """Tell whether two runs surely train the same model, for the same objective and in the same framework."""
    names = {_model_name(one), _model_name(other)}
    if one.format != other.format or one.convergence_key != other.convergence_key or len(names - {None}) > 1:
        return False
    if contradict(one.config, other.config, *_OF_THE_MODEL):
        return False
    return None not in names or all(run.fact("layers") and run.fact("hidden_size") for run in (one, other))


def _same_configuration(one: Run, other: Run) -> bool:
    stated = all(run.config.get(key) for run in (one, other) for key in _LAYOUT[:2])
    return stated and _same_model(one, other) and not contradict(one.config, other.config, *_LAYOUT)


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
    if not all(((run.training_steps >= first) & (run.training_steps <= last)).any() for run in runs):
        return None
    parts = [run if run.fact("thinned_to") else within_steps(run, f"{first}:{last}") for run in runs]
    return per_device(*((part, steady_throughput(part)) for part in parts))


def _likeness_key(entry: Measured, *keys: str) -> tuple[object, ...]:
    """Return a key that runs share if they compare alike with any other run. One can then stand for all."""
    run, speed = entry
    measures = bool(speed.tokens_per_s_per_device), bool(speed.samples_per_s and run.fact("devices"))
    settings = repr([run.config.get(key) for key in (*_OF_THE_MODEL, *keys)])
    return run.format, run.convergence_key, _model_name(run), settings, *measures


def fastest_alike(measured: list[Measured]) -> dict[Run, list[Measured]]:
    """Return for each run the fastest of each kind of run that has the same configuration."""
    by_speed = sorted(measured, key=lambda entry: entry[1].tokens_per_s_per_device or entry[1].samples_per_s or 0)
    fastest = {_likeness_key(entry, *_LAYOUT): entry for entry in by_speed}
    alike = {
        kind: [other for other in fastest.values() if _same_configuration(run, other[0])]
        for kind, (run, _) in fastest.items()
    }
    return {entry[0]: alike[_likeness_key(entry, *_LAYOUT)] for entry in measured}


def _by_model(measured: list[Measured]) -> list[list[Measured]]:
    """Return each model's runs, from the fewest devices to the most."""
    groups: list[dict[object, Measured]] = []  # each has one run for each key of likeness
    keyed = [(_likeness_key(entry), entry) for entry in measured if entry[0].fact("devices") and per_device(entry)]
    keyed.sort(key=lambda pair: pair[1][0].fact("devices"))
    for key, entry in dict(keyed).items():
        for group in groups:
            if all(_same_model(entry[0], other) for other, _ in group.values()) and per_device(entry, *group.values()):
                group[key] = entry
                break
        else:
            groups += [{key: entry}] if _same_model(entry[0], entry[0]) else []
    return [[entry for key, entry in keyed if key in group] for group in groups]


def linearity(measured: list[Measured]) -> list[Linearity]:
    rows = []
    for group in _by_model(measured):
        runs, measure = [run for run, _ in group], per_device(*group)
        fewest = runs[0].fact("devices")
        if measure is None or runs[-1].fact("devices") == fewest:
            continue
        rates = dict(zip(runs, measure[1], strict=True))
        base = max((run for run in runs if run.fact("devices") == fewest), key=rates.__getitem__)
        for run in runs:
            ratio = rates[run] / rates[base]
            figures = run.fact("devices"), ratio, ratio >= GOOD_LINEARITY, measure[0], rates[run]
            rows.append(Linearity(run.name, *figures, base.name, fewest, rates[base]))
    return rows
