"""The sites' final groups, the evidence for their number, and any doubts about them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from base.arrays import Json
from base.errors import count
from strategies.engine import Fit, Job, Plan, Request, ask
from strategies.ifca import site
from strategies.ifca.maths.clarity import spread
from strategies.ifca.maths.pruning import KEEP_BELOW
from strategies.ifca.server.search import Found
from strategies.ifca.settings import IFCASettings
from strategies.shared.averaging.models import clarities
from strategies.shared.averaging.server import Trained
from strategies.shared.search import evidence

#: Groups are weak below this median clarity, or above this spread of the sites' margins. Tuned.
_FAINT, _SMOOTH = 0.1, 0.15
_SHOWN = 3
_READING = (
    "Each row tests the least needed of so many models: what its sites gain by it on validation "
    "rows, and the nominal p of a paired t-test. It stays if p is below 0.05. That is a pruning "
    "rule and not an error rate, since the tests are many and share their rows."
)


def assign(job: Job, trained: Trained) -> Plan[Fit]:
    """Give each site the model with the lowest loss on its rows, and measure how clear that is."""
    models = trained.models
    details: Json = {"clarity": None, "spread": None}
    site_details = {}
    if len(models) > 1:
        options = {"models": len(models)}
        replies = yield from ask(job, Request(site.choose, **models.offer(True), options=options))
        labelled = replies.own["counts"].any(axis=1)
        sites, own = replies.index[labelled], {name: x[labelled] for name, x in replies.own.items()}
        choices = models.choices.copy()
        choices[sites] = own["losses"].argmin(axis=1)
        models = replace(models, choices=choices).placed()
        if len(models.used) > 1 and len(sites):
            described = clarities(own["losses"][:, models.used])
            site_details = {job.sites[at]: x for at, x in zip(sites, described, strict=True)}
            details["clarity"] = float(np.median([x["clarity"] for x in described]))
            details["spread"] = spread(choices[sites], own["counts"], own["leads"], own["error"])
    used = models.in_use()
    details = {"clusters": len(used), "unused": len(models) - len(used)} | details
    details["weak"] = bool(_weakness(details))
    return replace(used.as_fit(job, trained.state, details), site_details=site_details)


def of_search(found: Found, clusters: int) -> Json:
    """Return the entries of result.json that describe the search, if there was one."""
    if not found.tried:
        return {}
    tests = [
        {"models": found.tried - at, "sites": x.sites, "gain": x.gain, "p": x.nominal_p}
        for at, x in enumerate([*found.dropped, found.weakest])
        if x
    ]
    dropped = tests[: len(found.dropped)]
    shown = tests[max(len(dropped) - _SHOWN, 0) :][::-1]
    best = next((at for at, test in enumerate(shown) if test["models"] == clusters), None)
    notes = [
        f"Class shares then cut a group into {' + '.join(map(str, split['sites']))} sites."
        for split in found.splits
    ]
    details = evidence(shown, best, count(clusters, "cluster"), _READING)
    return details | {"notes": notes, "dropped": dropped, "split_by_shares": [*found.splits]}


def warnings(settings: IFCASettings, found: Found, details: Json) -> Iterator[str]:
    """Yield a warning if the number of groups looks wrong, or the groups are weak."""
    used = details["clusters"]
    if settings.clusters != "auto" and used < settings.clusters:
        yield (
            f"The sites use {used} of the {settings.clusters} models that ifca.clusters allows. "
            "The others were unused or did no better than another, and are dropped."
        )
    if too_few := any(verdict.nominal_p < KEEP_BELOW for verdict in found.dropped):
        yield (
            f"Validation rows show a need for more models than ifca.clusters={settings.clusters}, "
            "so some groups share one. Raise it, or set ifca.clusters=auto."
        )
    if found.crowded:
        yield (
            f"The search kept {used} of the {found.tried} models that it tried, so there may be "
            "more groups. Set ifca.clusters higher, or try strategy=gtv."
        )
    if not too_few and (weakness := _weakness(details)):
        yield (
            f"The {used} groups are weak: {weakness}. Sites that vary smoothly look like this. "
            "Try ifca.finetune=true, or strategy=gtv."
        )


def _weakness(details: Json) -> str:
    """Say why the groups are weak, if they are."""
    if details["clarity"] is None:
        return ""
    if details["clarity"] < _FAINT:
        return f"most sites do almost as well in another (clarity {details['clarity']:.2f})"
    if details["spread"] > _SMOOTH:
        return f"some sites belong far less clearly than others (spread {details['spread']:.2f})"
    return ""
