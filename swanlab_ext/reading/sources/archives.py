"""Take the logs out of an archive. Nothing else is written, and nothing outside the given folder."""

import errno
import os
import re
import shutil
import stat
import tarfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from swanlab_ext import limits
from swanlab_ext.errors import LimitError, cause_of, show_traceback
from swanlab_ext.language import say
from swanlab_ext.reading.sources.text import DAMAGED_ARCHIVE, encoding_of, unpacked

ENDING = re.compile(r"\.(?:zip|tar|tar\.(?:gz|xz|bz2)|tgz|txz)$", re.IGNORECASE)
OTHER_ENDING = re.compile(r"\.(?:7z|rar|zst|xz|bz2|lz4)$", re.IGNORECASE)
_ZIP_OR_XZ_MARKS = (b"PK\x03\x04", b"\xfd7zXZ")
_TAR_MARK = b"ustar"
_TAR_MARK_OFFSET = 257
_ZIP_FLAG_UTF8_NAMES = 0x800
_ZIP_FLAG_ENCRYPTED = 0x1
_COPY_BYTES = 2**14  # small, so that little is lost before the place at which an archive is cut
_SHOWN_CHARS = 120  # of a member's name, or of an error that quotes it

IsLog = Callable[[Path], bool]
Note = Callable[[Path, str], None]  # takes a member's place in the archive, and what is wrong


@dataclass(frozen=True)
class _Member:
    """A file or a folder in a zip or a tar."""

    name: str
    modified: float
    is_folder: bool
    open: Callable[[], IO[bytes] | None] | None  # None for a link or a device


def has_archive_content(path: Path) -> bool:
    """Tell by its first bytes whether a file is an archive."""
    with suppress(OSError, *DAMAGED_ARCHIVE), path.open("rb") as file:
        start = unpacked(file).read(_TAR_MARK_OFFSET + len(_TAR_MARK))
        return start.startswith(_ZIP_OR_XZ_MARKS) or start[_TAR_MARK_OFFSET:] == _TAR_MARK
    return False


def unpack(archive: Path, folder: Path, is_log: IsLog, note: Note) -> None:
    """Write the archive's logs below `folder`. A damaged archive is read as far as it goes.

    Raises `LimitError` for one that is too large. All other trouble goes to `note`.
    """
    folder_dates: dict[Path, float] = {}
    try:
        for member in _zip_members(archive, is_log) if zipfile.is_zipfile(archive) else _tar_members(archive, is_log):
            if problem := _problem_with_name(member.name):
                if not member.is_folder:
                    note(Path(), problem)
            elif member.is_folder:
                folder_dates[folder / _place_of(member.name)] = member.modified
            else:
                _unpack_file(member, folder, is_log, note)
    except LimitError:
        raise
    except Exception as error:  # on damaged bytes, zipfile and tarfile raise errors of many kinds
        show_traceback(error)
        note(Path(), _why_stopped(error))
    for path, modified in folder_dates.items():  # these tell torchrun's launches apart
        _set_date(path, modified)


def _why_stopped(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return say("the temporary folder is full, so it was read only in part. Set TMPDIR to a larger disk")
    if isinstance(error, PermissionError):
        return say("it cannot be read ({cause})", cause=error.strerror)
    return say(
        "it is damaged, cut short or of an unknown kind ({cause}), and was read only up to there. Pack it again",
        cause=_short_cause(error),
    )


def _short_cause(error: Exception) -> str:
    cause = cause_of(error)
    return cause if len(cause) <= _SHOWN_CHARS and "\n" not in cause else cause.partition(":\n")[0][:_SHOWN_CHARS]


def _problem_with_name(name: str) -> str | None:
    parts = _place_of(name).parts
    shown = repr(name if len(name) <= _SHOWN_CHARS else f"{name[: _SHOWN_CHARS // 2]}...{name[-_SHOWN_CHARS // 2 :]}")
    if ".." in parts:
        return say("its member {name} points outside the archive, and was not read", name=shown)
    if len(parts) > limits.ARCHIVE_DEPTH:
        return say(
            "its member {name} lies over {most} folders deep, and was not read. Pack a folder that is nearer to it",
            name=shown,
            most=limits.ARCHIVE_DEPTH,
        )
    return None


def _place_of(name: str) -> Path:
    """Return a member's place as a relative path, whichever system packed it."""
    parts = filter(None, re.split(r"[/\\]", name))
    return Path(*(part.replace(":", "_") if os.name == "nt" else part for part in parts))


def _unpack_file(member: _Member, folder: Path, is_log: IsLog, note: Note) -> None:
    place = _place_of(member.name)
    if ENDING.search(place.name):
        note(place, say("it is an archive inside an archive. Unpack the outer one, and give its folder"))
        return
    if not is_log(place):
        return
    if member.open is None:
        note(place, say("it is a link, and links in an archive are not followed. Pack the file itself"))
        return
    target = folder / place
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with member.open() as content, target.open("wb") as copy:  # type: ignore[union-attr]
            shutil.copyfileobj(content, copy, _COPY_BYTES)
    except (NotADirectoryError, IsADirectoryError, FileExistsError):
        note(place, say("another member of the archive has the same name"))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL):
            raise  # the trouble is not this member's alone
        show_traceback(error)
        reason = say(
            "its member {name} is damaged ({cause}). Copy or pack the archive again",
            name=repr(member.name[-_SHOWN_CHARS:]),
            cause=_short_cause(error),
        )
        note(Path(), reason)
    _set_date(target, member.modified)  # a log without a clock is dated by this


def _set_date(path: Path, modified: float) -> None:
    with suppress(OSError, OverflowError, ValueError):  # it was not written, or the date is none
        os.utime(path, (modified, modified))


def _check_limits(members: int, size: int) -> None:
    if members > limits.ARCHIVE_MEMBERS or size > limits.ARCHIVE_BYTES:
        raise LimitError(
            say(
                "it unpacks to more than {members:,} members or {size} GiB. Unpack the logs yourself, and give their"
                " folder",
                members=limits.ARCHIVE_MEMBERS,
                size=limits.ARCHIVE_BYTES // 2**30,
            )
        )


def _zip_members(archive: Path, is_log: IsLog) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as file:
        _check_limits(len(file.infolist()), 0)
        members = []
        size = 0
        for info in file.infolist():
            if info.flag_bits & _ZIP_FLAG_ENCRYPTED:
                raise NotImplementedError(say("it needs a password"))
            name = _zip_name(info)
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            modified = time.mktime((*info.date_time, 0, 0, -1))
            members.append(_Member(name, modified, name.endswith("/"), None if is_link else partial(file.open, info)))
            if is_log(_place_of(name)):
                size += info.file_size
        _check_limits(len(members), size)
        yield from members


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Return a member's name. Chinese Windows packs it in GBK, and does not say so."""
    if info.flag_bits & _ZIP_FLAG_UTF8_NAMES or info.filename.isascii():
        return info.filename
    raw = info.filename.encode("cp437")
    return raw.decode(encoding_of(raw), "replace")


def _tar_members(archive: Path, is_log: IsLog) -> Iterator[_Member]:
    with tarfile.open(archive) as file:
        is_compressed = file.fileobj.__class__.__module__ != "_io"
        size = 0
        for count, info in enumerate(file, 1):
            # A compressed member must be unpacked even to be passed over.
            if is_compressed or is_log(_place_of(info.name)):
                size += info.size
            _check_limits(count, size)
            opener = partial(file.extractfile, info) if info.isreg() else None
            yield _Member(info.name, info.mtime, info.isdir(), opener)
