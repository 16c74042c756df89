"""Following a run that goes on in another process, through its folder."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from base.errors import FedkinError
from base.logs import log
from server_app import recording
from server_app.run_folder.folder import LOG, RunFolder
from strategies.settings import Settings

_POLL_SECONDS = 0.1


class Echo:
    """Repeats what the server adds to the run's log from now on."""

    def __init__(self, folder: RunFolder, heard: bool = False) -> None:
        self._path, self.heard = folder.path / LOG, heard
        self._seen = self._path.stat().st_size if self._path.exists() else 0

    def follow(self, seconds: float = math.inf, until: Callable[[], bool] = lambda: False) -> None:
        """Repeat new lines for so many seconds, or `until` something has happened."""
        end, done = time.monotonic() + seconds, False
        while not done:
            time.sleep(_POLL_SECONDS)
            done = until() or time.monotonic() >= end
            with suppress(FileNotFoundError):
                lines, newline, _ = self._path.read_bytes()[self._seen :].rpartition(b"\n")
                self._seen += len(lines + newline)
                if lines:
                    self.heard = True
                    log.info("%s", lines.decode(errors="replace"))


def record_failure(folder: RunFolder, settings: Settings, cause: str) -> str:
    """Return the error that the server recorded. If it could not, record and return `cause`."""
    with suppress(FedkinError):
        if folder.written():
            return folder.result().error
        folder.claim(resume=True)
        folder.write_result(recording.failed(settings.flat(), cause))
    return cause
