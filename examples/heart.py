"""Write the tutorial's files: the four hospitals of the UCI Heart Disease data, one file each.

The data is by Janosi, Steinbrunn, Pfisterer and Detrano, and is downloaded on first use.
"""

import sys
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # pip does not install `benchmarks`

from base.errors import FedkinError
from benchmarks.datasets import need

try:
    patients = pd.read_csv(need("heart_4_hospitals.csv"), dtype=str)
except FedkinError as error:
    sys.exit(f"Error: {error}")
# The last three play the part of patients who have yet to be diagnosed.
known, new = patients[:-3], patients[-3:]

Path("heart").mkdir(exist_ok=True)
for hospital, rows in known.groupby("hospital"):
    rows.drop(columns="hospital").to_csv(f"heart/{hospital}.csv", index=False)
new.drop(columns=["hospital", "num"]).to_csv("heart_new.csv", index=False)
print("Wrote", *sorted(Path("heart").iterdir()), "and heart_new.csv")
