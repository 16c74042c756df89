"""Write the study tutorial's file: a trial of periodontal treatment, by Michalowicz et al."""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # pip does not install `benchmarks`

from base.errors import FedkinError
from benchmarks.datasets import need

try:
    print("Wrote", shutil.copy(need("tables/periodontal.csv"), "periodontal.csv"))
except FedkinError as error:
    sys.exit(f"Error: {error}")
