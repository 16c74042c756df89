"""A run's answer in plain sentences. The first is the headline."""

from collections.abc import Iterator

import numpy as np

from base.errors import count, listing
from models.registry import LINEAR
from server_app.report.formatting import as_words, figure, name_of, percent
from server_app.result import Result
from strategies.selection.comparison.maths import HELPED, HURT, SAME, UNCONVERGED, UNKNOWN
from strategies.selection.comparison.server import ALONE, Compared, Gains

_FEW_GROUPS = 4
_PHRASES = {
    HELPED: "Learning together helped {}.",
    HURT: "It hurt {}.",
    SAME: "It made no real difference for {}.",
    UNKNOWN: "There are too few rows to tell for {}.",
}


def verdict(result: Result) -> list[str]:
    answer = _compared(result, result.comparison) if result.comparison else _alone(result)
    return [*answer, *protection(result), *unconverged(result), *_choice(result), *_groups(result)]


def protection(result: Result) -> Iterator[str]:
    settings = result.settings
    if result.private:
        unit = "person" if settings["data.person"] else "row"
        shared = ", if enough sites have added their share of the noise"
        yield (
            f"The run is differentially private for each {unit} at each site, with epsilon "
            f"{settings['privacy.epsilon']:g} and delta {settings['privacy.delta']:g}"
            f"{shared * (settings['privacy.noise'] == 'shared')}. No score has left a site."
        )
    if result.summed:
        yield "The sums were secure: the coordinator has seen no site's own part."
    if (result.private or result.summed) and result.model.get("name") in LINEAR:
        yield "All sites have the common model. `fedkin personalise` gives each its own, at home."


def unconverged(result: Result) -> Iterator[str]:
    names = [name for name, fit in result.fits.items() if not fit.converged]
    # In 0.1.0, `converged` meant that the weights had stopped moving, which they seldom do.
    if not names or result.versions.get("fedkin") == "0.1.0":
        return
    said = f"{_joined(names)} did not converge"
    if result.task == "clustering":
        yield f"{said}, though clusters mostly settle sooner. Raise `rounds` to check."
    elif result.comparison:
        whom = "any method" if ALONE in names else "them" if names[1:] else "it"
        yield f"{said}, so there is no verdict on {whom}. Raise `rounds`."
    else:
        yield f"{said}, so the models may yet change. Raise `rounds`."


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _compared(result: Result, comparison: Compared) -> Iterator[str]:
    name, gains = comparison.strategy, comparison.methods[comparison.strategy]
    if gains.headline.verdict == UNCONVERGED:
        yield "There is no verdict on learning together, because a fit has not converged."
        return
    yield headline(gains)
    low, gain, high = gains.headline.shares
    if gain is not None:
        reach = f" (95% interval: {_change(low)} to {_change(high)})" if low and high else ""
        yield (
            f"On average, a site's {name_of(comparison.loss)} is {_change(gain)} with {name} "
            f"than alone{reach}."
        )
    yield " ".join(
        phrase.format(listing(names) if len(names) <= 4 else count(len(names), "site"))
        for word, phrase in _PHRASES.items()
        if (names := gains.sites_with(word))
    )
    if result.settings["data.order-by"]:
        yield "Rows that are close in time tend to err alike, so the intervals may be too narrow."
    doubted = (gains.sites[site] for site in gains.sites_with(UNKNOWN))
    if any(x.low and x.high and x.low * x.high > 0 for x in doubted):
        yield (
            "An interval can miss 0 by chance, so a verdict also allows for the number of sites "
            "and for rare large errors."
        )
    if not gains.average and (gains.sites_with(HELPED) or gains.sites_with(HURT)):
        yield "By chance alone, about 1 site in 40 can be called helped, and as many hurt."


def headline(gains: Gains) -> str:
    """Speak of the average only where most sites go its way, and name any that it hides."""
    sites, overall = len(gains.sites), gains.headline.verdict
    said = {word: len(gains.sites_with(word)) for word in (HELPED, HURT)}
    if said[HELPED] == sites:
        return "Learning together helped every site."
    if len(gains.sites_with(SAME)) == sites:
        return "Learning together made no real difference at any site."
    if overall in said:
        way, sign, other = ("together", 1, HURT) if overall == HELPED else ("alone", -1, HELPED)
        leaning = sum(sign * np.sign(gain.gain or 0) for gain in gains.sites.values())
        if leaning > 0 and said[overall] >= said[other]:
            but = f", but learning together {other} {said[other]} of {sites}" * bool(said[other])
            return f"On average, sites did better {way}{but}."
    if clear := [f"{word} {number}" for word, number in said.items() if number]:
        return f"Learning together {' and '.join(clear)} of {count(sites, 'site')}."
    if overall in said:
        return "Some sites did better together and some alone, none of them clearly."
    if overall == SAME:
        return "On average, learning together made no real difference."
    return "There are too few test rows to tell whether learning together helped."


def _change(gain: float) -> str:
    return f"{percent(abs(gain)).lstrip('+')} {'higher' if gain < 0 else 'lower'}"


def _alone(result: Result) -> Iterator[str]:
    lead, sites = result.lead, count(len(result.sites), "site")
    if result.personalised:
        yield f"The model of {lead} has been refined on the own rows of {sites}."
        if alone := [name for name, site in result.sites.items() if not site.shared]:
            yield f"It did not help {listing(alone, 4)}, whose own model is kept."
    elif result.exported:
        yield f"This is the model of {listing(result.sites)}, from a run of {lead}."
    elif result.task == "clustering" and result.details.clusters is not None:
        yield f"{lead} put the rows of {sites} into {result.details.clusters} clusters."
    else:
        yield f"{lead} fitted models for {sites}."
    telling = "rmse", "r2", "d2", "accuracy", "auc", "concordance"
    shown = [key for key in telling if result.test.get(key) is not None]
    if scores := [f"{name_of(key)} {figure(result.test[key])}" for key in shown]:
        yield f"On test rows, a site has on average {' and '.join(scores)}."
    if result.task == "clustering" or result.exported or result.private or result.summed:
        return
    if len(result.sites) == 1:
        yield "There is only one site, so nothing was learnt together."
    else:
        yield "Whether learning together helped was not tested; `fedkin compare` does that."


def _choice(result: Result) -> Iterator[str]:
    if not (auto := result.auto) or not auto.rows:
        return
    settings = f" with {as_words(auto.settings)}" if auto.settings else ""
    yield f"Validation rows chose {auto.strategy}{settings}, and the run holds its models."
    if result.comparison and (rival := result.comparison.strategy) != auto.strategy:
        yield f"The figures above are for {rival}, the best on those rows of the ways to share."


def _groups(result: Result) -> Iterator[str]:
    if not (name := result.grouping):
        return
    fit = result.fits[name]
    groups = list(fit.groups.values())
    if not fit.details.tested:
        return
    who = name if name == result.lead else f"{name}, which was also fitted,"
    if len(groups) == 1:
        yield f"{who} finds one group, of {count(len(groups[0]), 'site')}."
    elif len(groups) <= _FEW_GROUPS and max(map(len, groups)) <= 4:
        named = "; ".join(listing(names) + " alone" * (len(names) == 1) for names in groups)
        yield f"{who} finds {len(groups)} groups: {named}."
    else:
        least, most = min(map(len, groups)), max(map(len, groups))
        sizes = f"{least} to " * (least < most) + count(most, "site")
        yield f"{who} finds {len(groups)} groups of {sizes}."
