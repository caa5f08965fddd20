"""The document of `swanlab-ext compare`."""

from swanlab_ext.analysis.alignment import Comparison, Difference, Errors
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series
from swanlab_ext.report.document import Block, Document, Heading, Paragraph, Plot, Table, settings_table


def comparison_document(result: Comparison, baseline: Run, candidate: Run) -> Document:
    ratio = "unknown: the runs have no measure in common"
    if result.throughput_ratio is not None:
        ratio = f"{result.throughput_ratio:.3f} (candidate / baseline, steady-state {result.throughput_measure})"
    facts = [
        ["Baseline", f"{result.baseline} ({baseline.format}, {result.baseline_steps:,} logged steps)"],
        ["Candidate", f"{result.candidate} ({candidate.format}, {result.candidate_steps:,} logged steps)"],
        ["Matched steps", f"{result.matched_steps:,} of {result.metric}"],
        ["The runs part", "nowhere for long" if result.parting_step is None else f"at step {result.parting_step:,}"],
        ["Throughput ratio", ratio],
    ]
    checks = [[check.name, "pass" if check.passed else "FAIL", check.found, check.limit] for check in result.checks]
    blocks: list[Block] = [
        Paragraph(f"{result.verdict.upper()} by the {result.rule} rule", "good" if result.verdict == "pass" else "bad"),
        Table([], facts),
        Heading("Checks"),
        Table(["Check", "Result", "Found", "Limit"], checks),
    ]
    for key, errors in {metrics.GRAD_NORM: result.grad_norm_errors, result.metric: result.errors}.items():
        if errors:
            place = len(blocks) if key != result.metric else 4
            blocks[place:place] = [
                Heading(f"Error of {key}"),
                _table(errors),
                *_plots(key, result, baseline, candidate),
            ]
    blocks += [Heading("Settings that differ"), *settings_table(["Baseline", "Candidate"], result.changed_settings)]
    return Document("Run comparison", blocks + [Paragraph(f"Note: {warning}", "note") for warning in result.warnings])


def _table(errors: Errors) -> Table:
    named = {"First step": errors.first, "Mean": errors.mean, "Largest": errors.max, "Largest relative": errors.max_rel}
    rows = [
        [
            name,
            f"{error.signed:+.6g}",
            f"{error.abs:.6g}",
            "undefined" if error.rel is None else f"{error.rel:.3%}",
            f"{errors.matched_steps:,} matched" if error.step is None else f"{error.step:,}",
        ]
        for name, error in named.items()
    ]
    return Table(["Error", "Candidate - baseline", "Absolute", "Relative", "Step"], rows)


def _plots(key: str, result: Comparison, baseline: Run, candidate: Run) -> list[Plot]:
    difference = Difference.of(baseline.series[key], candidate.series[key])
    signed = Series.of(difference.steps, difference.signed, difference.steps)
    marks = [] if result.parting_step is None else [(result.parting_step, result.parting_step, "the runs part")]
    curves = {f"baseline: {baseline.name}": baseline.series[key], f"candidate: {candidate.name}": candidate.series[key]}
    return [
        Plot(key, curves, marks),
        Plot("candidate - baseline", {"error": signed}, marks),
        Plot("relative error (%)", {"error": signed.with_values(100 * difference.rel).finite()}, marks),
    ]
