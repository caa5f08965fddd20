"""Decide which experiment a Trainer's events belong to. This is the state behind one callback object."""

import secrets
from typing import Any

import swanlab

from swanlab_ext import limits
from swanlab_ext.integration import checkpoints, hyperparameters, opening
from swanlab_ext.integration.arguments import resolved_settings
from swanlab_ext.integration.batches import BatchCounter
from swanlab_ext.integration.experiment import Experiment
from swanlab_ext.integration.framework import Framework
from swanlab_ext.integration.hyperparameters import ModelSize
from swanlab_ext.integration.meter import Meter
from swanlab_ext.integration.safety import Warnings
from swanlab_ext.integration.totals import JobTotals
from swanlab_ext.integration.training import Training
from swanlab_ext.model.facts import as_config
from swanlab_ext.redact import redact_config
from swanlab_ext.store import live
from swanlab_ext.store.dashboard import live_charts

_FOR_A_NEW_RUN = ("project", "workspace", "name", "description", "tags", "group", "job_type", "id")


class Tracker:
    def __init__(
        self, framework: Framework, arguments: dict[str, Any], log_config: bool, peak_tflops: float | None
    ) -> None:
        self.framework, self.warnings = framework, Warnings()
        self.experiment: Experiment | None = None
        self.trainer_mark: Any = None
        self.tokenizer: Any = None
        self.training_begins = False
        self._arguments, self._log_config, self._peak_tflops = arguments, log_config, peak_tflops
        self._user_config = redact_config(arguments.pop("config", {}), live.known_secrets)
        self._pending_config: dict[str, Any] = {}
        self._search, self._trials = "", 0
        self._size: tuple[int, ModelSize] | None = None

    @property
    def training(self) -> Training | None:
        training = self.experiment.training if self.experiment else None
        return training if training and training.running else None

    @property
    def leads(self) -> bool:
        """Of several of our callbacks on one Trainer, the first logs for all."""
        return self.experiment is not None and self.experiment.leader is self

    def new_trainer(self, args: Any, model: Any) -> None:
        """The model is measured now too, since FSDP will flatten and shard its parameters."""
        self._search, self._trials = "", 0
        redact_config({name: value for name, value in vars(args).items() if isinstance(value, str)}, live.known_secrets)
        self._size = (id(model), self._measure(args, model))

    def _measure(self, args: Any, model: Any) -> ModelSize:
        if self._size and self._size[0] == id(getattr(model, "_fsdp_wrapped_module", None)):
            return self._size[1]
        if model is not None:
            with self.warnings.guard("count the model's parameters"):
                return ModelSize.of(self.framework, model, self.framework.layout(args, model))
        return ModelSize()

    def update_config(self, config: dict[str, Any]) -> None:
        if experiment := Experiment.active():
            if experiment is self.experiment or not experiment.owned:
                experiment.set_config(config, overrule=True)
                return
        elif swanlab.has_run():
            live.set_config(swanlab.get_run(), redact_config(config, live.known_secrets))
            return
        self._pending_config.update(config)

    def ensure(self, args: Any, state: Any, model: Any, callback: Any) -> None:
        """Have an experiment to log to, and a meter if a training begins."""
        begins, self.training_begins = self.training_begins, False
        current = Experiment.active()
        if current and current.training and current.training.running and current.training.state is state:
            if current is not self.experiment:
                self._join(current, "another SwanLabCallback of this Trainer")
            return
        same_trainer = self.experiment is not None and self._is_of_this_trainer(self.experiment)
        if not begins and same_trainer and (current is self.experiment or not swanlab.has_run()):
            if current is None and state.is_world_process_zero:
                self.warnings.once("finished", "the run was finished before this evaluation, which is not logged")
            return
        identity = self._identity(args, state) if begins and state.global_step > 0 else None
        if current and current.training:
            current.training.superseded = begins
        if (
            current
            and current.owned
            and (not self._is_of_this_trainer(current) or begins and (current.trainings or identity))
        ):
            with self.warnings.guard("finish the run before"):
                current.finish()
            current = None
        elif current and current.training and begins:
            current.training.check_ended()
        experiment = current or self._open(args, state, callback, identity)
        if experiment is not self.experiment and not experiment.owned:
            self._join(experiment, "your swanlab.init", lead=True)
        elif experiment is not self.experiment:
            self._join(experiment, None, lead=current is None or begins)
        if begins or experiment.trainer_mark is None or not experiment.owned:
            experiment.trainer_mark = self.trainer_mark
        if begins or not experiment.described:
            self._describe(experiment, args, state, model, begins, identity)

    def _is_of_this_trainer(self, experiment: Experiment) -> bool:
        return (
            experiment.trainer_mark is None or self.trainer_mark is None or experiment.trainer_mark is self.trainer_mark
        )

    def _identity(self, args: Any, state: Any) -> dict[str, Any] | None:
        if not state.is_world_process_zero:
            return None
        with self.warnings.guard("read the run's id from the checkpoint"):
            if identity := checkpoints.load_identity(self.framework, args, state.global_step):
                return identity
            self.warnings.once("no identity", "the checkpoint names no SwanLab run, so this is a new experiment")
        return None

    def _open(self, args: Any, state: Any, callback: Any, identity: dict[str, Any] | None) -> Experiment:
        is_main = bool(state.is_world_process_zero)
        if self.experiment:
            self.warnings = Warnings()
        if swanlab.has_run() and not self._arguments.get("reinit"):
            if not is_main and swanlab.get_run().mode != "disabled":
                self.warnings.once("rank", "swanlab.init was called on a rank other than 0; call it on rank 0 only")
            return Experiment(swanlab.get_run(), False, is_main, self.warnings)
        if not is_main:
            return Experiment(
                swanlab.get_run() if swanlab.has_run() else opening.open_disabled_run(), True, False, self.warnings
            )
        identity = identity if opening.continues_experiments(self._arguments) else None
        run_name, again = getattr(args, "run_name", None), self.experiment is not None
        settings = resolved_settings(self._arguments)
        arguments = opening.name_the_run(self._arguments, settings, run_name, self._trial(state), identity, again)
        arguments["callbacks"] = [*arguments.get("callbacks", ()), callback]
        if self.framework.default_tags:
            tags = dict.fromkeys([*arguments.get("tags", ()), *self.framework.default_tags])
            arguments["tags"] = list(tags)[: limits.TAGS]
        experiment = Experiment(opening.open_run(arguments, settings.mode, self.warnings), True, True, self.warnings)
        if identity and identity["id"] == experiment.run.id:
            experiment.step, experiment.keys_at_step = state.global_step, set(identity.get("keys_at_step", ()))
            if experiment.run.mode == "local":
                with self.warnings.guard("continue the experiment in the dashboard"):
                    live_charts.continue_experiment(experiment.run, state.global_step)
        return experiment

    def _trial(self, state: Any) -> tuple[str, str] | None:
        if not getattr(state, "is_hyper_param_search", False):
            return None
        self._search, self._trials = self._search or secrets.token_hex(3), self._trials + 1
        return state.trial_name or f"trial-{self._trials - 1}", self._search

    def _join(self, experiment: Experiment, opener: str | None, lead: bool = False) -> None:
        self.experiment, self.warnings = experiment, experiment.warnings
        if lead:
            experiment.leader = self
        unused = [name for name in _FOR_A_NEW_RUN if name in self._arguments]
        if opener and unused and experiment.logs:
            self.warnings.once(
                "unused", f"{opener} opened the run, which does not use the callback's {', '.join(unused)}"
            )
        if self._user_config or self._pending_config:
            held = {} if experiment.owned else experiment.run.config
            own = {key: value for key, value in self._user_config.items() if key not in held}
            experiment.set_config(own | self._pending_config, overrule=True)
            self._pending_config = {}

    def _describe(
        self, experiment: Experiment, args: Any, state: Any, model: Any, begins: bool, identity: dict[str, Any] | None
    ) -> None:
        experiment.described = True
        if begins and experiment.trainings and not state.global_step:
            experiment.prefix = f"training_{experiment.trainings + 1}/"
            message = f"your run holds a training already, so the keys of this one begin with {experiment.prefix}"
            self.warnings.once("second training", message)
        layout, size = self.framework.layout(args, model), self._measure(args, model)
        if begins:
            self._begin(experiment, state, model, layout, size, identity)
        if self._log_config and experiment.logs:
            with self.warnings.guard("collect the config"):
                config = hyperparameters.collect(self.framework, args, state, model, layout, size)
                config |= as_config(
                    {"peak_tflops": self._peak_tflops, "resumed_from_step": begins and state.global_step or None}
                )
                experiment.set_config({experiment.prefix + key: value for key, value in config.items()}, overrule=False)

    def _begin(
        self,
        experiment: Experiment,
        state: Any,
        model: Any,
        layout: Any,
        size: ModelSize,
        identity: dict[str, Any] | None,
    ) -> None:
        store = None
        if layout.ranks > 1:
            with self.warnings.guard("reach the other ranks, so throughput takes rank 0's batches for all ranks'"):
                store = self.framework.key_value_store()
        totals = JobTotals(layout, store, size.weight_flops, lambda message: self.warnings.once("ranks", message))
        meter = Meter(layout, BatchCounter.of(self.framework, model, self.tokenizer), totals, size, self.warnings)
        if state.global_step:
            meter.tokens_before = identity.get("tokens") if identity else None
        if (trainer := self.framework.trainer()) is not None:
            meter.watch(trainer)
        experiment.training = Training(experiment, self.framework, meter, state, self._peak_tflops)
        experiment.trainings, experiment.leader = experiment.trainings + 1, self

    def save_identity(self, args: Any, step: int) -> None:
        experiment, training = self.experiment, self.training
        if experiment and training and (folder := checkpoints.just_saved(args, step)):
            progress = {
                "step": step,
                "tokens": training.meter.total_tokens(),
                "keys_at_step": sorted(experiment.keys_at_step),
            }
            checkpoints.save_identity(folder, live.identity_of(experiment.run) | progress)
            experiment.set_config({f"{self.framework.name}_last_checkpoint": str(folder)}, overrule=False)
