"""A run's answer in plain sentences. The first is the headline."""

from collections.abc import Iterator

from base.errors import count, listing
from server_app.report.formatting import as_words, figure, name_of, percent
from server_app.result import Result
from strategies.selection.comparison.maths import HELPED, HURT, SAME, UNKNOWN, VERDICTS
from strategies.selection.comparison.server import Compared

#: With so many sites, some verdicts are wrong by chance. It is 1 / 5%.
_MANY = 20
_FEW_GROUPS = 4


def verdict(result: Result) -> list[str]:
    answer = _compared(result, result.comparison) if result.comparison else _alone(result)
    return [*answer, *_choice(result), *_groups(result)]


def _compared(result: Result, comparison: Compared) -> Iterator[str]:
    name, gains = comparison.strategy, comparison.methods[comparison.strategy]
    said, sites = {word: gains.sites_with(word) for word in VERDICTS}, gains.sites
    yield _headline(said, len(sites), gains.overall.verdict)
    low, gain, high = gains.overall.shares
    if gain is not None:
        reach = f" (95% interval: {_change(low)} to {_change(high)})" if low and high else ""
        yield (
            f"On average, a site's {name_of(comparison.loss)} is {_change(gain)} with {name} "
            f"than alone{reach}."
        )
    phrases = {
        HELPED: "Learning together helped {}.",
        HURT: "It hurt {}.",
        SAME: "It made no real difference for {}.",
        UNKNOWN: "There are too few rows to tell for {}.",
    }
    yield " ".join(
        phrases[word].format(listing(names) if len(names) <= 4 else count(len(names), "site"))
        for word, names in filter(all, said.items())
    )
    if result.settings["data.order-by"]:
        yield "Rows that are close in time tend to err alike, so the intervals may be too narrow."
    if len(sites) >= _MANY and (said[HELPED] or said[HURT]):
        yield "By chance alone, about 1 site in 40 can be called helped, and as many hurt."


def _headline(said: dict[str, list[str]], sites: int, overall: str) -> str:
    if len(said[HELPED]) == sites:
        return "Learning together helped every site."
    if overall in (HELPED, HURT):
        return f"On average, sites did better {'together' if overall == HELPED else 'alone'}."
    # Among many sites, a few verdicts mean nothing.
    clear = [
        f"{word} {len(said[word])}" for word in (HELPED, HURT) if _MANY * len(said[word]) > sites
    ]
    if clear:
        return f"Learning together {' and '.join(clear)} of {count(sites, 'site')}."
    if overall == SAME:
        return "On average, learning together made no real difference."
    return "There are too few test rows to tell whether learning together helped."


def _change(gain: float) -> str:
    return f"{percent(abs(gain)).lstrip('+')} {'higher' if gain < 0 else 'lower'}"


def _alone(result: Result) -> Iterator[str]:
    lead, sites = result.lead, count(len(result.sites), "site")
    if result.exported:
        yield f"This is the model of {listing(result.sites)}, from a run of {lead}."
    elif result.task == "clustering" and result.details.clusters is not None:
        yield f"{lead} put the rows of {sites} into {result.details.clusters} clusters."
    else:
        yield f"{lead} fitted models for {sites}."
    shown = [key for key in ("rmse", "r2", "accuracy", "auc") if result.test.get(key) is not None]
    if scores := [f"{name_of(key)} {figure(result.test[key])}" for key in shown]:
        yield f"On test rows, a site has on average {' and '.join(scores)}."
    if result.task == "clustering" or result.exported:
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
