"""Read the settings, versions and device that a log prints. Nothing is ever evaluated."""

import ast
import json
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from swanlab_ext import limits
from swanlab_ext.errors import LimitError
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import CUT, Process, without_glued_line
from swanlab_ext.plain import plain

# The closing quote is optional so that an unclosed string costs one pass, not one per quote.
_STRING = r"""'(?:[^'\\\n]|\\.)*'?|"(?:[^"\\\n]|\\.)*"?"""
_STRINGS = lazy_regex(_STRING)
_OBJECT = lazy_regex(
    rf"({_STRING})|<([\w.]{{1,200}})[^<>\n]{{0,400}}(?:<[^<>\n]{{0,200}}>[^<>\n]{{0,200}})?>"
    r"|\b(\w{1,80}) \(\w{1,80}=(?:[^()\n]|\([^()\n]{0,200}\)){0,1000}\)"  # as in `Parameter (name=a.0.b, shape=(8,))`
    r"|\b(\w{1,200}<>)"  # a cell of MindSpore
)
_CONTINUES = lazy_regex(r"""\s+(?:['"(\[{}\]<]|[\w.+-]+(?:[(,)\]}]| \(\w+=|$)|-?\d+: )|\}""")
_OPENS_DICT = lazy_regex(r"'([^'\\]{1,200})': \{(?=')")
_BRANCH = lazy_regex(r"( {0,60})([\w@.-]{1,200}):(?: (.*))?$")
_LEVELS_SALVAGED = 8
_WORDS = {"None": None, "True": True, "False": False, "null": None, "true": True, "false": False}
_INTEGER = lazy_regex(r"-?(?:0|[1-9]\d{0,30})")
_DECIMAL = lazy_regex(r"-?\d{1,30}(?:\.\d{1,30}(?:e[-+]?\d{1,2})?|e[-+]\d\d)")
_VERSION = lazy_regex(
    r"(PyTorch|torch|torch_npu|MindSpore|Megatron-Core|CANN|transformers)[ _]version[ .:=\"]{1,60}(\d[\w.+-]{1,30})"
)
_NAME = (
    r"(?:NVIDIA|Tesla) (?:GeForce )?(?:RTX )?[A-Z]{0,2}\d{1,4}[\w-]{0,20}"
    r"(?: (?:\d{1,3}GB|PCIe|NVL|HBM3e?|Ti|Ada|D|SUPER|Laptop|MIG)\b){0,4}"
    r"|Ascend ?\d{3}\w{0,10}"
)
# Only where a line states the device. Warnings name devices too, and a wrong name would give a wrong MFU.
_DEVICE = lazy_regex(
    rf"(?i:\b(?:[gn]pu|device)(?: \d{{1,2}}|[ _](?:name|type|model))?|soc[ _](?:name|version)) ?[:=] ?['\"]?({_NAME})"
    rf"|({_NAME})\. Num GPUs = "  # Unsloth
    rf"|\| +\d{{1,2}}  ({_NAME}) +O(?:n|ff) +\|"  # nvidia-smi
)
FACT_WORDS = f"{_VERSION.pattern}|{_NAME}"  # of each line that `facts_in_line` takes


def setting(text: str) -> Any:
    """Read one value of an argument dump, as Python's `str` printed it."""
    text = text.strip()
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    parsed = python_literal(text) if text[:1] in ("[", "(", "{") else None
    return text if parsed is None else parsed


