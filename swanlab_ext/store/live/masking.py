"""Keep secrets out of what SwanLab stores by itself: the console, the command line and the git remote."""

from collections.abc import Callable
from functools import cache
from typing import Any

from wrapt import wrap_function_wrapper

from swanlab_ext.errors import show_traceback
from swanlab_ext.redact import ConsoleMask
from swanlab_ext.store.live import internals
from swanlab_ext.store.live.internals import IS_07, NOT_FOUND, find

Mask = Callable[[str], str]


@cache
def mask_console(mask: Mask) -> bool:
    """Mask the console log from now on. Returns False if that cannot be done: its capture must then be off."""
    mask = ConsoleMask(mask=mask)
    try:
        if IS_07:
            _mask_console_07(mask)
            return True
        proxy = find(f"{internals.PACKAGE}.run.components.terminal", "TerminalProxy._emit_line").TerminalProxy
    except NOT_FOUND as error:
        show_traceback(error)
        return False
    emit = proxy._emit_line
    proxy._emit_line = lambda self, line, *args, **kwargs: emit(self, mask(line), *args, **kwargs)
    return True


def _mask_console_07(mask: Mask) -> None:
    console = find("swanlab.log", "swanlog.start_proxy", "swanlog.stop_proxy").swanlog
    start = console.start_proxy

    def start_masked(*, handler: Callable[[Any], Any], **options: Any) -> None:
        def masked(data: Any) -> None:
            handler({**data, "contents": [{**line, "message": mask(line["message"])} for line in data["contents"]]})

        start(handler=masked, **options)

    console.start_proxy = start_masked
    console.stop_proxy()  # a capture that is under way can't be masked any more


@cache
def mask_command_line(mask: Mask) -> bool:
    """Mask the command line and the git remote, which SwanLab reads when a run opens. Returns False if it cannot."""
    if IS_07:
        folder = "swanlab.data.run.metadata"
        homes = {"_get_command": "runtime", "get_remote_url": "runtime"}
    else:
        folder = f"{internals.PACKAGE}.probe_python.environment"
        homes = {"get_command": "runtime", "get_remote_url": "git"}

    def masked(read: Any, instance: Any, args: Any, kwargs: Any) -> str | None:
        text = read(*args, **kwargs)
        return text and mask(text)

    try:
        for name, home in homes.items():
            wrap_function_wrapper(f"{folder}.{home}", name, masked)
    except NOT_FOUND as error:
        show_traceback(error)
        return False
    return True
