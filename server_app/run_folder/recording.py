"""The content of result.json."""

import platform
from importlib.metadata import version
from statistics import fmean

from base.arrays import Json
from server_app.fits import Fits
from server_app.run_folder.top_inputs import top_inputs
from server_app.startup.identity import file_digests
from server_app.startup.session import Session
from strategies.engine.journal import Journal
from strategies.registry import AUTO
from strategies.settings import project
from strategies.shared.method import Outcome

INTERRUPTED = "The run was interrupted. Go on with it by resume=true."


def completed(session: Session, fits: Fits) -> Json:
    journal = session.federation.journal
    each = {name: {"bytes": _traffic(journal, name)} | _fit(x) for name, x in fits.outcomes.items()}
    lead = next(iter(each))
    return {
        "status": "completed",
        **_common(session.job.settings.flat(), journal),
        "strategy": AUTO if fits.auto else lead,
        "task": session.job.schema.target.task,
        "data": session.data,
        "files": file_digests(session.job.settings),
        "auto": fits.auto,
        **each[lead],
        "top_inputs": top_inputs(fits.outcomes[lead]),
        "baselines": {name: each[name] for name in fits.baselines},
        "comparison": fits.comparison,
    }


def failed(settings: Json, error: str, journal: Journal | None = None) -> Json:
    return {
        "status": "failed",
        "error": error,
        **_common(settings, journal),
        "rounds": 0,
        "converged": False,
        "sites": {},
    }


def _common(settings: Json, journal: Journal | None) -> Json:
    return {
        "strategy": settings["strategy"],
        "settings": settings,
        "versions": versions(),
        "exchanges": journal.exchanges if journal else 0,
        "resumed_at": journal.resumed_at if journal else None,
        "warnings": journal.warnings if journal else [],
    }


def versions() -> Json:
    libraries = {name: version(name) for name in ("flwr", "numpy", "scipy", "scikit-learn")}
    return {"fedkin": project()["version"], "python": platform.python_version()} | libraries


def _traffic(journal: Journal, strategy: str) -> Json:
    rows = [row for row in journal.history if row["strategy"] == strategy]
    return {way: sum(row[f"bytes_{way}"] for row in rows) for way in ("down", "up")}


def _fit(outcome: Outcome) -> Json:
    job, fit = outcome.job, outcome.fit
    groups = [-1] * len(job.sites) if fit.groups is None else fit.groups.tolist()
    unscored: Json = {"rows": None, "train": {}, "test": {}}
    sites = {
        site: {
            "group": group if group >= 0 else None,
            **outcome.scores.get(site, unscored),
            **fit.site_details.get(site, {}),
        }
        for site, group in zip(job.sites, groups, strict=True)
    }
    for site in job.held_out:
        sites[site]["held_out"] = True
    fitted = [site for site in sites.values() if "held_out" not in site]
    held_out = {"test_held_out": _means([sites[site]["test"] for site in job.held_out])}
    return {
        "model": fit.model.model_dump(mode="json"),
        "rounds": fit.rounds,
        "converged": fit.converged,
        **{part: _means([site[part] for site in fitted]) for part in ("train", "test")},
        "test_undefined": _undefined([site["test"] for site in fitted]),
        **(held_out if job.held_out else {}),
        "details": fit.details,
        "sites": sites,
    }


def _means(scores: list[Json]) -> Json:
    """Average each score over the sites where it is defined. Every site counts the same."""
    names = dict.fromkeys(name for site in scores for name in site)
    defined = {name: [s[name] for s in scores if s.get(name) is not None] for name in names}
    return {name: fmean(values) if values else None for name, values in defined.items()}


def _undefined(scores: list[Json]) -> Json:
    """Count the sites that each mean leaves out."""
    return {name: sum(site.get(name) is None for site in scores) for name in _means(scores)}
