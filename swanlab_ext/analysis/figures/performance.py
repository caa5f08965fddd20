"""The form's current performance: speed, memory and MFU. Every figure carries its formula, its inputs and its steps."""

from dataclasses import dataclass, field

import numpy as np

from swanlab_ext.analysis.figures.basics import COUNTS
from swanlab_ext.analysis.figures.throughput import Throughput
from swanlab_ext.analysis.figures.time_budget import TimeBudget
from swanlab_ext.analysis.findings.finding import step_range
from swanlab_ext.formats import has_fixed_length
from swanlab_ext.formats.common.logged_mfu import LoggedMfu, logged_mfu
from swanlab_ext.language import SEMICOLON, joined, say
from swanlab_ext.model import metrics, token_formulas
from swanlab_ext.model.devices import peak_tflops
from swanlab_ext.model.facts import FLAGS
from swanlab_ext.model.notices import some
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series

_SAMPLES = say("Samples")
_OVERALL = say("Overall throughput")
_PEAK_MEMORY = say("Peak memory")
_COMPUTE = say("Compute")
MFU = "MFU"
_RL_RATES = ("e2e_tps", "update_tps", "vllm_tps")  # by which MindSpeed-RL is measured
BRIEF_FIGURES = (_SAMPLES, _OVERALL, _PEAK_MEMORY, _COMPUTE, *_RL_RATES)  # those that the conclusion's sentences lack
_SAME_PEAK = 0.1  # a device's rated peak and that of its cores differ by less


@dataclass
class Figure:
    """One number of the form."""

    name: str
    value: float | None
    unit: str
    formula: str  # where there is no value: what would supply one
    inputs: str = ""
    steps: str = ""
    flags: list[str] = field(default_factory=list)  # that would supply the value


@dataclass
class Peak:
    """One device's TFLOP/s, and where that number comes from."""

    tflops: float
    source: str


def performance_figures(run: Run, speed: Throughput, budget: TimeBudget, peak: Peak | None) -> list[Figure]:
    window = _window(speed, is_past_warm_up=bool(run.fact("step_before")))
    total = say("{steps:,} logged steps, {seconds:,.1f} s", steps=speed.logged_steps, seconds=speed.seconds)

    def steady(name: str, value: float | None, unit: str, formula: str, *needed_facts: str) -> Figure:
        if value is not None:
            return Figure(name, value, unit, formula, total, window)
        if not window:
            return Figure(name, None, unit, "the log has no step times")
        flags = [FLAGS[fact] for fact in needed_facts if not run.fact(fact)]
        remedy = f"give {', '.join(flags)}" if flags else "the log does not hold it"
        return Figure(name, None, unit, remedy, flags=flags)

    # A run folder holds the formula as plain text. The equal message is the one that can be translated.
    stated = run.fact("tokens_formula") or metrics.TOKENS_PER_S
    per_step = next((formula for formula in token_formulas.INPUTS if formula == stated), stated)
    throughput = steady(
        say("Throughput (upper bound)") if speed.upper_bound else say("Throughput"),
        speed.tokens_per_s_per_device,
        "tokens/s/device",
        say("total tokens / total time / devices, from each step's {formula}", formula=per_step),
        *(FLAGS if has_fixed_length(run.format) else ()),
    )
    if throughput.value is not None:
        used = [name for name in token_formulas.INPUTS.get(str(per_step), ()) if run.fact(name)]
        sizes = [say("{name}: {value}", name=COUNTS[name], value=run.fact(name)) for name in used]
        throughput.inputs = joined(SEMICOLON, [*sizes, total])
    mean_tflops = say("time-weighted mean of {key}", key=metrics.TFLOPS)
    rl_rates = [
        steady(name, float(points.values.mean()), "tokens/s/device", say("mean of {key}", key=f"perf/{name}"))
        for name in _RL_RATES
        if (points := run.get(f"perf/{name}").since(speed.first_step or 0))
    ]
    if speed.tflops_per_device and peak:
        formula = say("TFLOP/s per device / the device's peak")
        mfu = steady(MFU, 100 * speed.tflops_per_device / peak.tflops, "%", formula)
        mfu.inputs = say("peak {peak:g} TFLOP/s, {source}", peak=peak.tflops, source=peak.source)
    elif logged := logged_mfu(run.series, str(run.fact("device_type") or "")):
        formula = say("median of {key}, as logged", key=logged.key)
        mfu = steady(MFU, _median_percent(logged, speed.first_step or 0), "%", formula)
    elif speed.tflops_per_device:
        mfu = Figure(MFU, None, "%", "give --peak-tflops", flags=["--peak-tflops"])
    else:
        mfu = Figure(MFU, None, "%", "the log prints neither TFLOP/s nor MFU")
    return [
        throughput,
        *rl_rates,
        _overall(speed),
        steady(_SAMPLES, speed.samples_per_s, "samples/s", say("total samples / total time"), "global_batch_size"),
        steady(say("Step time, median"), speed.step_time_median_s, "s", say("median of perf/step_time_s")),
        steady(say("Step time, p95"), speed.step_time_p95_s, "s", say("95th percentile of perf/step_time_s")),
        _peak_memory(run),
        steady(_COMPUTE, speed.tflops_per_device, "TFLOP/s/device", mean_tflops),
        mfu,
        _training_share(run, budget),
    ]


