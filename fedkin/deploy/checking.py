"""`fedkin deploy check`: each thing that a kit needs in order to work, with the fix if it fails."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cryptography import x509

from base.arrays import Json
from base.errors import FedkinError, at_site, count, listing
from base.files import make_writable
from client_app.admission import admit_settings, unwilling
from client_app.hosting import Host
from client_app.minimum import least
from client_app.owner import Owner
from client_app.privacy import budget, records
from client_app.privacy.signing import fingerprint, pinned, signing_key
from client_app.roll_call import disclosure_of
from data.checks.one_site import worded
from data.codebook import Codebook
from data.conforming import misfits
from data.encoders.encoder import SHORT
from data.pictures import pictures_in
from data.profiling import header_of, profile
from data.schema.embeddings import Embedding
from data.settings import AT_NODES
from data.tables.table import Table
from fedkin.deploy import keys, kits
from fedkin.deploy.kits import AUTHORITY, CERTIFICATE, SUPERLINK, CoordinatorKit, SiteKit
from fedkin.deploy.node import busy_with
from fedkin.deploy.probing import Proxy
from server_app.flower_private import Control
from server_app.formula.parsing import parse_formula
from server_app.recording import versions
from server_app.run_folder.folder import LOG
from strategies.settings import Settings

_NOTICE = timedelta(days=30)
_RENEW = "Run `fedkin deploy renew` where the authority is, and restart the coordinator's services."


class Finding(NamedTuple):
    subject: str
    passed: bool | None
    """None if an earlier failure kept it from being tested."""
    text: str


def check(kit: CoordinatorKit | SiteKit, config: Json) -> Iterator[Finding]:
    """Yield a finding for each thing that the kit needs.

    `config` holds a run's settings, for a site's file to be read with.
    """
    yield _try("authority", _in_date, kit.authority)
    if isinstance(kit, SiteKit):
        if work := busy_with(kit):
            yield Finding("node", True, work)
        yield _try("data", _data, kit, config)
        yield _try("records", _records, kit)
        yield _try("signing keys", _fingerprints, kit)
        yield _try(
            "work folder", _writable, Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr")
        )
        proxy = Proxy(kit.settings.coordinator, kit.authority)
    else:
        hosts, contained = kit.settings.hosts, kits.in_container()
        yield _try("proxy's certificate", _issued, kit.path / "proxy", hosts)
        yield _try("SuperLink's certificate", _issued, kit.path / SUPERLINK, [SUPERLINK])
        yield _try("output folder", _writable, Path("runs") if contained else kit.path / "runs")
        address = "proxy:8443" if contained else f"127.0.0.1:{kit.settings.port}"
        proxy = Proxy(address, kit.authority, hosts[0])
    yield (reached := _try("reach", proxy.reach))
    yield _try("proxy", proxy.guards, after=reached)
    yield _try("clock", proxy.clock, after=reached)
    if isinstance(kit, SiteKit):
        yield (known := _try("key", _key, kit, proxy, after=reached))
        yield _try("versions", lambda: _same_versions(proxy.card(kit)["versions"]), after=known)
    else:
        yield _try("sites", _sites, kit, after=reached)
        if reached.passed:
            yield from _runs(kit)


def _try(
    subject: str, test: Callable[..., str], *arguments: object, after: Finding | None = None
) -> Finding:
    """Run a test, unless the one that it comes `after` did not pass."""
    if after and not after.passed:
        return Finding(subject, None, "not tested, because of a failure above")
    try:
        return Finding(subject, True, test(*arguments))
    except FedkinError as error:
        return Finding(subject, False, str(error))


def _data(kit: SiteKit, config: Json) -> str:
    site = kit.settings.site
    settings = Settings.load(config | {"data.path": AT_NODES})
    owner, data = Owner.read(kit.node_config), settings.data
    admit_settings(owner, settings)
    table = Host.of(data, settings.seed, owner, settings.privacy.private).table(site)
    found = f"{count(len(table), 'row')} with {listing(table.columns, 4)} in {table.origin}"
    with at_site(site):
        if config and (why := unwilling(owner, settings)):
            raise FedkinError(f"it would decline: {why}.")
        if settings.privacy.private:
            _refuse_misfits(table, settings)
            return found
        looks, suspicions = (described := profile(table, data)).looks, described.suspicions
        for picture in (x for cells in table.columns.values() for x in pictures_in(cells)):
            picture.open()
        if table.encoder:
            name = data.text_column or next((k for k, x in looks.items() if x == "image"), "")
            if name:  # which loads the model
                Embedding.summarise(table, name, np.ones(len(table), bool))
            found += f"; the encoder's hash is {table.encoder.located.digest[:SHORT]}"
        if config and least(owner, settings) > 1:
            disclosure = disclosure_of(site, table, described, settings, owner)
            products = parse_formula(data.formula).products if data.formula else {}
            if why := disclosure.of_run(products):
                others = "sit out of" if disclosure.of_any_reply() else "send no summaries in"
                found += (
                    f"\nIt will ask for secure sums, and {others} a method that cannot use them, "
                    f"because {why}."
                )
    return "\n".join([found, *(worded(k, x, repr(site)) for k, x in suspicions.items())])


def _refuse_misfits(table: Table, settings: Settings) -> None:
    """Tell the owner of cells that do not fit the codebook, since a private run cannot."""
    codebook = Codebook(settings.data)
    shapes = header_of(table, codebook.features, settings.data).shapes
    schema = codebook.schema(shapes, settings.task, settings.seed)
    if lost := misfits(table, schema):
        raise FedkinError(
            "these cells do not fit the codebook, and would count as missing: "
            f"{', '.join(f'{cells} of {name!r}' for name, cells in lost.items())}. Correct them, "
            "or have the codebook changed."
        )


def _records(kit: SiteKit) -> str:
    kit.prepare_state()
    owner, said = Owner.read(kit.node_config), [f"the log and the ledger are in {kit.state}"]
    if busy_with(kit):  # a step may hold the ledger until it ends
        return "; ".join([*said, "the ledger is not read while the node is busy"])
    with records.opened(owner) as ledger:
        if owner.epsilon is not None:
            said.append(f"{budget.spent(ledger, owner):.3g} of epsilon {owner.epsilon:g} is spent")
    return "; ".join(said)


def _fingerprints(kit: SiteKit) -> str:
    owner = Owner.read(kit.node_config)
    peers = [f"\n  {site}: {fingerprint(key)}" for site, key in pinned(owner).items()]
    own = "not made yet (`fedkin deploy key`)"
    if owner.key:
        own = fingerprint(signing_key(owner).public_key())
    return f"this site's is {own}; {count(len(peers), 'peer')} pinned{''.join(peers)}"


def _key(kit: SiteKit, proxy: Proxy) -> str:
    site = proxy.card(kit)["site"]
    if os.name == "posix" and kit.key.stat().st_mode & 0o077:
        raise FedkinError(f"Other users can read {kit.key}. Run: chmod 600 {kit.key.name}")
    return f"registered as {site!r}"


def _in_date(path: Path) -> str:
    end = keys.load_certificate(path).not_valid_after_utc
    if end - datetime.now(UTC) < _NOTICE:
        remedy = "Make a new deployment." if path.name == AUTHORITY else _RENEW
        raise FedkinError(f"{path} is valid only until {end:%Y-%m-%d}. {remedy}")
    return f"valid until {end:%Y-%m-%d}"


def _issued(folder: Path, hosts: Sequence[str]) -> str:
    """Check a certificate's names and date. Reaching its service tests its issuer and key."""
    extensions = keys.load_certificate(path := folder / CERTIFICATE).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    if lacking := [host for host in hosts if keys.host_name(host) not in names]:
        raise FedkinError(f"{path} is not for {listing(lacking)}. {_RENEW}")
    return f"for {listing(hosts)}, {_in_date(path)}"


