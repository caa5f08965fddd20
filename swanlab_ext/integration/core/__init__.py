"""What every callback does, whatever its framework.

`callback` receives a Trainer's events and hands them to its `tracker`. That asks `decision` which experiment they
belong to, and gets one from `naming` and `opening`. An `experiment` is one SwanLab run, and a `training` is one call
of `train()` in it. `predictions` adds the model's answers to `examples`, as `texts`.
The other files each do one job for these.
"""

from swanlab_ext.integration.common.safety import python_random_kept

# Importing swanlab draws from Python's random stream, which the user or the Trainer may have seeded by now.
with python_random_kept():
    import swanlab  # noqa: F401
