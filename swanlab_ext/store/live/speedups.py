"""The two patches for speed alone. Each saves over 2 ms a logged step, which `callbacks_long_steps.py` measures.

They stand in for private code, so they are used only in the releases whose code they were compared with.
"""

import swanlab

from swanlab_ext.store.live.run import LiveRun

COMPARED_WITH = ("0.10.3", "0.10.6", "0.10.7")


def apply(run: LiveRun) -> None:
    if swanlab.__version__ not in COMPARED_WITH:
        return
    from swanlab_ext.store.live import fast_console, fast_dashboard

    fast_console.shorten(run.sdk_run)
    if run.mode == "local":
        fast_dashboard.shorten(run.sdk_run)
