"""The questions asked: for each, the set-ups, and the ways of clustering them."""

from dataclasses import dataclass

from benchmarks.fmtc.rivals import RIVALS


@dataclass(frozen=True)
class Study:
    setups: list[str]
    ways: dict[str, str]
    """By title: a rival's name, or the settings that differ from the defaults."""


_USUAL = ["BBC", "NG5", "Reuters6", "WebKB4", "NG tasks", "digits", "Yale"]
_BOTH = {"default": "", "beta=0": "fmtc.beta=0"}
_AVERAGE = "fmtc.consensus=average"
_MINIMUM = "federation.min-rows=5 federation.rows-per-input=0"
_ONE = "fmtc.groups=one"
_LINEAR = f"fmtc.map=linear {_ONE}"

STUDIES = {
    "baselines": Study(_USUAL, _BOTH | {name: name for name in RIVALS}),
    "variants": Study(
        _USUAL,
        {
            "aligned": _LINEAR,
            "unaligned": f"fmtc.align=false {_LINEAR}",
            "paper": f"fmtc.align=false fmtc.axis=site fmtc.solver=gradient {_LINEAR}",
            "average": f"{_AVERAGE} {_LINEAR}",
            "average, unaligned": f"{_AVERAGE} fmtc.align=false {_LINEAR}",
        },
    ),
    "penalties": Study(
        _USUAL,
        {x: f"fmtc.consensus={x} {_LINEAR}" for x in ("tensor", "matrix", "mtsc")}
        | {"matrix, beta=0.8": f"fmtc.consensus=matrix fmtc.beta=0.8 {_LINEAR}"},
    ),
    "ids": Study(
        ["BBC", "NG5", "WebKB4", "digits", "Yale", "BBC, skewed"],
        {"default": "", "common ids": "fmtc.ids=common"},
    ),
    "groups": Study(
        ["BBC, 4 groups", "digits, 3 groups"],
        _BOTH | {"one tensor": _LINEAR, "one average": f"{_AVERAGE} {_LINEAR}"},
    ),
    "unrelated": Study(
        ["BBC, all scrambled", "BBC, 5 scrambled", "digits, all scrambled", "digits, 5 scrambled"],
        _BOTH | {"one tensor": _LINEAR},
    ),
    "transfer": Study(
        ["NG tasks", "NG, skewed", "digits, skewed", "WebKB4"], _BOTH | {"one tensor": _ONE}
    ),
    "uneven": Study(
        ["BBC, unequal", "BBC, skewed"],
        _BOTH | {"half answering": "participation=0.5"},
    ),
    "columns": Study(
        ["BBC, 75% of columns", "BBC, 50% of columns", "digits, 75% of columns"], _BOTH
    ),
    "maps": Study(
        ["digits", "Yale", "MNIST"],
        {
            "default": "",
            "default, minimum of 5": _MINIMUM,
            "landmarks, minimum of 5": f"fmtc.map=landmarks {_ONE} {_MINIMUM}",
        }
        | {x: f"fmtc.map={x} {_ONE}" for x in ("linear", "fourier", "network", "landmarks")}
        | {"pooled spectral": "pooled spectral"},
    ),
    "auto": Study([*_USUAL, "BBC, skewed", "BBC, unequal"], {"auto": "fmtc.clusters=auto"}),
}
