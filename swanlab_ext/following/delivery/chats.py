"""The group bots of DingTalk, Feishu and WeCom. All three answer a refusal with HTTP 200, and a code in the body."""

import base64
import hmac
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import requests

from swanlab_ext.errors import show_traceback
from swanlab_ext.following.delivery.channels import Channel, Message, NotDelivered, Refused
from swanlab_ext.language import say
from swanlab_ext.redact import redact_text

_TIMEOUT_S = 10
_LONGEST_ANSWER = 200
_SHORTEST_TOKEN = 8
_ALL = "all"
_PHONE = re.compile(r"1\d{10}|\+\d[\d-]{6,18}")  # a user's id may be digits too
_KEYWORD = "swanlab-ext"  # in each message, for bots that ask for a keyword


class ChatBot(Channel):
    """A webhook URL as the service gives it, with `secret=` added if the bot checks signatures."""

    service: str
    code_field = "errcode"
    text_field = "errmsg"
    gap_s = 3.5  # for 20 messages a minute

    def __init__(self, url: str, clock: Callable[[], float], phones: tuple[str, ...] = ()) -> None:
        parts = urlsplit(url)
        # Not `parse_qs`, which would take a + in the secret for a space.
        pairs = parts.query.split("&")
        self._secret = next((unquote(pair.removeprefix("secret=")) for pair in pairs if pair.startswith("secret=")), "")
        self.url = parts._replace(query="&".join(pair for pair in pairs if not pair.startswith("secret="))).geturl()
        self._clock = clock
        self._phones = phones
        words = re.split(r"[/=&]", f"{parts.path.rpartition('/')[2]}&{parts.query}")
        self._hidden = [word for word in words if len(word) >= _SHORTEST_TOKEN and word != "access_token"]
        # The digest leaves the secret out, so that alerts which a wrong one held up arrive once it is mended.
        super().__init__(self.service, self.url)

    @abstractmethod
    def request(self, text: str, mentions: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
        """Return what to add to the query, and the body."""

    def send(self, message: Message) -> str:
        query, body = self.request(f"[{_KEYWORD}] {message.title}\n{message.body}", message.mentions)
        try:
            response = requests.post(self.url, params=query, json=body, timeout=_TIMEOUT_S, allow_redirects=False)
        except (requests.RequestException, ValueError) as error:
            # The error's text and traceback quote the address, so only its kind is passed on.
            failure = NotDelivered(say("it cannot be reached ({error})", error=type(error).__name__))
            show_traceback(failure)
            raise failure from None
        code, text = self._answer_in(response)
        if code is None:
            raise NotDelivered(say("it answered HTTP {status}, and not as a bot does", status=response.status_code))
        answer = say("code {code}, {text!r}", code=code, text=redact_text(text, self._hidden)[:_LONGEST_ANSWER])
        if code != 0 or response.status_code != requests.codes.ok:
            raise Refused(say("it refused the message ({answer})", answer=answer))
        return answer

    def _answer_in(self, response: requests.Response) -> tuple[int | None, str]:
        try:
            answer = response.json()
            return int(answer[self.code_field]), str(answer.get(self.text_field, ""))
        except (ValueError, KeyError, TypeError):
            return None, ""


class DingTalk(ChatBot):
    service = "DingTalk"
    most_bytes = 16_000

    def request(self, text: str, mentions: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
        query = {}
        if self._secret:
            timestamp = str(round(self._clock() * 1000))
            query = {"timestamp": timestamp, "sign": _signature(self._secret, f"{timestamp}\n{self._secret}")}
        called = {
            "atMobiles": [*self._phones, *filter(_PHONE.fullmatch, mentions)],
            "atUserIds": [name for name in mentions if name != _ALL and not _PHONE.fullmatch(name)],
            "isAtAll": _ALL in mentions,
        }
        return query, {"msgtype": "text", "text": {"content": text}, "at": called}


class Feishu(ChatBot):
    service = "Feishu"
    code_field = "code"
    text_field = "msg"
    gap_s = 1  # for 100 messages a minute
    most_bytes = 8000  # a request may have 20 KB, and JSON doubles the bytes of Chinese text

    def request(self, text: str, mentions: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
        text += "".join(f'\n<at user_id="{name}"></at>' for name in mentions)
        body: dict[str, Any] = {"msg_type": "text", "content": {"text": text}}
        if self._secret:
            timestamp = str(int(self._clock()))
            body |= {"timestamp": timestamp, "sign": _signature(f"{timestamp}\n{self._secret}", "")}
        return {}, body


class WeCom(ChatBot):
    service = "WeCom"
    most_bytes = 1700  # of 2,048 with the title

    def request(self, text: str, mentions: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
        content = {
            "content": text,
            "mentioned_list": ["@all" if name == _ALL else name for name in mentions if not _PHONE.fullmatch(name)],
            "mentioned_mobile_list": list(filter(_PHONE.fullmatch, mentions)),
        }
        return {}, {"msgtype": "text", "text": content}


# By path and not by host: each service has several hosts, and a cluster may reach it through a relay.
_BY_PATH: dict[str, type[ChatBot]] = {
    "/robot/send": DingTalk,
    "/open-apis/bot/v2/hook/": Feishu,
    "/cgi-bin/webhook/send": WeCom,
}
_BY_APPRISE_SCHEME: dict[str, tuple[type[ChatBot], str]] = {
    "dingtalk": (DingTalk, "https://oapi.dingtalk.com/robot/send?access_token={token}"),
    "feishu": (Feishu, "https://open.feishu.cn/open-apis/bot/v2/hook/{token}?"),
    "lark": (Feishu, "https://open.larksuite.com/open-apis/bot/v2/hook/{token}?"),
    "wecombot": (WeCom, "https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key={token}"),
}
_APPRISE_FORM = re.compile(r"(?P<scheme>\w+)://(?:(?P<secret>[^@/?]+)@)?(?P<token>[\w-]+)(?P<phones>(?:/\+?\d+)*)/?")


def chat_bot(url: str, clock: Callable[[], float]) -> ChatBot | None:
    """Return the bot that this URL names, or None if it is of another service."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.scheme in ("http", "https") and parts.hostname:
        return next((bot(url, clock) for path, bot in _BY_PATH.items() if path in parts.path), None)
    # Apprise's own forms come here too, since it would not notice a refusal.
    found = _APPRISE_FORM.fullmatch(url)
    if not found or found["scheme"] not in _BY_APPRISE_SCHEME:
        return None
    bot, template = _BY_APPRISE_SCHEME[found["scheme"]]
    webhook = template.format(token=found["token"])
    if found["secret"]:
        webhook += f"&secret={quote(unquote(found['secret']))}"
    return bot(webhook, clock, tuple(found["phones"].split("/")[1:]))


def _signature(key: str, message: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()
