"""Paths. A file appears whole and durably, or not at all."""

import errno
import fcntl
import io
import os
import re
import shutil
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from torchkem.processes import PerProcess
from torchkem.storage.place import Item, Place, cannot_rename, is_taken, temporary_name
from torchkem.storage.sources import Source
from torchkem.storage.streams import source_of, write_all

_MAX_LINKS = 40  # Linux's
_MAX_SWEEPS = 100  # more than there are threads that write
_TEMPORARY: PerProcess[set[str]] = PerProcess(set)  # a child must not remove its parent's


@dataclass(frozen=True)
class LocalPath(Place):
    path: str

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> Self:
        return type(self)(os.path.join(self.path, name))

    def key(self) -> str:
        return os.path.realpath(self.path)

    def pinned(self) -> Self:
        return self if os.path.isabs(self.path) else type(self)(os.path.join(os.getcwd(), self.path))

    def size(self) -> int | None:
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def names(self) -> list[str]:
        return os.listdir(self.path) if os.path.isdir(self.path) else []

    def is_directory(self) -> bool:
        return os.path.isdir(self.path)

    def walk(self) -> Iterator[Item]:
        for name in sorted(self.names()):
            yield from _walk(self.path, name, {self.key()})

    @contextmanager
    def reading(self, cached: bool = True) -> Iterator[Source]:
        with open(self.path, "rb", buffering=0) as file:
            yield source_of(file)

    @contextmanager
    def writing(self, mode: int = 0o666) -> Iterator[io.FileIO]:
        path = _follow_links(self.path)
        if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)) or not os.path.basename(path):
            with _open_in_place(path) as file:  # a descriptor, a pipe or a device. A directory fails here
                yield file
            return
        with _temporary_path(os.path.dirname(path)) as temporary:
            try:
                unnamed = _can_name_later(temporary)
                descriptor = _unnamed(temporary, mode) if unnamed else _create(temporary, mode)
            except OSError as error:
                raise OSError(error.errno, error.strerror, self.path) from None
            with open(descriptor, "wb", buffering=0) as file:
                _take_over(descriptor, path, mode)
                yield file
                os.fsync(descriptor)
                if unnamed:
                    _name(descriptor, temporary)
            _rename(temporary, path)

    def create(self, data: bytes, mode: int = 0o600) -> None:
        with open(_create(self.path, mode), "wb", buffering=0) as file:
            try:
                if not mode & 0o077:
                    make_private(file.fileno())
                write_all(file, data)
                os.fsync(file.fileno())
            except BaseException:
                os.unlink(self.path)
                raise
        _sync_directory_of(self.key())

    def move(self, target: Self) -> None:
        with _opened(self.path, os.O_RDONLY | os.O_NOFOLLOW) as descriptor:
            if not os.path.islink(target.path):  # a link is replaced, and its file is left alone
                _take_over(descriptor, target.path, 0o666)
        _rename(self.path, target.path)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self.path)

    def make_directory(self) -> None:
        if not os.path.isdir(path := self.key()):
            if not os.path.exists(parent := os.path.dirname(path)):
                LocalPath(parent).make_directory()
            os.makedirs(path, exist_ok=True)
            _sync_directory_of(path)

    @contextmanager
    def new_directory(self, mode: int = 0o777) -> Iterator[Self]:
        if os.path.exists(path := self.key()) and (not self.is_directory() or self.names()):
            raise is_taken(self)
        if os.path.ismount(path):
            raise OSError(errno.EBUSY, "a mount point cannot be replaced. Name a new folder inside it", self.path)
        LocalPath(os.path.dirname(path)).make_directory()
        with _temporary_path(os.path.dirname(path)) as temporary:
            os.mkdir(temporary, mode)
            yield type(self)(temporary)
            _rename(temporary, path)


def _walk(root: str, name: str, above: set[str]) -> Iterator[Item]:
    """`above` has the directories that lead here, to which a link would be a loop."""
    try:
        status = os.stat(path := os.path.join(root, name))
        is_new = stat.S_ISDIR(status.st_mode) and (real := os.path.realpath(path)) not in above
        names = sorted(os.listdir(path)) if is_new else []
    except OSError:
        yield Item(name, "other")
        return
    if stat.S_ISREG(status.st_mode):
        yield Item(name, "file", status.st_size, status.st_mode & 0o777, (status.st_ino, status.st_mtime_ns))
        return
    yield Item(name, "directory" if is_new else "other")
    for child in names:
        yield from _walk(root, f"{name}/{child}", above | {real})


