"""Which runs a sweep holds."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from base.arrays import Json
from base.errors import FedkinError
from data.sources.discovery import source_files
from fedkin.config import merge
from strategies.settings import Settings, accepted, defaults, definitions

_RANGE = re.compile(r"(\d+)\.\.(\d+)")
MOST_RUNS = 100_000
#: The settings of 0.1.0, which all count towards a folder's name. Later ones do only once set.
_ALWAYS_HASHED = re.compile(
    r"strategy|baselines|task|seed|rounds|participation|device|options|checkpoint-seconds"
    r"|federation\.(sites|quorum|deadline)|model\.(name|hidden|ridge)"
    r"|data\.(path|site-column|name|home|classes|partition|groups|skew|sites|rows|target|positive"
    r"|features|ignore|categories|text|vocabulary|coordinates|missing|standardize|validation|test"
    r"|test-sites|split-column|order-by|separator|decimal|dates|encoding|header|sheet)"
    r"|train\.(lr|decay|steps|batch|optimizer)"
    r"|gtv\.(alpha|penalty|solver|tolerance|graph|neighbours)"
    r"|fmtc\.(clusters|most-clusters|ids|groups|centre|map|width|alpha|beta|rho|p|consensus|axis"
    r"|align|solver|step)|sattler\.(stationary|apart|cosine)"
    r"|ifca\.(clusters|start|restarts|prune|averaging|head|pretrain|recheck|finetune)"
)


def points(varied: Json) -> list[Json]:
    """Return every combination of the values to try."""
    if not varied or not all(isinstance(some, list) and some for some in varied.values()):
        raise FedkinError("A sweep needs values to try, as in gtv.alpha=0.1,1,10 seed=0..4.")
    if "out" in varied:
        raise FedkinError("A sweep has one `out`, which holds all its runs. Give one.")
    if math.prod(map(len, varied.values())) > MOST_RUNS:
        raise FedkinError(f"This sweep has more than the limit of {MOST_RUNS:,} runs. Vary less.")
    return [dict(zip(varied, x, strict=True)) for x in product(*varied.values())]


def from_words(configs: Sequence[Path | Json]) -> tuple[Json, Json]:
    """Return the fixed settings and the values to try, from files and KEY=VALUE words.

    Commas or a TOML array vary a setting, unless it is itself a list. Repeating a key varies any.
    """
    files = [config for config in configs if isinstance(config, Path)]
    values = {key: _values(key, x) for key, x in merge(*files).items()}
    typed: defaultdict[str, list[Any]] = defaultdict(list)
    for config in configs:
        if config not in files:
            for key, value in merge(config).items():
                typed[key] += _values(key, value)
    values |= typed
    varied = {key: some for key, some in values.items() if len(some) != 1}
    return {key: some[0] for key, some in values.items() if key not in varied}, varied


def folder_name(settings: Settings, digest: Callable[[Path], str]) -> str:
    """Name a run's folder by a hash of its settings and files, so that a sweep can resume."""
    flat = settings.with_plugins(lambda plugin: plugin.digest + plugin.function).items()
    deciding = {k: x for k, x in flat if _ALWAYS_HASHED.fullmatch(k) or x != defaults().get(k)}
    clustering = settings.task == "clustering" or not settings.data.target_column
    if settings.fmtc.map == "auto" and not (clustering or settings.strategy == "fmtc"):
        deciding["fmtc.map"] = "linear"  # 0.2.0's default, under which its sweeps are found
    with suppress(FedkinError):  # the run reports any fault
        if settings.data.path:
            files = source_files(settings.data)
            deciding["data.path"] = [(file.name, digest(file)) for file in files]
        deciding |= {key: digest(Path(path)) for key, path in settings.files.items()}
    deciding |= {"out": "", "resume": True}
    deciding.pop("report", None)
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:12]


def _values(key: str, value: Any) -> list[Any]:
    """Return the values that a setting takes in the sweep, with ranges such as 0..4 expanded."""
    field = definitions().get(key)
    if not field or accepted(field).startswith("comma-separated"):
        nested = isinstance(value, list) and value and all(isinstance(x, list) for x in value)
        return list(value) if nested else [value]
    if not isinstance(value, str) or key in ("out", "data.target") or Path(value[:200]).exists():
        return value if isinstance(value, list) else [value]
    parts = [(part, _RANGE.fullmatch(part)) for part in map(str.strip, value.split(","))]
    spans = [range(int(x[1]), int(x[2]) + 1)[: MOST_RUNS + 1] if x else [part] for part, x in parts]
    return [one for span in spans for one in span]
