"""Settings as people give them: TOML files, mappings and KEY=VALUE words."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from data.arrays import Json
from data.errors import FedkinError
from strategies.settings import flatten


def merge(*configs: str | PathLike[str] | Mapping[str, Any]) -> Json:
    """Return one flat mapping. `_` may stand for `-` in a key, as Python's keywords need."""
    merged: Json = {}
    for config in configs:
        flat = flatten(config if isinstance(config, Mapping) else _read(Path(config)))
        merged |= {key.replace("_", "-"): value for key, value in flat.items()}
    return merged


def parse_word(word: str) -> Path | Json:
    """Return a command-line word's file or setting. A value stays text until its type reads it."""
    key, equals, value = word.partition("=")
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
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise FedkinError(
            f"The config {path} cannot be read ({error.strerror}). Check the path."
        ) from None
    except ValueError as error:
        raise FedkinError(
            f"The config {path} is not TOML in UTF-8: {error}. "
            'Correct it; text needs quotes, as in strategy = "gtv".'
        ) from None
