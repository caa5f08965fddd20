"""`follow`, and the alerts of `run`."""

import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from swanlab_ext.cli import common
from swanlab_ext.cli.common import POSITIVE
from swanlab_ext.cli.transfer import import_options
from swanlab_ext.errors import UsageError, show_traceback, text_of
from swanlab_ext.following.options import AlertOptions, FollowOptions
from swanlab_ext.following.pipe import Spool, copy_through
from swanlab_ext.language import say

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GRACE_S = 3  # a signal to a pipeline ends the job too, whose last words are worth waiting for


class _PipeSafeCommand(common.Command):
    """A mistyped flag must not break the job's pipe either."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_in_pipe = "-" in args and not os.isatty(0)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if not is_in_pipe:
                raise
            error.show()
            copy_through()
            sys.exit(2)


def _check_paths(ctx: click.Context, param: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    if "-" in paths and len(paths) > 1:
        raise click.BadParameter("give either - or paths.")
    return paths


alert_options = common.options(
    click.option(
        "--notify",
        multiple=True,
        metavar="URL",
        help="Send alerts to this DingTalk, Feishu or WeCom webhook, or Apprise URL; may be repeated.",
    ),
    click.option(
        "--notify-level",
        type=click.Choice(["info", "warning", "critical"]),
        default="info",
        help="Send no alert below this severity. Default: info.",
    ),
    click.option(
        "--alert", "rules", multiple=True, metavar="RULE", help="Like 'train/reward < 0.1 for 20'; may be repeated."
    ),
    click.option("--alerts", "alerts_file", metavar="FILE", help="YAML that gives jobs their addresses and rules."),
    click.option("--on-alert", metavar="COMMAND", help="Run this for each alert, with its JSON on standard input."),
    click.option("--stall-after", type=POSITIVE, metavar="S", help="Default: 10 usual steps, and at least 300 s."),
    click.option("--dead-after", type=POSITIVE, metavar="S", help="Silence that means aborted. Default: 6 hours."),
    click.option("--test-alert", is_flag=True, help="Send one message to each address, say what came back, and exit."),
    common.language_option,
)


@click.command(cls=_PipeSafeCommand, epilog='/shared/jobs --notify "$DINGTALK_WEBHOOK"')
@click.argument("paths", metavar="PATH... | -", nargs=-1, callback=_check_paths)
@click.option("--interval", type=POSITIVE, default=5, metavar="S", help="Seconds between two looks. Default: 5.")
@click.option("--until-done", is_flag=True, help="Exit once every run has ended: 0 if all finished, else 1.")
@click.option("--json", "as_json", is_flag=True, help="Print each alert as a line of JSON.")
@alert_options
@import_options
def follow(paths: tuple[str, ...], **flags: Any) -> None:
    """Store running jobs' logs as they grow, and raise alerts. With -, pass standard input on and follow that."""
    if paths == ("-",):
        sys.exit(_follow_pipe(flags))
    if not paths and not flags["test_alert"]:
        raise click.MissingParameter(param_hint="'PATH... | -'", param_type="argument")
    stop = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends us at once
        stop.set()

    earlier_handlers = {number: signal.signal(number, on_signal) for number in _STOP_SIGNALS}
    try:
        _follow([Path(path) for path in paths], flags, stop, lambda: False, None)
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def leave_watcher(command: tuple[str, ...], arguments: dict[str, Any]) -> dict[str, str]:
    """For `run`: take the flags of `alert_options` out of `arguments`, and leave a watcher if they ask for alerts.

    It watches this process, which the command replaces. Returns variables for the command's environment.
    """
    alerts = _take_alert_options(arguments)
    if not (alerts.notify or alerts.rules or alerts.alerts_file or alerts.on_alert or alerts.stall_after):
        return {}
    from swanlab_ext.following.delivery.routes import Routes
    from swanlab_ext.following.watcher_start import start_watcher

    with common.clear_errors():
        Routes(alerts, time.time, common.warn)  # a bad address or rule is refused before the command starts
        if (arguments.get("mode") or os.environ.get("SWANLAB_MODE")) == "disabled":
            raise UsageError(say("Alerts need a stored run, and the mode is disabled. Give --mode offline."))
    name = arguments.get("name") or Path.cwd().name
    log_dir = os.path.abspath(arguments.get("log_dir") or os.environ.get("SWANLAB_LOG_DIR") or "swanlog")
    try:
        return start_watcher(command, alerts, name, log_dir)
    except OSError as error:
        show_traceback(error)
        common.warn(say("The watcher cannot start ({error}). The command runs with no alerts.", error=text_of(error)))
        return {}


