"""A copy of a run's files that travels with the app, to workers that cannot see the originals."""

import hashlib
import os
from pathlib import Path

from base.files import copy_files
from data.settings import DataSettings
from data.sources.discovery import passed_over, source_files

_FOLDER = "shipped"


def ship(settings: DataSettings, app: Path) -> None:
    original, copy = Path(settings.path or settings.home).expanduser(), app / _place(settings)
    copy_files(source_files(settings), original, copy)
    for name in passed_over(settings):  # only their names travel, for the warning
        (copy / name).touch()


def as_shipped(settings: DataSettings) -> DataSettings:
    """Point the settings at the copy, if there is one. Ray starts a worker in the app's folder."""
    if not (copy := _place(settings)).exists():
        return settings
    return settings.model_copy(update={"path" if settings.path else "home": str(copy)})


def _place(settings: DataSettings) -> Path:
    root = settings.path or settings.home
    return Path(_FOLDER, hashlib.sha256(os.fsencode(root)).hexdigest()[:8], Path(root).name)
