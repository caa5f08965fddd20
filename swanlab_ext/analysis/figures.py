"""The form's current performance. Every figure carries its formula, its inputs and its steps."""

from dataclasses import dataclass

from swanlab_ext.analysis.finding import step_range
from swanlab_ext.analysis.memory import memory_series
from swanlab_ext.analysis.throughput import Throughput
from swanlab_ext.analysis.timeline import Timeline
from swanlab_ext.formats import has_fixed_length
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import FLAGS
from swanlab_ext.model.notices import some
from swanlab_ext.model.run import Run


@dataclass
class Figure:
    name: str
    value: float | None
    unit: str
    formula: str  # where there is no value: what would supply one
    inputs: str = ""
    steps: str = ""


def performance_figures(
    run: Run, speed: Throughput, timeline: Timeline | None, peak_tflops: float | None
) -> list[Figure]:
    window = ""
    if speed.first_step is not None and speed.last_step is not None:
        warm_up = ", ".join(step_range(*steps) for steps in speed.warm_up_steps[:4]) + ", ..." * (
            len(speed.warm_up_steps) > 4
        )
        window = step_range(speed.first_step, speed.last_step)
        window += f" (warm-up left out: {warm_up})" if warm_up else " (too few to leave warm-up out)"
        window += f"; stalls left out: {some(speed.stalled_steps)}" if speed.stalled_steps else ""
    total = f"{speed.logged_steps:,} logged steps, {speed.seconds:,.1f} s"

    def figure(name: str, value: float | None, unit: str, formula: str, inputs: str, otherwise: str) -> Figure:
        if value is None:
            return Figure(name, None, unit, otherwise if window else "the log has no step times")
        return Figure(name, value, unit, formula, inputs, window)

    per_step = run.fact("tokens_formula") or metrics.TOKENS_PER_S
    used = [
        f"{name.replace('_', ' ')} {run.fact(name):,}" for name in FLAGS if run.fact(name) and _uses(per_step, name)
    ]
    tflops, peak = speed.tflops_per_device, peak_tflops or run.fact("peak_tflops")
    return [
        figure(
            "Throughput" + " (upper bound)" * speed.upper_bound,
            speed.tokens_per_s_per_device,
            "tokens/s/device",
            f"total tokens / total time / devices, from each step's {per_step}",
            "; ".join([*used, total]),
            _supply(run, *FLAGS) if has_fixed_length(run.format) else "the log counts no tokens, or give --devices",
        ),
        _overall(speed),
        figure(
            "Samples",
            speed.samples_per_s,
            "samples/s",
            "total samples / total time",
            total,
            _supply(run, "global_batch_size"),
        ),
        figure("Step time, median", speed.step_time_median_s, "s", "median of perf/step_time_s", total, ""),
        figure("Step time, p95", speed.step_time_p95_s, "s", "95th percentile of perf/step_time_s", total, ""),
        _peak_memory(run),
        figure(
            "Compute",
            tflops,
            "TFLOP/s/device",
            f"time-weighted mean of {metrics.TFLOPS}",
            total,
            "the log prints no TFLOP/s",
        ),
        figure(
            "MFU",
            100 * tflops / peak if tflops and peak else None,
            "%",
            "TFLOP/s per device / the device's peak",
            f"peak {peak} TFLOP/s",
            "give --peak-tflops" if tflops else "needs TFLOP/s in the log, and --peak-tflops",
        ),
        _training_share(run, timeline),
    ]


def _uses(formula: str, fact: str) -> bool:
    return {"devices": "device", "seq_length": "sequence length", "global_batch_size": "batch size"}[fact] in formula


def _supply(run: Run, *facts: str) -> str:
    flags = [FLAGS[fact] for fact in facts if not run.fact(fact)]
    return f"give {', '.join(flags)}" if flags else "the log does not hold it"


def _peak_memory(run: Run) -> Figure:
    found = memory_series(run)
    if found:
        name = metrics.PEAK_MEMORY if metrics.PEAK_MEMORY in found else max(found, key=lambda n: found[n].values.max())
        points = found[name]
        steps = step_range(int(points.steps[0]), int(points.steps[-1]))
        return Figure(
            "Peak memory", float(points.values.max()), "GiB", f"maximum of {name}", f"{len(points):,} samples", steps
        )
    if stated := run.fact("peak_memory_gb"):
        return Figure(
            "Peak memory", stated, "GiB", "largest `max allocated` of any rank, or --set", "", "the first few"
        )
    return Figure("Peak memory", None, "GiB", "add the npu_info files, or --set peak_memory_gb=")


def _overall(speed: Throughput) -> Figure:
    name, value, unit = "Overall throughput", speed.overall_tokens_per_s_per_device, "tokens/s/device"
    if value is None and speed.overall_samples_per_s is not None:
        value, unit = speed.overall_samples_per_s, "samples/s"
    if value is None:
        return Figure(name, None, unit, "needs a throughput, and a clock if the run was restarted")
    return Figure(name, value, unit, "total work / wall time", "with warm-up, saves, stalls and restarts", "all")


def _training_share(run: Run, timeline: Timeline | None) -> Figure:
    name = "Wall time spent training"
    if timeline is None or run.clock != "logged" or run.fact("thinned_to") or timeline.seconds[1:].sum() <= 0:
        return Figure(name, None, "%", "needs step times and a clock on the step lines")
    training, wall = float(timeline.training[1:].sum()), float(timeline.seconds[1:].sum())
    inputs, steps = f"{training:,.1f} s of {wall:,.1f} s", step_range(int(timeline.steps[0]), int(timeline.steps[-1]))
    formula = "time in steps / time on the clock, from the first logged step on"
    return Figure(name, min(100 * training / wall, 100), "%", formula, inputs, steps)
