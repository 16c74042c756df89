"""From the data settings to the sites and their tables."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from base.errors import FedkinError, listing, suggestion
from base.section import Auto
from data.cleaning.columns import clean
from data.expressions import SITE
from data.formats import handover
from data.formats.bundles import USER, join_split, stack
from data.formats.image_folders import IMAGE, read_images
from data.formats.registry import FORMATS, is_leaf, read_table, stem
from data.reading import Layout, Reading
from data.selecting import selected
from data.settings import AT_NODES, DataSettings
from data.sources.builtin import load_builtin, writers
from data.sources.discovery import holds_images, image_sites, leaf_files, own_file, site_files
from data.sources.partitions import PARTITIONS, Deal, Source, by_column, sample_sites
from data.tables.labels import label_codes, loose_key
from data.tables.table import GIVEN_SPLIT, Table

_BUILTIN_SITES = 40
_BUILTIN_ROWS = 60


def open_source(settings: DataSettings, seed: int) -> Source:
    """Return each site's name and a function that loads its cleaned and selected rows."""
    sites = _open(settings, seed).items()
    return {site: partial(_selected, load, settings, site) for site, load in sites}


def _selected(load: Callable[[], Table], settings: DataSettings, site: str) -> Table:
    return selected(load(), site, settings.where, settings.frequency, settings.site_column)


def _open(settings: DataSettings, seed: int) -> Source:
    if not settings.path:
        return _builtin(settings, seed)
    if settings.path == AT_NODES:
        raise FedkinError(
            f"data.path={AT_NODES} asks for each node's own file, and a node names none. "
            "Give a path, or run on a deployment with --runtime CONNECTION."
        )
    path = Path(settings.path)
    if not path.exists():
        raise FedkinError(
            f"data.path names {path}, which does not exist. Correct it; under `flwr run`, "
            "give an absolute path."
        )
    if files := _separate(path, settings):
        _refuse_dealing(settings)
        return {name: partial(_cleaned, load, settings, name) for name, load in files.items()}
    reading = settings.reading(stem(path))
    if holds_images(path, settings):
        if settings.sites == "auto":
            raise FedkinError(
                f"{path} is one set of images, and nothing says which sites they belong to. "
                "Give each site a folder in it, or set data.sites to deal them out."
            )
        return _dealt(clean(_images(path, settings), reading), settings, seed)
    if leaf := path.is_dir() or is_leaf(path):
        reading = replace(reading, verbatim=(*reading.verbatim, USER), site_column=USER)
    table = clean(
        _leaf_folder(path, reading)
        if path.is_dir()
        else read_table(path, reading.before_cleaning()),
        reading,
    )
    if not len(table):
        raise FedkinError(f"{path} has a header but no rows. Add the sites' rows.")
    if leaf:
        if settings.partition not in PARTITIONS:
            return _by_site_column(table, settings.site_column or USER, settings, seed)
        table = _without(table, USER)
    elif settings.site_column:
        return _by_site_column(table, settings.site_column, settings, seed)
    if settings.sites == "auto" or settings.partition == "natural":
        dealing = "" if settings.partition == "natural" else ", or data.sites to deal them out"
        raise FedkinError(
            f"{path} is one file, and nothing says which sites its rows belong to. "
            f"Set data.site-column{dealing}."
        )
    return _dealt(table, settings, seed)


def open_own(
    site: str,
    path: Path,
    layout: Layout,
    settings: DataSettings,
    allowed: Sequence[str] = (),
) -> Source:
    """Return a deployed node's one site. No setting of a run says what to read.

    Columns that are not `allowed` go first, so that they decide nothing.
    """

    def load() -> Table:
        if not settings.path:
            raise FedkinError(
                f"its node holds a file of its own, and the run asks for the built-in "
                f"{settings.name}. Set data.path={AT_NODES}."
            )
        reading = settings.reading(site)
        for key, value in layout.layout.items():
            if (asked := getattr(reading, key)) not in ("", value):
                raise FedkinError(
                    f"data.{key} could turn a row into names, so only the site's owner sets it. "
                    f'Unset it, and have them add {key} = "{asked}" to the node\'s site.toml.'
                )
        reading = layout.overruling(reading)
        try:
            file = own_file(path)
            # The run's names would steer the search for the header too.
            own = layout.overruling(Reading(date_cells=reading.date_cells, by_cell=reading.by_cell))
            own = replace(own, spelt=reading.before_cleaning().spelt)
            table = _images(file, settings) if file.is_dir() else read_table(file, own)
        except FedkinError as error:
            unread = "its file cannot be read. Its owner must run `fedkin deploy check`."
            raise FedkinError(str(error), unread) if reading.by_cell else error from None
        table = clean(_only(table, allowed, settings) if allowed else table, reading)
        spellings = [x for x in table.columns if loose_key(x) == loose_key(settings.site_column)]
        return _without(table, *spellings)

    return {site: partial(_selected, load, settings, site)}


