"""The columns of a private run. They come from the codebook, and take no exchange."""

from base.arrays import Json
from base.errors import FedkinError, listing
from base.logs import log
from data.codebook import Codebook
from data.schema.profiles import Profile
from server_app.result import Data
from server_app.startup import data_overview
from strategies.engine import Job
from strategies.engine.federation import Federation
from strategies.privacy.releases import study
from strategies.settings import Settings

_IDLE = {
    "data.categories": "Give those columns levels in the codebook.",
    "data.test": "To hold rows out, mark them as `test` in data.split-column.",
}


def for_the_roll_call(settings: Settings) -> Json:
    """Return what a private run adds to the roll call: its columns, and the study's name."""
    if settings.data.encoder:
        raise FedkinError(
            "A private run cannot use data.encoder. Unset it or privacy.epsilon; or have each site "
            "save its features as an array, and give their range in data.codebook."
        )
    return {"columns": Codebook(settings.data).features, "study": study(settings)}


def agreed(
    federation: Federation, settings: Settings, profiles: dict[str, Profile], task: str
) -> tuple[Job, Data]:
    """Return the job with the codebook's schema, and the record of its columns."""
    codebook, agreed = Codebook(settings.data), {}
    for key in (x for x, value in settings.changed().items() if x in _IDLE and value):
        federation.warn(f"{key} does nothing in a private run. {_IDLE[key]}")
    for name in codebook.features:
        shapes = {x.shapes[name] for x in profiles.values() if name in x.shapes}
        lacking = [site for site, x in profiles.items() if name not in x.shapes]
        if not shapes:
            raise FedkinError(f"No site has the codebook's column {name!r}. Correct or remove it.")
        if len(shapes) > 1 or (lacking and any(shapes)):
            raise FedkinError(f"The array {name!r} differs between sites. Give all the same shape.")
        if lacking:
            federation.warn(f"{listing(lacking, 4)} has no column {name!r}. It is missing there.")
        agreed[name] = shapes.pop()
    schema = codebook.schema(agreed, task, settings.seed)
    absent = {site: sorted(agreed.keys() - x.shapes.keys()) for site, x in profiles.items()}
    schema = schema.model_copy(update={"absent": {k: x for k, x in absent.items() if x}})
    for line in data_overview.of_columns(schema):
        log.info("%s", line)
    return Job(settings, schema, tuple(profiles)), data_overview.record(profiles, schema, {})
