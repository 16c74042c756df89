"""Keeping Python's cycle collector out of the way of a run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

#: With thousands of sites, walking all their objects again and again took a fifth of a run.
#: Young cycles are still freed soon, since they can hold large arrays.
_THRESHOLDS = 20_000, 200, 10


@contextmanager
def collected_rarely() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(*(_THRESHOLDS if before[0] else before))
    try:
        yield
    finally:
        gc.set_threshold(*before)
