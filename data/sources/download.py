"""Public data sets, fetched once and kept as whole files."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from base.errors import FedkinError
from base.files import write_whole

_SILENCE_SECONDS = 30.0
_LOCK_SECONDS = 900.0


def download(url: str, sha256: str = "") -> bytes:
    """Fetch a file and check any hash. An error gives the cause, and `provide` adds the remedy."""
    import httpx

    try:
        answer = httpx.get(url, follow_redirects=True, timeout=_SILENCE_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error) or type(error).__name__
    else:
        if answer.status_code != httpx.codes.OK:
            cause = f"HTTP {answer.status_code} {answer.reason_phrase}"
        elif sha256 and (found := hashlib.sha256(answer.content).hexdigest()) != sha256:
            cause = f"its SHA-256 is {found}, and should be {sha256}"
        else:
            return answer.content
    raise FedkinError(f"{url} cannot be downloaded ({cause}).")


def provide(path: Path, make: Callable[[], bytes], how: str = "") -> Path:
    """Return `path`, which `make` fills if it is absent. `how` tells a person how to do that."""
    from filelock import FileLock

    try:
        # Before the lock, so that a folder which has its files may be read-only.
        if not path.is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Simulated nodes start together: one fetches, and the others wait for its file.
            with FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_SECONDS):
                if not path.is_file():
                    write_whole(path, make())
    except FedkinError as error:
        cause = str(error)
    except OSError as error:
        cause = f"{path} cannot be fetched ({error})."
    else:
        return path
    raise FedkinError(f"{cause} Put the file at {path} by hand. {how}".strip())
