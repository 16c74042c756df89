"""Keeping a SuperLink's registered keys equal to those in the coordinator's kit."""

import json

from base.errors import FedkinError, UnreachableError
from base.files import write_whole
from base.logs import log
from fedkin.deploy import keys
from fedkin.deploy.kits import CoordinatorKit, card_name
from server_app.flower_private import Control
from server_app.recording import versions


def _wanted_keys(kit: CoordinatorKit, registered: dict[str, bytes]) -> dict[bytes, str]:
    """Return the keys that should be registered, each with its site.

    A file that cannot be read changes nothing: Flower never takes a withdrawn key back.
    """
    wanted: dict[bytes, str] = {}
    for site, path in kit.public_keys.items():
        try:
            key = keys.as_registered(keys.load_public_key(path))
        except FedkinError as error:
            log.warning("Warning: %s", error)
            key = registered.get(site, b"")
        if key in wanted:
            log.warning("Warning: %s is the key of another site too. Each needs its own.", path)
        if key and (key not in wanted or registered.get(site) == key):
            wanted[key] = site
    return wanted


def synchronise(kit: CoordinatorKit, control: Control) -> None:
    """Register and unregister keys, and write the card by which a site can see that it is known."""
    nodes = control.nodes()
    wanted = _wanted_keys(kit, {node.name: node.key for node in nodes})
    missing = set(wanted)
    for node in nodes:
        if wanted.get(node.key) == node.name:
            missing.discard(node.key)
        else:
            control.unregister(node.id)
            log.info("Unregistered %r", node.name)
    for key in missing:
        try:
            control.register(key, wanted[key])
            log.info("Registered %r", wanted[key])
        except UnreachableError:
            raise
        except FedkinError as error:
            log.warning("Warning: %r needs a key that was never in use. %s", wanted.pop(key), error)
    cards = {kit.path / "cards" / card_name(key): site for key, site in wanted.items()}
    for path, site in cards.items():
        write_whole(path, json.dumps({"site": site, "versions": versions()}).encode())
    for path in set((kit.path / "cards").iterdir()) - cards.keys():
        path.unlink()
