"""Going on under secure sums, where a site's own replies would describe too few people."""

from collections.abc import Callable
from dataclasses import replace

from base.arrays import Json
from base.errors import FedkinError, listing
from server_app.formula.parsing import parse_formula
from server_app.startup.roll_call import Roster
from strategies.baselines.server import FedAvg
from strategies.engine.journal import Journal
from strategies.registry import DESCRIBE, NONE, STUDY, choose_methods
from strategies.settings import Settings
from strategies.shared.column_survey import WITH_EFFECTS

_REMEDY = (
    "Merge rare values with `recode` in site.toml, take such columns out of data.formula or name "
    "them in data.ignore, or set data.test=0 if it is the rows held out that are too few."
)


def for_the_roll_call(settings: Settings) -> Json:
    """Return the terms of any formula, so that a site can foresee their small cells."""
    if not settings.data.formula:
        return {}
    products = parse_formula(settings.data.formula).products
    return {"products": {name: [x.model_dump() for x in own] for name, own in products.items()}}


def secured(
    settings: Settings, roster: Roster, journal: Journal, call: Callable[[Settings], Roster]
) -> tuple[Settings, Roster]:
    """Return the settings and the roster with which to go on. `call` makes another roll call."""
    if why := _needs_exact_counts(settings, roster):
        roster.exposed = dict.fromkeys(roster.profiles, why) | roster.exposed
    if not roster.exposed:
        return settings, roster
    site, why = min(roster.exposed.items())
    news = (
        f"Plain replies from {listing(sorted(roster.exposed), 4)} would describe fewer people than "
        f"the minimum allows. At {site!r}, {why}."
    )
    # Sites that are too small to answer at all can simply be left out.
    answering = [site for site in roster.exposed if site in roster.profiles]
    plain = replace(roster, withholding=roster.withholding + answering)
    try:
        choose_methods(secure := settings.varied({"privacy.sums": "secure"}))
    except FedkinError as error:
        if answering and settings.strategy in (DESCRIBE, STUDY):
            raise FedkinError(f"{news} {error} {_REMEDY}") from None
        return settings, plain
    try:
        again = call(secure) if len(roster.nodes) >= roster.limits["fewest_sites"] else roster
    except FedkinError as error:
        raise FedkinError(f"{news} So the run needs secure sums. {error}") from None
    sites, fewest = len(again.profiles) - len(again.small), again.limits["fewest_sites"]
    if sites < fewest:
        # FedAvg has no effects that masking could change, and nothing to compare.
        if not answering or settings.strategy in (FedAvg.name, NONE):
            return settings, plain
        raise FedkinError(
            f"{news} Secure sums would hide that, but they need {fewest} sites with enough rows, "
            f"and the run has {sites}. {_REMEDY} Or add sites."
        )
    if journal.identity.get("privacy.sums") == "plain":  # an earlier release let it begin so
        journal.clear()
        journal.identity = {}
    journal.warn(
        f"{news} So the run uses secure sums. That changes no effect, but leaves out the figures "
        "for single sites."
    )
    return secure, again


def _needs_exact_counts(settings: Settings, roster: Roster) -> str:
    """Say why the rounded counts that plain sites send would change the effects, if they would."""
    rounded = roster.limits["minimum"] > 1 and not settings.privacy.secure
    if not (rounded and settings.data.formula and settings.strategy in WITH_EFFECTS):
        return ""
    if not (splines := parse_formula(settings.data.formula).splines_without_knots):
        return ""
    return (
        f"placing the knots of {splines[0].name} would show single values, unless data.formula "
        "gives them, as in ns(x, knots=[1, 2, 5])"
    )
