"""Flags and output that the subcommands share."""

import json
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from swanlab_ext.errors import SwanLabExtError, UsageError, show_traceback, text_of
from swanlab_ext.language import LANGUAGES, SPACE, joined, language_of_locale, plural, say, translated
from swanlab_ext.reading.options import ReadOptions

if TYPE_CHECKING:
    from rich.console import Console

    from swanlab_ext.loading import Loader
    from swanlab_ext.reading.sources.jobs import PassedOver

PATH = click.Path(path_type=Path, readable=False)
_QUIET_S = 1.0  # shorter work shows no progress
_LOGGED_EVERY_S = 10.0


@dataclass(frozen=True)
class Number(click.ParamType):
    """A number in a range. Unlike click's own, it does not put the range into `--help`."""

    name = "number"
    kind: click.ParamType
    allows_zero: bool = False
    largest: float = sys.float_info.max

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = self.kind.convert(value, param, ctx)
        if not (number > 0 or (number == 0 and self.allows_zero)):
            self.fail(f"{value} is not a positive number.", param, ctx)
        if number > self.largest:
            self.fail(f"{value} is too large.", param, ctx)
        return number


POSITIVE = Number(click.FLOAT)
COUNT = Number(click.INT, largest=2**40)


class Command(click.Command):
    """A command whose help ends with an example, and with the formats if it reads logs."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if any(param.name == "format" for param in self.params):
            from swanlab_ext.formats import BY_NAME

            with formatter.section("Formats"):
                names = ", ".join(sorted(BY_NAME))
                for line in textwrap.wrap(names, formatter.width - formatter.current_indent, break_on_hyphens=False):
                    formatter.write_text(line)
        with formatter.section("Example"):
            formatter.write_text(f"\b\nswanlab-ext {self.name} {self.epilog}")


def options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Make one decorator of several options, so that commands can share them."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


reading_options = options(
    *(
        click.option(
            flag.metadata["name"] or f"--{flag.name.replace('_', '-')}",
            flag.name,
            type=COUNT if flag.metadata["metavar"] == "N" else str,
            multiple=flag.default == (),
            metavar=flag.metadata["metavar"],
            help=flag.metadata["help"],
        )
        for flag in fields(ReadOptions)
        if flag.metadata
    ),
    click.option("--set", multiple=True, metavar="[RUN:]KEY=VALUE", help="Supply a fact, for all runs or for one."),
    click.option(
        "--exclude", multiple=True, metavar="GLOB", help="Leave out these jobs, logs or runs; may be repeated."
    ),
    click.option("--config", type=PATH, metavar="FILE", help="Default: the nearest swanlab-ext.yaml at or above PATH."),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
language_option = click.option(
    "--lang", "language", type=click.Choice(LANGUAGES), default=language_of_locale, help="Default: from the locale."
)


def taken(declared: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the flags that are fields of this dataclass."""
    return {field.name: flags.pop(field.name) for field in fields(declared) if field.name in flags}


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="replace")  # a cluster's locale may be ASCII
    return Console(stderr=stderr, highlight=False)


def chosen_language() -> str:
    """Return the command's `--lang`, or else the locale's language."""
    context = click.get_current_context(silent=True)
    return (context and context.params.get("language")) or language_of_locale()


def warn(message: str, style: str = "yellow") -> None:
    """Print to standard error, in the user's language."""
    from swanlab_ext.report.terminal import print_text

    print_text(console(stderr=True), message, style, chosen_language())


def name_team_files(files: Iterable[Path]) -> None:
    for file in files:
        warn(say("Using {file}", file=str(file)), "")


def warn_passed_over(entries: Iterable["PassedOver"]) -> None:
    from swanlab_ext.reading.all_jobs import warnings_of

    for message, is_failure in warnings_of(entries):
        warn(message, "red" if is_failure else "yellow")


def warn_of_runs(notices: Iterable[tuple[str, str]], are_errors: bool = False) -> None:
    """Print a few notices of each kind. Takes each run's name with each of its notices."""
    from swanlab_ext.model.notices import some, told_and_untold

    style = "red" if are_errors else "yellow"
    for groups, untold in told_and_untold(notices, lambda named: named[1]):
        for (name, notice), *others in groups:
            names = some([name for name, _ in others])
            likewise = plural(
                len(others), "Likewise 1 other run: {names}.", "Likewise {count:,} other runs: {names}.", names=names
            )
            first = say("{name}: {notice}.", name=name, notice=notice)
            if are_errors:
                first = say("Error: {name}: {message}", name=name, message=notice)
            warn(joined(SPACE, [first, likewise if others else None]), style)
        if untold:
            names = some(list(dict.fromkeys(name for name, _ in untold)))
            warn(
                say("There is more of this kind, with other values, about {names}; --json has it.", names=names), style
            )


def print_json(result: Any, **more: Any) -> None:
    entries = result if isinstance(result, dict) else asdict(result)
    click.echo(json.dumps({"version": 1, **more, **entries}, indent=2, default=str))


@contextmanager
def clear_errors(status: int = 1) -> Iterator[None]:
    """Turn an error that the user can act on into one sentence and an exit status."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (SwanLabExtError, OSError) as error:
        show_traceback(error)
        warn(say("Error: {error}", error=text_of(error)), "red")
        sys.exit(2 if isinstance(error, UsageError) else status)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Show a bar in a terminal, and a line now and then in a log. It starts no thread, since `--jobs` forks."""
    errors = console(stderr=True)
    due = time.monotonic() + (_QUIET_S if errors.is_terminal else _LOGGED_EVERY_S / 2)

    @cache
    def bar() -> Any:
        from rich.progress import Progress

        bar = Progress(console=errors, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
        bar.add_task("")
        return stack.enter_context(bar)

    def show(what: str, done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        due = time.monotonic() + (0.1 if errors.is_terminal else _LOGGED_EVERY_S)
        if errors.is_terminal:
            title = translated(what, chosen_language())
            bar().update(bar().task_ids[0], description=title, completed=done, total=total or None, refresh=True)
        else:
            amount = f"{min(done / total, 1):.0%}" if total else f"{done:,}"
            warn(say("{name}: {value}", name=what, value=amount), "")

    with ExitStack() as stack:
        yield show


@contextmanager
def loading(flags: dict[str, Any]) -> Iterator["Loader"]:
    """Take the reading flags out, and give a loader that shows its progress. Warn afterwards of what it left out."""
    from swanlab_ext.loading import Loader
    from swanlab_ext.reading.all_jobs import counting

    reading = taken(ReadOptions, flags) | {name: flags.pop(name) for name in ("set", "exclude", "config")}
    loader = Loader(reading)
    try:
        with progress() as show:
            loader.on_read = counting(show, say("Reading, bytes"))
            yield loader
    finally:
        name_team_files(loader.team_files)
        for warning in loader.team_warnings:
            warn(warning)
        warn_passed_over(loader.passed_over)
