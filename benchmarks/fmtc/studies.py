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
_ONE = "fmtc.groups=one"

STUDIES = {
    "baselines": Study(_USUAL, _BOTH | {name: name for name in RIVALS}),
    "variants": Study(
        _USUAL,
        {
            "aligned": _ONE,
            "unaligned": f"fmtc.align=false {_ONE}",
            "paper": f"fmtc.align=false fmtc.axis=site fmtc.solver=gradient {_ONE}",
            "average": f"{_AVERAGE} {_ONE}",
            "average, unaligned": f"{_AVERAGE} fmtc.align=false {_ONE}",
        },
    ),
    "ids": Study(
        ["BBC", "NG5", "WebKB4", "digits", "Yale", "BBC, skewed"],
        {"default": "", "common ids": "fmtc.ids=common"},
    ),
    "groups": Study(
        ["BBC, 4 groups", "digits, 3 groups"],
        _BOTH | {"one tensor": _ONE, "one average": f"{_AVERAGE} {_ONE}"},
    ),
    "unrelated": Study(
        ["BBC, all scrambled", "BBC, 5 scrambled", "digits, all scrambled", "digits, 5 scrambled"],
        _BOTH | {"one tensor": _ONE},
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
        {x: f"fmtc.map={x} {_ONE}" for x in ("linear", "fourier", "network", "landmarks")}
        | {"pooled spectral": "pooled spectral"},
    ),
    "auto": Study([*_USUAL, "BBC, skewed", "BBC, unequal"], {"auto": "fmtc.clusters=auto"}),
}
