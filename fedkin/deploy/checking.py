"""`fedkin deploy check`: each thing that a kit needs in order to work, with the fix if it fails."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from base.arrays import Json
from base.errors import FedkinError, at_site, count, listing
from base.files import must_be
from client_app.admission import admit_settings, unwilling
from client_app.hosting import Host
from client_app.minimum import least, refusal, shortfall
from client_app.owner import Owner
from client_app.privacy import budget, records
from client_app.privacy.masking import pinned
from data.checks.one_site import worded
from data.codebook import Codebook
from data.conforming import misfits
from data.encoders.encoder import SHORT
from data.pictures import pictures_in
from data.profiling import header_of, profile
from data.schema.embeddings import Embedding
from data.schema.splits import Split, Use
from data.settings import AT_NODES
from data.tables.table import Table
from fedkin.deploy import keys, kits
from fedkin.deploy.kits import AUTHORITY, CERTIFICATE, KEY, SUPERLINK, CoordinatorKit, SiteKit
from fedkin.deploy.probing import Proxy
from server_app.flower_private import Control
from server_app.recording import versions
from strategies.settings import Settings, project

_NOTICE = timedelta(days=30)
_LEAST_FREE = 100 * 2**20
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
    return _site(kit, config) if isinstance(kit, SiteKit) else _coordinator(kit)


def _site(kit: SiteKit, config: Json) -> Iterator[Finding]:
    proxy = Proxy(kit.settings.coordinator, kit.path / AUTHORITY)
    home = Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr")
    yield _try("data", partial(_data, kit, config))
    yield _try("records", partial(_controls, kit))
    yield _try("authority", partial(_in_date, kit.path / AUTHORITY))
    yield (reached := _try("reach", proxy.reach))
    yield _try("proxy", proxy.guards, reached.passed)
    yield _try("clock", proxy.clock, reached.passed)
    yield (known := _try("key", partial(_key, kit, proxy), reached.passed))
    yield _try("versions", lambda: _same_versions(proxy.card(kit)["versions"]), known.passed)
    yield _try("work folder", partial(_writable, home))


def _coordinator(kit: CoordinatorKit) -> Iterator[Finding]:
    hosts, authority = kit.settings.hosts, kit.path / AUTHORITY
    local = "proxy:8443" if kits.in_container() else f"127.0.0.1:{kit.settings.port}"
    proxy = Proxy(local, authority, hosts[0])
    yield _try("authority", partial(_in_date, authority))
    yield _try("proxy's certificate", partial(_issued, kit, "proxy", hosts))
    yield _try("SuperLink's certificate", partial(_issued, kit, SUPERLINK, (SUPERLINK,)))
    yield (reached := _try("reach", proxy.reach))
    yield _try("proxy", proxy.guards, reached.passed)
    yield _try("clock", proxy.clock, reached.passed)
    yield _try("sites", partial(_sites, kit), reached.passed)
    yield _try("versions", _supported)
    runs = Path("runs") if kits.in_container() else kit.path / "runs"
    yield _try("output folder", partial(_writable, runs))


def _try(subject: str, test: Callable[[], str], possible: bool | None = True) -> Finding:
    if not possible:
        return Finding(subject, None, "not tested, because of a failure above")
    try:
        return Finding(subject, True, test())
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
        # A split by time depends on the other sites.
        test = 0 if data.order_by else data.test
        fewest = least(owner, settings)
        split = Split(seed=settings.seed, test=test, column=data.split_column, person=data.person)
        fitted = table.take(split.uses(site, table) != Use.TEST)
        if why := refusal(table, data, fewest) or shortfall(fitted, data, True, fewest):
            raise FedkinError(f"{why}, and would decline. Add rows, or lower min-rows.")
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


def _controls(kit: SiteKit) -> str:
    kit.prepare_state()
    owner, said = Owner.read(kit.node_config), [f"the log and the ledger are in {kit.state}"]
    for path in (peers := pinned(owner)).values():
        keys.load_public_key(path)
    if peers:
        said.append(f"{count(len(peers), 'peer')} pinned")
    with records.opened(owner) as ledger:
        if owner.epsilon is not None:
            said.append(f"{budget.spent(ledger, owner):.3g} of epsilon {owner.epsilon:g} is spent")
    return "; ".join(said)


def _key(kit: SiteKit, proxy: Proxy) -> str:
    site = proxy.card(kit)["site"]
    if os.name == "posix" and kit.key.stat().st_mode & 0o077:
        raise FedkinError(f"Other users can read {kit.key}. Run: chmod 600 {kit.key.name}")
    return f"registered as {site!r}"


def _in_date(path: Path) -> str:
    certificate, now = keys.load_certificate(path), datetime.now(UTC)
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if now < start:
        raise FedkinError(f"{path} is valid only from {start:%Y-%m-%d}. Correct this clock.")
    if end - now < _NOTICE:
        remedy = "Make a new deployment." if path.name == AUTHORITY else _RENEW
        raise FedkinError(f"{path} is valid only until {end:%Y-%m-%d}. {remedy}")
    return f"valid until {end:%Y-%m-%d}"


def _issued(kit: CoordinatorKit, service: str, hosts: tuple[str, ...]) -> str:
    path = kit.path / service / CERTIFICATE
    certificate = keys.load_certificate(path)
    try:
        certificate.verify_directly_issued_by(keys.load_certificate(kit.path / AUTHORITY))
    except (InvalidSignature, TypeError, ValueError):
        raise FedkinError(f"{path} was not issued by the kit's {AUTHORITY}. {_RENEW}") from None
    if keys.load_tls_key(path.with_name(KEY)).public_key() != certificate.public_key():
        raise FedkinError(f"{path} does not belong to the {KEY} beside it. {_RENEW}")
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    if lacking := [host for host in hosts if keys.host_name(host) not in names]:
        raise FedkinError(f"{path} is not for {listing(lacking)}. {_RENEW}")
    return f"for {listing(hosts)}, {_in_date(path)}"


def _sites(kit: CoordinatorKit) -> str:
    nodes = Control.at(kit.control, kit.path / AUTHORITY).nodes()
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


def _same_versions(theirs: Json) -> str:
    ours = versions()
    for name in (name for name in theirs if name != "python"):
        if _release(ours[name]) != _release(theirs[name]):
            raise FedkinError(
                f"This host has {name} {ours[name]}, and the coordinator {theirs[name]}. Install "
                "that version, or build the image from a kit that the coordinator writes now."
            )
    return f"fedkin {ours['fedkin']} and Flower {ours['flwr']}, as at the coordinator"


def _supported() -> str:
    ours = versions()
    need = next(need for need in project()["dependencies"] if need.startswith("flwr"))
    if f">={'.'.join(_release(ours['flwr']))}" not in need:
        raise FedkinError(f"This host has Flower {ours['flwr']}. Run: pip install '{need}'")
    return f"fedkin {ours['fedkin']} and Flower {ours['flwr']}"


def _release(version: str) -> list[str]:
    return version.split(".")[:2]


def _writable(folder: Path) -> str:
    remedy = "Make the user who runs fedkin own it; for containers, that is FEDKIN_USER in .env."
    with must_be("written", folder.absolute(), remedy):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    if (free := shutil.disk_usage(folder).free) < _LEAST_FREE:
        raise FedkinError(f"Only {free >> 20} MB are free in {folder}. Make room on that disk.")
    return f"{folder.absolute()} can be written, with {free / 2**30:.1f} GB free"
