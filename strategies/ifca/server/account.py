"""What the result says about the groups: the evidence for their number, and any doubts."""

from collections.abc import Iterator

from base.arrays import Json
from base.errors import count
from strategies.ifca.maths.pruning import KEEP_BELOW
from strategies.ifca.server.assignment import Groups
from strategies.ifca.server.search import Found
from strategies.ifca.settings import IFCASettings
from strategies.shared.search import evidence

#: Groups are weak below this median clarity, or above this spread of the sites' leads. Tuned.
_FAINT, _SMOOTH = 0.1, 0.15
_SHOWN = 3
_READING = (
    "Each row tests the least needed of so many models: what its sites gain by it on validation "
    "rows, and the nominal p of a paired t-test. It stays if p is below 0.05. That is a pruning "
    "rule and not an error rate, since the tests are many and share their rows."
)


def details(found: Found | None, groups: Groups) -> Json:
    """Return the entries of result.json that describe the groups and their search."""
    said: Json = {"clusters": len(groups.models), "unused": groups.unused}
    said |= {"clarity": groups.clarity, "spread": groups.spread, "weak": bool(_weakness(groups))}
    if found is None:
        return said
    verdicts = found.dropped + ([found.weakest] if found.weakest else [])
    tests = [
        {"models": found.tried - at, "sites": x.sites, "gain": x.gain, "p": x.nominal_p}
        for at, x in enumerate(verdicts)
    ]
    dropped = tests[: len(found.dropped)]
    shown, models = tests[max(len(dropped) - _SHOWN, 0) :][::-1], len(groups.models)
    best = next((at for at, test in enumerate(shown) if test["models"] == models), None)
    said |= evidence(shown, best, count(models, "cluster"), _READING)
    said["notes"] = [
        f"Class shares then cut a group into {' + '.join(map(str, split['sites']))} sites."
        for split in found.splits
    ]
    return said | {"dropped": dropped, "split_by_shares": found.splits}


def warnings(settings: IFCASettings, found: Found | None, groups: Groups) -> Iterator[str]:
    """Yield a warning if the number of groups looks wrong, or the groups are weak."""
    used, dropped = len(groups.models), found.dropped if found else []
    if settings.clusters != "auto" and used < settings.clusters:
        yield (
            f"The sites use {used} of the {settings.clusters} models that ifca.clusters allows. "
            "The others were unused or did no better than another, and are dropped."
        )
    if too_few := any(verdict.nominal_p < KEEP_BELOW for verdict in dropped):
        yield (
            f"Validation rows show a need for more models than ifca.clusters={settings.clusters}, "
            "so some groups share one. Raise it, or set ifca.clusters=auto."
        )
    if found and found.crowded:
        yield (
            f"The search kept {used} of the {found.tried} models that it tried, so there may be "
            "more groups. Set ifca.clusters higher, or try strategy=gtv."
        )
    if not too_few and (weakness := _weakness(groups)):
        yield (
            f"The {used} groups are weak: {weakness}. Sites that vary smoothly look like this. "
            "Try ifca.finetune=true, or strategy=gtv."
        )


def _weakness(groups: Groups) -> str:
    """Say why the groups are weak, if they are."""
    if groups.clarity is not None and groups.clarity < _FAINT:
        return f"most sites do almost as well in another (clarity {groups.clarity:.2f})"
    if groups.spread is not None and groups.spread > _SMOOTH:
        return f"some sites belong far less clearly than others (spread {groups.spread:.2f})"
    return ""
