"""The strategies and settings that secure sums and differential privacy cover."""

from base.errors import FedkinError
from strategies.privacy.clustering import PrivateClustering
from strategies.privacy.linear import PrivateMixed, PrivatePooled
from strategies.privacy.sgd import PrivateFedAvg
from strategies.privacy.summed.server import SummedFedAvg, SummedMixed, SummedPooled
from strategies.settings import Settings
from strategies.shared.method import Method

_SUMMED: dict[str, type[Method]] = {x.name: x for x in (SummedPooled, SummedMixed, SummedFedAvg)}
_PRIVATE: dict[str, type[Method]] = {
    x.name: x for x in (PrivatePooled, PrivateMixed, PrivateFedAvg, PrivateClustering)
}
_OF_SITES = "data.order-by", "data.coordinates", "data.test-sites", "participation"
_UNBOUNDED = "data.weight", "data.time", "data.exposure", "baselines"


def covered(settings: Settings, name: str) -> type[Method]:
    """Return a strategy's form for these settings, or say why there is none."""
    private, changed = settings.privacy.private, settings.changed()
    run = "A private run" if private else "A run with secure sums"
    if not (method := (offered := _PRIVATE if private else _SUMMED).get(name)):
        raise FedkinError(
            f"{run} cannot use the strategy {name!r}, which needs each site's own exact reply. "
            f"Choose from {', '.join(offered)}."
        )
    refused = [key for key in (*_OF_SITES, *_UNBOUNDED * private) if key in changed]
    if private:
        refused += ["model.name=trees"] * (settings.model.name == "trees")
        refused += [f"task={settings.task}"] * (settings.task in ("count", "survival"))
        refused += ["data.text"] * (bool(settings.data.text_column) and name != "fmtc")
        refused += [x for x in changed if x.startswith("fmtc.") and x != "fmtc.clusters"]
        refused += ["data.standardize=false"] * (not settings.data.standardize)
    if refused:
        raise FedkinError(f"{run} does not cover {refused[0]}. Unset it.")
    return method
