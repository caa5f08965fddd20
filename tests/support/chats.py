"""A stand-in for the bots of DingTalk, Feishu and WeCom, on loopback, written from their documentation.

Like them it checks the token, the signature, the size and the rate, and refuses with HTTP 200.
"""

import base64
import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "made-up-bot-token"
SECRET = "SECmade+up/secret"
PATHS = {
    "dingtalk": f"/robot/send?access_token={TOKEN}&secret={SECRET}",
    "feishu": f"/open-apis/bot/v2/hook/{TOKEN}?secret={SECRET}",
    "wecom": f"/cgi-bin/webhook/send?key={TOKEN}",
}
MOST_BYTES = {"dingtalk": 20_000, "feishu": 20_000, "wecom": 2048}
MOST_A_MINUTE = {"dingtalk": 20, "feishu": 100, "wecom": 20}


def signed(key, message):
    return base64.b64encode(hmac.new(key.encode(), message.encode(), hashlib.sha256).digest()).decode()


class Chats:
    def __init__(self, clock=time.time):
        self.clock = clock
        self.texts = []  # that were taken
        self.bodies = []  # of all requests
        self.refusals = []
        self.status = 200
        self.forbidden_word = None
        self._times = {service: [] for service in PATHS}
        chats = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                chats.bodies.append(body)
                answer = chats._answer(self.path, body) if chats.status == 200 else {}
                self.send_response(chats.status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *arguments):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def url(self, service="dingtalk"):
        if service == "apprise":
            return f"json://127.0.0.1:{self._server.server_port}/{TOKEN}"
        return f"http://127.0.0.1:{self._server.server_port}{PATHS[service]}"

    def _answer(self, address, body):
        path = urlsplit(address).path
        service = next((name for name, known in PATHS.items() if known.split("/")[1] == path.split("/")[1]), None)
        if service is None:
            self.texts.append(f"{body['title']}\n{body['message']}")
            return {}
        text = body["content"]["text"] if service == "feishu" else body["text"]["content"]
        refusal = self._refusal(service, address, body, text)
        (self.refusals if refusal else self.texts).append(refusal or text)
        code_field, text_field = ("code", "msg") if service == "feishu" else ("errcode", "errmsg")
        return {code_field: 310000 if refusal else 0, text_field: refusal or "ok"}

    def _refusal(self, service, address, body, text):
        query = dict(parse_qsl(urlsplit(address).query))
        now = self.clock()
        self._times[service] = [moment for moment in self._times[service] if moment > now - 60] + [now]
        if TOKEN not in address or "secret" in query:
            return f"token is not exist: {query}"
        if service == "dingtalk":
            stamp = query.get("timestamp", "0")
            if query.get("sign") != signed(SECRET, f"{stamp}\n{SECRET}") or abs(int(stamp) / 1000 - now) > 3600:
                return "sign not match"
        if service == "feishu":
            stamp = body.get("timestamp", "0")
            if body.get("sign") != signed(f"{stamp}\n{SECRET}", "") or abs(int(stamp) - now) > 3600:
                return "sign match fail"
        if len(text.encode()) > MOST_BYTES[service]:
            return "too long"
        if len(self._times[service]) > MOST_A_MINUTE[service]:
            return "send too fast"
        return "unsafe text" if self.forbidden_word and self.forbidden_word in text else None
