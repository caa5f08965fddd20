"""Keep secrets out of configs and console text.

A secret is known in one of three ways: by its name (`api_key`), whatever its value; by a name that may be a secret's
(`judge_key`) with a value that looks random; or by its shape alone (`sk-...`, or a password in a URL).
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.pattern_set import LineSearch, PatternSet

MASK = "***"

_SECRET_NAME = lazy_regex(
    r"(?:^|_)(?:token|secrets?|pass(?:wd|phrase)?|pwd|credentials?|creds|authorization|auth|cookies?|ak|sk|dsn"
    r"|(?:api|access|secret|private|account|auth|license|wandb|swanlab|openai|app|client|signing|encryption|master"
    r"|subscription|ssh|session)_?key(?:s|_id|_base)?|(?:api|access|auth)_tokens|web_?hooks?(?:_url)?s?)$"
    r"|(?:passwords?|apikey|secret|(?:access|auth|api|hub|hf)token)$"
    r"|(?:secret|api_?key)_?\d+$|(?:^|_)passw(?:or)?d[_\d]"
)
# A tokenizer's special tokens, and settings that count tokens, only look like access tokens.
_VOCABULARY = lazy_regex(
    r"(?:^|_)(?:[be]os|eo[dtm]|pad|unk|sep|cls|mask|image|img|video|audio|vision|start|end|stop|special|placeholder"
    r"|per|next|first|last|each|by|max|min|num|ignore|prefix|suffix|middle|think|reward|step|new|prompt)_token$"
)
_SUSPECT_NAME = lazy_regex(r"(?<!mon)key|token(?!i[sz])|secret|passw|pwd|credential|令牌|密钥|秘钥")
# What is only about a secret, or is as random as one.
_ABOUT = lazy_regex(
    r"(?:^|_)(?:path|dir|file|name|length|len|type|env|required|revision|commit|hash|sha\d*|md5|checksum|fingerprint)$"
)
# A name without any of these is no secret's.
_HINTS = ("token", "secret", "pass", "pwd", "cred", "auth", "cookie", "key", "hook", "dsn", "令牌", "钥")
_HINT_IN_NAME = lazy_regex("|".join([*_HINTS, "ak", "sk"]))
_SHORT_HINT = lazy_regex(r"k\b(?<=[as]k)(?<![^\W_]..)")  # `ak` or `sk`, as a word
# A name and what joins it to its value: `a=b`, `a: b`, `'a': b`, `--a b`, `a ..... b` or `a     b`.
_NAME = lazy_regex(r"(?<![\w.-])(?!-?\d)[\w.-]{2,200}(?![\w.-])")
_JOINT = lazy_regex(r"""\\?["']?\]?(?:[ \t]{0,200}(?:=>|[:=：])[ \t]{0,200}| \.{1,200} |[ \t]{2,200})""")
_FLAG_JOINT = lazy_regex(r""" |\\?["'], ?(?=\\?["'])""")  # on a command line, or in a printed list of arguments
_PROSE_JOINT = lazy_regex(r"((?: \(?[A-Za-z]{1,12}\)?){0,3})[:：=]? +")  # `key is b`, or `token (write): b`
_TWO_WORD_NAME = lazy_regex(r"(?i)\b(?:api|access|secret|private) key$")
_NAMED_VALUE = lazy_regex(r"""name["']?: ?["']?([\w.-]{2,200})["']?,?\s{1,200}["']?value["']?: ?""")
_VALUE = lazy_regex(
    r"""\\?"[^"]{0,4096}"|'[^']{0,4096}'|\[[^\]]{0,4096}\]|\{[^}]{0,4096}\}"""
    r"""|(?:(?i:bearer|basic|token|digest|apikey|bot) )?[^\s"']{1,4096}"""
)
_WORD = r"""(?:"[^"]{1,512}"|'[^']{1,512}'|[^\s"']{1,512})"""
# In each, the first group stays and the rest is the secret. It is tried only on text with one of the words after it.
_SHAPES = tuple(
    (lazy_regex(shape), words)
    for shape, *words in (
        # In URLs
        (r"(://)[^\s/@:]{0,256}:[^\s/]{1,512}(?=@)", "@"),
        (r"(://)[^\s/@:]{12,512}(?=@)", "@"),
        (r"""(^|[\s="'])[\w.%-]{1,256}:(?!//)[^\s/"']{1,512}(?=@[\w-]{1,63}(?:\.[\w-]{1,63}){0,9}:\d|@\w+\.\w)""", "@"),
        (r"""(?i)([?&](?:[\w-]{0,40}(?:signature|credential|token)|sig|sign|key|accesskeyid)=)[^\s&'"]+""", "?"),
        (
            r"""(hooks\.slack\.com/\w+/|/bot/v2/hook/|/api/webhooks/|/webhookb2/|api\.telegram\.org/bot)[^\s'"]+""",
            "://",
        ),
        (r"""(\b(?:dingtalk|feishu|lark|wecombot|slack|tgram)://)[^\s'"]+""", "://"),
        # In headers
        (r"""(?i)(authorization["']?: ?["']?)(?:[\w-]{1,30} )?(?!None\b|null\b)[^\s'"]{4,4096}""", "authorization"),
        (r"(Bearer )[\w.~+/=-]{8,}", "bearer "),
        # In commands and calls
        (r"((?:wandb|swanlab) login (?:--\w{1,20} |--host[= ]\S{1,200} |-k )*)(?!-)[\w-]{16,}", "login"),
        (r"""(\blogin\((?:(?:api_)?key=|token=)?)["'][^"']{8,512}["']""", "login"),
        (rf"(\blogin\b[^|;&]{{0,300}}? -[pkt][ =]?)(?!-){_WORD}", "login"),
        (rf"(\b(?:obsutil|ossutil(?:64)?|coscli) [^|;&]{{0,300}}?-[kt][ =])(?!-){_WORD}", "sutil", "coscli"),
        (rf"(\b(?:obsutil|ossutil(?:64)?) config[^|;&]{{0,300}}?-i[ =])(?!-){_WORD}", "sutil", "coscli"),
        (rf"(\bcurl [^|;&]{{0,600}}?(?<!\S)(?:-[uU] ?|--(?:proxy-)?user[ =])){_WORD}", "curl "),
        (rf"(\bsshpass -p ?|\bmysql [^|;&]{{0,300}}?-p)(?!-){_WORD}", "sshpass", "mysql "),
        (rf"(\bconfigure set \w{{0,40}}(?:secret|key|token)\w{{0,40}} ){_WORD}", "configure set"),
        (rf"(\bmachine \S{{1,200}} login \S{{1,200}} password ){_WORD}", "login"),
        (r"""(\becho )["']?[^\s"'$]{6,512}["']?(?= ?\|[^|]{0,200}--password-stdin)""", "-stdin"),
        # In Chinese: password, and key
        (
            r"""((?:密码|口令|密钥|秘钥)["']? *(?:[是为][:：]?|[:：=]) *)(?!None\b|/)[!-~]{4,512}""",
            "密",
            "口令",
            "秘钥",
        ),
        (r"(?s)(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----).+", "private key"),
    )
)
_SHAPE_WORDS = tuple({word for _, words in _SHAPES for word in words})
_UUID = lazy_regex(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Providers' keys: how each begins, and what follows.
_KEY_SHAPES = {
    **dict.fromkeys(("sk-", "glpat-", "nvapi-", "tgp_v1_", "wandb_v1_", "github_pat_", "dckr_pat_"), r"[\w-]{20,}"),
    **dict.fromkeys(("hf_", "api_org_", "gsk_", "xai-", "pplx-", "r8_", "sk_"), r"[A-Za-z0-9]{30,}"),
    **dict.fromkeys(("ghp_", "gho_", "ghs_", "ghu_", "ghr_"), r"[A-Za-z0-9]{30,}"),
    **dict.fromkeys(("AKIA", "ASIA"), r"[A-Z0-9]{16}"),  # AWS
    **dict.fromkeys(("LTAI", "AKID", "AKLT"), r"[A-Za-z0-9]{16,}"),  # Alibaba Cloud, Tencent Cloud, Volcengine
    "bce-v3/": r"ALTAK[\w/-]{20,}",  # Baidu
    "ms-": _UUID.pattern,  # ModelScope
    "SEC": r"[0-9a-f]{64}",  # DingTalk
    "AIza": r"[\w-]{35}",  # Google
    "xox": r"[abprs]-[\w-]{15,}",  # Slack
    "eyJ": r"[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}",  # a JSON web token
}
_ZHIPU_KEY = r"[0-9a-f]{32}\.[A-Za-z0-9]{16}\b"
_KEY = lazy_regex(rf"(\b)(?:{'|'.join(map(''.join, _KEY_SHAPES.items()))}|{_ZHIPU_KEY})", re.ASCII)
_KEY_WITHOUT_DIGITS = re.compile(re.sub(r"\d", "", "|".join(_KEY_SHAPES)).encode() + rb"|\.[a-z]*[A-Z]")
_LONG_WORD = lazy_regex(r"(?<![\w+/=.~-])[\w+/.~-]{16,}=*(?![\w=])", re.ASCII)
_CHANGE = lazy_regex(r"[a-z](?=[A-Z\d])|[A-Z](?=\d|[A-Z][a-z])|\d(?=[A-Za-z])")  # of the kind of character
_CLASS_NAME = lazy_regex(r"(?:[A-Z]{1,4}[a-z]{2,}\d?){3,}[A-Z]{0,3}")  # such as Qwen2ForCausalLM
_NUMBER = lazy_regex(r"[-+\d.]+e?[-+\d]*")
# A line's first word, after any prefix of a rank or a worker. It is alone there, or has 8 characters or more.
_BEFORE_WORD = r"""(?:[(\[][^)\]]{1,60}[)\]]:?)?[\s"'│]*"""
_IN_WORD = r"[\w+/.-]"
_AFTER_LONE_WORD = r"""["',;)}\]\s│\\]*$"""
_FIRST_WORD = lazy_regex(
    rf"""{_BEFORE_WORD}({_IN_WORD}{{3,}}=*)(?:({_AFTER_LONE_WORD})|(?<=[\w+/.=-]{{8}})["', ])""", re.ASCII
)
_MAY_LOOK_RANDOM = rf"{_IN_WORD}*(?:[a-z][A-Z\d]|[A-Z]\d|[A-Z][A-Z][a-z]|\d[A-Za-z]|[A-Za-z0-9]{{12}}){_IN_WORD}*"
# A line with none of these has nothing to mask, unless it stands below a secret's name or a key's first line.
_MAY_HOLD_SECRET = PatternSet(
    [
        "(?i)" + "|".join(map(re.escape, (*_HINTS, *_SHAPE_WORDS))),
        r"(?i)(?:^|[^a-z])[as]k(?:[^a-z]|$)",  # `_SHORT_HINT`
        *(start + r"[\w-]{4}" for start in _KEY_SHAPES),
        r"[0-9a-f]{4}\.[A-Za-z0-9]{8}",  # within `_ZHIPU_KEY`. RE2 needs megabytes to count further
        ":$|name: ",  # the value may follow below
        rf"""^{_BEFORE_WORD}(?:{_IN_WORD}{{3,}}=*{_AFTER_LONE_WORD}|{_MAY_LOOK_RANDOM}=*["', ])""",
    ]
)
_OPEN_NAME = lazy_regex(r"(?:[:：=]|--[\w.-]+)$")  # a line's end that asks for a value
_NO_CREDENTIAL = lazy_regex(r"<[^<>]{1,60}>|-?\d{1,6}(?:\.\d+)?(?:e[-+]?\d+)?")
_INDENTED_VALUE = lazy_regex(r"( +(?:- )?[\w.-]{1,200}: | *- )\S")
_KEY_BLOCK_LINE = lazy_regex(r"[A-Za-z0-9+/=]{8}$")
_BLANKS = {"", "[]", "{", "none", "null", "true", "false", MASK}
_VOWELS_IN_WORDS = 0.28  # for each character: about 0.4 in English, and 0.2 in a key
_CHANGES_IN_A_KEY = 0.25  # for each character: about 0.5 in a key, and under 0.2 in `Qwen2.5-7B-Instruct`
_SHORTEST_SEARCHED = 6  # a shorter secret would match ordinary words and numbers


@lru_cache(maxsize=8192)
def is_secret_name(name: str) -> bool:
    """Tell whether a setting of this name holds a secret. So does all below one, such as `secrets.wandb`."""
    if not _HINT_IN_NAME.search(name.lower()):
        return False
    *sections, _ = name[-200:].split(".")
    return _ends_like_secret(name) or any(_ends_like_secret(part) and part != "token" for part in sections)


@lru_cache(maxsize=8192)
def _may_be_secret_name(name: str) -> bool:
    """Tell whether a setting of this name holds a secret if its value looks random."""
    return is_secret_name(name) or bool(_SUSPECT_NAME.search(name.lower()) and not _ABOUT.search(_words_of(name)))


def _words_of(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[-200:]).lower()).strip("_")


