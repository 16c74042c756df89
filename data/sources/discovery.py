"""Which files hold the sites' rows."""

from collections.abc import Callable
from pathlib import Path

from base.errors import FedkinError, count
from data.formats.image_folders import entries, held_out_folder, images_in
from data.formats.registry import FORMATS, holds_site, is_leaf, stem
from data.formats.sas_catalogues import catalogues_in
from data.reading import Reading
from data.settings import DataSettings
from data.tables.labels import site_name


def own_file(path: Path) -> Path:
    """Return `path`, or the one table in it if it is a folder. One of images has none."""
    if not path.is_dir():
        return path
    # A `.txt` file may be a note, and whether it is must not depend on a run's settings.
    files = _files(path, lambda file: holds_site(file, Reading()))
    if not files and any(images_in(path)):
        return path
    if len(files) != 1:
        raise FedkinError(
            f"{path} holds {count(len(files), 'table')}, and a node needs one. "
            f"Put the site's file there alone, as {FORMATS}; or else its images."
        )
    return files[0]


def source_files(settings: DataSettings) -> list[Path]:
    """Return the files that `open_source` reads, of those that exist."""
    if not settings.path:
        return _files(Path(settings.home).expanduser(), lambda file: settings.name in file.name)
    if (path := Path(settings.path)).is_file():
        return [path]
    leaves = (file for files in leaf_files(path).values() for file in files)
    tables = [*site_files(path, settings).values()]
    return [*tables, *catalogues_in(path)] if tables else [*leaves] or [*images_in(path)]


def holds_images(folder: Path, settings: DataSettings) -> bool:
    """Say whether a folder's rows are images. Images beside tables are taken for figures."""
    tables = site_files(folder, settings) or any(leaf_files(folder).values())
    return folder.is_dir() and not tables and any(images_in(folder))


def image_sites(folder: Path, settings: DataSettings) -> dict[str, Path]:
    """Return the sites' folders of images, or none if the folder is one set to deal out."""
    if not holds_images(folder, settings) or held_out_folder(folder):
        return {}
    by_class = all(len(x.relative_to(folder).parts) <= 2 for x in images_in(folder))
    if settings.sites != "auto" and by_class:
        return {}
    return {site_name(x.name): x for x in entries(folder) if x.is_dir() and any(images_in(x))}


def passed_over(settings: DataSettings) -> list[str]:
    """Name the files beside the sites' that are not read: one of them may be a site's."""
    if not settings.path:
        return []
    folder = Path(settings.path)
    if files := site_files(folder, settings):
        read = {*files.values(), *catalogues_in(folder)}
        return [path.name for path in _files(folder, lambda path: path not in read)]
    sites = set(image_sites(folder, settings).values())
    return [path.name for path in entries(folder) if path not in sites] if sites else []


def _files(folder: Path, wanted: Callable[[Path], bool]) -> list[Path]:
    return [x for x in entries(folder) if not x.is_dir() and wanted(x)]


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
