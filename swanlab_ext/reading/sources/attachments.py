"""What lies beside a job's logs: its settings, its plots and its checkpoints."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from swanlab_ext import limits
from swanlab_ext.errors import LimitError, SwanLabExtError, show_traceback, text_of
from swanlab_ext.language import say
from swanlab_ext.model.run import Run
from swanlab_ext.plain import encodable, flatten, plain
from swanlab_ext.reading.sources.layouts import IMAGE_FILES, SETTINGS_FILES
from swanlab_ext.reading.sources.source import PassedOver
from swanlab_ext.reading.sources.source_text import stamps_of
from swanlab_ext.reading.sources.text import DAMAGED_ARCHIVE, whole_text

_PNG = b"\x89PNG\r\n\x1a\n"
_CHECKPOINT = re.compile(r"(?:checkpoint-|global_step_?|iter_)(\d{1,14})")


class _Loader(yaml.SafeLoader):
    """Reads `1e-5` as the number that it is to the frameworks, and a Python tag as nothing."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"-?\d+(?:\.\d*)?[eE][-+]?\d+$"), list("-0123456789")
)
_Loader.add_multi_constructor("", lambda loader, suffix, node: None)


class Attachments:
    """What a job's files of settings and its plots hold, and which of them could not be used."""

    def __init__(self, files: list[Path]) -> None:
        self.settings: dict[str, Any] = {}
        self.settings_files: dict[Path, dict[str, Any]] = {}  # each with its own settings
        self.problems: list[PassedOver] = []
        self._images: dict[Path, bytes] = {}
        self._stamps = stamps_of(files)
        for path in self._stamps:
            try:
                if path.name in SETTINGS_FILES:
                    self._read_settings(path)
                elif path.name in IMAGE_FILES:
                    self._read_image(path)
            except OSError as error:
                self.problems.append(PassedOver.unreadable(path, error))

    def is_current(self, files: list[Path]) -> bool:
        """Tell whether these files were all read, and none has changed since."""
        return stamps_of(files) == self._stamps and not any(problem.failure for problem in self.problems)

    def _read_settings(self, path: Path) -> None:
        try:
            text = whole_text(path, limits.CONFIG_CHARS)
            if path.suffix != ".json":
                _check_size(text)
            loaded = plain(json.loads(text) if path.suffix == ".json" else yaml.load(text, _Loader))
            if not isinstance(loaded, dict):
                raise SwanLabExtError(say("it holds no mapping of settings"))
        except (ValueError, RecursionError, SwanLabExtError, yaml.YAMLError, *DAMAGED_ARCHIVE) as error:
            cause = text_of(error) if isinstance(error, SwanLabExtError) else text_of(error).partition("\n")[0]
            if mark := getattr(error, "problem_mark", None):  # YAML's message quotes the line, which may hold a secret
                cause = say("line {number} is not valid YAML", number=mark.line + 1)
            reason = say(
                "{cause}. Its settings were not read. Correct the file and save it in UTF-8, or give the values as"
                " flags",
                cause=cause,
            )
            show_traceback(error)
            self.problems.append(PassedOver(path, reason, serious=True))
        else:
            self.settings_files[path] = flatten(loaded)
            self.settings.update(self.settings_files[path])

    def _read_image(self, path: Path) -> None:
        with path.open("rb") as file:
            data = file.read(limits.IMAGE_BYTES + 1)
        if data.startswith(_PNG) and len(data) <= limits.IMAGE_BYTES:
            self._images[path] = data
        else:
            reason = say("it is no PNG image of at most {most:,} bytes", most=limits.IMAGE_BYTES)
            self.problems.append(PassedOver(path, reason, serious=True))

    def attach_images(self, run: Run) -> None:
        """Give the plots to a run."""
        run.images = {f"plots/{path.stem}": data for path, data in self._images.items()}
        run.files += self._images


def resumed_checkpoint(settings: dict[str, Any]) -> tuple[Path, int] | None:
    """Return the checkpoint that ms-swift's settings resume from, and its step. None if they load only its weights."""
    path = Path(str(settings.get("resume_from_checkpoint")))
    found = _CHECKPOINT.fullmatch(path.name)
    starts_afresh = settings.get("resume_only_model") and settings.get("ignore_data_skip", True)
    return (path, int(found[1])) if found and not starts_afresh else None


def _check_size(text: str) -> None:
    """Count what the aliases would expand to, before anything is built."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if total > limits.CONFIG_VALUES or len(opened) > limits.CONFIG_DEPTH:
            raise LimitError(
                say(
                    "it expands to over {values:,} values or {levels} levels",
                    values=limits.CONFIG_VALUES,
                    levels=limits.CONFIG_DEPTH,
                )
            )


def checkpoints_on_disk(run: Run) -> dict[int, str]:
    """Return the checkpoints' paths by step, from the folder that the run saved to, if it is on this machine."""
    stated = [Path(str(folder)) for folder in (run.fact("save_dir"), run.fact("output_dir")) if folder]
    # A relative path is relative to where the job ran, which no log says.
    folders = [folder for folder in stated if folder.is_absolute()]
    folders += [file.parent.parent for file in run.files if _CHECKPOINT.fullmatch(file.parent.name)]
    folders += [file.parent for file in run.files if file.name == "trainer_state.json"]
    for folder in folders:
        with suppress(OSError, ValueError):
            found = filter(None, map(_CHECKPOINT.fullmatch, os.listdir(folder)))
            if paths := {int(name[1]): encodable(str(folder / name[0])) for name in found}:
                return paths
    return {}
