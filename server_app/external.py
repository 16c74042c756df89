"""External validation of a run: at its held-out sites, or at every site left out in turn."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from flwr.serverapp import Grid

from base.arrays import Json
from base.errors import FedkinError
from base.logs import log
from data.settings import EACH
from server_app.fits import Fits, fit_all
from server_app.startup.session import Session, without
from strategies.engine.federation import AbsenceError
from strategies.engine.journal import Journal
from strategies.registry import AUTO
from strategies.shared.external import Validation, pooled, site_rows

#: What history.csv keeps of a left-out fit. Its metrics would pass for those of the run's own.
_KEPT = "exchange", "phase", "round", "sites", "bytes_down", "bytes_up"


class Validated(NamedTuple):
    fits: Fits
    notes: dict[str, dict[str, Json]]
    """For each of those fits, the replies of its held-out sites."""
    tables: Json
    """The result's `external` and `external_summary`, if sites were left out."""


def fit_and_validate(grid: Grid, session: Session) -> Validated:
    """Carry out the run's fits, and score the sites that `data.test-sites` leaves out."""
    job, rows = session.job, defaultdict[str, list[Json]](list)

    def fitted(session: Session) -> Validated:
        fits = fit_all(grid, session)
        if not (session.job.held_out and fits.outcomes):
            return Validated(fits, {}, {})
        notes = Validation(session.federation, fits.outcomes).outcome_on(grid)
        lead = next(iter(fits.outcomes))
        for label, name in {AUTO if fits.auto else lead: lead, **{x: x for x in notes}}.items():
            if label == AUTO or not fits.auto or name in fits.baselines:
                first = {"strategy": label} | ({"chosen": name} if fits.auto else {})
                rows[label] += (first | x for x in site_rows(fits.outcomes[name], notes[name]))
        return Validated(fits, notes, {})

    in_turn = job.sites if job.settings.data.test_sites == EACH else ()
    if in_turn:
        news = "data.test-sites=each takes %d fits: one of all sites, and one without each of them."
        log.info(news, len(in_turn) + 1)
    run = fitted(session)
    for at, site in enumerate(in_turn if run.fits.outcomes else (), 1):
        log.info("Leaving out %r (%d of %d)", site, at, len(in_turn))
        with _leaving_out(site, at, session.federation.journal):
            fitted(without(grid, session, site))
    table = [row for some in rows.values() for row in some]
    # A site that could not be scored lacks columns, so the fullest row gives their order.
    blank = dict.fromkeys(key for row in sorted(table, key=len, reverse=True) for key in row)
    summary = [{"strategy": name} | x for name, some in rows.items() for x in pooled(some)]
    tables = {"external": [blank | row for row in table], "external_summary": summary}
    return run._replace(tables=tables if table else {})


@contextmanager
def _leaving_out(site: str, number: int, journal: Journal) -> Iterator[None]:
    """Name the site in any error, and number the rows of history that are made inside."""
    start = len(journal.history)
    try:
        yield
    except AbsenceError:
        raise
    except FedkinError as error:
        raise FedkinError(
            f"The fit without {site!r} failed. {error} If the others cannot do without it, name "
            "in data.test-sites the sites to leave out."
        ) from None
    finally:
        journal.history[start:] = [
            {"strategy": f"(left out {number})"} | {key: row[key] for key in _KEPT}
            for row in journal.history[start:]
        ]
