"""A site's budget, and whether a private run stays within it."""

import sqlite3
from collections.abc import Collection

from base.errors import FedkinError
from client_app.owner import Owner
from client_app.privacy.signing import pinned
from strategies.privacy.accounting import epsilon_of, rho_of
from strategies.settings import Settings

#: The minimum of rows would itself give rows away, so noise must stand in for it. Rule of thumb.
_IN_PLACE_OF_MINIMUM = 10


def spent(records: sqlite3.Connection, owner: Owner, but: str = "", further: float = 0) -> float:
    """Return the epsilon of all studies, with one of a `further` rho in place of the study `but`.

    It is the sum of the studies' epsilons, which is easy to plan with. Tiny studies have an
    epsilon of 0 each, so it is never less than the epsilon of their composition.
    """
    query = "SELECT SUM(rho) FROM releases WHERE study IS NOT ? GROUP BY study"
    costs = [rho for (rho,) in records.execute(query, (but,))] + [further]
    each = sum(epsilon_of(rho, owner.delta) for rho in costs)
    return max(each, epsilon_of(sum(costs), owner.delta))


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
    rho = rho_of(privacy.epsilon, privacy.delta)
    if spent(records, owner, study, rho) <= owner.epsilon:
        return ""
    cost, left = epsilon_of(rho, owner.delta), owner.epsilon - spent(records, owner, study)
    return (
        f"the run costs an epsilon of {cost:.3g} at delta {owner.delta:g}, and its budget has "
        f"{max(left, 0):.3g} left. Lower privacy.epsilon, or ask its owner for more"
    )


def sharing(owner: Owner, settings: Settings, cohort: Collection[str]) -> int:
    """Count the sites whose noise this node may rely on."""
    honest, peers = settings.privacy.sharing(len(cohort)), pinned(owner)
    # The honest ones may be just those that the coordinator has left out.
    left_out = peers.keys() - cohort
    allowed = max(owner.honest_sites - len(left_out), 1) if peers else 1
    if owner.epsilon is not None and honest > allowed:
        raise FedkinError(
            f"The run relies on {honest} sites for the noise, and {owner.site!r} on at most "
            f"{allowed}. Lower privacy.honest, or have its owner pin its peers' keys and raise "
            "honest-sites, from which each pinned peer that takes no part is taken off."
        )
    return honest
