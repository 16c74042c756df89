"""A process that stays for the next message, with its imports done and the site's file read."""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

#: How long it stays after its last message. A budget of memory.
_IDLE_SECONDS = 600.0
#: A worker's reply leaves a moment before it is free.
_FINISH_SECONDS = 10.0
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["fedkin.deploy.node"])


class Worker:
    """Carries out tasks that have the same `key`, for as long as `work` returns true."""

    def __init__(self, work: Callable[[str], bool], key: object, token: str) -> None:
        """Start the process on its first task."""
        self._pipe, far = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_serve, args=(work, token, far), daemon=True)
        with far:
            self._process.start()
        self._key, self._busy_at = key, time.monotonic()

    def take(self, key: object, token: str) -> bool:
        """Hand over the next task. If it has another key, or the process died or hangs, end it."""
        with suppress(EOFError, OSError):
            if self._pipe.poll(_FINISH_SECONDS) and key == self._key and self._process.is_alive():
                self._pipe.recv()
                self._pipe.send(token)
                self._busy_at = time.monotonic()
                return True
        self.end()
        return False

    def end_if_idle(self) -> None:
        if not self._pipe.poll():
            self._busy_at = time.monotonic()
        elif time.monotonic() - self._busy_at > _IDLE_SECONDS:
            self.end()

    def end(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(work: Callable[[str], bool], token: str, pipe: Connection) -> None:
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):  # the node or the task has ended
        while work(token):
            pipe.send("free")
            token = pipe.recv()
