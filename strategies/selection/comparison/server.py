"""The exchange that ends a run with `local` among its fits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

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
    average: maths.Average | None = None
    """Runs of 0.1.0 have none."""

    @property
    def headline(self) -> maths.Average:
        return self.average or maths.Average(maths.mean_ratio([*self.sites.values()]))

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
    progress_label = "Comparing with learning alone"
    revision = 2

    def __init__(
        self, federation: Federation, outcomes: Mapping[str, Outcome], strategy: str
    ) -> None:
        super().__init__(
            federation, max((x.job for x in outcomes.values()), key=lambda job: job.schema.width)
        )
        self._fits = {name: outcomes[name].fit for name in (ALONE, *outcomes)}
        self._strategy = strategy

    def plan(self) -> Plan[Compared]:
        names = list(self._fits)[1:]
        offers = {f"{at}/": offer(fit, f"{at}/") for at, fit in enumerate(self._fits.values())}
        shared, each, options = (
            {key: value for one in offers.values() for key, value in one[part].items()}
            for part in ("shared", "each", "options")
        )
        options |= {"labels": list(offers), "methods": len(names), "fits": len(offers)}
        request = Request(site.contrast, shared, each, options, kind="evaluate")
        replies = yield from ask(self.job, request)
        own, sites = replies.own, [self.job.sites[at] for at in replies.index]

        def judged(at: int, name: str) -> Gains:
            gains, alone = own["gains"][:, at], own["alone"]
            rows = zip(gains.tolist(), alone.tolist(), own["one_class"], strict=True)
            plain = [maths.of_site(int(n), x, sq, loss, lone) for (n, x, sq), loss, lone in rows]
            each = maths.holm_corrected(plain, own["p"][:, at])
            overall = maths.overall(gains, alone)
            average = maths.average(each, gains[:, 2], own["squares"][:, [0, at + 1]])
            if not (self._fits[ALONE].converged and self._fits[name].converged):
                each = [replace(gain, verdict=maths.UNCONVERGED) for gain in each]
                overall = replace(overall, verdict=maths.UNCONVERGED)
                average = replace(average, verdict=maths.UNCONVERGED)
            return Gains(overall, dict(zip(sites, each, strict=True)), average)

        methods = {name: judged(at, name) for at, name in enumerate(names)}
        return Compared(self._strategy, self.job.model.family.loss, methods)
