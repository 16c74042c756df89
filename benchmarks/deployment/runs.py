"""Each strategy's default run: its exchanges, and the time from submitting it to its result."""

import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fedkin
from benchmarks.plan import Plan
from benchmarks.tools import print_table
from strategies.registry import AUTO, METHODS

KIT = os.environ.get("FEDKIN_KIT", ".")


def measure(plan: Plan) -> None:
    rows = []
    for strategy in ["local"] if plan.quick else [*dict.fromkeys(x.name for x in METHODS), AUTO]:
        with scratch_run() as out:
            start = time.monotonic()
            run = fedkin.run(strategy=strategy, out=out, runtime=KIT, quiet=True)
            seconds, exchanges = time.monotonic() - start, run.result["exchanges"]
        rows.append({"Strategy": strategy, "Exchanges": exchanges, "Seconds": f"{seconds:.0f}"})
        print(*rows[-1].values(), file=sys.stderr)  # the table is half an hour away
    print_table("Default runs", rows)


@contextmanager
def scratch_run() -> Iterator[Path]:
    """Yield a run's folder that the server can see too."""
    out = Path("runs", f"benchmark-{secrets.token_hex(4)}").absolute()
    try:
        yield out
    finally:
        shutil.rmtree(out, ignore_errors=True)
