"""Differential privacy at the exit: clip each person's contribution, add noise, and book it."""

import sqlite3
from collections.abc import Iterator

import numpy as np
from flwr.app import Context

from base.arrays import Array, lengths
from base.errors import FedkinError
from base.files import digest
from client_app.hosting import Host
from client_app.owner import Owner
from client_app.privacy import budget, records
from data.conforming import conformed
from data.sites import Rows
from strategies.engine import Part, wire
from strategies.privacy.accounting import UNIT, deviation, noised, rho_of
from strategies.privacy.site import CONTRIBUTIONS, RELEASE

#: The most numbers that are computed at once, but for one person's. A budget.
_CELLS = 2_000_000


def release(held: Host, order: wire.Order, owner: Owner, context: Context) -> list[Part]:
    """Return each site's noisy sum. By then it is in the ledger."""
    job, request = order.job, order.request
    privacy, options = job.settings.privacy, request.options
    if request.step.name not in CONTRIBUTIONS or request.each or job.saved:
        raise FedkinError(
            f"The step {request.step.name!r} is not differentially private, and so a node refuses "
            "it in a private run."
        )
    if job.schema.split.person != job.settings.data.person or not 0 < options["share"] <= 1:
        raise FedkinError("A node was asked for a release that does not fit the run's settings.")
    rho = options["share"] * rho_of(privacy.epsilon, privacy.delta)
    noise = deviation(rho) / budget.sharing(owner, job.settings, len(order.cohort)) ** 0.5
    said = [request.step.name, options, job.settings.deciding, job.schema.model_dump()]
    asked, parts = digest([said, sorted(order.cohort)], request.shared), []
    with records.opened(owner, context) as ledger:
        for site in job.sites:
            query = "SELECT reply FROM releases WHERE request = ?"
            if stored := ledger.execute(query, (key := f"{asked} {site}",)).fetchone():
                sums = np.frombuffer(stored[0], "<i8")
            else:
                _afford(ledger, owner, order, site, rho)
                sums = noised(clipped_sum(_contributions(held, order, site)), noise)
                entry = key, site, options["study"], rho, sums.astype("<i8").tobytes()
                ledger.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?, datetime())", entry)
            value = {RELEASE: sums / UNIT}
            parts.append(Part(sums=value) if privacy.secure else Part(value))
    return parts


def _afford(
    ledger: sqlite3.Connection, owner: Owner, order: wire.Order, site: str, rho: float
) -> None:
    settings, study = order.job.settings, order.request.options["study"]
    if why := budget.refusal(ledger, owner, settings, study):
        raise FedkinError(f"{site!r} declines: {why}.")
    query = "SELECT TOTAL(rho) FROM releases WHERE site = ? AND study = ?"
    (before,) = ledger.execute(query, (site, study)).fetchone()
    if before + rho > rho_of(settings.privacy.epsilon, settings.privacy.delta) * (1 + 1e-9):
        raise FedkinError(
            f"{site!r} has spent this run's privacy.epsilon already, on the same settings with "
            "other sites. Change `seed` to start a new run, which is charged anew."
        )


def clipped_sum(contributions: Iterator[Array]) -> Array:
    """Shorten each row to a length of 1 at most, in whole units, and add them up exactly."""
    total = np.zeros((), np.int64)
    for people in contributions:
        sizes = lengths(people)
        factors = UNIT * (1 - 1e-9) / np.maximum(sizes, 1)
        clipped = np.where(np.isfinite(sizes)[:, None], people * factors[:, None], 0)
        total = total + clipped.astype(np.int64).sum(axis=0)  # which rounds towards 0
    return total


def _contributions(held: Host, order: wire.Order, site: str) -> Iterator[Array]:
    """Yield people's mean contributions. No value of a cell can raise an error."""
    job, request = order.job, order.request
    given, length = {**request.shared, **request.options}, request.options["length"]
    yield np.zeros((1, length))
    with np.errstate(all="ignore"):
        rows = conformed(held.table(site), job.schema, job.settings.data.reading(site))
        for some in _batches(rows, max(_CELLS // length, 1)):
            each = CONTRIBUTIONS[request.step.name](job, some, given).astype(float, copy=False)
            yield some.by_person(each) / some.by_person(np.ones((len(some), 1)))


def _batches(rows: Rows, size: int) -> Iterator[Rows]:
    people = rows.people
    order = np.argsort(people, kind="stable")
    firsts = np.searchsorted(people[order], people[order][::size])
    return (rows.take(x) for x in np.split(order, np.unique(firsts)) if len(x))
