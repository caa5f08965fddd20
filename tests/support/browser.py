"""The real dashboard, and a real browser that can reach nothing but loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress

from support.commands import wait_for

# How many of a chart's pixel columns have some of the curve's colour: the axes and the grid are grey.
COLOURED_COLUMNS = """canvas => {
    const {data, width} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const columns = new Set();
    for (let i = 0; i < data.length; i += 4) {
        const rgb = [data[i], data[i + 1], data[i + 2]];
        if (data[i + 3] > 80 && Math.max(...rgb) - Math.min(...rgb) > 40) columns.add(i / 4 % width);
    }
    return columns.size / width;
}"""


@contextmanager
def open_page():
    from playwright.sync_api import sync_playwright

    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=next(filter(None, map(shutil.which, names)), None), args=flags
        )
        yield browser.new_page(viewport={"width": 1400, "height": 1000})
        browser.close()


@contextmanager
def dashboard(*command):
    """Serve ./swanlog, by `swanlab watch` unless another command is given. Yields its address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = command or ("-m", "swanlab", "watch", "swanlog", "--host", "127.0.0.1")
    process = subprocess.Popen([sys.executable, *map(str, command), "--port", str(port)], start_new_session=True)

    def is_up():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_for(is_up, 300)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def api(address, path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/api/v1/{path}") as response:
        answer = json.load(response)
    assert answer["code"] == 0, answer
    return answer["data"]


def wait_until_drawn(page, key):
    canvas = page.locator("section.chart-container", has=page.get_by_text(key, exact=True)).locator("canvas").first
    return wait_for(lambda: canvas.evaluate(COLOURED_COLUMNS) > 0.5, 30)