def _window(speed: Throughput, is_past_warm_up: bool) -> str:
    if speed.first_step is None or speed.last_step is None:
        return ""
    warm_up = some([step_range(*steps) for steps in speed.warm_up_steps], 4)
    parts = [
        step_range(speed.first_step, speed.last_step),
        say("warm-up is not counted (step {steps})", steps=warm_up) if warm_up else None,
        None if warm_up or is_past_warm_up else say("too few steps to skip the warm-up"),
        say("stalls are not counted (step {steps})", steps=some(speed.stalled_steps)) if speed.stalled_steps else None,
    ]
    return joined(SEMICOLON, parts)


def _peak_memory(run: Run) -> Figure:
    if found := memory_series(run):
        highest = max(found, key=lambda key: found[key].values.max())
        name = metrics.PEAK_MEMORY if metrics.PEAK_MEMORY in found else highest
        points = found[name]
        formula, inputs = say("maximum of {key}", key=name), say("{count:,} readings", count=len(points))
        steps = step_range(int(points.steps[0]), int(points.steps[-1]))
        return Figure(_PEAK_MEMORY, float(points.values.max()), "GiB", formula, inputs, steps)
    if stated := run.fact("peak_memory_gb"):
        formula = say("the largest 'max allocated' of any rank, or as given")
        return Figure(_PEAK_MEMORY, stated, "GiB", formula, "", say("the first few"))
    return Figure(_PEAK_MEMORY, None, "GiB", "add the npu_info files, or --set peak_memory_gb=")


def _overall(speed: Throughput) -> Figure:
    tokens, samples = speed.overall_tokens_per_s_per_device, speed.overall_samples_per_s
    if tokens is None and samples is None:
        return Figure(_OVERALL, None, "tokens/s/device", "needs a throughput, and a clock if the run was restarted")
    value, unit = (samples, "samples/s") if tokens is None else (tokens, "tokens/s/device")
    inputs = say("with warm-up, saves, stalls and restarts")
    return Figure(_OVERALL, value, unit, say("total work / wall time"), inputs, say("all"))


def _training_share(run: Run, budget: TimeBudget) -> Figure:
    name = say("Wall time spent training")
    if run.clock != "logged" or not (budget.training_s and budget.wall_s):
        return Figure(name, None, "%", "needs step times and a clock on the step lines")
    inputs = say("{part:,.1f} s of {whole:,.1f} s", part=budget.training_s, whole=budget.wall_s)
    formula = say("time in steps / time on the clock")
    return Figure(name, 100 * budget.training_s / budget.wall_s, "%", formula, inputs, say("all"))


def peak_of(run: Run, given: float | None) -> Peak | None:
    """Take the peak that the user gave, for this run or for all. Else take that which the device's name tells."""
    device = run.fact("device_type")
    by_name = peak_tflops(str(device)) if device else None
    if stated := run.fact("own_peak_tflops") or given:
        return Peak(stated, say("as given"))
    if (stored := run.fact("peak_tflops")) and stored != by_name:
        return Peak(stored, say("as given"))
    return Peak(by_name, say("of {device}", device=device)) if by_name else None


def _median_percent(mfu: LoggedMfu, first_step: int) -> float:
    steady = mfu.percent.since(first_step) or mfu.percent
    return float(np.median(steady.values))


def wrong_peak_notice(run: Run, peak: Peak | None, first_step: int) -> str | None:
    """Say so if the framework's own MFU is measured against another peak than the device's."""
    mfu = logged_mfu(run.series, str(run.fact("device_type") or ""))
    if not (mfu and mfu.assumed_peak and peak) or abs(mfu.assumed_peak / peak.tflops - 1) <= _SAME_PEAK:
        return None
    return say(
        "The logged MFU assumes {assumed:g} TFLOP/s for every 910. Against this device's {peak:g}, it is {mfu:.1f}%",
        assumed=mfu.assumed_peak,
        peak=peak.tflops,
        mfu=_median_percent(mfu, first_step) * mfu.assumed_peak / peak.tflops,
    )


def memory_series(run: Run) -> dict[str, Series]:
    """Return the device memory in GiB, by step: the framework's own figure, and each chip's HBM from npu-smi."""
    found = {metrics.PEAK_MEMORY: run.series[metrics.PEAK_MEMORY]} if metrics.PEAK_MEMORY in run.series else {}
    clock = run.get(metrics.STEP_TIME) or run.get(run.convergence_key)
    for key, points in run.series.items():
        if key.startswith(f"{metrics.SYSTEM_PREFIX}npu.") and key.endswith(".mem.value") and len(clock):
            during = (points.times >= clock.times[0]) & (points.times <= clock.times[-1])
            points = points.take(during) if during.any() else points
            steps = np.interp(points.times, clock.times, clock.steps).round().astype(np.int64)
            found[say("HBM of NPU {chip}", chip=key.split(".")[2])] = Series(steps, points.values / 1024, points.times)
    return found
