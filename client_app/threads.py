"""How many threads a step's linear algebra may use."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import cast

from threadpoolctl import ThreadpoolController

from data.sites import Site
from strategies.engine.parallel import MANY_ROWS


def threads_for(step: str, sites: Sequence[Site]) -> AbstractContextManager[object]:
    """Give small sites one thread: it is faster for them, and rounds alike in every runtime."""
    if max(len(site.table) for site in sites) >= MANY_ROWS:
        return nullcontext()
    return cast(AbstractContextManager[object], _pools(step).limit(limits=1))


@cache
def _pools(step: str) -> ThreadpoolController:
    # Finding the loaded libraries takes milliseconds, and a new step may have loaded more.
    return ThreadpoolController()
