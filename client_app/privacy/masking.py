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
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from flwr.app import Context

from base.arrays import Array, Json
from base.errors import FedkinError, listing
from base.files import digest, must_be
from client_app.owner import Owner
from client_app.privacy import records
from strategies.engine import fixed_point, wire

_SIGNING = ec.ECDSA(hashes.SHA384())


class Masker:
    """A node's part in one run. Its key changes with its `content`, so that a changed file cannot
    answer under a mask that has been used.
    """

    def __init__(self, owner: Owner, context: Context, content: str) -> None:
        self._owner, self._context = owner, context
        with records.opened(owner, context) as kept:
            secret = records.settled(kept, "secret", secrets.token_bytes(32))
        seed = _derived(secret, f"{context.run_id} {content}".encode())
        self._key = x25519.X25519PrivateKey.from_private_bytes(seed)
        self._public = self._key.public_key().public_bytes_raw().hex()

    def announcement(self) -> Json:
        signature = b""
        if path := self._owner.key:
            with must_be("read", path):
                key = serialization.load_ssh_private_key(Path(path).read_bytes(), None)
            assert isinstance(key, ec.EllipticCurvePrivateKey)
            signature = key.sign(self._signed(self._owner.site, self._public), _SIGNING)
        return {"key": self._public, "signature": signature.hex()}

    def admit(self, order: wire.Order) -> None:
        """Refuse a set of sites in which this node's part would not be hidden."""
        owner, cohort = self._owner, order.cohort
        keys = {site: entry["key"] for site, entry in cohort.items()}
        if {site for site, key in keys.items() if key == self._public} != set(order.job.sites):
            raise FedkinError(
                f"The node of {listing(order.job.sites, 4)} no longer has the key that it "
                "announced: it has restarted, or its file has changed. Go on by resume=true."
            )
        # In a simulation, a node hosts many sites.
        sites = len(set(keys.values()) if owner.site else keys)
        if sites < (fewest := owner.fewest_sites if owner.site else 2):
            raise FedkinError(
                f"A secure sum of {sites} would hide too little, and {order.job.sites[0]!r} asks "
                f"for {fewest} sites. Add sites, or have its owner lower fewest-sites."
            )
        if pinned(owner) and (strangers := self._strangers(cohort)):
            raise FedkinError(
                f"{owner.site!r} has pinned its peers' keys, and those of {listing(strangers, 4)} "
                "are not among them. Its owner must put each in peers/, as SITE.pub."
            )
        members = hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).digest()
        with records.opened(owner, self._context) as kept:
            if records.settled(kept, f"sites of {self._public}", members) != members:
                raise FedkinError(
                    f"{order.job.sites[0]!r} has already answered for other sites in this run, and "
                    "the difference of two sums would give a part away. Start another run."
                )

    def masked(self, order: wire.Order, sums: Mapping[str, Array]) -> Array:
        shapes, request = order.request.sums, _digest(order)
        number, zeros = fixed_point.encode(sums, shapes), bytes(fixed_point.length(shapes))
        for other in {entry["key"] for entry in order.cohort.values()} - {self._public}:
            secret = self._key.exchange(
                x25519.X25519PublicKey.from_public_bytes(bytes.fromhex(other))
            )
            cipher = Cipher(algorithms.ChaCha20(_derived(secret, request), bytes(16)), None)
            mask = int.from_bytes(cipher.encryptor().update(zeros), "little")
            number += mask if self._public < other else -mask
        return fixed_point.as_array(number, shapes)

    def _strangers(self, cohort: Mapping[str, Json]) -> list[str]:
        files, known = pinned(self._owner), {self._owner.site}
        for site in cohort.keys() & files.keys():
            with must_be("read", files[site]), suppress(InvalidSignature, ValueError):
                key = serialization.load_ssh_public_key(files[site].read_bytes())
                assert isinstance(key, ec.EllipticCurvePublicKey)
                signature = bytes.fromhex(cohort[site]["signature"])
                key.verify(signature, self._signed(site, cohort[site]["key"]), _SIGNING)
                known.add(site)
        return sorted(cohort.keys() - known)

    def _signed(self, site: str, key: str) -> bytes:
        return json.dumps(["fedkin's secure sums", self._context.run_id, site, key]).encode()


def pinned(owner: Owner) -> dict[str, Path]:
    return {path.stem: path for path in Path(owner.peers).glob("*.pub")} if owner.peers else {}


def _digest(order: wire.Order) -> bytes:
    """Cover all that decides a part. Two parts under one mask would give their difference away."""
    job, request = order.job, order.request
    said: list[object] = [
        request.step.name,
        request.options,
        request.sums,
        vars(order.stamp),
        order.cohort,
    ]
    said += [job.settings.flat(), job.schema.model_dump(), job.joining, repr(job.saved)]
    return bytes.fromhex(digest(said, request.shared, {k: x[0] for k, x in request.each.items()}))


def _derived(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, purpose).derive(secret)
