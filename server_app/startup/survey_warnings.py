"""The agreement's warnings about sites, rows and settings. `data.checks` has those on columns."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from base.errors import FedkinError, listing, suggestion
from data.checks.check import FEW_ROWS
from data.corrections import Corrections, ways_to_read
from data.formats.registry import stem
from data.reading import FileSettings
from data.schema.events import is_threshold
from data.schema.profiles import Profile
from data.schema.splits import Split
from data.schema.survey import Survey
from data.schema.targets import Classes, Target
from data.selecting import compared_texts, is_site
from data.settings import DataSettings
from data.tables.labels import finder, loose_key
from server_app.result import ALL_SITES


def on_declined(declined: dict[str, str], others: int) -> Iterator[str]:
    """Warn of the sites that decline, or stop the run if there are no others."""
    if not declined:
        return
    site, why = min(declined.items())
    verb = "will not" if "data.where" in why else "declined to"
    message = f"{listing(sorted(declined), 4)} {verb} take part. For {site!r}, {why}."
    tiny = why.startswith("it has fewer than")
    if not others:
        raise FedkinError(message + " Add rows, or ask the sites' owners to lower min-rows." * tiny)
    if "data.where" not in why:
        message += " The results rest on the other sites alone, and may differ for that reason."
    yield message + " Such a site can get its model with `fedkin personalise`." * tiny


def on_sitting_out(sites: dict[str, str], others: int) -> Iterator[str]:
    """Warn of the sites whose replies would show too much, or stop if there are no others."""
    if not sites:
        return
    site, why = min(sites.items())
    message = (
        f"This run needs each site's own replies. Those of {listing(sorted(sites), 4)} would "
        f"describe fewer people than the minimum allows. At {site!r}, {why}."
    )
    if not others:
        raise FedkinError(
            f"{message} Use fewer inputs, or merge rare classes. With three sites or more, mixed "
            "and fedavg can work on secure sums. Owners can also lower min-rows or rows-per-input."
        )
    yield (
        f"{message} Such a site sits out, and can get its model with `fedkin personalise`. If it "
        "does so for having few events, the other sites are not typical, and their models may "
        "misjudge the risk elsewhere. `fedkin compare` and `fedkin study` keep all sites."
    )


def on_settings(profiles: Mapping[str, Profile], settings: DataSettings) -> Iterator[str]:
    """Warn of a setting for a misspelt site or column, which would do nothing."""
    for key, field in FileSettings.model_fields.items():
        for site in (x.rpartition(":")[0] for x in getattr(settings, key)):
            # A name that is like no site's may be that of a file of edges.
            if finder([*profiles])(site) < 0 and (meant := suggestion(site, profiles)):
                yield f"data.{field.alias} names {site!r}, which is no site.{meant}"
    columns = {name for profile in profiles.values() for name in profile.looks}
    known = {*map(loose_key, (*columns, *settings.reading("").names))}
    sites = {"", *map(loose_key, (*profiles, stem(Path(settings.path))))}
    for key, field in Corrections.model_fields.items():
        for text in getattr(settings, key):
            entries = ways_to_read(f"{text}:" if key == "fill" else text)
            named = any(x.site in sites and x.column in known for x in entries)
            # A mark of a missing value needs no column.
            bare = not any(map(str.isalpha, text.replace("=", ":").rpartition(":")[0]))
            if not (named or (key == "missing" and bare)):
                yield (
                    f"data.{field.alias} has {text!r}, which names no column that is used, or no "
                    "site. Correct it: the column comes first, or after the site, as in COLUMN:..."
                )


def on_site_names(sites: Collection[str], settings: DataSettings) -> Iterator[str]:
    """Warn of a misspelt site in `data.where`."""
    find = finder([*sites])
    for name, texts in compared_texts(settings.where).items():
        for text in texts if is_site(name, settings.site_column) else ():
            if find(text) < 0 and (meant := suggestion(text, sites)):
                yield f"data.where names {text!r}, which is no site.{meant}"


def on_masked(surveys: Mapping[str, Survey]) -> Iterator[str]:
    """Warn of the columns in which a node's minimum has masked values."""
    if sites := [site for site, survey in surveys.items() if survey.masked]:
        columns = sorted({name for site in sites for name in surveys[site].masked})
        yield (
            f"At {listing(sites, 4)}, the predictor takes values of {listing(columns, 4)} that are "
            "rarer than the minimum for missing, or for the commonest. Merge rare values in the "
            "files to keep them."
        )


def on_positive(target: Target, surveys: Mapping[str, Survey]) -> Iterator[str]:
    if isinstance(target, Classes):
        seen = finder([label for x in surveys.values() for label in x.target.labels or ()])
        if unseen := [x for x in target.positive if not is_threshold(x) and seen(x) < 0]:
            yield f"data.positive names {listing(unseen)}, which no training row has."


def on_labels(target: Target, surveys: Mapping[str, Survey], data: DataSettings) -> Iterator[str]:
    """Warn of sites that have one class, or rows without a target."""
    if isinstance(target, Classes):
        yield from _on_classes(target, surveys)
    unlabelled = {site: survey.rows - survey.target.rows for site, survey in surveys.items()}
    if sites := [site for site, rows in unlabelled.items() if rows]:
        needed = filter(None, (target.name, data.time, data.entry, data.exposure, data.weight))
        where = "" if sites == [ALL_SITES] else f", at {listing(sites, 4)},"
        yield (
            f"{sum(unlabelled.values())} training and validation rows{where} "
            f"have no {' or '.join(map(repr, needed))} and are not fitted."
        )
    if idle := [site for site, survey in surveys.items() if not survey.target.rows]:
        message = f"No labelled row is left for training at {listing(idle)}."
        if data.order_by:
            message += " data.order-by keeps the latest rows of all sites for testing."
        yield message


def _on_classes(target: Classes, surveys: Mapping[str, Survey]) -> Iterator[str]:
    large = {site: x.target for site, x in surveys.items() if x.target.rows >= FEW_ROWS}
    if target.positive:
        one_class = [site for site, x in large.items() if x.positives in (0, x.rows)]
    else:
        one_class = [site for site, x in large.items() if len(x.labels or ()) == 1]
    if one_class:
        yield (
            f"All training rows of {listing(one_class, 4)} have one class. Other classes can be "
            "learnt there only from other sites."
        )


def on_people(
    repeating: list[str], surveys: Mapping[str, Survey], split: Split, data: DataSettings
) -> Iterator[str]:
    """Warn where a person may have several rows. `repeating` names the ids that repeat."""
    harm = "scores look better than they are, and intervals are too narrow"
    twins = {site: x.twins for site, x in surveys.items() if x.twins is not None}
    if data.person:
        if data.order_by and data.test and split.cuts[1] is None:
            yield (
                "data.order-by places a person by their first row, and too few come late to be "
                "tested on. Unset it to test on other people, or data.person to test on later rows."
            )
    elif repeating:
        yield (
            f"The ids in {listing(repeating, 4)} repeat. If a person has several rows, set "
            f"data.person={repeating[0]}. Otherwise {harm}."
        )
    elif 2 * sum(twins.values()) > len(twins):
        yield (
            f"Many rows of {listing((x for x in twins if twins[x]), 4)} nearly duplicate another. "
            f"If they are the same people's, name the column of ids in data.person. "
            f"Otherwise {harm}."
        )
