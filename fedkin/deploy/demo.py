"""The deployment that the checkout's docker-compose.yml starts: three sites, made-up data."""

import shutil
from pathlib import Path

import pandas as pd

from base.seeds import stream
from fedkin.deploy.writing import Deployment

#: What each site calls three kinds of sample. Two sites agree, and one does not.
SITES = {"north": "ABC", "south": "ABC", "east": "ACB"}
TARGET = "grade"
_ROWS = 200
_COLUMNS = 12


def write_demo(folder: Path) -> None:
    deployment = Deployment(folder)
    if (done := deployment.coordinator.path / "state/demo").exists():
        return
    for path in filter(Path.is_file, folder.rglob("*")):
        path.unlink()  # of a start that was cut short
    deployment.create(["proxy"], 8443, list(SITES))
    shutil.rmtree(folder / "authority")
    with (deployment.coordinator.path / deployment.coordinator.FILE).open("a") as file:
        file.write(f'data.target = "{TARGET}"\n')
    for site in SITES:
        write_samples(site, deployment.site(site).data / "samples.csv")
    done.touch()


def write_samples(site: str, path: Path) -> None:
    """Write made-up measurements that lie around a centre for each grade."""
    centres = stream(0, "demo").normal(size=(3, _COLUMNS))
    rng = stream(0, "demo", site)
    kinds = rng.integers(3, size=_ROWS)
    values = (centres[kinds] + rng.normal(size=(_ROWS, _COLUMNS))).round(3)
    table = pd.DataFrame(values).rename(columns=lambda number: f"marker {number + 1}")
    table[TARGET] = [SITES[site][kind] for kind in kinds]
    table.to_csv(path, index=False)
