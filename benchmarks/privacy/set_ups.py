"""Tables with their codebooks. A range is a round one that somebody in the field would give."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from base.arrays import Json
from benchmarks.answer.tables import OTHERS, TABLES, Table, rows_of

_BINARY = "0|1"
#: A pair is a range, and text is levels. Other columns are words, whose levels count as public.
_CODEBOOKS: dict[str, Json] = {
    "radon": {"log_radon": (-3, 5), "basement": _BINARY, "uranium": (-1, 1)},
    "chemistry": {"score": (0, 10), "age": (-6, 6), "gcsescore": (0, 8)},
    "stays": {"los": (0, 120), "type": "1|2|3"} | dict.fromkeys(("hmo", "white", "age80"), _BINARY),
    "pupils": {"math": (-6, 6), "year": (-3, 3), "grade": (0, 6), "size": (0, 1500)}
    | dict.fromkeys(("retained", "black", "hispanic"), _BINARY)
    | dict.fromkeys(("lowinc", "mobility"), (0, 100)),
    "weather": {"temp": (0, 110), "month": (1, 12), "hour": (0, 23), "wind_dir": (0, 360)}
    | {"wind_speed": (0, 50), "precip": (0, 2), "visib": (0, 10)},
    "covid": {"pan_day": (0, 120), "age": (0, 110)}
    | dict.fromkeys(("result", "drive_thru_ind", "orderset"), _BINARY),
    "heart": {"age": (20, 90), "trestbps": (80, 220), "chol": (100, 600), "thalach": (60, 210)}
    | {"oldpeak": (-3, 7), "ca": (0, 3), "cp": "1|2|3|4", "restecg": "0|1|2", "slope": "1|2|3"}
    | {"thal": "3|6|7"}
    | dict.fromkeys(("num", "sex", "fbs", "exang"), _BINARY),
    "Sacramento": {"price": (0, 1e6), "latitude": (38, 39.2), "longitude": (-122, -120.5)}
    | dict.fromkeys(("beds", "baths", "sq__ft"), (-4, 6)),
    "FMI": dict.fromkeys(("tmax_next", "tmin", "tmax"), (-40, 40))
    | {"lat": (59, 71), "lon": (19, 32)},
    "melanoma": {"deaths": (0, 400), "expected": (0, 400), "uvb": (-10, 15)},
    "infections": {"age": (0, 50), "height": (50, 200), "weight": (5, 120)}
    | dict.fromkeys(("status", "steroids", "propylac"), _BINARY),
}
_WORDS = {
    "chemistry": ["gender"],
    "pupils": ["female"],
    "covid": ["gender", "demo_group", "payor_group", "patient_class"],
    "Sacramento": ["type"],
    "infections": ["treat", "sex", "inherit"],
}
REAL = {name: (TABLES | OTHERS)[name] for name in _CODEBOOKS}
#: Many small sites.
SMALL = "radon", "schools", "clinics"


class SetUp(NamedTuple):
    table: Table
    rows: pd.DataFrame
    """With the column `split`."""
    codebook: pd.DataFrame


def set_up(name: str, seed: int) -> SetUp:
    if name == "clinics":
        table, rows = Table("", "site", "y", positive="y"), _clinics(seed)
        said: Json = {"y": _BINARY} | {f"x{at}": (-5, 5) for at in range(5)}
    else:
        source = "chemistry" if name == "schools" else name
        table, said = REAL[source], _CODEBOOKS[source] | dict.fromkeys(_WORDS.get(source, ()), "")
        rows = rows_of(table, seed)
    if name == "schools":  # at most 30 pupils of each authority
        rows = rows.sample(frac=1, random_state=seed).groupby(table.site).head(30)
        rows = rows[rows[table.site].isin(rows.loc[rows["split"] == "train", table.site])]
    entries = [
        (column, *entry, "")
        if isinstance(entry, tuple)
        else (column, "", "", entry or "|".join(rows[column].dropna().unique()))
        for column, entry in said.items()
    ]
    codebook = pd.DataFrame(entries, columns=["column", "low", "high", "levels"])
    return SetUp(table, rows[[table.site, "split", *said]], codebook)


def _clinics(seed: int) -> pd.DataFrame:
    """100 simulated sites of 15 to 45 training rows, whose logistic models differ a little."""
    rng = np.random.default_rng(seed)
    site = np.repeat(range(100), rng.integers(30, 91, 100))
    x = rng.normal(size=(len(site), 5))
    slopes = rng.normal(0, 0.6, 5) + rng.normal(0, 0.15, (100, 5))
    y = rng.random(len(site)) < expit(np.vecdot(x, slopes[site]) + rng.normal(-0.5, 0.5, 100)[site])
    split = np.resize(["train", "test"], len(site))
    return (
        pd.DataFrame(x).add_prefix("x").assign(y=y.astype(int), site=site.astype(str), split=split)
    )
