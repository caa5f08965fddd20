"""Which folder is a job's own, and what a job is called after it. The callbacks name their runs by this too."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from swanlab_ext.plain import encodable
from swanlab_ext.reading.sources import layouts

_ID_CHARS = 8  # of a wandb run, unless its owner chose the id


def name_of_folder(folder: Path) -> str:
    """Return the name of a lone job that writes to this absolute folder."""
    job_folder = outer_folder(folder)
    return names_of_folders([job_folder])[job_folder]


def outer_folder(folder: Path) -> Path:
    """Return the job's folder for one that may lie inside it, such as `logs/` or `output/log/rank_0/`."""
    if re.fullmatch(r"rank_\d+", folder.name) and folder.parent.name.startswith("log"):
        folder = folder.parent.parent
    while layouts.INNER_FOLDER.fullmatch(folder.name):
        folder = folder.parent
    return without_pod_number(folder)


def without_pod_number(folder: Path) -> Path:
    """Return the one folder that stands for `sft-master-0` and `sft-worker-0`: `sft`. It need not exist."""
    pod = layouts.POD_FOLDER.fullmatch(folder.name)
    return folder.parent / pod["job"] if pod else folder


def names_of_folders(folders: Iterable[Path]) -> dict[Path, str]:
    """Name each after itself, with as many of the folders above it as make the name unique and telling."""
    names: dict[Path, str] = {}
    unclear = set(folders)
    depth = 1
    while unclear:
        for folder in unclear:
            names[folder] = encodable("-".join(_words_of(folder)[-depth:])) or "run"
        counts = Counter(names[folder] for folder in unclear)
        with_more_above = (folder for folder in unclear if len(_words_of(folder)) > depth)
        unclear = {folder for folder in with_more_above if counts[names[folder]] > 1 or _say_little(folder, depth)}
        depth += 1
    return names


def short_name(folder_name: str) -> str:
    """Return the end of its id for a folder of wandb's, whose name begins with a long date."""
    found = layouts.TRACKER_RUN.fullmatch(folder_name)
    return folder_name[found.end("started") + 1 :][-_ID_CHARS:] if found else folder_name


def _words_of(folder: Path) -> list[str]:
    return [short_name(one.name) for one in reversed(_telling_folders(folder)[:-1])]


def _telling_folders(folder: Path) -> list[Path]:
    """Return the folder and those above it, but for `wandb` above one of its runs."""
    is_in_tracker = folder.parent.name == layouts.TRACKER_FOLDER and layouts.TRACKER_RUN.fullmatch(folder.name)
    return [folder, *(folder.parent if is_in_tracker else folder).parents]


def _say_little(folder: Path, depth: int) -> bool:
    """Tell whether the last `depth` names of a path could be those of any job."""
    return all(
        layouts.GENERIC_FOLDER.fullmatch(one.name) or layouts.METHOD_FOLDER.fullmatch(one.parent.name)
        for one in _telling_folders(folder)[:depth]
    )
