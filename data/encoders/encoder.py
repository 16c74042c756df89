"""An encoder as one machine has it: its files, and the features that it has given so far."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.encoders import networks
from data.encoders.cache import cached
from data.encoders.locating import Located, locate
from data.pictures import Picture, flattened

#: A text, an image file, or an image's 8-bit pixels.
Content: TypeAlias = str | Picture | Array

#: So many digits of a hash name an encoder in messages.
SHORT = 12
#: Raise this when the same files give other features, so that no cache is taken for new.
_RECIPE = 1

#: Tokenizers are not thread-safe, and torch uses all cores anyway.
_lock = threading.Lock()
_loaded: dict[tuple[str, str], networks.Network] = {}


@dataclass(frozen=True)
class Encoder:
    name: str
    """A folder, or a name on the Hugging Face Hub."""
    cache: Path
    downloads: Path | None = None
    """In place of the Hub's usual folder."""
    remedy: str = "Put the right files in a folder, and name that in data.encoder."
    """For files that are missing, or not those that were agreed."""

    @classmethod
    def at_home(cls, name: str, home: str | Path, **more: Any) -> Self:
        return cls(name, Path(home, "features").expanduser(), **more)

    @cached_property
    def located(self) -> Located:
        return locate(self.name, self.downloads, self.remedy)

    def features(self, rows: Sequence[Content], digest: str) -> Array:
        """Return what the files with this hash make of some rows. Only new rows need the files."""
        keys = [*map(_key_of, rows)]
        by_key = dict(zip(keys, rows, strict=True))
        # Texts of like length need little padding.
        order = sorted(by_key, key=lambda key: len(x) if isinstance(x := by_key[key], str) else 0)
        path = self.cache / f"{digest}-{_RECIPE}.sqlite"
        with _lock:
            found = cached(path, order, lambda new: self._compute([by_key[x] for x in new], digest))
        return np.array([found[key] for key in keys])

    def verified(self, digest: str) -> Located:
        """Return the encoder's files, and refuse them unless they have this hash."""
        if self.located.digest != digest:
            raise FedkinError(
                f"The files of the encoder {self.name!r} have the hash "
                f"{self.located.digest[:SHORT]}, and the run's had {digest[:SHORT]}. {self.remedy}"
            )
        return self.located

    def _compute(self, rows: list[Content], digest: str) -> Array:
        modality: networks.Modality = "text" if isinstance(rows[0], str) else "image"
        if (digest, modality) not in _loaded:
            _loaded.clear()
            _loaded[digest, modality] = networks.load(self.name, self.verified(digest), modality)
        features = _loaded[digest, modality]([*map(_as_input, rows)])
        if not np.isfinite(features).all():
            raise FedkinError(f"The encoder {self.name!r} gives NaN or infinity. Choose another.")
        return features


def _key_of(row: Content) -> bytes:
    """Return the hash under which a row's features are cached."""
    if isinstance(row, np.ndarray):
        return hashlib.sha256(f"pixels {row.shape}".encode() + row.tobytes()).digest()
    said = f"text {row}" if isinstance(row, str) else f"file {row.content}"
    return hashlib.sha256(said.encode()).digest()


def _as_input(row: Content) -> Any:
    if isinstance(row, str):
        return row
    from PIL import Image

    image = row.open() if isinstance(row, Picture) else flattened(Image.fromarray(row))
    return image.convert("RGB")