def _ends_like_secret(name: str) -> bool:
    words = _words_of(name)
    return bool(_SECRET_NAME.search(words)) and not _VOCABULARY.search(words) and not _ABOUT.search(words)


def _looks_random(word: str) -> bool:
    """Tell a key from words, a model's name, a path or a number. In a key, letters, capitals and digits take turns."""
    if _NUMBER.fullmatch(word) or _CLASS_NAME.fullmatch(word):
        return False
    is_mixed = len(_CHANGE.findall(word)) >= _CHANGES_IN_A_KEY * len(word)
    if "/" in word:  # base64, or a path
        return is_mixed and word != word.lower() and not re.search(r"[._-]", word)
    is_unbroken = any(
        re.search(r"(?:\d\D*){3}|[a-z]{24}|[A-Z]{24}", stretch)
        or len(re.findall(r"(?i)[aeiouy]", stretch)) < _VOWELS_IN_WORDS * len(stretch)
        for stretch in re.findall(r"[A-Za-z0-9]{16,}", word)
    )
    return is_mixed or is_unbroken or bool(_UUID.search(word))


def _mask_random_words(value: str, found: set[str] | None = None) -> str:
    words = [word for word in _LONG_WORD.findall(value) if _looks_random(word)]
    if found is not None:
        found.update(words)
    for word in words:
        value = value.replace(word, MASK)
    return value


