"""Write infections.csv: a trial of gamma interferon in chronic granulomatous disease.

The data is from Fleming and Harrington (1991), and is downloaded on first use.
"""

import pandas as pd

from benchmarks.datasets import need

patients = pd.read_csv(need("tables/infections.csv"), dtype=str).drop(columns="split")
patients.to_csv("infections.csv", index=False)
print("Wrote infections.csv")