def _sites(kit: CoordinatorKit) -> str:
    nodes = Control.at(kit.control, kit.authority).nodes()
    if lacking := sorted(kit.public_keys.keys() - {node.name for node in nodes}):
        raise FedkinError(
            f"The keys of {listing(lacking)} are not registered. The SuperLink's log says why."
        )
    if not nodes:
        raise FedkinError("No site is registered. Add one with `fedkin deploy add`.")
    if away := sorted(node.name for node in nodes if not node.online):
        raise FedkinError(
            f"No node is online for {listing(away)}. Have each start its node, or run "
            "`fedkin deploy check` in its kit."
        )
    return f"{listing(sorted(node.name for node in nodes))} online"


def _runs(kit: CoordinatorKit) -> Iterator[Finding]:
    """Yield the runs that are going on, since a kit's node works for no other."""
    with suppress(FedkinError):  # which `_sites` has reported
        for run in Control.at(kit.control, kit.authority).runs():
            if not run.outcome:
                out, latest = str(run.config.get("out")), ""
                with suppress(OSError, IndexError):
                    latest = Path(out, LOG).read_text("utf-8").splitlines()[-1].strip()
                yield Finding(f"run {run.id}", True, f"{out} is going on. {latest}")


def _same_versions(theirs: Json) -> str:
    ours = versions()
    for name, version in theirs.items():
        if name != "python" and ours[name].split(".")[:2] != version.split(".")[:2]:
            raise FedkinError(
                f"This host has {name} {ours[name]}, and the coordinator {version}. Install "
                "that version, or build the image from a kit that the coordinator writes now."
            )
    return f"fedkin {ours['fedkin']} and Flower {ours['flwr']}, as at the coordinator"


def _writable(folder: Path) -> str:
    remedy = "Make the user who runs fedkin own it; for containers, that is FEDKIN_USER in .env."
    make_writable(folder.absolute(), remedy)
    return f"{folder.absolute()} can be written"
