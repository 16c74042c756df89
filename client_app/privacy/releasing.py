"""Differential privacy at the exit: clip each person's contribution, add noise, and book it."""

import sqlite3
import sys
from collections.abc import Iterator

import numpy as np
from flwr.app import Context

from base.arrays import Array, lengths
from base.errors import FedkinError
from base.files import digest
from client_app.hosting import Host
from client_app.owner import Owner
from client_app.privacy import budget, records
from data.conforming import conformed, rows_by_person
from data.sites import Rows
from strategies.engine import Part
from strategies.engine.orders import Order
from strategies.engine.replies import Batch, gather
from strategies.privacy.accounting import UNIT, deviation, noised, rho_of
from strategies.privacy.site import CONTRIBUTIONS, RELEASE

#: About so many numbers are computed at once. A budget.
_CELLS = 2_000_000


def release(host: Host, order: Order, owner: Owner, context: Context) -> Batch:
    """Return each site's noisy sum. By then it is in the ledger."""
    job, request = order.job, order.request
    privacy, options = job.settings.privacy, request.options
    rho = options["share"] * rho_of(privacy.epsilon, privacy.delta)
    noise = deviation(rho) / budget.sharing(owner, job.settings, order.cohort) ** 0.5
    said = [request.step.name, options, job.settings.deciding, job.schema.model_dump()]
    asked, parts = digest([said, sorted(order.cohort)], request.shared), []
    with records.opened(owner, context) as ledger:
        for site in job.sites:
            query = "SELECT reply FROM releases WHERE request = ?"
            if stored := ledger.execute(query, (key := f"{asked} {site}",)).fetchone():
                sums = np.frombuffer(stored[0], "<i8")
            else:
                _afford(ledger, owner, order, site, rho)
                sums = noised(clipped_sum(_contributions(host, order, site)), noise)
                entry = key, site, options["study"], rho, sums.astype("<i8").tobytes()
                ledger.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?, datetime())", entry)
            value = {RELEASE: sums / UNIT}
            parts.append(Part(sums=value) if privacy.secure else Part(value))
    return gather(zip(job.sites, parts, strict=True), request.own, request.sums)


def _afford(ledger: sqlite3.Connection, owner: Owner, order: Order, site: str, rho: float) -> None:
    settings, study = order.job.settings, order.request.options["study"]
    if why := budget.refusal(ledger, owner, settings, study):
        raise FedkinError(f"{site!r} declines: {why}.")
    # An owner's ledger is for one site, by whatever name. In a simulation, it is for many.
    query = "SELECT TOTAL(rho) FROM releases WHERE (? OR site = ?) AND study = ?"
    (before,) = ledger.execute(query, (bool(owner.site), site, study)).fetchone()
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


def _contributions(host: Host, order: Order, site: str) -> Iterator[Array]:
    """Yield people's mean contributions. Whether this fails must not depend on any row.

    So a faulty request fails on made-up rows, and a person who makes it fail adds nothing.
    """
    job, request = order.job, order.request
    given, length = {**request.shared, **request.options}, request.options["length"]
    table = host.table(site)

    def means(rows: Rows) -> Array:
        each = CONTRIBUTIONS[request.step.name](job, rows, given).astype(float, copy=False)
        if each.shape != (len(rows), length):
            raise FedkinError("A node was asked for a release whose arrays do not fit together.")
        return rows.by_person(each) / rows.by_person(np.ones((len(rows), 1)))

    def of(people: list[Array]) -> Array:
        try:
            rows = conformed(table.take(np.concatenate(people)), job.schema)
            return means(rows) if len(rows) else np.zeros((1, length))
        except Exception as error:
            if half := len(people) // 2:
                return np.vstack([of(people[:half]), of(people[half:])])
            print(f"Line {table.lines[people[0][0]]} is left out: {error}", file=sys.stderr)
            return np.zeros((1, length))

    with np.errstate(all="ignore"):
        conformed(table.take(np.arange(0)), job.schema)
        for size in 1, 2, 3:  # an array that would broadcast across rows fits only some counts
            yield 0 * means(Rows(np.zeros((size, job.schema.width)), np.zeros(size)))
        people = rows_by_person(table, job.schema.split.person)
        size = max(_CELLS * len(people) // (length * len(table) + 1), 1)
        for start in range(0, len(people), size):
            yield of(people[start : start + size])
