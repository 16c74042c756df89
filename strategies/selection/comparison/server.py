"""The exchange that ends a run with `local` among its fits."""

from collections.abc import Mapping

from base.arrays import Json
from data.schema.targets import Classes
from strategies.engine.contract import Plan, Request, ask
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.selection.comparison import maths, site
from strategies.shared.method import Outcome
from strategies.shared.scoring import offer

ALONE = "local"


class Comparison(Procedure[Json]):
    name = "comparison"

    def __init__(self, federation: Federation, outcomes: Mapping[str, Outcome]) -> None:
        super().__init__(federation, outcomes[ALONE].job)
        self._fits = {name: outcomes[name].fit for name in (ALONE, *outcomes)}

    def summary(self) -> None:
        pass

    def plan(self) -> Plan[Json]:
        names = list(self._fits)[1:]
        offers = {f"{at}/": offer(fit, f"{at}/") for at, fit in enumerate(self._fits.values())}
        shared, each, options = (
            {key: value for one in offers.values() for key, value in one[part].items()}
            for part in ("shared", "each", "options")
        )
        shapes = {"gains": (len(names), 3), "alone": (), "one_class": ()}
        options["labels"] = list(offers)
        request = Request(site.contrast, shared, each, options, shapes, kind="evaluate")
        replies = yield from ask(self.job, request)
        sites, own = [self.job.sites[at] for at in replies.index], replies.own

        def judged(at: int) -> Json:
            rows = zip(
                sites,
                own["gains"][:, at].tolist(),
                own["alone"].tolist(),
                own["one_class"],
                strict=True,
            )
            return {
                "overall": maths.overall(own["gains"][:, at], own["alone"])._asdict(),
                "sites": {
                    name: maths.of_site(int(count), mean, squares, alone, one_class)._asdict()
                    for name, (count, mean, squares), alone, one_class in rows
                },
            }

        loss = "log_loss" if isinstance(self.job.schema.target, Classes) else "mse"
        return {"loss": loss, "methods": {name: judged(at) for at, name in enumerate(names)}}
