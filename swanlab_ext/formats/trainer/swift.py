"""ms-swift's `logging.jsonl`: the Trainer's log rows, with the step and the time added."""

from typing import Any

from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.literals import json_numbers, json_object
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.trainer.shared import ELAPSED, EVAL_RUNTIME, derive_common, trainer_values
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.model import metrics, token_formulas

_STEP_FIELDS = ("global_step/max_steps", "iteration", "global_step", "step")  # newest first
_STEP = lazy_regex(r"(\d{1,14})(?:/(\d{1,14}))?")
_DURATION = lazy_regex(r"(?:(\d{1,5})d )?(?:(\d{1,5})h )?(?:(\d{1,2})m )?(\d{1,2})s")
_OF_THE_LAST_LINE = ("best_model_checkpoint", "last_model_checkpoint", "best_metric", "model_parameter_info")


class Swift(LogFormat[LoggedLaunch]):
    """Also Megatron-SWIFT. Its `memory(GiB)` is reserved memory, so it does not become the peak memory."""

    names = ("ms-swift",)
    has_companions = True
    file_names = ("logging.jsonl",)
    is_console = False
    without_fixed_length = names
    step_mark = lazy_regex(
        r'"global_step/max_steps": ?"\d|"iteration": ?"\d{1,14}/\d'
        r'|(?m:^)\{"loss": ?[^{}\n]{1,1000}"epoch": ?[^{}\n]{1,400}"global_step": ?\d'
    )

    def read_step(self, line: str) -> bool:
        if "{" not in line:
            return False
        row = json_object(line, line.index("{"))
        if row is None:
            self.unreadable(line)
        elif "log_history" in row or "last_model_checkpoint" in row:
            self.launch.config.update({name: row[name] for name in _OF_THE_LAST_LINE if name in row})
        elif found := next(filter(None, (_STEP.fullmatch(str(row.get(name))) for name in _STEP_FIELDS)), None):
            self._read_row(row, int(found[1]))
            if found[2]:
                self.launch.facts["total_steps"] = int(found[2])
        return True

    def _read_row(self, row: dict[str, Any], step: int) -> None:
        numbers = {name: value for name, value in json_numbers(row).items() if name not in _STEP_FIELDS}
        values = trainer_values(numbers)
        if ("loss" in row or "lm loss" in row) and metrics.LOSS not in values:
            self.unreadable()
            return
        if metrics.LOSS not in values:
            self.launch.add_extra({key: value for key, value in values.items() if not key.startswith("train/")}, step)
            self.launch.timer.leave_out(values.get(EVAL_RUNTIME, 0))
            self.launch.finished |= "train_loss" in row
            return
        if found := _DURATION.fullmatch(str(row.get("elapsed_time"))):
            days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
            values[ELAPSED] = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        if self.row(step, None, tuple(values), values.values()):
            self.launch.time_last_row(values.get(ELAPSED))

    @staticmethod
    def derive(run: Derivation[LoggedLaunch]) -> None:
        _settle_facts(run)
        derive_common(run)
        run.elapsed = run.get(ELAPSED)
        run.alias(metrics.EVAL_LOSS, "eval/lm loss")
        run.alias(metrics.TOTAL_TOKENS, "train/num_input_tokens_seen")
        run.samples_from_batch()
        if total := run.get(metrics.TOTAL_TOKENS):
            run.tokens_from_count(run.per_step(total).at(run.step_time.steps), token_formulas.TOKENS_SEEN)
        elif metrics.STEP_TIME in run.series:
            run.notices.append(say("No tokens/s: the log counts no tokens (train with include_num_input_tokens_seen)"))


def _settle_facts(run: Derivation[LoggedLaunch]) -> None:
    """Work out the model, the devices and the batch size from `args.json`."""
    config = run.config
    if isinstance(model := config.get("model") or config.get("model_id_or_path"), str):
        run.facts["model"] = model
    if isinstance(devices := config.get("global_world_size"), int) and devices > 0:
        run.work_out("devices", devices)
    batch_of_devices = run.facts.get("micro_batch_size", 0) * run.facts.get("devices", 0)
    accumulation_steps = config.get("gradient_accumulation_steps")
    if batch_of_devices and isinstance(accumulation_steps, int):
        sharing = config.get("sequence_parallel_size") or 1
        run.work_out("global_batch_size", batch_of_devices * accumulation_steps // sharing)