def _could_be_secret(name: str, value: str) -> bool:
    """`<think>` is a tokenizer's token and `0.5` a metric, whatever their names end in. A password may be either."""
    if value.lower() in _BLANKS:
        return False
    return bool(re.search(r"(?i)passw|pwd|secret|key", name)) or not _NO_CREDENTIAL.fullmatch(value)


def redact_config(config: Any, found: set[str] | None = None, under: str = "") -> Any:
    """Return plain data without its secrets. They are added to `found`, to be searched for in other text.

    `under` is the name above this value that is, or may be, a secret's.
    """
    if isinstance(config, dict):
        names = {key: key for key in config}
        if isinstance(label := config.get("name", config.get("key")), str):
            names["value"] = label  # as in a list of environment variables
        return {key: redact_config(value, found, _more_telling(under, names[key])) for key, value in config.items()}
    if isinstance(config, list):
        flags = ["", *(item if isinstance(item, str) and item[:2] == "--" else "" for item in config)]
        return [
            redact_config(item, found, _more_telling(under, flag)) for item, flag in zip(config, flags, strict=False)
        ]
    if is_secret_name(under) and _could_be_secret(under, str(config)):
        if found is not None and len(str(config)) >= _SHORTEST_SEARCHED:
            found.add(str(config))
        return MASK
    if not isinstance(config, str):
        return config
    return redact_text(_mask_random_words(config, found) if under else config)


