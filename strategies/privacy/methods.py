"""The strategies and settings that secure sums and differential privacy cover."""

from base.errors import FedkinError
from data.schema.targets import EVENTS
from strategies.privacy.clustering import PrivateClustering
from strategies.privacy.linear import PrivateMixed, PrivatePooled
from strategies.privacy.sgd import PrivateFedAvg
from strategies.privacy.summed.server import SummedFedAvg, SummedMixed, SummedPooled
from strategies.settings import Settings
from strategies.shared.method import Method

SUMMED: dict[str, type[Method]] = {x.name: x for x in (SummedMixed, SummedPooled, SummedFedAvg)}
_PRIVATE: dict[str, type[Method]] = {
    x.name: x for x in (PrivatePooled, PrivateMixed, PrivateFedAvg, PrivateClustering)
}
#: These settings need to know something of each site.
_OF_SITES = (
    "data.order-by",
    "data.coordinates",
    "data.test-sites",
    "participation",
    "federation.dropouts",
)
#: With these, no bound on what a person adds, or on what the run spends, is known.
_UNBOUNDED = "data.weight", "data.time", "data.exposure", "baselines"


def covered(settings: Settings, name: str) -> type[Method]:
    """Return a strategy's form for these settings, or say why there is none."""
    private, changed = settings.privacy.private, settings.changed()
    run = "A private run" if private else "A run with secure sums"
    if not (method := (offered := _PRIVATE if private else SUMMED).get(name)):
        raise FedkinError(
            f"{run} cannot use the strategy {name!r}, which needs each site's own exact reply. "
            f"Choose from {', '.join(offered)}."
        )
    keys = _OF_SITES + _UNBOUNDED if private else _OF_SITES
    refused = [key for key in keys if key in changed]
    if private:
        uncovered = {
            "model.name=trees": settings.model.name == "trees",
            f"task={settings.task}": settings.task in EVENTS,
            "data.text": settings.data.text_column and name != "fmtc",
            "data.standardize=false": not settings.data.standardize,
            "fmtc.map": settings.fmtc.map not in ("auto", "linear"),
        }
        refused += [words for words, used in uncovered.items() if used]
        allowed = "fmtc.clusters", "fmtc.map"
        refused += [key for key in changed if key.startswith("fmtc.") and key not in allowed]
    if refused:
        raise FedkinError(f"{run} does not cover {refused[0]}. Unset it.")
    return method
