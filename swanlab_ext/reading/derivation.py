"""Gather each launch's facts from all that the job tells, and let its format derive the common metrics."""

from itertools import chain, zip_longest
from typing import Any

from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.language import say
from swanlab_ext.model.facts import FLAGS, contradict, facts_in
from swanlab_ext.model.notices import with_hint
from swanlab_ext.reading.joining.launch import Launch
from swanlab_ext.reading.sources import layouts


def derive_launches(
    launches: list[Launch], label: str, settings: dict[str, Any], flags: dict[str, int]
) -> list[Derivation[Any]]:
    """Derive each of a run's launches. `settings` are those of the job's settings files.

    From least to most trusted, facts come from those files, the logs' names, another launch, this one, and the flags.
    """
    stated = {launch: launch.facts for launch in launches}
    facts_of_files = facts_in(settings) if settings else {}
    per_node = next(filter(None, map(settings.get, layouts.DEVICES_PER_NODE_SETTINGS)), None)
    if isinstance(per_node, int) and "nodes" in facts_of_files:
        facts_of_files.setdefault("devices", per_node * facts_of_files["nodes"])
    config_of_files = {key.removeprefix(layouts.SETTINGS_SECTION): value for key, value in settings.items()}
    derivations = []
    for place, launch in enumerate(launches):
        known = dict(facts_of_files)
        config = dict(config_of_files)
        notices: list[str] = []
        for seen in launch.everyone:
            known |= seen.source.facts
        if other := _launch_with_settings(launches, place, stated):
            known |= stated[other]
            config |= other.config
            if "devices" in stated[other] and "devices" not in flags:
                notices.append(
                    say(
                        "The launch from step {step:,} has no settings, so those of another launch are used",
                        step=launch.logged.steps[0],
                    )
                )
        known |= stated[launch]
        config |= launch.config
        if launch.main.source.is_process_log and not launch.main.source.rank_is_local:
            known["rank"] = launch.main.source.rank
        derivation = Derivation(
            launch.logged, label, launch.record().continues, launch.series(), config, known | flags, flags, notices
        )
        launch.main.format.derive(derivation)
        in_log = known | derivation.worked_out
        for fact, given in flags.items():
            if (logged := in_log.get(fact, given)) != given:
                notice = say(
                    "{name} {given} was used, but the log says {logged}", name=fact, given=given, logged=logged
                )
                hint = say("If the log is right, leave {flag} out", flag=FLAGS[fact])
                derivation.notices.append(with_hint(notice, hint))
        derivations.append(derivation)
    return derivations


def _launch_with_settings(launches: list[Launch], place: int, stated: dict[Launch, dict[str, Any]]) -> Launch | None:
    """For a launch that has lost its header, return the nearest one that has settings and does not contradict it."""
    facts = stated[launches[place]]
    if "devices" in facts or "seq_length" in facts:
        return None
    nearest_first = chain.from_iterable(zip_longest(launches[:place][::-1], launches[place + 1 :]))
    for other in filter(None, nearest_first):
        if other.has_settings and not contradict(stated[other], facts, "total_steps", "global_batch_size"):
            return other
    return None
