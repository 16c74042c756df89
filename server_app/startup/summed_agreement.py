"""Column agreement under secure sums: all sites answer as if they were one."""

from base.arrays import Json
from base.errors import FedkinError
from data.schema.targets import Classes
from server_app.startup.agreement import Agreement
from strategies.engine import Plan, Request, ask
from strategies.privacy.survey import summed_survey
from strategies.shared.column_survey import count_classes

_ALL = "all sites"


class SummedAgreement(Agreement):
    def _survey(self, request: Request) -> Plan[dict[str, Json]]:
        request.options.pop("probed", None)  # whether a site's rows repeat is its own affair
        return {_ALL: (yield from summed_survey(self.job, request))}

    def _sites(self, notes: dict[str, Json]) -> tuple[tuple[str, ...], int]:
        return self.job.sites, notes[_ALL]["sites"]

    def _with_rare_classes(self, target: Classes, notes: dict[str, Json]) -> Plan[dict[str, Json]]:
        if "withheld" in (summary := notes[_ALL]["target"]):
            options = {"target": target.model_dump(), "labels": 1 + len(target.labels)}
            replies = yield from ask(self.job, Request(count_classes, options=options))
            others, *counts = replies.sums["counts"].astype(int).tolist()
            if others:
                raise FedkinError(
                    f"A class of {target.name!r} is too rare at every site for its node to name "
                    "it, and no site can leave a secure sum. Merge it, as with data.positive."
                )
            summary |= {"labels": target.labels, "counts": counts}
        return notes
