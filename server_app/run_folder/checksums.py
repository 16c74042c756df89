"""Each stored file carries its own checksum, so that a crash between two writes spoils neither.

They show damage, and not forgery. A file without one, as those of 0.1.0 are, opens as it is.
"""

import hashlib
import re
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import save

from base.arrays import Array
from base.errors import FedkinError
from base.files import digest

_KEY = "sha256"
_LINE = re.compile(rb'\A\{\r?\n "sha256": "([^"]*)",')


def of(text: bytes) -> str:
    """Return a text's checksum. Line endings do not count, as git may change them."""
    return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()


def confirm(path: Path, expected: str) -> None:
    _compare(of(path.read_bytes()), expected, path)


def signed_json(text: bytes) -> bytes:
    return f'{{\n "{_KEY}": "{of(text)}",'.encode() + text.removeprefix(b"{")


def read_json(path: Path) -> bytes:
    if line := _LINE.match(text := path.read_bytes()):
        text = b"{" + text[line.end() :]
        _compare(of(text), line[1].decode(), path)
    return text


def signed_arrays(arrays: dict[str, Array], fit: str) -> bytes:
    """Return the arrays as safetensors, with their checksum.

    The checksum covers the name of their `fit`, so that no other fit's arrays pass for them.
    """
    return save(arrays, {_KEY: digest(fit or None, arrays)})


def read_arrays(path: Path, fit: str) -> dict[str, Array]:
    with safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if (expected := (file.metadata() or {}).get(_KEY, "")) or fit:
            _compare(digest(fit or None, arrays), expected, path)
    return arrays


def _compare(found: str, expected: str, path: Path) -> None:
    if found != expected:
        raise FedkinError(
            f"{path} is damaged, edited or another run's: it does not match its checksum. "
            "Copy the whole run folder again, or run again."
        )