@contextmanager
def _if_possible() -> Iterator[None]:
    """For a step that some mounts lack, each with an errno of its own. Only a sign of lost data gets through."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
            raise


@contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _create(path: str, mode: int) -> int:
    return os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode)


def _follow_links(path: str) -> str:
    """As realpath, but it stops at the link that stands for a descriptor, whose text need not be a path."""
    for _ in range(_MAX_LINKS):
        folder = os.path.realpath(os.path.dirname(path))
        path = os.path.join(folder, os.path.basename(path))
        if not os.path.islink(path) or re.fullmatch(r"/proc/\d+(/task/\d+)?/fd", folder):
            break
        path = os.path.join(folder, os.readlink(path))
    return path


def _open_in_place(path: str) -> io.FileIO:
    if own := re.fullmatch(rf"{os.path.realpath('/proc/self')}(?:/task/\d+)?/fd/(\d+)", path):
        # Opening it again would empty a file that the shell appends to, and fails for a socket.
        descriptor = int(own[1])
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND or stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            return io.FileIO(descriptor, "wb", closefd=False)
    return io.FileIO(path, "wb")


def _unnamed(beside: str, mode: int) -> int:
    """A file that vanishes even if the process is killed."""
    return os.open(os.path.dirname(beside), os.O_TMPFILE | os.O_WRONLY, mode)


def _name(descriptor: int, path: str) -> None:
    with _opened("/proc/self/fd", os.O_PATH) as descriptors:
        os.link(str(descriptor), path, src_dir_fd=descriptors)


def _can_name_later(path: str) -> bool:
    """Tries it on an empty file, since the real one would be lost."""
    with _if_possible(), open(_unnamed(path, 0o600), "wb", buffering=0) as trial:
        _name(trial.fileno(), path)
        os.unlink(path)
        return True
    return False


def expect_writable(path: str) -> None:
    if not os.access(path, os.W_OK, effective_ids=True):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def _take_over(descriptor: int, path: str, mode: int) -> None:
    """A rename asks nothing of the old file, so this keeps what writing into it would: its protection and owners."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        return
    expect_writable(path)
    with _if_possible():
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & mode)
    for owners in (-1, old.st_gid), (old.st_uid, -1):  # only root can give a file away
        with _if_possible():
            os.fchown(descriptor, *owners)


def _rename(path: str, target: str) -> None:
    try:
        os.replace(path, target)
    except OSError as error:
        raise error if isinstance(error, FileNotFoundError) else cannot_rename(LocalPath(target), error) from None
    if os.path.lexists(path):
        raise cannot_rename(LocalPath(target))
    _sync_directory_of(target)


def _sync_directory_of(path: str) -> None:
    with _if_possible(), _opened(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY) as directory:
        os.fsync(directory)


@contextmanager
def _temporary_path(folder: str) -> Iterator[str]:
    """A file or a directory that is there when the block ends is removed."""
    _TEMPORARY().add(path := os.path.join(folder, temporary_name()))
    try:
        yield path
    finally:
        _remove_temporary(path)


def _remove_temporary(path: str) -> None:
    if path in _TEMPORARY():
        with suppress(OSError):  # mostly there is none, and an error here must not hide the one that stopped the write
            if os.path.isdir(path):
                os.rename(path, f"{path}-old")  # so that no thread adds to it meanwhile
            os.unlink(path)
        for _ in range(_MAX_SWEEPS):  # a thread that was in a system call during the rename may still add a file
            if not os.path.isdir(f"{path}-old"):
                break
            shutil.rmtree(f"{path}-old", ignore_errors=True)
        _TEMPORARY().discard(path)


def remove_temporary_files() -> None:
    """For a process that is about to end without unwinding."""
    for path in list(_TEMPORARY()):
        _remove_temporary(path)


def make_private(descriptor: int) -> None:
    """Comes before a key is written. A shell makes files that all can read, and so do some file systems."""
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode) and mode & 0o077:
        with _if_possible():
            os.fchmod(descriptor, mode & 0o700)
        if os.fstat(descriptor).st_mode & 0o077:
            warnings.warn("other users can read this key file, and its mode cannot be changed. Move it.", stacklevel=4)
