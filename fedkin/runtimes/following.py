"""Following a run that goes on in another process, through its folder."""

from base.logs import log
from server_app import recording
from server_app.run_folder.folder import LOG, RESULT, RunFolder
from strategies.settings import Settings


class Echo:
    """Repeats what the server adds to the run's log from now on."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._path = folder.path / LOG
        self._seen = self._path.stat().st_size if self._path.exists() else 0
        self._result = folder.path / RESULT
        self._before = self._stamp()
        self.heard = False
        self.latest = ""
        """What it last repeated."""

    def ended(self) -> bool:
        """Say whether the server has written a result since."""
        return self._stamp() not in (None, self._before)

    def catch_up(self) -> None:
        if self._path.exists():
            lines, newline, _ = self._path.read_bytes()[self._seen :].rpartition(b"\n")
            self._seen += len(lines + newline)
            if lines:
                self.heard, self.latest = True, lines.decode(errors="replace")
                log.info("%s", self.latest)

    def _stamp(self) -> int | None:
        return self._result.stat().st_mtime_ns if self._result.exists() else None


def record_failure(folder: RunFolder, settings: Settings, cause: str) -> None:
    """Give the verdict for a server that could not."""
    if not folder.written():
        folder.claim(resume=True)
        folder.write_result(recording.failed(settings.flat(), cause))
