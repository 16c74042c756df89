"""Showing the log to the user: its messages, and one progress bar in place of its progress."""

import logging
import re
import sys
import time
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from base.logs import DETAILS, PROGRESS, log, logging_to

#: Without a terminal, a stage that goes on is printed again after so many seconds.
_REPEAT_SECONDS = 10


class Screen(logging.StreamHandler[TextIO]):
    """Prints the log's messages, and each warning only once.

    On a terminal, progress moves a bar below the messages, which is removed at the end. A file, a
    pipe or a notebook gets a line for each new stage.
    """

    def __init__(self, stream: TextIO, terminal: bool) -> None:
        super().__init__(stream)
        self._printed: set[str] = set()
        self._stage, self._started, self._due = "", time.monotonic(), 0.0
        # Left to itself, rich would draw in notebooks, and into any file if FORCE_COLOR is set.
        console = Console(file=stream, force_terminal=terminal, force_jupyter=False)
        self._bar = Progress(
            TimeElapsedColumn(table_column=Column(no_wrap=True, min_width=7)),
            BarColumn(20),
            TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=console,
            expand=True,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=4,
            disable=not console.is_interactive,
        )
        self._bar.add_task("", total=None)

    def emit(self, record: logging.LogRecord) -> None:
        lines = record.getMessage().split("\n")  # There are several if they come from run.log.
        if record.levelno == logging.WARNING and self._printed.issuperset(lines):
            return
        for line in lines:
            if line.startswith(PROGRESS):
                self._show_progress(line.removeprefix(PROGRESS).partition(DETAILS)[0])
            elif not (line.startswith("Warning: ") and line in self._printed):
                self._printed.add(line)
                self._print(line)

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
        super().close()

    def _print(self, line: str) -> None:
        if self._bar.live.is_started:
            self._bar.console.out(line, highlight=False)
        else:
            super().emit(logging.makeLogRecord({"msg": line}))

    def _show_progress(self, text: str) -> None:
        stage, now = text.partition(": ")[0], time.monotonic()
        if not self._bar.disable:
            # `Progress.update` would stop the clock at the end of a step, and cannot unset a total.
            (task,), count = self._bar.tasks, re.search(r"(\d+)/(\d+)$", text)
            task.description = text
            task.completed, task.total = (int(count[1]), int(count[2])) if count else (0, None)
            self._bar.start()
        elif stage != self._stage or now >= self._due:
            self._stage, self._due = stage, now + _REPEAT_SECONDS
            self._print(f"[{timedelta(seconds=int(now - self._started))}] {text}")


def progress(quiet: bool, logger: logging.Logger = log) -> AbstractContextManager[None]:
    """Show the log on stderr for the duration of a block, unless `quiet`."""
    return logging_to(
        logging.NullHandler() if quiet else Screen(sys.stderr, sys.stderr.isatty()), logger
    )
