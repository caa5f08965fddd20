"""The three ways in which the Megatron family prints its settings."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from swanlab_ext import limits
from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.common.literals import Tree, setting
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import CUT, Process

_TITLE = lazy_regex(r"-{20} (?:[\w-]{1,30} )?[aA]rguments -{20}")
_DOTTED = lazy_regex(r" {1,4}(\w{1,200}) \.{0,60}(?: (.*))?$")
_SECTION = lazy_regex(r" (Model|Data|Parallel|Training|Optimization)Arguments\s*$")
_PADDED = lazy_regex(r" {1,4}(\w{1,200})(?: {2,}(.*))?$")
_TREE_TITLE = "============ Configuration Details"
_PARALLEL = {
    "devices": lazy_regex(r"using world size: (\d{1,7})[, ]"),
    "data_parallel": lazy_regex(r"data-parallel[ -]size: (\d{1,7})[, ]"),
    "context_parallel": lazy_regex(r" context-parallel size: (\d{1,7})[, ]"),
    "tensor_parallel": lazy_regex(r"(?<!encoder-)tensor-model-parallel size: (\d{1,7})[, ]"),
    "pipeline_parallel": lazy_regex(r"(?<!encoder-)pipeline-model-parallel size: (\d{1,7})[, ]"),
}


class SettingsReader:
    """Finds the title of a block of settings, and reads the lines that the same process prints below it."""

    def __init__(self, log: LogFormat[Any]) -> None:
        self._log = log
        self._read: Callable[[str], None] | None = None
        self._process = Process("")
        self._launch = log.launch
        self._branches = Tree(".")
        self._size = 0

    @property
    def is_in_block(self) -> bool:
        return self._read is not None and self._launch is self._log.launch and not self._launch.steps

    def feed(self, line: str) -> None:
        log = self._log
        if "rguments" in line and (title := _TITLE.search(line)):
            self._open(line[: title.start()].rstrip("-"), partial(self._listed, _DOTTED, "- end of "), "dump")
        elif "Arguments" in line and (title := _SECTION.search(line)):
            self._open(line[: title.start() + 1], partial(self._listed, _PADDED, ">> "), title[1])
            log.label("mindspeed-llm")
        elif _TREE_TITLE in line:
            self._open(line[: line.index(_TREE_TITLE)], self._tree, "dump")
            log.label("mindspeed-mm")
        elif "using world size: " in line:
            log.header("world size")
            for fact, pattern in _PARALLEL.items():
                if found := pattern.search(line):
                    log.launch.facts[fact] = int(found[1])
        elif self._read and self.is_in_block and not line.endswith(CUT):
            self._size += len(line)
            if self._size > limits.CONFIG_CHARS:
                self._read = None
                log.launch.note(say("Settings beyond {count:,} characters were left out", count=limits.CONFIG_CHARS))
            elif text := self._process.own_text(line):
                self._read(text)

    def _open(self, before: str, read: Callable[[str], None], once: str) -> None:
        self._log.header(once)
        self._read = read
        self._process = Process(before)
        self._launch = self._log.launch
        self._branches = Tree(".")
        self._size = 0

    def _listed(self, pattern: re.Pattern[str], end: str, text: str) -> None:
        if end in text:
            self._read = None
        elif found := pattern.match(text):
            self._launch.config[found[1]] = setting(found[2] or "")

    def _tree(self, text: str) -> None:
        if "= Dynamic Fields =" in text:
            self._read = None
        elif (entry := self._branches.read(text)) and entry[1]:
            self._launch.config[entry[0]] = setting(entry[1])