def _more_telling(outer: str, inner: str) -> str:
    return inner if _may_be_secret_name(inner) and not is_secret_name(outer) else outer


def redact_text(text: str, known: Iterable[str] = ()) -> str:
    """Mask known secrets, values that follow a secret's name, credentials in URLs and providers' keys."""
    text = _redact(text, known)
    return "\n".join(map(ConsoleMask(), text.split("\n"))) if "\n" in text else text


def _redact(text: str, known: Iterable[str] = ()) -> str:
    for word in known:
        text = text.replace(word, MASK)
    shapes, may_name_secret = _worth_trying(text.encode(errors="replace").translate(None, b"0123456789"))
    for shape in shapes:
        text = shape.sub(rf"\1{MASK}", text)
    return _mask_named_values(text) if may_name_secret else text


@lru_cache(maxsize=128)
def _worth_trying(without_digits: bytes) -> tuple[list[re.Pattern[str]], bool]:
    """Return the shapes that a text may hold, and whether it may name a secret. Most lines differ only in digits."""
    lowered = without_digits.decode().lower()
    shapes = []
    if any(map(lowered.__contains__, _SHAPE_WORDS)):
        shapes = [shape for shape, words in _SHAPES if any(map(lowered.__contains__, words))]
    if _KEY_WITHOUT_DIGITS.search(without_digits):
        shapes.append(_KEY)
    without_counts = lowered.replace("num_tokens", "")  # the commonest false hint, on every step line of some logs
    return shapes, any(map(without_counts.__contains__, _HINTS)) or bool(_SHORT_HINT.search(lowered))


