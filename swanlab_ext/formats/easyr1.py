"""The console of EasyR1, a fork of VeRL: `Step N`, and below it VeRL's metrics as YAML. `verl` reads its JSON lines."""

import re

from swanlab_ext.formats.base import Role
from swanlab_ext.formats.common.literals import Tree
from swanlab_ext.formats.verl import SCORE, Verl, is_validation
from swanlab_ext.line_parts import CUT, Process, number
from swanlab_ext.model import metrics

_TITLE = re.compile(r"(\([^()]{1,200}\) )?Step (\d{1,14})\s*$")  # a progress bar may be glued before Ray's prefix


class EasyR1Console(Verl):
    """A block has no last line. So its row begins at the reward, and takes in the lines that follow."""

    names = ("easyr1-console",)
    role = Role.COPY
    step_mark = re.compile(r"Step \d{1,14}[ \t]{0,80}\n[^\n]{0,200}\b(?:actor|critic|val):[ \t]{0,80}\n")
    header_mark = None

    _process: Process | None = None  # that is printing a block
    # Of that block:
    _step: int
    _tree: Tree
    _before_reward: dict[str, float] | None

    def read_step(self, line: str) -> bool:
        if "Step " in line and (found := _TITLE.search(line)):
            before = line[: found.start()] + (found[1] or "")
            self._process = Process((found[1] or "") if "%|" in before else before)
            self._step = int(found[2])
            self._tree = Tree("/")
            self._before_reward = {}
            return True
        text = self._process and self._process.own_text(line)
        if not text:
            return False
        name, printed = self._tree.read(text) or ("", "")
        if name and not printed:
            return True
        value = number(printed.removeprefix("!!float ").strip("'"))
        if value is None or "/" not in name:
            self._process = None
            if printed.endswith(CUT):
                self.unreadable(CUT)
            return False
        key = metrics.valid_key(name)
        if self._before_reward is None or is_validation((key,)):
            self.add_values(self._step, (key,), [value])
            return True
        self._before_reward[key] = value
        if key == SCORE:
            self.add_values(self._step, tuple(self._before_reward), list(self._before_reward.values()))
            self.launch.three_decimals = True
            self._before_reward = None
        return True
