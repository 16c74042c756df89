"""Processes that stay for the next message, with their imports done and the site's file read."""

import multiprocessing
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from multiprocessing.connection import Connection

#: How many stay, and for how long after their last message. Budgets of memory.
_MOST, _IDLE_SECONDS = 3, 600.0
#: A worker's reply leaves a moment before it is free.
_FINISH_SECONDS = 10.0
_PROCESSES = multiprocessing.get_context("forkserver")


class Workers:
    """One for each key, of which one works at a time. `work` returns whether its own may stay."""

    def __init__(self, work: Callable[[str], bool], preload: str) -> None:
        _PROCESSES.set_forkserver_preload([preload])
        self._work = work
        self._workers: dict[Hashable, _Worker] = {}
        """The one that was used last comes last."""

    def give(self, key: Hashable, token: str) -> None:
        worker = self._workers.pop(key, None)
        if not (worker and worker.take(token)):
            worker = _Worker(self._work, token)
        self._workers[key] = worker

    def retire(self) -> None:
        for newer, (key, worker) in enumerate([*self._workers.items()][::-1]):
            if newer >= _MOST or worker.idle() > _IDLE_SECONDS:
                self._workers.pop(key).end()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].end()


class _Worker:
    def __init__(self, work: Callable[[str], bool], token: str) -> None:
        self._line, far = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_serve, args=(work, token, far), daemon=True)
        with far:
            self._process.start()
        self._busy_at = time.monotonic()

    def take(self, token: str) -> bool:
        """Give this worker a message. Return False if it has ended, or hangs."""
        with suppress(EOFError, OSError):
            if self._line.poll(_FINISH_SECONDS):
                self._line.recv()
                self._line.send(token)
                self._busy_at = time.monotonic()
                return True
        self.end()
        return False

    def idle(self) -> float:
        if not self._line.poll():
            self._busy_at = time.monotonic()
        return time.monotonic() - self._busy_at

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self._line.close()


def _serve(work: Callable[[str], bool], token: str, line: Connection) -> None:
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):  # the node or the task has ended
        while work(token):
            line.send("free")
            token = line.recv()
