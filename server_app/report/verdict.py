"""A run's conclusions in plain sentences, for the top of the report and the end of the summary."""

from collections.abc import Iterator

import numpy as np
import scipy

from base.errors import count, listing
from models.registry import LINEAR
from server_app.report.formatting import (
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
from strategies.selection.comparison.maths import HELPED, HURT, LEVEL, SAME, UNCONVERGED, UNKNOWN
from strategies.selection.comparison.server import ALONE, Compared, Gains

#: Up to so many sites or groups are named in a sentence. More are only counted.
_FEW = 4
_VERDICTS = {
    HELPED: "It clearly helped {}.",
    HURT: "It clearly hurt {}.",
    SAME: "It made no real difference for {}.",
    UNKNOWN: "For {}, the interval includes 0.",
}
_HEADLINES = {
    HELPED: "Learning together helped",
    HURT: "Sites did better alone",
    SAME: "Learning together made no real difference",
}
#: Small and large sites are told apart if their mean gains differ by this factor. Rule of thumb.
_CONTRAST = 2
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
_LOSSES = dict.fromkeys(("log_loss", "partial_log_loss"), "prediction error (log loss)")
_MODELS = {"linear": "linear model", "trees": "model of tree rules"}
_MODELS["blend"] = "blend of linear, smooth and tree models"


def verdict(result: Result) -> list[str]:
    """Return all the sentences on a completed run. The first is the headline."""
    if result.description:
        return [*_analysis(result, result.description), *caveats(result)]
    if result.data and not result.fits:
        sites, columns = count(len(result.data.sites), "site"), len(result.data.columns)
        return [f"Nothing was fitted. The files of {sites} give {count(columns, 'feature')}."]
    answer = [*_comparison(result, result.comparison)] if result.comparison else []
    if result.personalised or not answer:
        answer = [*_description(result), *answer]
    return [*answer, *_best_model(result), *_groups(result), *caveats(result)]


def caveats(result: Result) -> list[str]:
    """Return the sentences on the run's privacy, and on fits that did not converge."""
    return [*_privacy(result), *_convergence(result)]


def headline(gains: Gains) -> str:
    """Say in one sentence whether learning together helped, and count any sites that disagree."""
    sites, overall = len(gains.sites), gains.headline.verdict
    counts = {word: len(gains.sites_with(word)) for word in (HELPED, HURT)}
    if counts[HELPED] == sites > 1:
        return "Learning together helped every site."
    clear = " and ".join(f"{word} {n}" for word, n in counts.items() if n and word != overall)
    if overall == UNKNOWN and clear:
        return f"Learning together {clear} of {count(sites, 'site')}."
    if overall == UNKNOWN:
        return "There are too few rows to tell whether learning together helped."
    it = "learning together" if overall == HURT else "it"
    but = f" on average, but {it} {clear} of {count(sites, 'site')}"
    return f"{_HEADLINES[overall]}{but if clear else ''}."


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
        loss = _LOSSES.get(comparison.loss, display_name(comparison.loss))
        yield f"On average, a site's {loss} is {_change(gain)} than when it learns alone{interval}."
    yield from _who_gains(result, gains)
    each = [
        sentence.format(listing(names) if len(names) <= _FEW else count(len(names), "site"))
        for word, sentence in _VERDICTS.items()
        if (names := gains.sites_with(word))
    ]
    if len(gains.sites_with(UNKNOWN)) > _FEW:
        gaining = sum((x.gain or 0) > 0 for x in gains.sites.values())
        each.insert(0, f"The estimated gain is above 0 at {gaining} of {len(gains.sites)} sites.")
    if not gains.sites:
        each = ["Under secure sums, a site sees its own gain with `fedkin personalise`."]
    if len(gains.sites) != 1:  # of one, the headline has said it all
        yield " ".join(each)
    rows = f"{gains.overall.rows:,} {result.unit}"
    if comparison.folds:
        yield (
            f"This compares each site's own linear model with {_in_words(result, name, 'linear')}. "
            f"All {rows} were used, each predicted by models that had not seen it."
        )
    else:
        yield f"This compares each site's own model with that of {name}, on {rows} held out."
    if result.settings.get("data.order-by"):
        yield "Rows that are close in time have correlated errors, so intervals may be too narrow."
    if not gains.average and (gains.sites_with(HELPED) or gains.sites_with(HURT)):
        yield "By chance alone, about 1 site in 40 can be called helped, and as many hurt."


def _who_gains(result: Result, gains: Gains) -> Iterator[str]:
    """Say how much small and large sites gain, if the gain clearly goes with a site's size."""
    known = result.data.sites if result.data else {}
    pairs = [(known[k].rows, x.shares[1]) for k, x in gains.sites.items() if k in known and x.low]
    if len(pairs) <= _FEW or gains.margin is None:
        return
    sizes, shares = np.array(pairs, float).T
    cuts = {float(f"{size:.1g}") for size in sizes}
    sides = [(cut, sizes < cut) for cut in sorted(cuts) if 1 < (sizes < cut).sum() < len(sizes) - 1]
    if not sides:
        return
    # As a regression tree does, take the cut that leaves the least variance.
    cut, small = max(sides, key=lambda x: np.cov(x[1], shares)[0, 1] ** 2 / x[1].var())
    below, above = shares[small].mean(), shares[~small].mean()
    less, more = sorted([below, above])
    differ = scipy.stats.mannwhitneyu(shares[small], shares[~small]).pvalue < 1 - LEVEL
    if differ and more > _CONTRAST * less and more - less > gains.margin:
        yield (
            f"At the {small.sum()} sites with under {cut:,.0f} rows it is {_change(below)}, and at "
            f"the {(~small).sum()} larger ones {_change(above)}."
        )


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
        fitted = sum(not site.held_out for site in result.sites.values())
        yield f"{lead} fitted models for {count(fitted, 'site')}."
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
        which = "pooled" if result.comparison else "common"
        yield f"All sites have the {which} model until they get their own by `fedkin personalise`."


def _convergence(result: Result) -> Iterator[str]:
    # The verdicts of a cross-validation do not rest on the baselines' final fits.
    tested = result.comparison and not result.comparison.folds
    fits = {result.lead: result} if result.comparison and not tested else result.fits
    names = [name for name, fit in fits.items() if not fit.converged]
    # In 0.1.0, `converged` meant that the weights had stopped moving, which they seldom do.
    # A study's warnings say why it has not converged.
    if not names or result.versions.get("fedkin") == "0.1.0" or result.description:
        return
    *others, last = names
    subject = f"{', '.join(others)} and {last}" if others else last
    if result.task == "clustering":
        consequence = "so more rounds may change the clusters. Raise `rounds`"
    elif tested:
        whom = "any method" if ALONE in names else "them" if others else "it"
        consequence = f"so there is no verdict on {whom}. Raise `rounds`"
    else:
        consequence = "so more rounds may change the models. Raise `rounds`"
    yield f"{subject} did not converge, {consequence}."


def _best_model(result: Result) -> Iterator[str]:
    """Say in words which model `auto` chose."""
    if result.auto and result.auto.rows:
        model = _in_words(result, result.lead, result.model["name"])
        saved = "" if result.summed else ", and is the one saved"
        yield f"The model to use is {model}. It was chosen on validation rows{saved}."


def _in_words(result: Result, strategy: str, model: str) -> str:
    kind = _CANDIDATES[strategy]
    tried = (
        (x.settings for x in result.auto.evidence if x.strategy == strategy) if result.auto else ()
    )
    settings = next((x for x in tried if x.get("model.name", model) == model), {})
    if model == "blend":
        kind = "a {}, adapted to each site"
    elif strategy == "mixed" and (result.settings | settings).get("mixed.slopes") == "none":
        kind = "a shared {} with an intercept for each site"
    return kind.format(_MODELS.get(model, "neural network"))


def _groups(result: Result) -> Iterator[str]:
    """Say which groups the run's own strategy found. Those of other fits are further down."""
    if not (result.groups and result.details.tested):
        return
    who, groups = result.lead, list(result.groups.values())
    smallest, largest = min(map(len, groups)), max(map(len, groups))
    if len(groups) == 1:
        yield f"{who} found one group of {count(largest, 'site')}."
    elif max(len(groups), largest) <= _FEW:
        named = "; ".join(listing(x) if x[1:] else f"{x[0]!r} alone" for x in groups)
        yield f"{who} found {len(groups)} groups: {named}."
    else:
        sizes = f"{smallest} to {largest} sites" if smallest < largest else count(largest, "site")
        yield f"{who} found {len(groups)} groups of {sizes}."
