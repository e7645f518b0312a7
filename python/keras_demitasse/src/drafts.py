"""Atomic writes: files are written in a temporary directory, and then renamed to their paths."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_INDEX_SUFFIXES = (".json", ".onnx", ".pb", ".xml")


def publish_files(temporary_directory: Path, output_directory: Path) -> None:
    """A model or its weights may be several files. Their index goes last."""
    paths = sorted(temporary_directory.rglob("*"), key=lambda x: (x.suffix in _INDEX_SUFFIXES, x))
    for path in paths:
        if path.is_dir():
            (output_directory / path.relative_to(temporary_directory)).mkdir(exist_ok=True)
        else:
            _flush_file(path)
    for path in filter(Path.is_file, paths):
        replace_file(path, output_directory / path.relative_to(temporary_directory))


@contextlib.contextmanager
def draft_of(
    filepath: Any, new_files_too: bool = True, publish: Callable[[Path, Path], None] = publish_files
) -> Iterator[Any]:
    """Yields the path to write. Other files in its directory are published too."""
    if not _is_replaceable(filepath, new_files_too):
        yield filepath
        return
    path = Path(filepath)
    with create_temporary_directory(path) as directory:
        yield os.path.join(directory, path.name)
        publish(directory, path.parent)


@contextlib.contextmanager
def create_temporary_directory(path: Path) -> Iterator[Path]:
    """It is hidden, and on the file system of `path` if possible."""
    parent = path.resolve().parent
    with tempfile.TemporaryDirectory(
        ".partial",
        f".{path.name[:40]}.",
        parent if os.access(parent, os.W_OK) else None,
        ignore_cleanup_errors=True,
    ) as directory:
        yield Path(directory)


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Excludes other processes that open or rename a set of files, where locks are supported."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # A process that is forked meanwhile shares the descriptor, so closing is not enough.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def replace_file(source: Path, destination: Path) -> None:
    _flush_file(source)
    destination = destination.resolve()  # A symbolic link keeps pointing at the file.
    if destination.exists():
        shutil.copymode(destination, source)
    try:
        source.replace(destination)
    except OSError as error:
        # As for a file that is mounted into a container, or one in a read-only directory.
        if error.errno not in (errno.EBUSY, errno.EXDEV, errno.EACCES, errno.EPERM):
            raise
        shutil.copyfile(source, destination)


def link_file(source: Path, destination: Path) -> None:
    destination.unlink(missing_ok=True)
    try:
        os.link(source, destination)
    except OSError:  # The file system has no hard links.
        shutil.copyfile(source, destination)
    _flush_file(destination)


def _flush_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _is_replaceable(filepath: Any, new_files_too: bool) -> bool:
    """Streams, remote files and paths that cannot be written are left to Keras."""
    if not isinstance(filepath, (str, os.PathLike)) or "://" in str(filepath):
        return False
    path = Path(filepath)
    if not path.exists():
        return new_files_too and os.access(path.resolve().parent, os.W_OK)
    is_plain = path.is_file() or (path.is_dir() and path.name not in ("", ".."))
    return is_plain and os.access(path, os.W_OK)