def be_watcher() -> None:
    """The program of the process that `leave_watcher` starts."""
    for number in (*_STOP_SIGNALS, signal.SIGHUP):  # a scheduler sends them to the whole job, whose end is to be told
        signal.signal(number, lambda number, frame: None)
    from swanlab_ext.cli.follow_table import alert_line
    from swanlab_ext.following.watcher import watch
    from swanlab_ext.following.watcher_start import WatchedCommand

    command = WatchedCommand(**json.load(sys.stdin))
    warn = partial(_warn_plainly, language=command.alerts["language"])
    watch(command, lambda alert: warn(alert_line(alert)), warn)


def _take_alert_options(flags: dict[str, Any]) -> AlertOptions:
    """With `--test-alert`, this exits."""
    alerts = AlertOptions(**common.taken(AlertOptions, flags))
    if flags.pop("test_alert"):
        from swanlab_ext.following.delivery.routes import Routes
        from swanlab_ext.report.terminal import print_text

        with common.clear_errors():
            results = Routes(alerts, time.time, common.warn).send_test(alerts.language)
        for has_arrived, line in results:
            print_text(common.console(), line, "" if has_arrived else "red", alerts.language)
        sys.exit(0 if all(has_arrived for has_arrived, _ in results) else 1)
    return alerts


def _follow(
    paths: list[Path], flags: dict[str, Any], stop: threading.Event, is_over: Callable[[], bool], pipe_name: str | None
) -> None:
    from swanlab_ext.cli.follow_table import FollowView
    from swanlab_ext.following.paths import PathFollower
    from swanlab_ext.store.plan import make_plan

    alerts = _take_alert_options(flags)
    view = FollowView(common.console(), flags.pop("as_json"), pipe_name is None, alerts.language)
    follow_flags = {name: flags.pop(name) for name in ("interval", "until_done", "timeout")}
    del flags["jobs"]  # following takes one process

    def warn(message: str) -> None:
        with suppress(OSError):
            view.warn(message, common.console(stderr=True))

    with common.clear_errors():
        plan = make_plan([] if pipe_name else paths, **flags)
        common.name_team_files(plan.options.files)
        options = FollowOptions(alerts, **follow_flags, online=plan.mode == "online", pipe_name=pipe_name)
        try:
            follower = PathFollower(paths, plan, options, view.alert, warn)
            went_well = follower.run(stop.wait, is_over, view.show if view.has_table else None)
        finally:
            view.close()
    sys.exit(0 if went_well else 1)


def _follow_pipe(flags: dict[str, Any]) -> int:
    """This process only copies. The follower is its child, whose failure changes the exit status only if asked."""
    import multiprocessing

    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    warn = partial(_warn_plainly, language=flags["language"])
    try:
        folder = Path(tempfile.mkdtemp(prefix="swanlab-ext-"), time.strftime("job-%Y%m%d-%H%M%S"))
        folder.mkdir()
        news, telling = context.Pipe(duplex=False)
        child = context.Process(target=_follow_spool, args=(folder, flags, news, telling))
        child.start()
    except OSError as error:
        show_traceback(error)
        warn(say("Cannot follow ({error}). The job's output is passed on all the same.", error=text_of(error)))
        copy_through()
        return int(flags["until_done"])

    def tell(what: str) -> None:
        with suppress(OSError):
            telling.send(what)

    def on_signal(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        tell("signal")

    news.close()
    for number in _STOP_SIGNALS:
        signal.signal(number, on_signal)
    spool = Spool(folder / "output.log", warn)
    copy_through(spool.keep)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # whoever reads our output need not wait for the upload
    spool.close()
    tell("end")
    child.join()
    shutil.rmtree(folder.parent, ignore_errors=True)
    if (child.exitcode or 0) < 0:
        warn(say("The follower was killed, so the run may not be whole. The job's output was passed on."))
    return 2 if child.exitcode == 2 else int(bool(child.exitcode) and flags["until_done"])


def _follow_spool(folder: Path, flags: dict[str, Any], news: Any, telling: Any) -> None:
    """The child's program. The parent says on `news` when a signal comes, and when the input has ended."""
    telling.close()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # standard output is the job's
    sys.stdout = sys.stderr  # the old object remembers what kind of file it was
    warn = partial(_warn_plainly, language=flags["language"])
    stop = threading.Event()
    ended = threading.Event()
    orphaned = threading.Event()

    def listen() -> None:
        try:
            if news.recv() == "end" or (news.poll(_GRACE_S) and news.recv() == "end"):
                ended.set()
            else:
                warn(say("Following stops. The job's output is passed on until it ends, or until a second signal."))
        except EOFError:
            orphaned.set()
        stop.set()

    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=listen, daemon=True).start()
    try:
        _follow([folder], flags, stop, ended.is_set, f"-/{flags['name'] or folder}")
    finally:
        if orphaned.is_set():
            shutil.rmtree(folder.parent, ignore_errors=True)


def _warn_plainly(message: str, language: str) -> None:
    """Write one line among the job's own, which cannot fail."""
    from swanlab_ext.report.document import printable

    with suppress(OSError):
        os.write(2, f"swanlab-ext: {printable(message, language)}\n".encode(errors="replace"))
