"""Spreading a node's sites over its cores."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial, wraps
from itertools import chain
from typing import TypeVar, cast

from threadpoolctl import ThreadpoolController

from base.errors import at_site
from data.sites import Site
from models.torch.network import Network
from strategies.engine.contract import Job, Part
from strategies.engine.steps import Given, SiteFunction, Step, batch_step, given_at

S = TypeVar("S")
T = TypeVar("T")

#: From this many rows on, a site's own matrix products keep all cores busy.
MANY_ROWS = 5000
#: From this many rows a site, NumPy releases Python's lock long enough for threads. Rule of thumb.
_LONG = 20_000
#: With fewer weights, BLAS's threads mostly wait for each other, and longest on a busy machine.
#: Rule of thumb.
_NARROW = 100
#: The rows in a stack: a batch of consecutive sites, which are padded to the same number of rows.
#: Smaller stacks leave threads waiting for Python's lock.
_STACK = 1200
#: Below so many parameters times rows, a site's arithmetic is too short for threads to pay.
_HEAVY = 2_000_000


def cores() -> int:
    """Count the cores that this process may use. Ray gives a node's share as OMP_NUM_THREADS."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(_usable(), int(allowed))) if allowed.isdecimal() else _usable()


def in_stacks(job: Job, sites: Sequence[Site], work: Callable[[range], Iterable[T]]) -> Iterator[T]:
    """Call `work` on the positions of a few sites at a time, and yield its results in order.

    A torch module takes one site at a time. Threads are used only where they are quicker.
    """
    sizes = [len(site.table) for site in sites]
    if isinstance(job.model, Network):
        import torch

        workers = min(cores(), len(sites)) if job.model.device == "cpu" else 1
        threads = cores() // workers

        def one_site(stack: range) -> list[T]:
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            with at_site(sites[stack.start].name):
                return list(work(stack))

        return in_threads(one_site, [range(at, at + 1) for at in range(len(sites))], workers)
    heavy = job.model.size * sum(sizes) >= _HEAVY * len(sizes) and max(sizes) < MANY_ROWS
    if heavy and cores() > 1:
        return in_threads(lambda stack: list(work(stack)), stacks(sizes), cores())
    return chain.from_iterable(map(work, stacks(sizes)))


def site_by_site(job: Job, sites: Sequence[Site], answer: Callable[[int], T]) -> Iterator[T]:
    """Call `answer` on each site's position, and yield its results in order."""

    def named(at: int) -> T:
        with at_site(sites[at].name):
            return answer(at)

    return in_stacks(job, sites, partial(map, named))


def in_parallel(function: SiteFunction) -> Step:
    """Declare a step like `@step`, but run its sites in threads if each has enough to compute."""

    @wraps(function)
    def threaded(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
        given = partial(given_at, common, each)
        return site_by_site(job, sites, lambda at: function(job, sites[at], given(at)))

    return batch_step(threaded)


def share_cores(sites: Sequence[Site], weights: float) -> tuple[int, int | None]:
    """Return how many sites should run at once, and any limit on BLAS's threads for each.

    `weights` are a linear model's, and infinite for a step that may not be safe in threads.
    """
    sizes = [len(site.table) for site in sites]
    # One thread is faster for small sites, and gives the same rounding in every runtime.
    if max(sizes) < MANY_ROWS:
        return 1, 1
    threaded = weights < math.inf and sum(sizes) >= _LONG * len(sizes)
    workers = min(cores(), len(sites)) if threaded else 1
    if weights < _NARROW:
        return workers, 1
    return workers, cores() // workers if workers > 1 else None


def limit_blas(step: str, threads: int | None) -> AbstractContextManager[object]:
    return cast(AbstractContextManager[object], _blas_controller(step).limit(limits=threads))


@cache
def _blas_controller(step: str) -> ThreadpoolController:
    # Finding the loaded libraries takes milliseconds, and a new step may have loaded more.
    return ThreadpoolController()


def stacks(sizes: list[int], most: int = _STACK) -> list[range]:
    """Cut the positions into runs whose sizes, padded to the largest, sum to at most `most`."""
    stacks, first, largest = [], 0, 0
    for at, size in enumerate(sizes):
        largest = max(largest, size)
        if at > first and largest * (at + 1 - first) > most:
            stacks.append(range(first, at))
            first, largest = at, size
    return [*stacks, range(first, len(sizes))]


def in_threads(work: Callable[[S], list[T]], stacks: Iterable[S], workers: int) -> Iterator[T]:
    """Yield the results of `work` on each stack, in order, from a pool of threads.

    It runs only a little ahead of the reader, because each result can be as large as the model.
    """
    pending: deque[Future[list[T]]] = deque()
    for stack in stacks:
        pending.append(_executor(workers, os.getpid()).submit(work, stack))
        if len(pending) > workers:
            yield from pending.popleft().result()
    for future in pending:
        yield from future.result()


@cache
def _usable() -> int:
    from joblib import cpu_count  # which knows of affinity and of a container's quota

    return int(cpu_count())


@cache
def _executor(workers: int, process: int) -> ThreadPoolExecutor:
    """Return a process's pool of threads.

    The threads are reused, because each caches a torch module. A forked process needs its own.
    """
    return ThreadPoolExecutor(workers)