def _only(table: Table, allowed: Sequence[str], settings: DataSettings) -> Table:
    keys, unused = (
        {*map(loose_key, allowed), GIVEN_SPLIT},
        (*settings.ignore, settings.site_column, SITE),
    )
    named = (name for name in settings.reading("").names if name not in unused)
    if others := [name for name in named if loose_key(name) not in keys]:
        raise FedkinError(
            f"its owner allows only the columns {listing(allowed, 30)}, and the run names "
            f"{listing(others)}. Leave that out, or ask the owner."
        )
    return replace(table, columns={k: x for k, x in table.columns.items() if loose_key(k) in keys})


def count_sites(settings: DataSettings) -> int | None:
    """Return how many sites there are, if that is known without reading their rows."""
    if not settings.path:
        return _number(settings.sites) or _BUILTIN_SITES
    return len(_separate(Path(settings.path), settings)) or _number(settings.sites)


def _separate(path: Path, settings: DataSettings) -> Source:
    """Return the sites' tables as they were written, if each site has its own."""
    if path.suffix == handover.SUFFIX:
        return handover.open_sites(path)
    if not (files := site_files(path, settings)):
        return {
            name: partial(_images, x, settings) for name, x in image_sites(path, settings).items()
        }
    return {
        name: partial(read_table, file, settings.reading(name).before_cleaning())
        for name, file in files.items()
    }


def _images(folder: Path, settings: DataSettings) -> Table:
    """Without a target, the classes must not become a feature."""
    return read_images(folder, labelled=bool(settings.target))


def _cleaned(load: Callable[[], Table], settings: DataSettings, site: str) -> Table:
    return clean(load(), settings.reading(site))


def _builtin(settings: DataSettings, seed: int) -> Source:
    home = Path(settings.home).expanduser()
    table = clean(load_builtin(settings.name, home), settings.reading(settings.name))
    if settings.partition != "natural":
        return _dealt(table, settings, seed, _BUILTIN_ROWS)
    table = replace(table, columns=table.columns | {USER: writers(settings.name, home)})
    return _by_site_column(table, USER, settings, seed)


def _leaf_folder(folder: Path, reading: Reading) -> Table:
    parts = leaf_files(folder)
    if not all(parts.values()):
        raise FedkinError(f"{folder} holds no site's file. Add one per site, as {FORMATS}.")
    read = partial(read_table, reading=reading)
    tables = {part: stack([*map(read, files)], str(folder)) for part, files in parts.items()}
    return join_split(tables) if len(tables) > 1 else tables[""]


def _refuse_dealing(settings: DataSettings, allowed: tuple[str, ...] = ("auto",)) -> None:
    asked = {
        "data.classes": settings.classes,
        "data.skew": settings.skew != "auto",
        "data.partition": settings.partition not in allowed,
    }
    for key in filter(asked.get, asked):
        raise FedkinError(
            f"{key} chooses among rows to deal out, and these rows have their sites. "
            "Unset it, or give one file and no data.site-column."
        )


def _by_site_column(table: Table, column: str, settings: DataSettings, seed: int) -> Source:
    _refuse_dealing(settings, ("auto", "natural"))
    table.require(column, "Correct data.site-column.")
    sites = by_column(table, column)
    if settings.partition == "natural":
        sites = sample_sites(sites, _number(settings.sites), _number(settings.rows), seed)
    rest = _without(table, column)
    return {name: partial(rest.take, rows) for name, rows in sites.items()}


def _dealt(table: Table, settings: DataSettings, seed: int, max_rows: int | None = None) -> Source:
    if settings.classes:
        table = _of_classes(table, settings.target_column, settings.classes)
    usual = "rotate" if not settings.path and IMAGE in table.columns else "iid"
    sites, rows = _number(settings.sites) or _BUILTIN_SITES, _number(settings.rows)
    skew = None if settings.skew == "auto" else settings.skew
    deal = Deal(sites, rows, max_rows, seed, settings.target_column, settings.groups, skew)
    return PARTITIONS[usual if settings.partition == "auto" else settings.partition](table, deal)


def _number(setting: int | Auto) -> int | None:
    return None if setting == "auto" else setting


def _without(table: Table, *names: str) -> Table:
    return replace(table, columns={k: x for k, x in table.columns.items() if k not in names})


def _of_classes(table: Table, column: str, classes: tuple[str, ...]) -> Table:
    table.require(column, "Correct data.target.")
    labels = table.cells(column)
    for name in classes:
        if (label_codes(labels, (name,)) < 0).all():
            known = sorted(set(labels.tolist()))
            raise FedkinError(
                f"data.classes names {name!r}, which no row of {table.origin} has."
                f"{suggestion(name, known)} Choose from {listing(known, 20)}."
            )
    return table.take(label_codes(labels, classes) >= 0)
