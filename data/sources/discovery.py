"""Which files hold the sites' rows."""

from collections.abc import Callable
from pathlib import Path

from base.errors import FedkinError, count
from base.files import must_be
from data.formats.registry import FORMATS, holds_site, is_leaf, stem
from data.reading import Reading
from data.settings import DataSettings


def own_file(path: Path) -> Path:
    """Return `path`, or the one table in it if it is a folder."""
    if not path.is_dir():
        return path
    with must_be("read", path):
        # A `.txt` file may be a note, and whether it is must not depend on a run's settings.
        files = _files(path, lambda file: holds_site(file, Reading()))
    if len(files) != 1:
        raise FedkinError(
            f"{path} holds {count(len(files), 'table')}, and a node needs one. "
            f"Put the site's file there alone, as {FORMATS}."
        )
    return files[0]


def source_files(settings: DataSettings) -> list[Path]:
    """Return the files that `open_source` reads, of those that exist."""
    if not settings.path:
        return _files(Path(settings.home).expanduser(), lambda file: settings.name in file.name)
    if (path := Path(settings.path)).is_file():
        return [path]
    leaves = (file for files in leaf_files(path).values() for file in files)
    return [*site_files(path, settings).values()] or [*leaves]


def passed_over(settings: DataSettings) -> list[str]:
    """Name the files beside the sites' that are not read: one of them may be a site's."""
    folder = Path(settings.path)
    if not settings.path or not (files := set(site_files(folder, settings).values())):
        return []
    return [path.name for path in _files(folder, lambda path: path not in files)]


def _files(folder: Path, wanted: Callable[[Path], bool]) -> list[Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [x for x in paths if not (x.name.startswith((".", "~$")) or x.is_dir()) and wanted(x)]


def site_files(folder: Path, settings: DataSettings) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in _files(folder, lambda path: holds_site(path, settings.reading(stem(path)))):
        if (other := files.setdefault(stem(path), path)) != path:
            raise FedkinError(
                f"{other} and {path} both hold site {stem(path)!r}. Rename or remove one."
            )
    return files


def leaf_files(folder: Path) -> dict[str, list[Path]]:
    """Find LEAF's files, which may lie in the folders `train` and `test`."""
    parts = {part: _files(folder / part, is_leaf) for part in ("train", "test")}
    return parts if all(parts.values()) else {"": _files(folder, is_leaf)}
