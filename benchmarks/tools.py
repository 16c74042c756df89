"""What the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fedkin
from fedkin.config import merge
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app.run import prepare, serve

HOME = Path(os.environ.get("FEDKIN_DATA", "~/.cache/fedkin")).expanduser()
MNIST = {"data.name": "mnist", "data.home": HOME}


@contextmanager
def completed(
    *configs: Mapping[str, Any], grid: EmbeddedGrid | None = None
) -> Iterator[fedkin.Run]:
    """Carry out a run in a folder that lasts as long as the block."""
    with tempfile.TemporaryDirectory() as out:
        serve(grid or EmbeddedGrid(), prepare(merge(*configs, {"out": out})))
        yield fedkin.load(out)


def cost_of_command(settings: Sequence[str]) -> tuple[float, float]:
    """Return the seconds and peak gigabytes of a whole `fedkin run`."""
    command = [sys.executable, "-m", "fedkin", "run", *settings]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise fedkin.FedkinError(f"`fedkin run {' '.join(settings)}` failed. Run it to see why.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak / 1e9


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(rows[0])} |\n{'|---' * len(rows[0])}|")
    print(*(f"| {' | '.join(map(str, row.values()))} |" for row in rows), sep="\n", flush=True)
