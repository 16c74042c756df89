"""Measuring parts of a run from outside it."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pkgutil import resolve_name
from typing import Any, TypeVar
from unittest.mock import patch

import psutil

T = TypeVar("T")


class Stopwatch:
    """Runs while any thread is inside one of the functions that it watches."""

    def __init__(self) -> None:
        self.seconds, self._inside, self._lock = 0.0, 0, threading.Lock()

    @contextmanager
    def watching(self, *names: str) -> Iterator[None]:
        with ExitStack() as patches:
            for name in names:
                patches.enter_context(patch(name, self._timed(resolve_name(name))))
            yield

    def _timed(self, function: Callable[..., T]) -> Callable[..., T]:
        def timed(*arguments: Any, **keywords: Any) -> T:
            self._count(1)
            try:
                return function(*arguments, **keywords)
            finally:
                self._count(-1)

        return timed

    def _count(self, change: int) -> None:
        with self._lock:
            before, self._inside = self._inside, self._inside + change
            if not (before and self._inside):
                self.seconds -= change * time.perf_counter()


def resident() -> int:
    return int(psutil.Process().memory_info().rss)


@contextmanager
def memory_samples() -> Iterator[list[int]]:
    """The system's own peak would include the parent process's."""
    samples, over = [resident()], threading.Event()

    def sample() -> None:
        while not over.wait(0.02):
            samples.append(resident())

    threading.Thread(target=sample).start()
    try:
        yield samples
    finally:
        over.set()


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
