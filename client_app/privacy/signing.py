"""The key with which a site signs its keys for secure sums, and the keys that it has pinned.

They are Ed25519 keys. Flower logs in only with ECDSA keys, so a key that the coordinator has made
for a kit can neither sign nor be pinned.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key

from base.errors import FedkinError
from base.files import must_be
from client_app.owner import Owner


def signing_key(owner: Owner) -> Ed25519PrivateKey:
    with must_be("read", owner.key), suppress(TypeError, UnsupportedAlgorithm, ValueError):
        key = load_ssh_private_key(Path(owner.key).read_bytes(), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise FedkinError(
        f"{owner.site!r} cannot sign with {owner.key}, which is not an Ed25519 key without a "
        "passphrase. Its owner must restore it, or replace it by `ssh-keygen -t ed25519` and have "
        "the other sites pin the new one."
    )


def pinned(owner: Owner) -> dict[str, Ed25519PublicKey]:
    """Return the public keys in the owner's folder of peers, by site."""
    paths = sorted(Path(owner.peers).glob("*.pub")) if owner.peers else []
    return {path.stem: _public_key(path, owner.site) for path in paths}


def fingerprint(key: Ed25519PublicKey) -> str:
    """Return 128 bits of the key's SHA-256 hash, in groups that are easy to read aloud."""
    return hashlib.sha256(key.public_bytes_raw()).digest()[:16].hex(" ", 2)


def _public_key(path: Path, site: str) -> Ed25519PublicKey:
    with must_be("read", path), suppress(UnsupportedAlgorithm, ValueError):
        if isinstance(key := load_ssh_public_key(path.read_bytes()), Ed25519PublicKey):
            return key
    raise FedkinError(
        f"{site!r} has pinned peers/{path.name}, which is not a signing key. A node's login key, "
        "as fedkin 0.2.0 pinned it, no longer counts, because the coordinator may have a copy. "
        f"The owner of {path.stem!r} must run `fedkin deploy key`, and send the file that it "
        "writes to replace this one."
    )
