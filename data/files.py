"""Whole files: a crash in writing one leaves the old content or the new, never a part."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from data.errors import FedkinError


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


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FedkinError(
            f"{path} cannot be read ({error.strerror}). Check its permissions."
        ) from None
