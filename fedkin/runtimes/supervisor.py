"""A script: runs a command until its own stdin closes, then ends all that the command started.

Flower's SuperLink detaches its children, and Ray starts more. The pipe closes however the process
at its other end dies, even by SIGKILL, so no daemon outlives it.

    python supervisor.py SCRATCH_FOLDER COMMAND [ARGUMENT ...]
"""

import shutil
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

_POLL_SECONDS = 0.5


def supervise(scratch: str, command: list[str]) -> None:
    reader = threading.Thread(target=sys.stdin.read)
    reader.start()
    subprocess.Popen(command, stdin=subprocess.DEVNULL)
    # Remembered as they appear: an orphan is nobody's descendant any more.
    family: set[psutil.Process] = set()
    while reader.is_alive():
        family.update(psutil.Process().children(recursive=True))
        reader.join(_POLL_SECONDS)
    _kill(family)
    shutil.rmtree(scratch, ignore_errors=True)


def _kill(family: set[psutil.Process]) -> None:
    # Each is frozen before its children are listed, so that none starts another unseen.
    waiting, frozen = [*family, *psutil.Process().children()], set()
    while waiting:
        if (process := waiting.pop()) not in frozen:
            with suppress(psutil.Error):
                process.suspend()
                frozen.add(process)
                waiting += process.children()
    for process in frozen:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(frozen, timeout=2)


if __name__ == "__main__":
    supervise(sys.argv[1], sys.argv[2:])
