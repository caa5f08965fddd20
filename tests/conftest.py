import os

import pytest
from support.server import KEY, StandIn

from swanlab_ext.store.sdk import release


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    """SwanLab behaves otherwise where it sees pytest's variables, so no test and no child of one has them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PYTEST_")]:
            patch.delenv(name)
        return (yield)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees this machine's SwanLab login, and none can fall into the default mode, which goes online."""
    for name in [name for name in os.environ if name.startswith("SWANLAB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SWANLAB_ROOT", str(tmp_path / ".home"))
    monkeypatch.setenv("SWANLAB_MODE", "offline")
    monkeypatch.setenv("SWANLAB_LOG_DIR", str(tmp_path / "swanlog"))
    monkeypatch.delenv("LANGUAGE", raising=False)
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SWANLAB_SAVE_DIR", str(tmp_path / ".home"))  # 0.7's name for the root
    if release() >= (0, 10):  # a login freezes all settings there
        monkeypatch.setattr("swanlab.sdk.internal.settings.global_settings.global_instance", None, raising=False)


@pytest.fixture
def server(monkeypatch):
    with StandIn() as stand_in:
        monkeypatch.setenv("SWANLAB_API_HOST", stand_in.url)
        monkeypatch.setenv("SWANLAB_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("swanlab_ext.store.server.experiment.COUNTING_S", 0.1)  # it counts at once unless told
        yield stand_in
