"""Opening a run takes a second: most of it in `pip list`, and the rest in the config's YAML."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from types import SimpleNamespace

import yaml
from swanlab.sdk.internal.core_python.transport import sender
from swanlab.sdk.internal.probe_python.environment import requirements
from swanlab.sdk.internal.run.components import config

from swanlab_ext.store import yaml_text

_NAME, _VERSION = (re.compile(rf"^{field}: *(\S+)", re.MULTILINE) for field in ("Name", "Version"))


def installed_packages() -> str:
    """As `pip list --format=freeze`. A package's `metadata` would parse its whole description, too."""
    lines: dict[str, str] = {}
    # Importing setuptools puts its private copies of other packages on the path.
    for package in distributions(path=[folder for folder in sys.path if not folder.endswith("_vendor")]):
        text = package.read_text("METADATA") or package.read_text("PKG-INFO") or package.read_text("") or ""
        if (name := _NAME.search(text)) and (version := _VERSION.search(text)):
            lines.setdefault(re.sub(r"[-_.]+", "-", name[1]).lower(), f"{name[1]}=={version[1]}\n")
    return "".join(line for _, line in sorted(lines.items()))


@contextmanager
def packages_listed_in_process() -> Iterator[None]:
    ask_a_program = requirements.get

    def list_packages() -> str:
        if not shutil.which("pixi"):  # which lists conda's packages as well
            with suppress(OSError, ValueError):
                return installed_packages()
        return ask_a_program()

    requirements.get = list_packages
    try:
        yield
    finally:
        requirements.get = ask_a_program


def use_libyaml() -> None:
    config.dump_config = _dump_config
    sender.yaml = SimpleNamespace(safe_load=_load_config, YAMLError=yaml.YAMLError)


def _dump_config(content: dict[str, object]) -> str:
    try:
        return yaml.dump(content, Dumper=yaml_text.Dumper, allow_unicode=True)
    except UnicodeError:  # a lone surrogate, which only PyYAML's own emitter can escape
        return yaml.safe_dump(content, allow_unicode=True)


def _load_config(text: str) -> object:
    try:
        return yaml.load(text, yaml_text.Loader)
    except yaml.YAMLError:  # likewise
        return yaml.safe_load(text)
