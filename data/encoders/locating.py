"""Which files make up an encoder, where they are, and their hash."""

import hashlib
import json
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from base.errors import FedkinError
from base.files import file_digest
from base.logs import log

#: Nothing else is fetched, hashed or loaded: no code and no pickles.
_WANTED = "*.json", "*.txt", "*.model", "*.codes", "*model*.safetensors"
#: Copies for other runtimes, and adapters, which would load a base model of their own choosing.
_UNWANTED = ".*", "*/.*", "onnx/*", "openvino/*", "coreml/*", "*adapter_*", "*.fp16*"


class Located(NamedTuple):
    files: dict[str, Path]
    """By their names within the model."""
    digest: str
    revision: str
    """The Hub's commit, unless the model is a folder."""


def library(name: str) -> Any:
    """Import one of the extra's libraries. They take seconds."""
    try:
        return import_module(name)
    except ImportError as error:
        raise FedkinError(
            f"data.encoder needs fedkin's extra `encoders` ({error}). Install it in a clone: "
            "pip install '.[encoders]'. In a site's kit, set FEDKIN_EXTRAS=encoders in .env."
        ) from None


def locate(name: str, downloads: Path | None, remedy: str) -> Located:
    """Find and hash an encoder's files.

    `name` is a folder, or a model on the Hugging Face Hub with an optional `@revision`.
    """
    at_hand = (folder := Path(name).expanduser()).is_dir()
    folder = folder if at_hand else _download(name, downloads, remedy)
    paths = {x.relative_to(folder).as_posix(): x for x in sorted(folder.rglob("*")) if x.is_file()}
    files = {k: x for k, x in paths.items() if _among(k, _WANTED) and not _among(k, _UNWANTED)}
    if not any(key.endswith(".safetensors") for key in files):
        raise FedkinError(
            f"The encoder {name!r} has no model.safetensors, and weights in other formats can run "
            "code. Choose another model, or save it to a folder with `save_pretrained`."
        )
    hashes = json.dumps({key: file_digest(path) for key, path in files.items()}, sort_keys=True)
    digest = hashlib.sha256(hashes.encode()).hexdigest()
    return Located(files, digest, "" if at_hand else folder.name)


def _among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _download(name: str, downloads: Path | None, remedy: str) -> Path:
    """Fetch a model from the Hugging Face Hub, unless it is already here, and return its folder."""
    if name.startswith(("/", ".", "~")):
        raise FedkinError(f"The encoder's folder {name} does not exist. {remedy}")
    hub, (model, _, revision) = library("huggingface_hub"), name.partition("@")
    bars = library("huggingface_hub.utils")
    log.info("Fetching %s from the Hugging Face Hub, unless it is here", name)
    try:
        with bars.disable_progress_bars():  # which would show in a quiet run too
            folder = hub.snapshot_download(
                model,
                revision=revision or None,
                cache_dir=downloads,
                allow_patterns=_WANTED,
                ignore_patterns=_UNWANTED,
            )
    except Exception as error:  # those of the Hub, of its HTTP client and of the disk
        raise FedkinError(
            f"The encoder {name!r} is no folder, and the Hugging Face Hub does not give it "
            f"({first_line(error)}). Check the name and the connection. {remedy}"
        ) from None
    return Path(folder)


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
