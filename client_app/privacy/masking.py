"""Secure sums by pairwise masks (Bonawitz et al., 2017), over a set of sites that cannot shrink.

Two nodes agree on a secret by X25519. From it and the request, both derive the same stream, which
one adds and the other subtracts. No mask is ever taken off, so a sum that lacks a site stays noise,
however late that site answers. Nor does a node answer for two sets of sites in one run.
"""

import hashlib
import json
import secrets
from collections.abc import Mapping
from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from flwr.app import Context

from base.arrays import Array, Json
from base.errors import FedkinError, listing
from base.files import digest
from client_app.hosting import Host
from client_app.owner import Owner
from client_app.privacy import records
from client_app.privacy.signing import pinned, signing_key
from strategies.engine import fixed_point
from strategies.engine.orders import Announcement, Order
from strategies.settings import Settings


class Masker:
    """A node's part in one run.

    A part depends on the request, the owner's limits and the file. So the node's key is derived
    from the last two, and each mask from that key and the whole request.
    """

    def __init__(self, host: Host, settings: Settings, owner: Owner, context: Context) -> None:
        self._owner, self._context = owner, context
        with records.opened(owner, context) as kept:
            secret = records.settled(kept, "secret", secrets.token_bytes(32))
        # A private run's replies are stored, and a new key would show that its file has changed.
        content = "" if settings.privacy.private else host.version
        self._seed = _derived(secret, digest([context.run_id, owner.model_dump(), content]))
        self._key = x25519.X25519PrivateKey.from_private_bytes(self._seed)
        self._public = self._key.public_key().public_bytes_raw().hex()

    def announcement(self, small: bool) -> Json:
        text = self._signed(self._owner.site, self._public, small)
        signature = signing_key(self._owner).sign(text) if self._owner.key else b""
        return {"key": self._public, "signature": signature.hex(), "small": small}

    def admit(self, order: Order) -> None:
        """Refuse a set of sites in which this node's part would not be hidden."""
        owner, cohort = self._owner, order.cohort
        keys = {site: entry.key for site, entry in cohort.items()}
        if sorted(x for x, key in keys.items() if key == self._public) != sorted(order.job.sites):
            raise FedkinError(
                f"The node of {listing(order.job.sites, 4)} no longer has the key that it "
                "announced: it has restarted, or its file or limits have changed. "
                "Go on by resume=true."
            )
        # In a simulation, a node hosts many sites.
        sites = len({x.key for x in cohort.values() if not x.small} if owner.site else keys)
        if sites < (fewest := owner.fewest_sites if owner.site else 2):
            raise FedkinError(
                f"A secure sum of {sites} would hide too little, and {order.job.sites[0]!r} asks "
                f"for {fewest} sites. Add sites, or have its owner lower fewest-sites."
            )
        if strangers := self._strangers(cohort):
            raise FedkinError(
                f"{owner.site!r} has pinned its peers' keys, and those of {listing(strangers, 4)} "
                "are not among them. Each of those owners must run `fedkin deploy key`, and send "
                f"the file that it writes to the owner of {owner.site!r}, for peers/."
            )
        members = hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).digest()
        with records.opened(owner, self._context) as kept:
            if records.settled(kept, f"sites of {self._public}", members) != members:
                raise FedkinError(
                    f"{order.job.sites[0]!r} has already answered for other sites in this run, and "
                    "the difference of two sums would give a part away. Start another run."
                )

    def masked(self, order: Order, sums: Mapping[str, Array]) -> Array:
        """Return the sums under the request's mask. Two parts under one would give their
        difference away, so the first is recorded, and no other leaves.
        """
        shapes = order.request.sums
        number = fixed_point.encode(sums, shapes)
        part = _derived(self._seed, digest([], {"part": fixed_point.as_array(number, shapes)}))
        with records.opened(self._owner, self._context) as kept:
            if records.settled(kept, f"part of {self._public} in {order.digest}", part) != part:
                raise FedkinError(
                    f"{order.job.sites[0]!r} has given another answer to this request before. "
                    "Start another run."
                )
        for other in {entry.key for entry in order.cohort.values()} - {self._public}:
            public = x25519.X25519PublicKey.from_public_bytes(bytes.fromhex(other))
            mask = _stream(self._key.exchange(public), order)
            number += mask if self._public < other else -mask
        return fixed_point.as_array(number, shapes)

    def noise(self, order: Order) -> Array:
        """Return what looks like a masked part, and is the same each time, as that would be."""
        return fixed_point.as_array(_stream(self._seed, order), order.request.sums)

    def _strangers(self, cohort: Mapping[str, Announcement]) -> list[str]:
        """Name the other sites that no pinned key has signed for, if the owner has pinned any."""
        peers, known = pinned(self._owner), {self._owner.site}
        for site in cohort.keys() & peers.keys():
            with suppress(InvalidSignature):
                signature = bytes.fromhex(cohort[site].signature)
                text = self._signed(site, cohort[site].key, cohort[site].small)
                peers[site].verify(signature, text)
                known.add(site)
        return sorted(cohort.keys() - known) if peers else []

    def _signed(self, site: str, key: str, small: bool) -> bytes:
        return json.dumps(["fedkin's secure sums", self._context.run_id, site, key, small]).encode()


def _stream(secret: bytes, order: Order) -> int:
    """Expand a secret into a number as long as the request's sums."""
    cipher = Cipher(algorithms.ChaCha20(_derived(secret, order.digest), bytes(16)), None)
    zeros = bytes(fixed_point.length(order.request.sums))
    return int.from_bytes(cipher.encryptor().update(zeros), "little")


def _derived(secret: bytes, purpose: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, purpose.encode()).derive(secret)
