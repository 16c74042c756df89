"""Whole files: a crash in writing one leaves the old content or the new, never a part."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from base.errors import FedkinError


class WriteError(FedkinError):
    pass


def write_whole(path: Path, content: bytes, keep: Path | None = None) -> None:
    """With `keep`, the old content moves there."""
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
def must_read(path: Path, remedy: str = "Check its permissions.") -> Iterator[None]:
    """Turn the system's refusal to read `path` into a message."""
    try:
        yield
    except OSError as error:
        raise FedkinError(f"{path} cannot be read ({error.strerror}). {remedy}") from None


def file_digest(path: Path) -> str:
    with must_read(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
