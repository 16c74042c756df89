"""What the benchmarks share."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

import fedkin
from base.arrays import Json
from benchmarks.datasets import need
from fedkin.config import merge
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app.result import Result
from server_app.run import prepare, serve
from server_app.run_folder.folder import RunFolder


def mnist() -> Json:
    """Return the settings of the built-in set, once its file is there."""
    return {"data.name": "mnist", "data.home": need("mnist.npz").parent}


@contextmanager
def completed(
    *configs: Mapping[str, Any], grid: EmbeddedGrid | None = None
) -> Iterator[fedkin.Run]:
    """Carry out a run in a folder that lasts as long as the block."""
    with tempfile.TemporaryDirectory() as out:
        serve(grid or EmbeddedGrid(), prepare(merge(*configs, {"out": out, "report": False})))
        yield fedkin.load(out)


def result_of(run: fedkin.Run) -> Result:
    return RunFolder(run.path).result()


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


def flower_app(parent: Path, module: Path, config: Json) -> Path:
    """Write a Flower app of one module, which has a `server` and a `client`."""
    (app := parent / "app").mkdir()
    shutil.copy(module, app)
    components = {f"{role}app": f"{module.stem}:{role}" for role in ("server", "client")}
    project = {"name": "rival", "version": "1.0.0", "description": "", "dependencies": []}
    flower = {"app": {"publisher": "fedkin", "components": components, "config": config}}
    (app / "pyproject.toml").write_text(
        tomli_w.dumps({"project": project, "tool": {"flwr": flower}}), "utf-8"
    )
    return app


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(rows[0])} |\n{'|---' * len(rows[0])}|")
    print(*(f"| {' | '.join(map(str, row.values()))} |" for row in rows), sep="\n", flush=True)
