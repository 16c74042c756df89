"""Settings as people give them: TOML files, mappings and KEY=VALUE words."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from base.arrays import Json
from base.errors import FedkinError, listing
from base.files import must_be
from base.section import PATH
from data.corrections import Corrections
from data.formats.text_files import open_text
from data.reading import FileSettings
from data.settings import AT_NODES, DataSettings
from strategies.registry import register
from strategies.settings import Settings, definitions, flatten
from strategies.shared.method import Method

Config: TypeAlias = str | PathLike[str] | Mapping[str, Any]

_PATHS = [key for key, field in definitions().items() if PATH in field.metadata]
#: Warnings give these a column or a site at a time, so on a command line each adds to the last.
_ADDING = "missing", "recode", "units", "latest-year", "fill", "categories", "header"
#: A quoted value with backslashes, none of which is doubled or guards a quote.
_WINDOWS_PATH = re.compile(
    rf"^([ \t]*(?:[\w-]+\.)?(?:{'|'.join(key.rpartition('.')[2] for key in _PATHS)})[ \t]*=[ \t]*)"
    r'"([^"\\\r\n]*(?:\\(?!u[\da-fA-F]{4})[^"\\\r\n]+)+\\?)"(?=[ \t]*(?:#|\r?$))',
    re.MULTILINE,
)


def merge(*configs: Config) -> Json:
    """Return one flat mapping. In a key, `_` may stand for `-`, and `data.` may be left off."""
    merged: Json = {}
    for config in configs:
        flat = flatten(config if isinstance(config, Mapping) else _read(Path(config)))
        for key, value in flat.items():
            if hasattr(value, "shape") and value.shape:
                raise FedkinError(
                    f"{key!r} is a table, not a setting. Give tables as sites={{...}}."
                )
            key = key.replace("_", "-")
            merged[f"data.{key}" if f"data.{key}" in definitions() else key] = _plain(value)
    return merged


def parse_words(words: Sequence[str] | None) -> list[Path | Json]:
    """Parse a command's words into files and settings.

    Files come first, so that a setting wins wherever it stands.
    """
    return sorted(map(parse_word, words or []), key=lambda config: isinstance(config, dict))


def merge_words(words: Sequence[str] | None) -> Json:
    configs, said = parse_words(words), dict[str, str]()
    for key, value in (x for y in configs if isinstance(y, dict) for x in merge(y).items()):
        if key.removeprefix("data.") in _ADDING:
            said[key] = f"{said[key]},{value}" if value and said.get(key) else value
    return merge(*configs, said)


def file_settings(*configs: Config) -> DataSettings:
    # Only a run on files has a site column.
    return Settings.load(file_overrides(*configs) | {"data.path": AT_NODES}).data


def file_overrides(*configs: Config) -> Json:
    """Check the settings for reading one more file, as `predict` and `join` take them."""
    given = {f"data.{key.removeprefix('data.')}": value for key, value in merge(*configs).items()}
    fields = FileSettings.model_fields | Corrections.model_fields
    allowed = [f"data.{field.alias}" for field in fields.values()] + ["data.site-column"]
    if others := sorted(given.keys() - allowed):
        raise FedkinError(f"A saved run takes only {listing(allowed, 20)}, and not {others[0]!r}.")
    return given


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return [*map(_plain, value)]
    if isinstance(value, type) and issubclass(value, Method):
        return register(value)
    return value.item() if hasattr(value, "shape") else value


def parse_word(word: str) -> Path | Json:
    """Return a command-line word's file or setting. A value stays text until its type reads it."""
    key, equals, value = word.partition("=")
    if word.startswith("--"):
        raise FedkinError(
            f"There is no option {key}. Write a setting without dashes, as in {key[2:]}=VALUE. "
            "`fedkin settings` lists the settings, and --help the options."
        )
    if not equals or (word.endswith(".toml") and Path(word).is_file()):
        if not word.endswith(".toml"):
            raise FedkinError(
                f"{word!r} is neither a .toml file nor a setting. "
                "Write a setting as KEY=VALUE, with no spaces around the sign."
            )
        return Path(word)
    # Quotes are not needed, but those who come from `flwr run` will type them.
    if len(value) > 1 and value[0] == value[-1] in "\"'" and value.count(value[0]) == 2:
        value = value[1:-1]
    return {key.strip(): value}


def _read(path: Path) -> Json:
    try:
        with must_be("read", f"The config {path}", "Check the path."), path.open("rb") as file:
            text = re.sub("\r\n?", "\n", open_text(file, str(path)).file.read())
        # TOML would read the `\n` of "C:\new" as a line break.
        text = _WINDOWS_PATH.sub(lambda x: x[1] + '"' + x[2].replace("\\", "\\\\") + '"', text)
        return tomllib.loads(text)
    except ValueError as error:
        raise FedkinError(
            f"The config {path} is not TOML: {error}. "
            'Correct it; text needs straight quotes, as in strategy = "gtv".'
        ) from None
