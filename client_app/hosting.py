"""A process's cache of the current run's sites. Losing it costs time and nothing else."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from flwr.app import Context

from base.errors import FedkinError, at_site
from client_app.own_file import key_of_run, own_table, version_of
from client_app.owner import Owner
from data.encoders.encoder import Encoder
from data.newcomers import as_newcomer
from data.schema.encoding import Schema
from data.settings import DataSettings
from data.sites import Site
from data.sources.opening import open_source
from data.sources.partitions import Source
from data.sources.shipping import as_shipped
from data.tables.table import Table
from strategies.engine import Job
from strategies.settings import Settings, defaults


class Host:
    """Opens the sites that it is asked for. In a simulation, a process may serve several nodes."""

    def __init__(
        self,
        open_source: Callable[[], Source],
        encoder: Encoder | None = None,
        version: str = "",
    ) -> None:
        self._encoder = encoder
        self.version = version
        """The hash of the owner's file, at a node that holds its own data."""
        self._open, self._source = open_source, open_source()
        self.names = sorted(self._source)
        self._tables: dict[str, Table] = {}
        self._digests: dict[str, str] = {}
        self._sites_for: tuple[Schema, int, bool] | None = None
        self._sites: dict[str, Site] = {}

    @classmethod
    def of(
        cls,
        settings: DataSettings,
        seed: int,
        owner: Owner,
        private: bool = False,
        version: str = "",
        key: bytes = b"",
    ) -> "Host":
        """`version` is that of the owner's file, if it is known. `key` is as in `own_table`."""
        encoder = None if private else _encoder(settings, owner)
        settings = settings.by_cell() if private else settings
        if owner.site:
            version = version or version_of(owner)
            load = partial(own_table, version, settings, owner, key)
            return cls(lambda: {owner.site: load}, encoder, version)
        return cls(partial(open_source, as_shipped(settings), seed), encoder)

    def table(self, name: str) -> Table:
        if name not in self._tables:
            with at_site(name):
                self._source = self._source or self._open()
                if name not in self._source:
                    raise FedkinError("its node no longer hosts it. Restore the node's config.")
                table = self._source[name]()
                self._tables[name] = (
                    replace(table, encoder=self._encoder) if self._encoder else table
                )
        return self._tables[name]

    def confirm(self, digests: Mapping[str, str]) -> None:
        """Raise unless these sites' tables have the hashes that they had at the roll call."""
        for name, digest in digests.items():
            if name not in self._digests:
                self._digests[name] = self.table(name).digest()
            if digest and self._digests[name] != digest:
                raise FedkinError(f"{self.table(name).origin} has changed. Restore it.")

    def sites(self, job: Job, min_rows: int, rows_per_input: int) -> list[Site]:
        if (wanted := (job.schema, min_rows, job.joining)) != self._sites_for:
            self._sites_for, self._sites = wanted, {}
        kind = as_newcomer if job.joining else Site
        for name in (name for name in job.sites if name not in self._sites):
            with at_site(name):
                self._sites[name] = kind(
                    name, self.table(name), job.schema, min_rows, rows_per_input
                )
        self._source = {}  # of a file with many sites, it holds the other nodes' rows too
        return [self._sites[name] for name in job.sites]


def _encoder(settings: DataSettings, owner: Owner) -> Encoder | None:
    """Return the run's encoder, if it has one that the owner allows.

    At a node that holds its own data, no run chooses what is read or where it is written.
    """
    if not (name := settings.encoder) or (owner.site and name not in owner.encoders):
        return None
    if not owner.state:
        return Encoder.at_home(name, defaults()["data.home"] if owner.site else settings.home)
    copy, downloads = Path(owner.state, "encoders", name), Path(owner.state, "downloads")
    remedy = f"The site's owner can put the right files in {copy}."
    name = str(copy) if copy.is_dir() else name
    return Encoder.at_home(name, owner.state, downloads=downloads, remedy=remedy)


def host(context: Context, settings: Settings, owner: Owner, lasting: bool) -> Host:
    """Return the run's host. An owner's file is looked at for each message, and others each run."""
    owner = owner.model_copy(update={"partition_id": None})
    version = version_of(owner) if owner.site else ""
    key = key_of_run(context) if owner.site and not lasting else b""
    private = settings.privacy.private
    return _host(context.run_id, settings.data, settings.seed, owner, private, version, key)


@lru_cache(maxsize=1)
def _host(run_id: int, *arguments: Any) -> Host:
    return Host.of(*arguments)


def forget() -> None:
    _host.cache_clear()
    own_table.cache_clear()
