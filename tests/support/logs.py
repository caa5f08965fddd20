from pathlib import Path

from synthetic import write

import swanlab_ext


def read_lines(*parts, name="train.log", **flags):
    (run,) = swanlab_ext.read_runs(write(Path(name), *parts), **{"tz": "UTC", **flags})
    return run


def points(run, key):
    return dict(zip(run.get(key).steps.tolist(), run.get(key).values.tolist(), strict=True))


def all_points(run):
    return {key: points(run, key) for key in run.series}


def noticed(run, text):
    return any(text in notice for notice in run.notices)
