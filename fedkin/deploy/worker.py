"""A process that stays for the next message, with its imports done and the site's file read."""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeAlias

from server_app.flower_private import Task

#: Takes a task's token, and a function by which to say what the task is.
Work: TypeAlias = Callable[[str, Callable[[str], None]], bool]

#: How long it stays after its last message. A budget of memory.
_IDLE_SECONDS = 600.0
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["fedkin.deploy.node"])


class Worker:
    """Carries out tasks that have the same `key`, for as long as `work` returns true."""

    doing: str | None
    """What its task asks for. It is empty once the worker is free, and None if it takes no more."""

    def __init__(self, work: Work, key: object, task: Task) -> None:
        """Start the process on its first task."""
        self._pipe, far = _PROCESSES.Pipe()
        self.process = _PROCESSES.Process(target=_serve, args=(work, far), daemon=True)
        with far:
            self.process.start()
        self._key = key
        self._begin(task)

    def take(self, key: object, task: Task) -> bool:
        """Hand over the next task. If it has another key, or the process is not free, end it."""
        if taken := self.doing == "" and key == self._key and self.process.is_alive():
            self._begin(task)
        else:
            self.end()
        return taken

    def is_busy(self, patience: float = 0) -> bool:
        """Say whether its task is unfinished, after waiting up to `patience` seconds for news."""
        with suppress(EOFError, OSError):  # the process has died
            while self.doing and self._pipe.poll(patience):
                self.doing, self.since = self._pipe.recv(), time.monotonic()
        return bool(self.doing)

    def end_if_idle(self) -> None:
        if not self.is_busy() and time.monotonic() - self.since > _IDLE_SECONDS:
            self.end()

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.doing = None

    def _begin(self, task: Task) -> None:
        self.task, self.doing, self.since = task, "a step", time.monotonic()
        with suppress(OSError):
            self._pipe.send(task.token)


def _serve(work: Work, pipe: Connection) -> None:
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):  # the node has ended
        while work(pipe.recv(), pipe.send):
            pipe.send("")
        pipe.send(None)
