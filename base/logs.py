"""Where progress goes. Everything logs to the logger `fedkin`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

log = logging.getLogger("fedkin")
log.setLevel(logging.INFO)
# Ray and notebooks give the root logger a handler, which would print each line twice.
log.propagate = False
log.addHandler(logging.NullHandler())


class LogFile(logging.Handler):
    """On a full disk a line is lost, and not the run."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError), self._path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{self.format(record)}\n")


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    with closing(handler):
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)


def progress(quiet: bool) -> AbstractContextManager[None]:
    return logging_to(logging.NullHandler() if quiet else logging.StreamHandler(sys.stderr))
