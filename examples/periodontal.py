"""Write the study tutorial's file: a trial of periodontal treatment, by Michalowicz et al."""

import shutil

from benchmarks.datasets import need

print("Wrote", shutil.copy(need("tables/periodontal.csv"), "periodontal.csv"))
