"""Making a run's `Result`."""

import platform
from functools import cache
from importlib.metadata import version

from base.arrays import Json
from models.families import calibration
from server_app.external import Validated
from server_app.result import Details, FitResult, Result, SiteResult
from server_app.run_folder.top_inputs import rules, top_inputs
from server_app.startup.identity import file_digests
from server_app.startup.session import Session
from strategies.engine.journal import Journal
from strategies.engine.lanes import of_plan
from strategies.registry import AUTO
from strategies.settings import project
from strategies.shared.method import Outcome
from strategies.shared.scoring import means

INTERRUPTED = "The run was interrupted. Go on with it by resume=true."


def completed(session: Session, run: Validated) -> Result:
    fits = run.fits
    journal, settings = session.federation.journal, session.job.settings
    result = Result(
        status="completed",
        **_without_fit(settings.flat(), journal),
        task=session.job.schema.target.task,
        data=session.data,
        files=file_digests(settings),
    )
    if fits.description:
        result.description = fits.description
    if departed := [*journal.roll.get("dropped", ()), *session.federation.departed]:
        result.departed = sorted(departed)
    return result.model_copy(update=_of_fits(run, journal)) if fits.outcomes else result


def _of_fits(run: Validated, journal: Journal) -> Json:
    """Return the fields of a `Result` that come from its fits."""
    fits, notes, tables = run
    each = {k: _fit(x, notes.get(k, {}), journal, k) for k, x in fits.outcomes.items()}
    name, first = next(iter(fits.outcomes.items()))
    return {field: getattr(each[name], field) for field in each[name].model_fields_set} | {
        "strategy": AUTO if fits.auto else name,
        "auto": fits.auto,
        "top_inputs": top_inputs(first),
        "rules": rules(first),
        "baselines": {name: each[name] for name in fits.baselines},
        "comparison": fits.comparison,
        "effects": fits.effects,
        "calibration": [] if first.calibration is None else calibration.points(first.calibration),
        **tables,
    }


def failed(settings: Json, error: str, journal: Journal | None = None) -> Result:
    return Result(
        status="failed", error=error, **_without_fit(settings, journal or Journal(None, 0))
    )


def _without_fit(settings: Json, journal: Journal) -> Json:
    """Return the fields that every `Result` has, as they are if nothing was fitted."""
    return {
        "strategy": settings["strategy"],
        "rounds": 0,
        "converged": False,
        "sites": {},
        "settings": settings,
        "versions": versions(),
        "exchanges": journal.exchanges if journal.identity else 0,
        "resumed_at": journal.resumed_at,
        "warnings": journal.warnings,
    }


@cache
def versions() -> Json:
    libraries = {name: version(name) for name in ("flwr", "numpy", "scipy", "scikit-learn")}
    return {"fedkin": project()["version"], "python": platform.python_version()} | libraries


def _fit(outcome: Outcome, notes: dict[str, Json], journal: Journal, strategy: str) -> FitResult:
    job, fit = outcome.job, outcome.fit
    groups = [-1] * len(job.sites) if fit.groups is None else fit.groups.tolist()
    unscored: Json = {"rows": None, "train": {}, "test": {}}
    sites = {
        site: SiteResult.model_validate(
            {"group": group if group >= 0 else None}
            | outcome.scores.get(site, unscored)
            | _plain(fit.site_details.get(site, {}))
        )
        for site, group in zip(job.sites, groups, strict=True)
    }
    for site, row in zip(job.held_out[::-1], fit.weights.index[::-1].tolist(), strict=False):
        entry, note = sites[site], notes.get(site, {})
        entry.adapted = entry.model_dump(include={"rows", "train", "test"}) | {"row": row}
        entry.rows, entry.train = {"train": 0, "test": note.get("rows", 0)}, {}
        entry.held_out, entry.test = True, note.get("test", {})
    fitted = [site for site in sites.values() if not site.held_out]
    test = means([site.test for site in fitted])
    history = of_plan(journal.history, strategy)
    record = FitResult(
        bytes={way: sum(row[f"bytes_{way}"] for row in history) for way in ("down", "up")},
        own_exchanges=len(history),
        replies=sum(row["sites"] for row in history),
        model=fit.model.model_dump(mode="json"),
        rounds=fit.rounds,
        converged=fit.converged,
        train=means([site.train for site in fitted]),
        test=test,
        test_undefined={name: sum(x.test.get(name) is None for x in fitted) for name in test},
        details=Details(**_plain(fit.details)),
        sites=sites,
    )
    for name, value in (outcome.means or {}).items():
        setattr(record, name, value)
    if (index := outcome.adjusted_rand) is not None:
        record.adjusted_rand = index
    if job.held_out:
        record.test_held_out = means([sites[site].test for site in job.held_out])
        record.test_adapted = means([sites[site].adapted["test"] for site in job.held_out])
    return record


def _plain(details: Json) -> Json:
    """Return a strategy's details with text for keys, as JSON needs."""
    return {str(key): value for key, value in details.items()}
