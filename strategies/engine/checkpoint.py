"""A run's saved state on disk: checksummed, and with the one before it kept beside it."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from base.arrays import Array, Json
from base.errors import FedkinError
from base.files import must_be, write_whole
from base.logs import log

FORMAT = 2


def write(path: Path, arrays: dict[str, Array], rest: Json) -> None:
    """Save the arrays and the JSON, and keep the previous checkpoint beside them."""
    text = json.dumps({"format": FORMAT} | rest)
    arrays = arrays | {"json": np.frombuffer(text.encode(), np.uint8)}
    checksum = np.frombuffer(_checksum(arrays), np.uint8)
    write_whole(path, save(arrays | {"checksum": checksum}), keep=_earlier(path))


def read(path: Path) -> tuple[dict[str, Array], Json] | None:
    """Return the latest whole checkpoint, if there is one."""
    for file in filter(Path.exists, (path, _earlier(path))):
        with must_be("read", file), suppress(SafetensorError, KeyError, ValueError):
            arrays = {name: array.copy() for name, array in load(file.read_bytes()).items()}
            if arrays.pop("checksum").tobytes() == _checksum(arrays):
                rest = json.loads(arrays.pop("json").tobytes())
                if rest.pop("format") > FORMAT:
                    raise FedkinError(f"A later fedkin wrote {file}. Upgrade, and resume again.")
                return arrays, rest
        log.warning("Warning: %s is damaged. The run goes on from before it.", file)
        # Out of the way, or the next save would keep it in place of the whole one.
        file.replace(file.with_name(f"{file.name}.damaged"))
    return None


def exists(path: Path) -> bool:
    return path.exists() or _earlier(path).exists()


def discard(path: Path) -> None:
    for file in path.parent.glob(f"{path.stem}*{path.suffix}*"):
        file.unlink(missing_ok=True)


def _earlier(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-before")


def _checksum(arrays: dict[str, Array]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.digest()
