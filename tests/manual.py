"""The README and the manual, as the tests that carry out their examples read them."""

import re
import shlex
from pathlib import Path

from support import ROOT, regressions

_PATTERNS = "README.md", "docs/*.md", "benchmarks/*/README.md"
PAGES = sorted(page.relative_to(ROOT).as_posix() for x in _PATTERNS for page in ROOT.glob(x))
#: Which test carries out a command, by how it starts. The first match counts.
CARRIERS = {
    r"fedkin .*--runtime ray:": "test_ray_cluster",
    r"fedkin |python examples/": "test_docs",
    r"flwr run examples/": "test_flower_strategies",
    r"flwr run |make run": "test_flower",
    r"\.venv/bin/python -m benchmarks|make bench|docker .* -m benchmarks": "test_benchmarks",
    r"docker compose (run --rm submit|down)": "compose.sh",
    r"docker compose run --rm fedkin join": "test_deployment",
    r"make test": "all",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def carrier(line):
    return next((name for start, name in CARRIERS.items() if re.match(start, line)), None)


def commands(name, *pages):
    """Return the words of each command that the test `name` is to carry out."""
    text = "".join(block for page in pages or PAGES for block in blocks(page, "sh"))
    lines = text.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if carrier(line) == name]


def write_hospitals():
    """Write the files that the examples name. At `x0` = 2, cleveland has 4 and the others 5."""
    frame = regressions([[1, 2], [2, 1], [2, 1]]).rename(columns={"y": "outcome"})
    Path("hospitals").mkdir()
    files = "hospitals/cleveland.csv", "hospitals/zurich.csv", "basel.csv"
    for file, (_, rows) in zip(files, frame.groupby("site"), strict=True):
        rows.drop(columns="site").to_csv(file, index=False)
    Path("new_patients.csv").write_text("x0\n2\n")
