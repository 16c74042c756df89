"""A site's budget, and whether a private run stays within it."""

import sqlite3

from base.errors import FedkinError
from client_app.owner import Owner
from client_app.privacy.masking import pinned
from strategies.privacy.accounting import epsilon_of, rho_of
from strategies.settings import Settings

#: The minimum of rows would itself give rows away, so noise must stand in for it. Rule of thumb.
_IN_PLACE_OF_MINIMUM = 10


def spent(records: sqlite3.Connection, owner: Owner, but: str = "") -> float:
    """Add up the studies' epsilons. Their composition is less, and needs no larger delta."""
    query = "SELECT SUM(rho) FROM releases WHERE study != ? GROUP BY study"
    return sum(epsilon_of(rho, owner.delta) for (rho,) in records.execute(query, (but,)))


def refusal(records: sqlite3.Connection, owner: Owner, settings: Settings, study: str) -> str:
    """Say why a site declines a private run, if it does. No row has a say in that."""
    privacy = settings.privacy
    if owner.epsilon is None:
        guarded = max(owner.least, settings.federation.min_rows) > 1 or not owner.summaries
        if guarded and privacy.epsilon > _IN_PLACE_OF_MINIMUM:
            return (
                "noise stands in for its node's minimum only up to "
                f"privacy.epsilon={_IN_PLACE_OF_MINIMUM}. Lower that"
            )
        return ""
    left = owner.epsilon - spent(records, owner, but=study)
    if (cost := epsilon_of(rho_of(privacy.epsilon, privacy.delta), owner.delta)) <= left:
        return ""
    return (
        f"the run costs an epsilon of {cost:.3g} at delta {owner.delta:g}, and its budget has "
        f"{max(left, 0):.3g} left. Lower privacy.epsilon, or ask its owner for more"
    )


def sharing(owner: Owner, settings: Settings, sites: int) -> int:
    """Count the sites whose noise this node may rely on."""
    honest = settings.privacy.sharing(sites)
    if owner.epsilon is not None and honest > (
        allowed := owner.honest_sites if pinned(owner) else 1
    ):
        raise FedkinError(
            f"The run relies on {honest} sites for the noise, and {owner.site!r} on at most "
            f"{allowed}. Lower privacy.honest, or have its owner pin its peers' keys and raise "
            "honest-sites."
        )
    return honest
