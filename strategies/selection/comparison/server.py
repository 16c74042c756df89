"""The exchange that ends a run with `local` among its fits."""

from collections.abc import Mapping
from dataclasses import dataclass

from base.arrays import Array
from strategies.engine import Plan, Request, ask
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.selection.comparison import maths, site
from strategies.shared.method import Outcome
from strategies.shared.scoring import offer

ALONE = "local"


@dataclass(frozen=True)
class Gains:
    overall: maths.Gain
    sites: dict[str, maths.Gain]

    def sites_with(self, verdict: str) -> list[str]:
        return [name for name, gain in self.sites.items() if gain.verdict == verdict]


@dataclass(frozen=True)
class Compared:
    """`comparison` in result.json."""

    strategy: str
    """The method that the verdict is on."""
    loss: str
    methods: dict[str, Gains]


class Comparison(Procedure[Compared]):
    name = "comparison"

    def __init__(self, federation: Federation, outcomes: Mapping[str, Outcome], lead: str) -> None:
        super().__init__(
            federation, max((x.job for x in outcomes.values()), key=lambda job: job.schema.width)
        )
        self._fits = {name: outcomes[name].fit for name in (ALONE, *outcomes)}
        self._lead = lead

    def summary(self) -> None:
        pass

    def plan(self) -> Plan[Compared]:
        names = list(self._fits)[1:]
        offers = {f"{at}/": offer(fit, f"{at}/") for at, fit in enumerate(self._fits.values())}
        shared, each, options = (
            {key: value for one in offers.values() for key, value in one[part].items()}
            for part in ("shared", "each", "options")
        )
        options |= {"labels": list(offers), "methods": len(names)}
        request = Request(site.contrast, shared, each, options, kind="evaluate")
        replies = yield from ask(self.job, request)
        alone, one_class = replies.own["alone"], replies.own["one_class"]

        def judged(gains: Array) -> Gains:
            rows = zip(replies.index, gains.tolist(), alone.tolist(), one_class, strict=True)
            sites = {
                self.job.sites[at]: maths.of_site(int(count), mean, squares, loss, lone)
                for at, (count, mean, squares), loss, lone in rows
            }
            return Gains(maths.overall(gains, alone), sites)

        methods = {name: judged(replies.own["gains"][:, at]) for at, name in enumerate(names)}
        return Compared(self._lead, self.job.model.family.loss, methods)
