"""Resuming a deployed run without some of its sites.

Such a site stays in the run as one that never answers, so all that was saved still holds. If an
exchange then cannot do without it, the run starts again on the others.
"""

import math

from base.errors import FedkinError, listing
from data.schema.profiles import Profile
from server_app.startup.identity import DATA
from server_app.startup.roll_call import Earlier, Roster
from strategies.engine.federation import may_go_on_without
from strategies.engine.journal import Journal
from strategies.settings import Settings


def earlier_sites(journal: Journal, settings: Settings) -> Earlier:
    """Return the checkpoint's sites, and how many of them must answer.

    The coordinator lets sites go by setting `federation.sites` below their number.
    """
    sites = {key.removeprefix(DATA) for key in journal.identity if key.startswith(DATA)}
    if (wanted := settings.federation.sites) == "auto" or not may_go_on_without(settings):
        return Earlier(sites, len(sites))
    quorum = math.ceil(settings.federation.quorum * len(sites))
    return Earlier(sites, min(max(wanted, quorum), len(sites)))


def departed(roster: Roster, earlier: Earlier) -> list[str]:
    """Name the checkpoint's sites that did not answer, if the run may go on without them."""
    gone = sorted(earlier.sites - roster.nodes.keys())
    return gone if roster.remote and len(earlier.sites) - len(gone) >= earlier.needed else []


def stand_in(gone: list[str], roster: Roster, journal: Journal, settings: Settings) -> None:
    """Answer the roll call for those that are gone as they once did, and keep all answers."""
    roll = journal.roll
    if gone and "profiles" not in roll:
        start_again(gone, roster, journal, settings, "The checkpoint is an earlier fedkin's")
    elif gone:
        known = {site: Profile.model_validate(roll["profiles"][site]) for site in gone}
        roster.profiles = dict(sorted((roster.profiles | known).items()))
        roster.withholding += [site for site in gone if site in roll["withholding"]]
        roster.departed = gone
        journal.warn(
            f"The run was resumed without {listing(gone, 4)}. Whatever came from there before "
            "still counts in the models."
        )
    for site in gone:
        roster.silent.pop(site, None)
    if roster.remote and may_go_on_without(settings):
        profiles = {site: profile.model_dump() for site, profile in roster.profiles.items()}
        journal.roll |= {"profiles": profiles, "withholding": roster.withholding}


def start_again(
    gone: list[str], roster: Roster, journal: Journal, settings: Settings, why: str
) -> None:
    """Make it a run that those sites never took part in."""
    if "gtv.graph" in settings.files:  # it would fail, with the checkpoint gone
        raise FedkinError(
            f"{why}, and gtv.graph was written for all. Bring back {listing(gone, 4)} and run "
            "again with resume=true, or give a new `out` and an edge file for the others."
        )
    roster.profiles = {site: x for site, x in roster.profiles.items() if site not in gone}
    roster.withholding = [site for site in roster.withholding if site not in gone]
    roster.departed = []
    journal.clear()
    for site in gone:
        del journal.identity[DATA + site]
    journal.roll["dropped"] = dropped = sorted([*journal.roll.get("dropped", ()), *gone])
    journal.warn(
        f"{why}, so the run started again without {listing(dropped, 4)}. Nothing from there is in "
        "the models."
    )
