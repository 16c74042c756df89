"""The server's part in an encoder: one set of weights for all, and the features' scale."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from base.errors import FedkinError, listing
from base.logs import log
from data.encoders.encoder import SHORT
from data.schema.columns import UselessColumnError
from data.schema.embeddings import Embedding
from data.schema.profiles import Profile
from strategies.engine import Job, Plan, Request, ask
from strategies.shared.column_survey import embed

#: In a run's identity.
FILES = "the files of data.encoder"


def common_digest(profiles: Mapping[str, Profile]) -> str:
    """Return the hash of the encoder's files, if there is one."""
    holders = defaultdict(list)
    for site, profile in profiles.items():
        holders[profile.encoder].append(site)
    if len(holders) > 1:
        each = "; ".join(f"{x[:SHORT]} at {listing(sites, 3)}" for x, sites in holders.items())
        raise FedkinError(
            f"The sites' copies of data.encoder differ. Their hashes are {each}. Give all sites "
            "the same folder, or name a revision, as in data.encoder=NAME@COMMIT."
        )
    return next(iter(holders), "")


def embedded(job: Job, feature: Embedding, profiles: Mapping[str, Profile]) -> Plan[Embedding]:
    """Have the sites encode their rows, and return the feature with its encoder and scale."""
    data, digest = job.settings.data, common_digest(profiles)
    log.info("Encoding %r with %s (hash %s)", feature.name, data.encoder, digest[:SHORT])
    feature = feature.model_copy(update={"digest": digest})
    options = {"feature": feature.model_dump(), "width": feature.width}
    sums = (yield from ask(job, Request(embed, options=options, attendance="all"))).sums
    if not sums["rows"]:
        raise UselessColumnError("it is empty, or each site has too few training rows with it")
    feature = feature.scaled(float(sums["rows"]), sums["total"], sums["squares"], data.standardize)
    return feature.model_copy(update={"encoder": _address(data.encoder, profiles)})


def _address(name: str, profiles: Mapping[str, Profile]) -> str:
    """Say where the same files are to be had later, and from another folder."""
    if revision := max(profile.revision for profile in profiles.values()):
        return f"{name.partition('@')[0]}@{revision}"
    return str(folder.absolute()) if (folder := Path(name).expanduser()).is_dir() else name
