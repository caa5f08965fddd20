"""SwanLab reads a run's config with YAML's loaders."""

import pytest
import yaml

from swanlab_ext.store.runfile.config import config_entries, config_text

TEXTS = [
    "",
    "no",
    "null",
    "<<",
    "1",
    "1e-05",
    "2026-03-02",
    "a: b # c",
    "\\'\"\n\t\b\f",
    "\x7f\x85",
    "学习率😀",
    '"' * 700,
]
VALUES = [None, True, 0, -(2**70), 0.5, -0.0, 1e-05, 2.5e-07, 1e22, float("inf"), [], {}, [1e-3, {"a": 1e-9}], *TEXTS]


@pytest.mark.parametrize("loader", [yaml.SafeLoader, yaml.CSafeLoader])
@pytest.mark.parametrize("config", [{}, dict.fromkeys(TEXTS, 1), {f"key{n}": one for n, one in enumerate(VALUES)}])
def test_a_config_reads_back_with_its_types_and_in_its_order(config, loader):
    assert repr(yaml.load(config_text(config), loader)) == repr(config_entries(config))
