"""Walk the user's paths, and tell by their names which files may be logs. Only archives are opened here."""

import errno
import os
import re
import stat
import time
from collections import deque
from dataclasses import dataclass, field, replace
from pathlib import Path

from swanlab_ext.errors import UsageError, show_traceback
from swanlab_ext.failures import plog
from swanlab_ext.formats import FILE_NAMES
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.reading.sources import archives, layouts
from swanlab_ext.reading.sources.scratch import Origin, Scratch
from swanlab_ext.reading.sources.source import PassedOver, natural
from swanlab_ext.redact import redact_text

# `Path` turns `obs://bucket` into `obs:/bucket`.
_ADDRESS = lazy_regex(r"(?P<scheme>obs|s3[an]?|oss|cos|gs|hdfs|https?):[/\\]+(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_COARSEST_DATE_S = 2  # a folder that changed this lately may change again and keep its date
_TRUSTED_S = 45  # a mounted bucket does not date its folders
ATTACHMENTS = layouts.SETTINGS_FILES + layouts.IMAGE_FILES
_BINARY = lazy_regex(r".*\.(?:wandb|swanlab|so|pyc)")
_DATA_FOLDER = lazy_regex(r"data|data_?sets?|corpus|tokenizer", re.IGNORECASE)
_WEIGHTS_OR_DATA = lazy_regex(
    r".*\.(?:safetensors|bin|pt|pth|ckpt|distcp|pd\w+|gguf|onnx|h5|npy|npz|pkl|pickle|parquet|arrow|idx|csv|tsv|model"
    r"|mindrecord\d*|db|tiktoken|metadata)|(?:vocab|merges|train|test|dev|valid|val)\.(?:jsonl)"
    r"|(?:vocab|merges)\.txt|.*(?:data|dataset|alpaca|predictions)\w*\.jsonl",
    re.IGNORECASE,
)
_NOT_A_LOG = lazy_regex(
    r".*\.(?:pyi?|sh|md|rst|ya?ml|toml|ini|cfg|ipynb|html?|js|css|jinja|png|jpe?g|gif|svg|pdf"
    r"|whl|c|cpp|h|xlsx?|docx?|mp[34]|wav|lock)|(?!.*(?:state|log|metrics)).*\.json|\..*",
    re.IGNORECASE,
)

# Made once, since a folder may hold 100,000 such files.
_ARCHIVE_OF_DATA = say("it is an archive of data. If it holds logs, give its own path")
_LIKE_WEIGHTS_OR_DATA = say("its name suggests weights or data. If it is a log, give its own path")
_BINARY_FILE = say("it is a binary file, not a text log")
_OTHER_TYPE = say("files of this type are usually not logs. If it is a log, give its own path")
_AMONG_PLOG = say("it lies among the logs of CANN, but is none of them")
_IN_CHECKPOINT = say("it is part of a checkpoint")


def refuse_address(path: str | os.PathLike[str]) -> None:
    """Raise `UsageError` if this is no path but an address, such as `obs://bucket/logs`."""
    found = _ADDRESS.fullmatch(os.fspath(path))
    if found and not os.path.exists(path):
        raise UsageError(
            say(
                "{address} is not on this machine. Mount it, or sync it to a folder, and give that folder.",
                address=redact_text(f"{found['scheme']}://{found['rest']}"),
            )
        )


@dataclass
class FolderContents:
    """What one folder holds."""

    logs: list[tuple[Path, object]] = field(default_factory=list)  # each with its `_identity_of`
    passed_over: list[PassedOver] = field(default_factory=list)
    to_visit: list[Path] = field(default_factory=list)  # folders, archives, and whatever is no plain file
    links: list[Path] = field(default_factory=list)
    run_files: list[Path] = field(default_factory=list)  # SwanLab's own


@dataclass
class _CachedFolder:
    contents: FolderContents
    entries_hash: int
    modified_ns: int = 0  # of the folder
    trusted_until: float = 0.0  # on the monotonic clock


def _identity_of(path: Path, status: os.stat_result) -> object:
    """Return what all links to one file or folder share."""
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


class FolderCache:
    """Lists a folder again only if it may have changed, and sorts its entries again only if it has."""

    def __init__(self) -> None:
        self._earlier: dict[tuple[Path, bool], _CachedFolder] = {}
        self._current: dict[tuple[Path, bool], _CachedFolder] = {}

    def begin_walk(self) -> None:
        """Forget the folders that the last walk did not meet."""
        self._earlier = self._current
        self._current = {}

    def of(self, folder: Path, status: os.stat_result, is_named: bool) -> FolderContents:
        """Return the folder's contents. `is_named`: the user gave this very folder."""
        kept = self._earlier.get((folder, is_named))
        if kept is None or kept.modified_ns != status.st_mtime_ns or time.monotonic() >= kept.trusted_until:
            with os.scandir(folder) as scan:
                entries = list(scan)
            entries_hash = hash(frozenset((entry.name, entry.inode()) for entry in entries))
            if kept is None or kept.entries_hash != entries_hash:
                kept = _CachedFolder(_sorted_by_kind(folder, entries, is_named), entries_hash)
            is_settled = abs(time.time() - status.st_mtime) > _COARSEST_DATE_S
            kept.modified_ns = status.st_mtime_ns
            kept.trusted_until = time.monotonic() + (_TRUSTED_S if is_settled else 0)
        self._current[folder, is_named] = kept
        return kept.contents


class Walk:
    """One pass over some paths, and what it found."""

    def __init__(self, scratch: Scratch, folders: FolderCache) -> None:
        self.files: list[Path] = []
        self.named: set[Path] = set()  # the files that the user gave by their own paths
        self.passed_over: list[PassedOver] = []
        self.run_files: list[Path] = []
        self.origins: dict[Path, Origin] = {}  # by their bases
        self._scratch = scratch
        self._folders = folders
        self._seen: dict[object, Path] = {}

    def visit(self, root: Path) -> None:
        """Visit a file, or a folder with all that is below it."""
        pending = [root]
        links: deque[Path] = deque()
        while pending or links:  # links come last, so that a folder keeps its own name and not `latest`
            path = pending.pop() if pending else links.popleft()
            try:
                if contents := self._enter(path, root):
                    pending += reversed(contents.to_visit)
                    links += contents.links
            except OSError as error:
                show_traceback(error)
                reason = say("it cannot be read ({cause})", cause=error.strerror)
                if path is root and isinstance(error, FileNotFoundError):
                    reason = say("it does not exist. Check the path")
                is_broken_link = path is not root and error.errno in (errno.ENOENT, errno.ELOOP)
                self.passed_over.append(PassedOver(path, reason, serious=True, failure=not is_broken_link))

    def visit_stdin(self) -> None:
        origin = self._scratch.save_stdin()
        if archives.has_archive_content(origin.copy):
            self._visit_archive(origin.copy, origin.given, is_named=True)
        else:
            self.origins[origin.base] = origin
            self.files.append(origin.copy)
            self.named.add(origin.copy)

    def _enter(self, path: Path, root: Path) -> FolderContents | None:
        """Take in one file or folder. Returns a folder's contents, whose other entries are still to be visited."""
        status = path.stat()
        is_named = path is root
        identity = _identity_of(path, status)
        if identity in self._seen:
            if not is_named:
                self._pass_link(path, identity)
        elif stat.S_ISDIR(status.st_mode):
            self._seen[identity] = path
            return self._enter_folder(path, status, is_named)
        elif stat.S_ISREG(status.st_mode):
            self._enter_file(path, identity, root)
        else:
            reason = say("it is a pipe, socket or device. Save the log to a file")
            self.passed_over.append(PassedOver(path, reason, serious=True))
        return None

    def _enter_folder(self, folder: Path, status: os.stat_result, is_named: bool) -> FolderContents | None:
        if not is_named and layouts.FOLDER_WITHOUT_LOGS.fullmatch(folder.name):
            self.passed_over.append(PassedOver(folder, say("folders of this name hold no training log")))
            return None
        if not is_named and layouts.TRACKER_RUN.fullmatch(folder.name) and folder.parent.name == layouts.TRACKER_FOLDER:
            console = folder / layouts.TRACKER_CONSOLE
            return FolderContents(to_visit=[console]) if console.exists() else None
        contents = self._folders.of(folder, status, is_named)
        self.passed_over += contents.passed_over
        self.run_files += contents.run_files
        for path, identity in contents.logs:
            if identity in self._seen:
                self._pass_link(path, identity)
            else:
                self._seen[identity] = path
                self.files.append(path)
        return contents

    def _enter_file(self, path: Path, identity: object, root: Path) -> None:
        is_named = path is root
        if archives.ENDING.search(path.name):
            is_archive = is_named or not _DATA_FOLDER.fullmatch(path.parent.name)
        else:
            is_archive = is_named and not archives.OTHER_ENDING.search(path.name) and archives.has_archive_content(path)
        is_trusted = is_named and not _BINARY.fullmatch(path.name)  # the user knows better than its name
        if is_archive:
            self._seen[identity] = path
            self._visit_archive(path, path, is_named)
        elif archives.OTHER_ENDING.search(path.name) and not archives.ENDING.search(path.name):
            reason = say("this kind of archive is not read. Unpack it first")
            self.passed_over.append(PassedOver(path, reason, serious=True, failure=is_named))
        elif not is_trusted and (why := _why_not_opened(path.name, path.parent, path.parent == root)):
            self.passed_over.append(PassedOver(path, why, serious=is_named, failure=is_named))
        else:
            self._seen[identity] = path
            self.files.append(path)
            if is_named:
                self.named.add(path)

    def _visit_archive(self, archive: Path, given: Path, is_named: bool) -> None:
        origin, problems = self._scratch.unpack(archive, given, _is_log_member)
        self.origins[origin.base] = origin
        files_before = len(self.files)
        passed_before = len(self.passed_over)
        self.visit(origin.copy)
        self.passed_over[passed_before:] = [
            replace(entry, path=Path(origin.shown(entry.path))) for entry in self.passed_over[passed_before:]
        ]
        self.passed_over += problems
        if len(self.files) == files_before and not problems:
            reason = say("it is an archive that holds no log")
            self.passed_over.append(PassedOver(given, reason, serious=True, failure=is_named))

    def _pass_link(self, path: Path, identity: object) -> None:
        reason = say("it is a link to {target}, which is read already", target=str(self._seen[identity]))
        self.passed_over.append(PassedOver(path, reason, serious=True))


def _sorted_by_kind(folder: Path, entries: list[os.DirEntry[str]], is_named: bool) -> FolderContents:
    names = [entry.name for entry in entries]
    run_files = [folder / name for name in names if name.startswith("run-") and name.endswith(".swanlab")]
    if run_files:
        reason = say(
            "it is a SwanLab run already. To send it to a server, use `swanlab-ext upload`. To see it in the dashboard,"
            " give --mode local"
        )
        return FolderContents(passed_over=[PassedOver(folder, reason)], run_files=run_files)
    contents = FolderContents()
    for entry in sorted(entries, key=lambda entry: natural(entry.name)):
        name = entry.name
        path = folder / name
        if folder.name == layouts.TRACKER_FOLDER and not layouts.TRACKER_RUN.fullmatch(name):
            continue
        if entry.is_symlink():
            contents.links.append(path)
        elif not entry.is_file() or archives.ENDING.search(name) or archives.OTHER_ENDING.search(name):
            contents.to_visit.append(path)
        elif why := _why_not_opened(name, folder, is_named):
            contents.passed_over.append(PassedOver(path, why))
        else:
            try:
                contents.logs.append((path, _identity_of(path, path.stat())))
            except OSError:  # the walk tries again each time, and says what is wrong
                contents.to_visit.append(path)
    return contents


def _why_not_opened(file_name: str, folder: Path, folder_is_named: bool = False) -> str | None:
    """Return why a file that was found in a folder is not opened, or None if it is."""
    name = file_name.removesuffix(".gz")
    in_checkpoint = folder.name.startswith("checkpoint-")
    is_copy_of_settings = in_checkpoint and name.endswith(".json")
    if (name in ATTACHMENTS and not is_copy_of_settings) or name in FILE_NAMES:
        return None
    if layouts.EVENT_FILE.fullmatch(file_name):
        return None
    if archives.ENDING.search(file_name) or archives.OTHER_ENDING.search(file_name):
        return _ARCHIVE_OF_DATA
    if _WEIGHTS_OR_DATA.fullmatch(name):
        return _LIKE_WEIGHTS_OR_DATA
    in_data_folder = not folder_is_named and _DATA_FOLDER.fullmatch(folder.name)
    if in_data_folder and "log" not in name and name.endswith((".jsonl", ".json", ".txt")):
        return _LIKE_WEIGHTS_OR_DATA
    if _BINARY.fullmatch(name):
        return _BINARY_FILE
    if _NOT_A_LOG.fullmatch(name):
        return _OTHER_TYPE
    if "plog" in folder.parts[-2:] and not plog.FILE_NAME.fullmatch(name):
        return _AMONG_PLOG
    return _IN_CHECKPOINT if in_checkpoint else None


def _is_log_member(place: Path) -> bool:
    """Tell whether the member at this place in an archive is worth unpacking."""
    is_hidden = any(map(layouts.FOLDER_WITHOUT_LOGS.fullmatch, place.parts[:-1]))
    return bool(place.name) and not is_hidden and not _why_not_opened(place.name, place.parent)
