"""The start of every run: find the sites, and agree on their columns."""

from pathlib import Path
from typing import NamedTuple

from flwr.serverapp import Grid

from base.errors import FedkinError, listing
from base.logs import log
from data.formats.registry import FORMATS
from data.schema.rare import Rare
from server_app.flower_private import pin_nodes_to_workers, retry_pulls_sooner
from server_app.report.formatting import as_words
from server_app.result import Data
from server_app.startup import (
    data_overview,
    departures,
    encoding,
    private_agreement,
    survey_warnings,
)
from server_app.startup.agreement import Agreement
from server_app.startup.identity import DATA, file_digests, identity, refuse_changes
from server_app.startup.implied import person_column
from server_app.startup.roll_call import RollCall, Roster
from server_app.startup.securing import for_the_roll_call, secured
from server_app.startup.summed_agreement import SummedAgreement
from strategies.engine import Job
from strategies.engine.federation import Federation
from strategies.engine.journal import Journal
from strategies.registry import DESCRIBE, NONE, choose_methods
from strategies.settings import Settings


class Session(NamedTuple):
    """What any number of strategies can start from."""

    federation: Federation
    job: Job
    data: Data
    rare: Rare
    agreement: Agreement | None = None
    """It can agree again, on all rows, for effects. A private run has none."""


def find_sites(
    grid: Grid, settings: Settings, checkpoint: Path | None
) -> tuple[Settings, Roster, Journal]:
    """Make the roll call, and open any checkpoint.

    The settings are returned too, since a site may need secure sums, and the files may
    show whose rows are whose.
    """
    # Flower drops some mistyped overrides silently, so show what is in force.
    changed = {"strategy": settings.strategy} | settings.changed()
    log.info("Settings: %s", as_words(changed))
    journal = Journal(checkpoint, settings.checkpoint_seconds)
    earlier = departures.earlier_sites(journal, settings)
    pin_nodes_to_workers(grid)
    retry_pulls_sooner()
    more = for_the_roll_call(settings)
    if settings.privacy.private:
        more = private_agreement.for_the_roll_call(settings)

    def call(settings: Settings) -> Roster:
        return RollCall(grid, settings, earlier, more).call()

    if journal.identity.get("privacy.sums") == "secure":  # a site may have made it so
        settings = settings.varied({"privacy.sums": "secure"})
    roster = call(settings)
    if roster.demanding:
        news = f"The owner of {listing(sorted(roster.demanding), 4)} demands secure sums."
        log.info("%s", news)
        try:
            choose_methods(settings := settings.varied({"privacy.sums": "secure"}))
        except FedkinError as error:
            raise FedkinError(f"{news} {error}") from None
        roster = call(settings)
    person = person_column(settings, roster.profiles)
    # A run that began without a person goes on without one.
    if person and journal.identity.get("data.person", person):
        news = (
            f"The ids in {person!r} repeat, so it is taken as data.person: splits and intervals go "
            "by person. If they are not people's ids, set data.find-person=false."
        )
        journal.warn(news)
        try:
            roster = call(settings := settings.varied({"data.person": person}))
        except FedkinError as error:
            raise FedkinError(f"{news} {error}") from None
    settings, roster = secured(settings, roster, journal, call)
    if roster.profiles:
        log.info("%s", "\n".join(data_overview.of_sites(roster.profiles)))
    tables = {site: profile.digest for site, profile in roster.profiles.items()}
    gone, files = departures.departed(roster, earlier), file_digests(settings)
    tables |= {site: journal.identity[DATA + site] for site in gone}
    if digest := encoding.common_digest(roster.profiles):
        files[encoding.FILES] = digest
    now = identity(settings, files, tables)
    refuse_changes(journal.identity or now, now, "The run cannot resume")
    journal.identity = now
    departures.stand_in(gone, roster, journal, settings)
    if journal.resumed_at:
        log.info("Resuming from the checkpoint")
    return settings, roster, journal


def agree(grid: Grid, settings: Settings, roster: Roster, journal: Journal) -> Session:
    """Agree on the columns with the sites that answered the roll call."""
    digests = {site: x.digest for site, x in roster.profiles.items() if roster.remote}
    withholding = tuple(sorted({*roster.withholding}))
    federation = Federation(
        roster.nodes,
        journal,
        roster.remote,
        digests,
        withholding,
        keys=roster.keys,
        departed=tuple(roster.departed),
        least=roster.limits["minimum"] or 1,
        rows_per_input=roster.limits["rows_per_input"],
    )
    federation.warn(*survey_warnings.on_declined(roster.declined, len(roster.profiles)))
    called = [*roster.profiles, *roster.declined, *roster.silent]
    federation.warn(*survey_warnings.on_site_names(called, settings.data))
    for site, why in roster.silent.items():
        federation.warn(f"{site!r} missed the roll call, and takes no part: {why}.")
    if roster.unread:
        federation.warn(
            f"No site's rows were found in {listing(roster.unread)}. A site's file is {FORMATS}."
        )
    task, privacy = choose_methods(settings)[0], settings.privacy
    if privacy.private:
        job, data = private_agreement.agreed(federation, settings, roster.profiles, task)
        return Session(federation, job, data, {})
    kind = SummedAgreement if privacy.secure else Agreement
    agreement = kind(federation, settings, roster.profiles, task)
    job = agreement.outcome_on(grid)
    data = agreement.understood(roster.emptied)
    _refuse_no_inputs(job, data.left_out)
    return Session(federation, job, data, agreement.rare, agreement)


def without(grid: Grid, session: Session, site: str) -> Session:
    """Agree again with one site held out. The session cannot estimate effects, and needs none."""
    assert session.agreement
    agreement = session.agreement.without(site)
    job = agreement.outcome_on(grid)
    return Session(agreement.federation, job, agreement.understood({}), {})


def _refuse_no_inputs(job: Job, left_out: dict[str, str]) -> None:
    """Stop a fit that has lost all its columns. One that was given none fits an intercept."""
    ignored = job.settings.data.ignore
    lost = [f"{name!r} ({why})" for name, why in left_out.items() if name not in ignored]
    if lost and not job.schema.features and job.settings.strategy not in (DESCRIBE, NONE):
        more = f" and {len(lost) - 8} more" if len(lost) > 8 else ""
        raise FedkinError(
            f"The run has no inputs, because every column was left out: {', '.join(lost[:8])}"
            f"{more}. Name a column of text in data.text or one of categories in data.categories, "
            "and give images and sequences as arrays of one shape. To fit only an intercept, name "
            "these columns in data.ignore."
        )
