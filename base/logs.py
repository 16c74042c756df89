"""The logger `fedkin`, which all of our code logs to, and how a run's progress is logged."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

log = logging.getLogger("fedkin")
log.setLevel(logging.INFO)
# Ray and notebooks give the root logger a handler, which would print each line twice.
log.propagate = False
log.addHandler(logging.NullHandler())

#: How a line of progress starts, and how its details do. It is recognised by its text, because a
#: server in another process reaches the user's terminal only through run.log.
PROGRESS, DETAILS = "Progress: ", " | "


def log_progress(stage: str, step: str = "", details: str = "", to: logging.Logger = log) -> None:
    """Log how far a run has come: `log_progress("Fitting ifca", "train 3/30", "loss 0.12")`.

    A count such as 3/30 at the end of `step` fills the progress bar. Only run.log has `details`.
    """
    to.info("%s%s%s%s", PROGRESS, stage, step and f": {step}", details and DETAILS + details)


def log_warnings(*texts: str) -> None:
    for text in texts:
        log.warning("Warning: %s", text)


class LogFile(logging.Handler):
    """Appends to a file. If the disk is full, a line is lost and the run goes on."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError), self._path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{self.format(record)}\n")


@contextmanager
def logging_to(handler: logging.Handler, logger: logging.Logger = log) -> Iterator[None]:
    """Add a handler for the duration of the block, and then close it."""
    with closing(handler):
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
