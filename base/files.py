"""Whole files: a crash in writing one leaves the old content or the new, never a part."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from base.arrays import Array
from base.errors import FedkinError


class WriteError(FedkinError):
    pass


def write_whole(path: Path, content: bytes, keep: Path | None = None) -> None:
    """Write a file atomically. With `keep`, the old content moves there."""
    draft = path.with_name(f"{path.name}.part")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if keep and path.exists():
            path.replace(keep)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise WriteError(
            f"{path} cannot be written ({error.strerror}). Check the disk's space and permissions."
        ) from None


@contextmanager
def must_be(done: str, path: Path | str, remedy: str = "Check its permissions.") -> Iterator[None]:
    """Turn the system's refusal into a message: `with must_be("read", path)`."""
    try:
        yield
    except OSError as error:
        raise FedkinError(f"{path} cannot be {done} ({error.strerror}). {remedy}") from None


def make_writable(folder: Path, remedy: str, mode: int = 0o777) -> None:
    """Make a folder if it is missing, and check that a file can be written in it."""
    with must_be("written", folder, remedy):
        folder.mkdir(mode, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def copy_files(files: Iterable[Path], root: Path, folder: Path) -> None:
    """Give each file the place in `folder` that it has in `root`."""
    for file in files:
        if file.is_file() and file.suffix != ".pyc":
            (copy := folder / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            with must_be("copied", file):
                shutil.copyfile(file, copy)


def file_digest(path: Path) -> str:
    """Return the SHA-256 hash of a file."""
    with must_be("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(said: object, *groups: Mapping[str, Array]) -> str:
    """Return an exact hash of some JSON and of named arrays."""
    arrays = [
        [(k, x.shape, x.dtype.str, hashlib.sha256(x.tobytes()).hexdigest()) for k, x in each]
        for each in (sorted(group.items()) for group in groups)
    ]
    return hashlib.sha256(json.dumps([said, arrays]).encode()).hexdigest()
