"""A run's conclusions in plain sentences, for the top of the report and the end of the summary."""

from collections.abc import Iterator

import numpy as np

from base.errors import count, listing
from models.registry import LINEAR
from server_app.report.formatting import (
    as_words,
    common_effects,
    display_name,
    effect_cells,
    effect_name,
    format_number,
    format_p,
    percent,
)
from server_app.result import Result
from strategies.describe.table import Description
from strategies.selection.comparison.maths import HELPED, HURT, SAME, UNCONVERGED, UNKNOWN
from strategies.selection.comparison.server import ALONE, Compared, Gains

#: Up to so many sites or groups are named in a sentence. More are only counted.
_FEW = 4
_VERDICTS = {
    HELPED: "Learning together helped {}.",
    HURT: "It hurt {}.",
    SAME: "It made no real difference for {}.",
    UNKNOWN: "There are too few rows to tell for {}.",
}
#: What each candidate of `auto` fits, in words. The gap takes the kind of model.
_CANDIDATES = {
    "mixed": "a shared {} whose intercept and slopes vary between sites",
    "pooled": "one {} for all sites, fitted as if their rows were pooled",
    "fedavg": "one {} for all sites, trained by federated averaging",
    "finetune": "a shared {} that each site fine-tunes",
    "ifca": "a {} for each group of similar sites",
    "gtv": "a {} for each site, pulled towards those of similar sites",
    "local": "a separate {} for each site",
}
_MODELS = {"linear": "linear model", "trees": "model of tree rules", "blend": "blended model"}


def verdict(result: Result) -> list[str]:
    """Return all the sentences on a completed run. The first is the headline."""
    if result.description:
        return [*_analysis(result, result.description), *caveats(result)]
    if result.data and not result.fits:
        sites, columns = count(len(result.data.sites), "site"), len(result.data.columns)
        return [f"Nothing was fitted. The files of {sites} give {count(columns, 'feature')}."]
    answer = _comparison(result, result.comparison) if result.comparison else _description(result)
    return [*answer, *caveats(result), *_best_model(result), *_groups(result)]


def caveats(result: Result) -> list[str]:
    """Return the sentences on the run's privacy, and on fits that did not converge."""
    return [*_privacy(result), *_convergence(result)]


def headline(gains: Gains) -> str:
    """Say in one sentence whether learning together helped.

    The sentence is about the average only if most sites agree with it. It then also counts the
    sites whose verdict is the opposite.
    """
    sites, overall = len(gains.sites), gains.headline.verdict
    counts = {word: len(gains.sites_with(word)) for word in (HELPED, HURT)}
    if counts[HELPED] == sites:
        return "Learning together helped every site."
    if len(gains.sites_with(SAME)) == sites:
        return "Learning together made no real difference at any site."
    if overall in counts:
        way, sign, other = ("together", 1, HURT) if overall == HELPED else ("alone", -1, HELPED)
        majority = sum(sign * np.sign(gain.gain or 0) for gain in gains.sites.values())
        if majority > 0 and counts[overall] >= counts[other]:
            but = f", but learning together {other} {counts[other]} of {sites}"
            return f"On average, sites did better {way}{but if counts[other] else ''}."
    if clear := [f"{word} {number}" for word, number in counts.items() if number]:
        return f"Learning together {' and '.join(clear)} of {count(sites, 'site')}."
    if overall in counts:
        return "Some sites did better together and some alone, none of them clearly."
    if overall == SAME:
        return "On average, learning together made no real difference."
    return "There are too few test rows to tell whether learning together helped."


def _analysis(result: Result, description: Description) -> Iterator[str]:
    """Say how large the cohort is or, after a study, what the effect of its first term is."""
    if not (effects := result.effects):
        rows, sites = description.statistics[0].count, len(result.data.sites) if result.data else 0
        yield f"The cohort has {count(rows or 0, 'row')} at {count(sites, 'site')}."
        return
    first = common_effects(effects)[0]
    estimate, interval = effect_cells(first, effects.ratio)
    measure = f"{display_name(effects.ratio or 'effect')} of {effect_name(first)}"
    if first.estimate is None:
        yield f"The {measure} cannot be estimated."
    else:
        yield f"The {measure} is {estimate} (95% interval: {interval})."
    yield " ".join(effects.notes[:2] if effects.event else effects.notes[:1])
    if effects.forests and (summary := effects.forests[0].summary):
        yield (
            f"Between the {summary.sites} sites that have an estimate of their own, I² is "
            f"{summary.i_squared:.0%} (p for heterogeneity: {format_p(summary.heterogeneity_p)})."
        )


