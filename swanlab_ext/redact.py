"""Keep secrets out of configs and console text."""

import re
from collections.abc import Iterable
from typing import Any

MASK = "***"

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:token|secret|pass(?:wd|phrase)?|pwd|credentials?|authorization|auth|cookie|ak|sk"
    r"|(?:api|access|secret|private|account|auth|license|wandb|swanlab|openai)_?key(?:s|_id)?)$"
    r"|(?:password|apikey|secret|(?:access|auth|api|hub|hf)token)$"
)
# A tokenizer's special tokens, and settings that count tokens, only look like access tokens.
_VOCABULARY = re.compile(
    r"(?:^|_)(?:[be]os|eo[dtm]|pad|unk|sep|cls|mask|image|img|video|audio|vision|start|end|stop|special|placeholder"
    r"|per|next|first|last|each|by|max|min|num|ignore|prefix|suffix|middle|think|reward|step|new|prompt)_token$"
)
# Text without any of these holds no secret that we could recognise.
_HINTS = "token secret pass pwd credential auth cookie key bearer :// hf_ ghp_ gho_ ghs_ akia".split()  # noqa: SIM905
_SHORT_HINT = re.compile(r"k\b(?<=[as]k)(?<![^\W_]..)")  # `ak` or `sk`, as a word
# A name and what joins it to its value: `a=b`, `a: b`, `'a': b`, `--a b`, `a ..... b` or `a     b`.
_NAME = re.compile(r"(?<![\w.-])[\w.-]{2,200}(?![\w.-])")
_JOINT = re.compile(r"""\\?["']?(?:[ \t]{0,200}[:=][ \t]{0,200}| \.{1,200} |[ \t]{2,200})""")
_SPACE = re.compile(" ")
_VALUE = re.compile(r"""\\?"[^"]{0,4096}"|'[^']{0,4096}'|(?:Bearer |Basic )?[^\s"']{1,4096}""")
_SHAPES = (
    (re.compile(r"(?<=://)[^\s/@:]{0,256}:[^\s/]{1,512}(?=@)"), MASK),
    (re.compile(r"(?<=://)[^\s/@:]{12,512}(?=@)"), MASK),
    (
        re.compile(r"(?i)([?&](?:[\w-]{0,40}(?:signature|credential|token)|sig|key|accesskeyid)=)[^\s&'\"]+"),
        rf"\1{MASK}",
    ),
    (re.compile(r"(Bearer )[\w.~+/=-]{8,}"), rf"\1{MASK}"),
    (re.compile(r"((?:wandb|swanlab) login (?:--relogin |-k )?)[\w-]{16,}"), rf"\1{MASK}"),
    (re.compile(r"\b(?:hf_[A-Za-z0-9]{30,}|sk-[\w-]{20,}|gh[pos]_[A-Za-z0-9]{30,}|AKIA[A-Z0-9]{16})"), MASK),
)
_NO_CREDENTIAL = re.compile(r"<[^<>]{1,60}>|-?\d{1,6}(?:\.\d+)?(?:e[-+]?\d+)?")
_BLANKS = {"", "none", "null", "true", "false", MASK}
_SHORTEST_SEARCHED = 6  # a shorter secret would match ordinary words and numbers


def is_secret_name(name: str) -> bool:
    words = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[-200:]).lower()).strip("_")
    return bool(_SECRET_NAME.search(words)) and not _VOCABULARY.search(words)


def _has_hint(lowered: str) -> bool:
    return any(map(lowered.__contains__, _HINTS)) or bool(_SHORT_HINT.search(lowered))


def _could_be_secret(name: str, value: str) -> bool:
    """`<think>` is a tokenizer's token and `0.5` a metric, whatever their names end in. A password may be either."""
    if value.lower() in _BLANKS:
        return False
    return bool(re.search(r"(?i)passw|pwd|secret|key", name)) or not _NO_CREDENTIAL.fullmatch(value)


def redact_config(config: Any, found: set[str] | None = None, secret: str = "") -> Any:
    """A copy of plain data without its secrets. They are added to `found`, to be searched for in other text.

    `secret` is the secret name that this value is under, if any.
    """
    if isinstance(config, dict):
        return {
            key: redact_config(value, found, secret or (key if is_secret_name(key) else ""))
            for key, value in config.items()
        }
    if isinstance(config, list):
        flags = [item if isinstance(item, str) and item[:2] == "--" and is_secret_name(item) else "" for item in config]
        return [redact_config(v, found, secret or flag) for v, flag in zip(config, ["", *flags], strict=False)]
    if secret and _could_be_secret(secret, str(config)):
        if found is not None and len(str(config)) >= _SHORTEST_SEARCHED:
            found.add(str(config))
        return MASK
    return redact_text(config) if isinstance(config, str) else config


def redact_text(text: str, known: Iterable[str] = ()) -> str:
    """Mask known secrets, values that follow a secret's name, credentials in URLs and well-known key shapes."""
    for secret in known:
        text = text.replace(secret, MASK)
    lowered = text.lower()
    if not _has_hint(lowered) and " login " not in lowered:
        return text
    for shape, replacement in _SHAPES:
        text = shape.sub(replacement, text)
    pieces, done = [], 0
    for name in _NAME.finditer(text):
        if name.start() < done or not _has_hint(name[0].lower()) or not is_secret_name(name[0]):
            continue
        joint = _JOINT.match(text, name.end()) or (name[0].startswith("--") and _SPACE.match(text, name.end()))
        value = joint and _VALUE.match(text, joint.end())
        if value and _could_be_secret(name[0], value[0].strip("\\\"',)}")) and not value[0].startswith("--"):
            pieces += [text[done : value.start()], MASK]
            done = value.end()
    return "".join(pieces) + text[done:]