def python_literal(text: str) -> Any:
    """Return the data in a `repr` or `pprint`, with objects as their class names. None if it can't be read."""
    if len(text) > limits.CONFIG_CHARS:
        return None
    if "<" in text or "=" in text:
        text = _OBJECT.sub(lambda found: found[1] or repr(found[2] or found[3] or found[4]), text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in the log's strings
            return plain(_data(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, LimitError):
        return None


def _data(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Dict):
        return {str(_data(key)): _data(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return [_data(item) for item in node.elts]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant):
        return -_data(node.operand)
    if isinstance(node, ast.Name) and node.id in _WORDS:
        return _WORDS[node.id]
    if isinstance(node, ast.Call) and len(node.args) == 1:
        name = ast.unparse(node.func)
        if name.endswith(("Dict", "Config")):
            return dict(_data(node.args[0]))
        if name.startswith("np.") or name == "array":
            return _data(node.args[0])
    return ast.unparse(node)


def json_object(line: str, start: int) -> dict[str, Any] | None:
    """Return the JSON object that begins at `start`, whatever follows it."""
    try:
        found = _DECODER.raw_decode(line, start)[0]
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


_DECODER = json.JSONDecoder()


def whole_number(value: Any) -> int | None:
    """Return a step, also from the `12.0` that a data frame makes of it."""
    return int(value) if type(value) is int or (type(value) is float and value.is_integer()) else None


def json_numbers(row: dict[str, Any]) -> dict[str, float]:
    """Return the entries that are numbers, or numbers in quotes."""
    numbers = {}
    for name, value in row.items():
        try:
            numbers[name] = float(value)
        except (TypeError, ValueError, OverflowError):
            continue
    return numbers


class Dump:
    """Collects a dict that one process prints over many lines, while other output may fall between them.

    `done` is given the settings that could be read, and whether those are all.
    """

    def __init__(self, line: str, start: int, done: Callable[[dict[str, Any], bool], None]) -> None:
        self._process = Process(line[:start])
        self._done = done
        self._lines: list[str] = []
        self._depth = 0
        self._size = 0
        self.open = True
        self._add(without_glued_line(line[start:]))

    def feed(self, line: str) -> None:
        text = self._process.own_text(line)
        if text is not None and _CONTINUES.match(text):
            self._add(text)

    def close(self) -> None:
        if not self.open:
            return
        self.open = False
        text = "\n".join(self._lines)
        parsed = python_literal(text[: text.rfind("}") + 1]) if self._depth <= 0 else None
        if isinstance(parsed, dict):
            self._done(parsed, True)
        else:
            can_salvage = len(self._lines) > 1 and self._size <= limits.CONFIG_CHARS
            self._done(_whole_entries(self._lines, 1, _LEVELS_SALVAGED)[0] if can_salvage else {}, False)

    def _add(self, text: str) -> None:
        self._lines.append(text.rstrip(CUT))
        self._size += len(text)
        self._depth += _braces_opened(text)
        if self._size > limits.CONFIG_CHARS or (self._depth <= 0 and not text.endswith(",")):
            self.close()


def _braces_opened(text: str) -> int:
    bare = _STRINGS.sub("", text)
    return bare.count("{") - bare.count("}")


def _whole_entries(lines: list[str], column: int, levels: int) -> tuple[dict[str, Any], bool]:
    """Return the whole entries of a damaged dict, and whether all are. `pprint` puts a dict's keys in one column."""
    indents = [column, *(len(line) - len(line.lstrip()) for line in lines[1:])]
    starts = [place for place, indent in enumerate(indents) if indent <= column]
    entries: dict[str, Any] = {}
    all_are_whole = True
    has_ended = False
    for start, end in pairwise([*starts, len(lines)]):
        if has_ended:  # the rest belongs to a dict whose first line is lost
            return entries, False
        if indents[start] < column:  # other output, or a line of a dict whose first line is lost
            all_are_whole = False
            continue
        text = " " * column + "\n".join(lines[start:end])[column:]
        if levels and end - start > 1 and (opening := _OPENS_DICT.match(text, column)):
            inner, is_whole = _whole_entries(lines[start:end], opening.end(), levels - 1)
            entries |= {opening[1]: inner} if inner else {}
        else:
            bare = text.rstrip(",}")
            parsed = python_literal("{" + bare + "}" * (_braces_opened(bare) + 1))
            is_whole = bare != text and isinstance(parsed, dict) and len(parsed) == 1
            entries |= parsed if is_whole else {}
        all_are_whole &= is_whole
        has_ended = is_whole and _braces_opened(text) < 0
    return entries, all_are_whole


class Tree:
    """Reads `name: value` lines that are nested by their indents, as in YAML."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._branches: list[tuple[int, str]] = []

    def read(self, text: str) -> tuple[str, str] | None:
        """Return the line's path and its value, which is empty where a branch begins. None for other text."""
        if not (found := _BRANCH.match(text)):
            return None
        indent = len(found[1])
        value = (found[3] or "").strip()
        self._branches = [branch for branch in self._branches if branch[0] < indent]
        path = self._separator.join([*(name for _, name in self._branches), found[2]])
        if not value:
            self._branches.append((indent, found[2]))
        return path, value


def facts_in_line(line: str) -> dict[str, str]:
    facts = {}
    if "version" in line and (found := _VERSION.search(line)):
        name = found[1].lower().replace("pytorch", "torch").replace("-", "_")
        facts[f"{name}_version"] = found[2]
    if ("NVIDIA" in line or "Ascend" in line or "Tesla" in line) and (found := _DEVICE.search(line)):
        facts["device_type"] = found[1] or found[2] or found[3]
    return facts
