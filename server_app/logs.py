"""Where progress goes. Everything logs to the logger `fedkin`."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

log = logging.getLogger("fedkin")
log.setLevel(logging.INFO)
# Ray and notebooks give the root logger a handler, which would print each line twice.
log.propagate = False
log.addHandler(logging.NullHandler())


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    with closing(handler):
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)
