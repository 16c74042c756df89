"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
from pathlib import Path

from data.errors import FedkinError


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.part")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise FedkinError(
            f"{path} cannot be written ({error.strerror}). Check the disk's space and permissions."
        ) from None
