"""A run's identity: the settings that affect its result, the user's files and the sites' data."""

from collections.abc import Mapping
from pathlib import Path

from base.arrays import Json
from base.errors import FedkinError, listing
from base.files import file_digest
from base.logs import log
from base.plugins import Plugin
from data.encoders.encoder import Encoder
from data.settings import AT_NODES
from data.sources.opening import open_source
from server_app.result import Result
from server_app.run_folder.stored import Stored
from server_app.startup import encoding
from strategies.settings import Settings, defaults, differences

DATA = "the data of "


def identity(settings: Settings, files: Json, tables: Mapping[str, str]) -> Json:
    """Return what must not change in a run: its settings, and its files' and sites' hashes."""
    return settings.deciding | files | {DATA + site: digest for site, digest in tables.items()}


def file_digests(settings: Settings) -> dict[str, str]:
    """Hash the user's files that the settings name."""
    plugins = [Plugin.read(name, key) for key, name in settings.plugins]
    files = {key: Path(path) for key, path in settings.files.items()}
    digests = {f"the file of {x.setting}={x.function}": x.digest for x in plugins}
    return digests | {key: file_digest(path) for key, path in files.items() if path.is_file()}


def refuse_changes(before: Json, now: Json, refusal: str) -> None:
    """Raise an error that names what differs between two identities, if anything does."""
    if changed := differences(before, now):
        settings = (key for key in changed if key in defaults() and key in before)
        were = ", ".join(f"{key} was {str(before[key])[:40]!r}" for key in settings)
        raise FedkinError(
            f"{refusal}, because {listing(changed)} changed since it began"
            f"{were and f' ({were})'}. Restore that, or choose another `out`."
        )


def confirm_completed(result: Result, settings: Settings) -> None:
    """Raise if the completed run used other settings, files or data."""
    files, refusal = file_digests(settings), f"The completed run in {settings.out} is another one"
    tables = {name: x.digest for name, x in result.data.sites.items()} if result.data else {}
    recorded = files if result.files is None else result.files  # 0.1.0 kept no files' hashes
    before = identity(ran := Settings.load(result.settings), recorded, tables)
    if ran.privacy.sums == "secure":  # a site may have needed it
        settings = settings.varied({"privacy.sums": "secure"})
    if settings.data.find_person and not settings.data.person:  # the run may have found it
        settings = settings.varied({"data.person": ran.data.person})
    news = f"The run in {settings.out} is already complete."
    try:
        if settings.data.path == AT_NODES:
            raise FedkinError("only their nodes can read it.")
        if settings.privacy.private:
            raise FedkinError("a private run keeps no hash of it.")
        source = open_source(settings.data, settings.seed)
        # Sites with too few rows may have declined, so compare only those on record.
        known = tables if settings.federation.min_rows > 1 or settings.data.where else source
        tables = {site: load().digest() for site, load in source.items() if site in known}
        tables |= {site: "" for site in tables if not before.get(DATA + site, True)}  # tiny ones
        if settings.data.encoder and (features := Stored(Path(settings.out)).schema.embeddings):
            now = Encoder.at_home(settings.data.encoder, settings.data.home).located.digest
            before[encoding.FILES], files[encoding.FILES] = features[0].digest, now
    except FedkinError as error:
        news += f" Whether the sites' data has changed since is not known: {error}"
    refuse_changes(before, identity(settings, files, tables), refusal)
    log.info("%s", news)