def _comparison(result: Result, comparison: Compared) -> Iterator[str]:
    """Say how the sites did together, compared with each learning alone."""
    name, gains = comparison.strategy, comparison.methods[comparison.strategy]
    if gains.headline.verdict == UNCONVERGED:
        yield "There is no verdict on learning together, because a fit has not converged."
        return
    yield headline(gains)
    low, gain, high = gains.headline.shares
    if gain is not None:
        interval = f" (95% interval: {_change(low)} to {_change(high)})" if low and high else ""
        yield (
            f"On average, a site's {display_name(comparison.loss)} is {_change(gain)} with {name} "
            f"than when it learns alone{interval}."
        )
    yield " ".join(
        sentence.format(listing(names) if len(names) <= _FEW else count(len(names), "site"))
        for word, sentence in _VERDICTS.items()
        if (names := gains.sites_with(word))
    )
    if result.settings["data.order-by"]:
        yield "Rows that are close in time have correlated errors, so intervals may be too narrow."
    undecided = (gains.sites[site] for site in gains.sites_with(UNKNOWN))
    if any(x.low and x.high and x.low * x.high > 0 for x in undecided):
        yield (
            "An interval can exclude 0 by chance, so a verdict also allows for the number of sites "
            "and for rare large errors."
        )
    if not gains.average and (gains.sites_with(HELPED) or gains.sites_with(HURT)):
        yield "By chance alone, about 1 site in 40 can be called helped, and as many hurt."


def _change(gain: float) -> str:
    return f"{percent(abs(gain)).lstrip('+')} {'higher' if gain < 0 else 'lower'}"


def _description(result: Result) -> Iterator[str]:
    """Say what was fitted and how well it scores, for a run without a comparison."""
    lead, sites = result.lead, count(len(result.sites), "site")
    if result.personalised:
        yield f"The model of {lead} was personalised on the rows of {sites}."
        if alone := [name for name, site in result.sites.items() if not site.shared]:
            yield f"It did not help {listing(alone, _FEW)}, whose own model is kept."
    elif result.exported:
        yield f"This is the model of {listing(result.sites)}, from a run of {lead}."
    elif result.task == "clustering" and result.details.clusters is not None:
        yield f"{lead} put the rows of {sites} into {result.details.clusters} clusters."
    else:
        yield f"{lead} fitted models for {sites}."
    if scores := [
        f"{display_name(key)} {format_number(score)}"
        for key in ("rmse", "r2", "d2", "accuracy", "auc", "concordance")
        if (score := result.test.get(key)) is not None
    ]:
        yield f"The sites' mean scores on test rows are {' and '.join(scores)}."
    if result.task == "clustering" or result.exported or result.private or result.summed:
        return
    if len(result.sites) == 1:
        yield "There is only one site, so nothing was learnt together."
    else:
        yield "This run did not test whether learning together helped. `fedkin compare` does."


def _privacy(result: Result) -> Iterator[str]:
    settings = result.settings
    if result.private:
        unit = "person" if settings["data.person"] else "row"
        condition = ", if enough sites have added their share of the noise"
        yield (
            f"The run is differentially private for each {unit} at each site, with epsilon "
            f"{settings['privacy.epsilon']:g} and delta {settings['privacy.delta']:g}"
            f"{condition if settings['privacy.noise'] == 'shared' else ''}. "
            "No score has left a site."
        )
    if result.summed:
        yield "The sums were secure, so the coordinator saw no single site's contribution."
    if (result.private or result.summed) and result.model.get("name") in LINEAR:
        yield "All sites have the common model. Each can adapt it with `fedkin personalise`."


def _convergence(result: Result) -> Iterator[str]:
    names = [name for name, fit in result.fits.items() if not fit.converged]
    # In 0.1.0, `converged` meant that the weights had stopped moving, which they seldom do.
    # A study's warnings say why it has not converged.
    if not names or result.versions.get("fedkin") == "0.1.0" or result.description:
        return
    *others, last = names
    subject = f"{', '.join(others)} and {last}" if others else last
    if result.task == "clustering":
        consequence = "so more rounds may change the clusters. Raise `rounds`"
    elif result.comparison:
        whom = "any method" if ALONE in names else "them" if others else "it"
        consequence = f"so there is no verdict on {whom}. Raise `rounds`"
    else:
        consequence = "so more rounds may change the models. Raise `rounds`"
    yield f"{subject} did not converge, {consequence}."


def _best_model(result: Result) -> Iterator[str]:
    """Say in words which model `auto` chose, and then give its settings."""
    if not (auto := result.auto) or not auto.rows:
        return
    kind = _CANDIDATES[auto.strategy]
    if auto.strategy == "mixed" and (result.settings | auto.settings)["mixed.slopes"] == "none":
        kind = "a shared {} with an intercept for each site"
    model = kind.format(_MODELS.get(result.model["name"], "neural network"))
    yield (
        f"The best model was {model}. It was chosen on validation rows, and its settings are "
        f"{as_words({'strategy': auto.strategy} | auto.settings)}."
    )
    if result.comparison and (compared := result.comparison.strategy) != auto.strategy:
        yield f"The gains above are those of {compared}, the best method that learns together."


def _groups(result: Result) -> Iterator[str]:
    if not (name := result.grouping) or not result.fits[name].details.tested:
        return
    groups = list(result.fits[name].groups.values())
    smallest, largest = min(map(len, groups)), max(map(len, groups))
    who = name if name == result.lead else f"{name}, which was also fitted,"
    if len(groups) == 1:
        yield f"{who} found one group of {count(largest, 'site')}."
    elif max(len(groups), largest) <= _FEW:
        named = "; ".join(listing(x) if x[1:] else f"{x[0]!r} alone" for x in groups)
        yield f"{who} found {len(groups)} groups: {named}."
    else:
        sizes = f"{smallest} to {largest} sites" if smallest < largest else count(largest, "site")
        yield f"{who} found {len(groups)} groups of {sizes}."
