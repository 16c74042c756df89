"""How soon the command line answers."""

import subprocess
import sys
import timeit
from functools import partial

from benchmarks.plan import Plan
from benchmarks.tools import print_table

_COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "fedkin --help": [sys.executable, "-m", "fedkin", "--help"],
    "flwr --help": [sys.executable, "-c", "from flwr.cli.app import app; app()", "--help"],
}


def measure(plan: Plan) -> None:
    rows = []
    for name, words in _COMMANDS.items():
        call = partial(subprocess.run, words, check=True, capture_output=True)
        seconds = sorted(timeit.repeat(call, number=1, repeat=5))[2]
        rows.append({"command": f"`{name}`", "seconds": f"{seconds:.2f}"})
    print_table("The median of five starts", rows)
