"""From a launch's own numbers to the common metrics."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.language import say
from swanlab_ext.model import metrics, token_formulas
from swanlab_ext.model.facts import FLAGS
from swanlab_ext.model.series import EMPTY, Floats, Ints, Series

L = TypeVar("L", bound=LoggedLaunch)


@dataclass
class Derivation(Generic[L]):
    """One launch's series and facts, which a format's `derive` changes in place with these methods."""

    launch: L
    label: str
    continues: bool  # whether earlier steps were trained somewhere else
    series: dict[str, Series]
    config: dict[str, Any]  # from all of the job's files
    facts: dict[str, Any]
    flags: dict[str, int]  # the facts that the user gave; they are in `facts` too
    notices: list[str] = field(default_factory=list)
    missing: dict[str, set[str]] = field(default_factory=dict)  # flag -> the metrics that it would supply
    worked_out: dict[str, int] = field(default_factory=dict)  # facts that follow from the log's other numbers
    # For a log without a clock: seconds since the launch began, or else seconds spent outside a row's step time.
    elapsed: Series = EMPTY
    pauses: Series = EMPTY

    def work_out(self, fact: str, value: int) -> None:
        """Give a fact that no setting states."""
        self.worked_out.setdefault(fact, value)
        self.facts.setdefault(fact, value)

    def get(self, key: str) -> Series:
        return self.series.get(key, EMPTY)

    def put(self, key: str, points: Series) -> None:
        if len(points):
            self.series[key] = points

    def drop(self, key: str, where: NDArray[np.bool_]) -> bool:
        """Leave out the points of `key` that are flagged in `where`, and say whether there are any."""
        if where.any():
            self.series[key] = self.series[key].take(~where)
        return bool(where.any())

    def alias(self, key: str, *sources: str, scale: float = 1.0) -> None:
        """Give the first of `sources` that exists a common name as well."""
        source = next((self.series[name] for name in sources if name in self.series), None)
        if source is not None and key not in self.series:
            self.series[key] = source if scale == 1 else source.with_values(source.values * scale)

    def has(self, key: str, *facts: str) -> bool:
        """Whether the facts that `key` needs are known. If not, the user is told which flags supply them."""
        unknown = [fact for fact in facts if not self.facts.get(fact)]
        for fact in unknown:
            self.missing.setdefault(FLAGS[fact], set()).add(key)
        return not unknown

    @property
    def step_time(self) -> Series:
        times = self.get(metrics.STEP_TIME)
        return times.take(times.values > 0)

    def batch_size(self, steps: Ints) -> Floats | int:
        if "global_batch_size" in self.flags or metrics.BATCH_SIZE not in self.series:
            return int(self.facts["global_batch_size"])
        return self.series[metrics.BATCH_SIZE].at(steps)

    def batch_size_as_logged(self) -> None:
        """Take the last logged batch size for the fact, unless the user gave one."""
        if batch := self.get(metrics.BATCH_SIZE).finite():
            self.worked_out["global_batch_size"] = int(batch.values[-1])
            self.facts["global_batch_size"] = self.flags.get("global_batch_size", int(batch.values[-1]))

    def samples_from_batch(self) -> None:
        """Add samples/s, from the batch size and the step time."""
        time = self.step_time
        if len(time) and self.has(metrics.SAMPLES_PER_S, "global_batch_size"):
            rate = metrics.samples_per_second(self.batch_size(time.steps), time.values)
            self.put(metrics.SAMPLES_PER_S, time.with_values(rate).finite())

    def tokens_from_length(self) -> None:
        """Add tokens/s, for sequences that all have the stated length."""
        time = self.step_time
        if len(time) and self.has(metrics.TOKENS_PER_S, "global_batch_size", "seq_length", "devices"):
            tokens = self.batch_size(time.steps) * float(self.facts["seq_length"])
            self.tokens_from_count(tokens, token_formulas.FIXED_LENGTH)
            if self.facts.get("variable_length"):
                self.upper_bound(say("sequences vary in length, and the log gives only the longest allowed"))

    def tokens_from_count(self, tokens_per_step: Any, formula: str) -> None:
        """Add tokens/s. `tokens_per_step` is for the whole job, at the steps of `step_time`."""
        time = self.step_time
        if len(time) and self.has(metrics.TOKENS_PER_S, "devices"):
            rate = metrics.tokens_per_second_per_device(tokens_per_step, time.values, self.facts["devices"])
            self.put(metrics.TOKENS_PER_S, time.with_values(rate).finite())
            self.facts["tokens_formula"] = formula

    def tokens_as_logged(self, *sources: str) -> None:
        """Take the first of `sources` that exists for tokens/s per device."""
        self.alias(metrics.TOKENS_PER_S, *sources)
        if source := next((name for name in sources if name in self.series), None):
            self.facts["tokens_formula"] = token_formulas.as_logged(source)

    def upper_bound(self, reason: str) -> None:
        self.facts["tokens_upper_bound"] = True
        self.notices.append(say("Tokens/s is an upper bound: {reason}", reason=reason))

    def per_step(self, total: Series) -> Series:
        """Return what a running total gained per step. Its first row counts only if the launch began at zero."""
        if not len(total):
            return total
        gained = np.diff(total.values, prepend=np.nan if self.continues else 0.0)
        return total.with_values(gained / np.maximum(np.diff(total.steps, prepend=0), 1)).take(gained > 0)
