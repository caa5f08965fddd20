"""The state behind one callback object: its arguments, and the experiment that it logs to."""

import os
import secrets
from dataclasses import dataclass, replace
from typing import Any

from swanlab_ext import limits
from swanlab_ext.integration.common.framework import Framework
from swanlab_ext.integration.common.process import PROCESS
from swanlab_ext.integration.common.safety import Warnings, python_random_kept
from swanlab_ext.integration.core import checkpoints, hyperparameters, naming, opening
from swanlab_ext.integration.core.decision import Action, Situation, decide
from swanlab_ext.integration.core.experiment import Experiment
from swanlab_ext.integration.core.history import History
from swanlab_ext.integration.core.training import Training
from swanlab_ext.integration.measuring.model_size import ModelSize
from swanlab_ext.integration.measuring.setup import Setup
from swanlab_ext.model.facts import as_config
from swanlab_ext.store.live.internals import IS_07
from swanlab_ext.store.live.run import LiveRun
from swanlab_ext.store.live.settings import stated_settings

_FOR_A_NEW_RUN = ("project", "workspace", "name", "description", "tags", "group", "job_type", "id")


@dataclass(eq=False, repr=False)
class Tracker:
    """Finds or opens the experiment for each event of its callback, and describes the training in it."""

    framework: Framework
    arguments: dict[str, Any]  # for `swanlab.init`
    log_config: bool
    peak_tflops: float | None
    summary: bool
    is_automatic: bool  # `autolog` has made the callback

    def __post_init__(self) -> None:
        self.warnings = Warnings()
        self.experiment: Experiment | None = None
        self.trainer_control: Any = None  # of the Trainer that sent the latest event
        self.tokenizer: Any = None
        self.training_begins = False
        self._drops_event = False  # the latest one does not belong to `experiment`
        self._user_config = PROCESS.mask_config(self.arguments.pop("config", {}))
        self._pending_config: dict[str, Any] = {}  # from `update_config`, while no run is open
        self._search_id = ""
        self._trials = 0
        self._first_size: tuple[int, ModelSize] | None = None  # with the id of the model

    def unused_copy(self) -> "Tracker":
        """Return a tracker with the same arguments that has seen no Trainer."""
        copy = replace(self, arguments=self.arguments | {"config": self._user_config})
        copy._pending_config = PROCESS.mask_config(self._pending_config)
        return copy

    @property
    def training(self) -> Training | None:
        """The training that is running in its experiment."""
        training = self.experiment.training if self.experiment else None
        return training if training and training.running else None

    @property
    def leads(self) -> bool:
        """Whether this one logs. Of several of our callbacks on one Trainer, the first logs for all."""
        return self.experiment is not None and self.experiment.leader is self

    @property
    def destination(self) -> Experiment | None:
        """The experiment in which this one stores the latest event's values, if any."""
        experiment = self.experiment
        return experiment if experiment and experiment.stores and self.leads and not self._drops_event else None

    def fill_arguments(self, defaults: dict[str, Any]) -> None:
        """Take the arguments of another callback, where ours do not say otherwise."""
        self._user_config = PROCESS.mask_config(defaults.pop("config", {})) | self._user_config
        self.arguments = defaults | self.arguments

    def meet_trainer(self, args: Any, model: Any) -> None:
        """Learn a new Trainer's secrets, and measure its model before FSDP flattens and shards the parameters."""
        self._search_id = ""
        self._trials = 0
        PROCESS.mask_config({name: value for name, value in vars(args).items() if isinstance(value, str)})
        self._first_size = (id(model), self._measure(args, model))

    def _measure(self, args: Any, model: Any) -> ModelSize:
        if self._first_size and self._first_size[0] == id(getattr(model, "_fsdp_wrapped_module", None)):
            return self._first_size[1]
        if model is not None:
            with self.warnings.guard("count the model's parameters"):
                return ModelSize.of(self.framework, model, self.framework.layout(args, model, None))
        return ModelSize()

    def update_config(self, config: dict[str, Any]) -> None:
        """Store the user's values now if the open run is ours or the user's, and else in our next run."""
        if experiment := Experiment.current():
            if experiment is self.experiment or not experiment.opened_by_callback:
                experiment.set_config(config, overrule=True)
                return
        elif run := LiveRun.current():
            run.update_config(PROCESS.mask_config(config))
            return
        self._pending_config.update(config)

    def end_training(self) -> None:
        """Log what is left of a training that has ended well. Its run stays open for evaluations."""
        if self.experiment and self.training:
            self.experiment.trainer_control = self.trainer_control
            self.training.end(with_closing_lines=self.summary)

    def ensure_experiment(self, args: Any, state: Any, model: Any, callback: Any) -> None:
        """Have an experiment to log to, and follow the training if one begins."""
        begins = self.training_begins
        self.training_begins = False
        self._drops_event = False
        current = Experiment.current()
        if current and current is self.experiment and current.follows(state):
            return  # nearly every call
        with python_random_kept():  # SwanLab may draw from it whenever it opens or finishes a run
            trainer = self.framework.calling_trainer() if begins else None
            identity = self._load_identity(args, state) if begins and state.global_step > 0 else None
            action = decide(self._situation(current, state, trainer, begins, resumes=bool(identity)))
            finished = None if begins else Experiment.finished_runs.get(id(self.trainer_control))
            if finished and action in (Action.DROP, Action.OPEN, Action.REPLACE):
                # A Trainer's scores go to its own run, or to none.
                action = Action.DROP if finished.is_final else Action.REPLACE
            else:
                finished = None

            self._drops_event = action in (Action.DROP, Action.IGNORE)
            if self._drops_event and state.is_world_process_zero:
                why = "its run is already finished" if action is Action.DROP else "another Trainer's run is open"
                self.warnings.once(why, f"this evaluation is not logged, because {why}")
            if current and action is Action.SHARE:
                self._join(current, opener="another SwanLabCallback of this Trainer", lead=False)
            if self._drops_event or action in (Action.STAY, Action.SHARE):
                return
            if current and current.training and begins:
                current.training.abandon()
            if current and action is Action.RETRY:
                current.training = None
                current.trainings -= 1
            if current and action is Action.REPLACE:
                with self.warnings.guard("finish the run before"):
                    current.finish("success", None, makes_room=True)

            if finished:
                experiment = self._open_with(self.arguments | finished.arguments, callback)
                experiment.continue_finished(finished)
            elif current and action in (Action.USE, Action.RETRY):
                experiment = current
            else:
                experiment = self._open(args, state, callback, identity)
            is_users = not experiment.opened_by_callback
            if experiment is not self.experiment:
                lead = begins or is_users or experiment is not current
                self._join(experiment, opener="your swanlab.init" if is_users else None, lead=lead)
            if is_users and experiment.has_ended_training and experiment.trainer_control is not self.trainer_control:
                experiment.turn_to(self.trainer_control, leader=self)
            if begins or is_users or experiment.trainer_control is None:
                experiment.trainer_control = self.trainer_control

            if begins or not experiment.is_described:
                layout = self.framework.layout(args, model, trainer)
                size = self._measure(args, model)
                setup = Setup(
                    self.framework, trainer, args, state, model, self.tokenizer, layout, size, self.peak_tflops
                )
                if begins:
                    self._begin_training(experiment, setup, identity)
                self._describe(experiment, setup, identity, begins)

    def _situation(
        self, current: Experiment | None, state: Any, trainer: Any, begins: bool, resumes: bool
    ) -> Situation:
        was_ours = self.experiment is not None and self._is_of_this_trainer(self.experiment)
        if current is None:
            return Situation(
                "user" if LiveRun.current() else "nobody", is_known=False, is_ours_already=was_ours, begins=begins
            )
        training = current.training
        return Situation(
            "callback" if current.opened_by_callback else "user",
            follows_this_training=current.follows(state),
            is_of_this_trainer=self._is_of_this_trainer(current),
            holds_a_training=current.trainings > 0,
            is_ours_already=was_ours and current is self.experiment,
            begins=begins,
            resumes=resumes,
            retries=bool(begins and training and training.is_retried_by(trainer)),
            is_inside_a_training=bool(training and training.running and training.is_on_the_stack()),
        )

    def _is_of_this_trainer(self, experiment: Experiment) -> bool:
        control = experiment.trainer_control
        return control is None or self.trainer_control is None or control is self.trainer_control

    def _load_identity(self, args: Any, state: Any) -> dict[str, Any] | None:
        """Return the run that the resumed checkpoint names."""
        if not state.is_world_process_zero:
            return None
        with self.warnings.guard("read the run's id from the checkpoint"):
            if identity := checkpoints.load_identity(self.framework.resumed_from(args), args, state.global_step):
                return identity
            self.warnings.once("no identity", "the checkpoint names no SwanLab run, so this is a new experiment")
        return None

    def _open(self, args: Any, state: Any, callback: Any, identity: dict[str, Any] | None) -> Experiment:
        """Adopt the user's run, or open one. Ranks other than 0 get a disabled one."""
        is_main = bool(state.is_world_process_zero)
        users_run = LiveRun.current()
        if self.experiment:
            self.warnings = Warnings()
        if users_run and not self.arguments.get("reinit"):
            if not is_main and users_run.mode != "disabled":
                self.warnings.once("rank", "swanlab.init was called on a rank other than 0. Call it on rank 0 only")
            return Experiment(users_run, opened_by_callback=False, is_main=is_main, warnings=self.warnings)
        if not is_main:
            run = users_run or opening.open_disabled_run()
            return Experiment(run, opened_by_callback=True, is_main=False, warnings=self.warnings)

        stated = stated_settings(self.arguments)
        trainer_name = naming.TrainerName.of(args)
        continued = naming.run_to_continue(identity, self.arguments, stated, trainer_name, self.warnings)
        arguments = naming.name_the_run(
            self.arguments, stated, trainer_name.text, self._next_trial(state), continued, self.experiment is not None
        )
        experiment = self._open_with(arguments, callback)
        if identity and experiment.stores and identity["id"] == experiment.run.id:
            experiment.continue_from(state.global_step, checkpoints.values_at_step(identity))
        return experiment

    def _open_with(self, arguments: dict[str, Any], callback: Any) -> Experiment:
        stated = stated_settings(arguments)
        if not IS_07:  # whose own callbacks have another `on_log`
            arguments["callbacks"] = [*arguments.get("callbacks", ()), callback]
        if self.framework.default_tags:
            tags = dict.fromkeys([*arguments.get("tags", ()), *self.framework.default_tags])
            arguments["tags"] = list(tags)[: limits.TAGS]
        run = opening.open_run(arguments, stated, self.warnings, may_prompt=not self.is_automatic)
        return Experiment(run, opened_by_callback=True, is_main=True, warnings=self.warnings)

    def _next_trial(self, state: Any) -> naming.Trial | None:
        if not getattr(state, "is_hyper_param_search", False):
            return None
        self._search_id = self._search_id or secrets.token_hex(3)
        trial = naming.Trial(state.trial_name or f"trial-{self._trials}", self._search_id)
        self._trials += 1
        return trial

    def _join(self, experiment: Experiment, opener: str | None, lead: bool) -> None:
        """Log to this experiment from now on. `opener` is who opened its run, if that was not this callback."""
        self.experiment = experiment
        self.warnings = experiment.warnings
        if lead:
            experiment.leader = self
        unused = [name for name in _FOR_A_NEW_RUN if name in self.arguments]
        if opener and unused and experiment.stores:
            self.warnings.once(
                "unused", f"{opener} opened the run, which does not use the callback's {', '.join(unused)}"
            )
        if self._user_config or self._pending_config:
            held = {} if experiment.opened_by_callback else experiment.run.config
            new = {key: value for key, value in self._user_config.items() if key not in held}
            experiment.set_config(new | self._pending_config, overrule=True)
            self._pending_config = {}

    def _begin_training(self, experiment: Experiment, setup: Setup, identity: dict[str, Any] | None) -> None:
        is_resumed = setup.state.global_step > 0
        if experiment.trainings and not is_resumed:
            experiment.prefix = f"training_{experiment.trainings + 1}/"
            message = f"your run holds a training already, so the keys of this one begin with {experiment.prefix}"
            self.warnings.once("second training", message)
        tokens_before = (identity or {}).get("tokens") if is_resumed else 0
        Experiment.finished_runs.pop(id(self.trainer_control), None)
        experiment.prefixes.append((self.trainer_control, experiment.prefix))
        experiment.history = History()
        experiment.training = Training(experiment, setup, tokens_before)
        experiment.trainings += 1
        experiment.leader = self

    def _describe(self, experiment: Experiment, setup: Setup, identity: dict[str, Any] | None, begins: bool) -> None:
        """Store the training's config. The columns of the summary come first, as in a backfilled run."""
        is_first_time = not experiment.is_described
        experiment.is_described = True
        if not experiment.stores:
            return
        facts = {
            "output_dir": os.path.abspath(setup.args.output_dir),
            "device_type": setup.layout.device_type,
            "peak_tflops": setup.peak_tflops,
        }
        if identity and identity["id"] != experiment.run.id:
            facts |= {"parent_id": identity["id"], "parent_name": identity.get("name")}
        experiment.store_summary()
        config: dict[str, Any] = {}
        if self.log_config:
            with self.warnings.guard("collect the config"):
                config |= hyperparameters.collect(setup)
            if begins and setup.state.global_step:
                facts["resumed_from_step"] = setup.state.global_step
        experiment.describe_training(config | as_config(facts))
        if is_first_time:
            experiment.announce()
