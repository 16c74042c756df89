"""Column agreement under secure sums: all sites answer as if they were one."""

from base.errors import FedkinError
from data.schema.targets import Classes
from server_app.result import ALL_SITES
from server_app.startup.agreement import Agreement
from strategies.engine import Plan, Request, ask
from strategies.privacy.survey import summed_survey
from strategies.shared.column_survey import count_classes


class SummedAgreement(Agreement):
    def _survey(self, request: Request) -> Plan[None]:
        request.options.pop("probed", None)  # whether one site's rows repeat is not a sum
        self._surveys = {ALL_SITES: (yield from summed_survey(self.job, request))}

    def _count_withheld_classes(self, target: Classes) -> Plan[None]:
        """Count the agreed classes at all sites, if any site withheld the name of one."""
        summary = self._surveys[ALL_SITES].target
        if not summary.withheld:
            return
        options = {"target": target.model_dump(), "labels": 1 + len(target.labels)}
        replies = yield from ask(self.job, Request(count_classes, options=options))
        others, *counts = replies.sums["counts"].astype(int).tolist()
        if others:
            raise FedkinError(
                f"A class of {target.name!r} is too rare at every site for its node to name "
                "it, and no site can leave a secure sum. Merge it, as with data.positive."
            )
        summary.labels = target.labels
        summary.counts = dict(zip(target.labels, counts, strict=True))