def _mask_named_values(text: str) -> str:
    for named in reversed(list(_NAMED_VALUE.finditer(text))) if "value" in text else ():
        if _may_be_secret_name(named[1]) and (value := _VALUE.match(text, named.end())):
            masked = MASK if is_secret_name(named[1]) else _mask_random_words(value[0])
            text = text[: value.start()] + masked + text[value.end() :]
    pieces = []
    done = 0
    for name in _NAME.finditer(text):
        if not _may_be_secret_name(name[0]) or name.start() < done:
            continue
        joint = _JOINT.match(text, name.end()) or (name[0].startswith("--") and _FLAG_JOINT.match(text, name.end()))
        is_secret = joint and (is_secret_name(name[0]) or _TWO_WORD_NAME.search(text, name.start() - 12, name.end()))
        if not joint and (prose := _PROSE_JOINT.match(text, name.end())) and not _ABOUT.search(_words_of(prose[1])):
            joint = prose
        if not joint or not (value := _VALUE.match(text, joint.end())):
            continue
        if is_secret and _could_be_secret(name[0], value[0].strip("\\\"',)}")) and value[0].lstrip("'\"")[:2] != "--":
            masked = MASK
        else:
            masked = _mask_random_words(value[0])
        if masked != value[0]:
            pieces += [text[done : value.start()], masked]
            done = value.end()
    return "".join(pieces) + text[done:]


class ConsoleMask:
    """Masks one console's lines in order. Some secrets are known only by the lines above them."""

    def __init__(self, known: Iterable[str] = (), mask: Callable[[str], str] | None = None) -> None:
        """`mask` masks one line by itself, in the place of a search for the `known` secrets."""
        self._mask = mask or partial(_redact, known=known)
        self._known = known
        self._above = ""  # the line before, unmasked
        self._section_indent: int | None = None  # of a line like `secrets:`
        self._value_is_next = False
        self._in_key_block = False

    def __call__(self, line: str) -> str:
        line = self._mask_wrapped_value(line)
        indent = len(line) - len(line.lstrip(" -"))
        if self._section_indent is not None and indent <= self._section_indent:
            self._section_indent = None
        is_below_name = self._value_is_next and line.lstrip().startswith("value:")
        self._value_is_next = False
        if self._in_key_block:
            self._in_key_block = bool(_KEY_BLOCK_LINE.search(line))
            return MASK if self._in_key_block else line
        if (self._section_indent is not None or is_below_name) and (found := _INDENTED_VALUE.match(line)):
            return found[1] + MASK
        if line.endswith(":") and line[indent:-1].isidentifier() and is_secret_name(line[indent:-1]):
            self._section_indent = indent
        self._value_is_next = line[indent:].startswith("name: ") and is_secret_name(line[indent + 6 :].strip("'\""))
        self._in_key_block = line.endswith("PRIVATE KEY-----") and "BEGIN" in line
        return self._mask(line)

    def lines(self, lines: list[str]) -> list[str]:
        """Mask many lines as calls for each would, but pass over those that cannot hold a secret."""
        if self._known and any(map("\n".join(lines).__contains__, self._known)):
            return list(map(self, lines))
        search = LineSearch(lines)
        masked: list[str] = []
        while (place := len(masked)) < len(lines):
            is_below_secret = self._section_indent is not None or self._value_is_next or self._in_key_block
            if is_below_secret or _MAY_HOLD_SECRET.candidates(lines[place]):
                masked.append(self(lines[place]))
            else:
                masked += lines[place : search.next_from(place + 1, _MAY_HOLD_SECRET)]
                self._above = masked[-1]
        return masked

    def _mask_wrapped_value(self, line: str) -> str:
        """Mask the line's first word if it would be a secret, or the end of one, at the end of the line above."""
        above, self._above = self._above, line
        if not (first := _FIRST_WORD.match(line)):
            return line
        word, is_alone = first[1], first[2] is not None
        if not is_alone and not _looks_random(word):
            return line
        above = above[-300:].rstrip(" \\│")
        is_whole_value = bool(_OPEN_NAME.search(above[-60:]))
        if not is_whole_value and not re.search(r"\d|[a-z][A-Z]", word):  # a word of its own
            return line
        joined = f"{above} {word}" if is_whole_value else above + word
        if self._mask(joined).endswith(word):
            return line
        self._above = joined if is_alone else line
        return line[: first.start(1)] + MASK + line[first.end(1) :]
