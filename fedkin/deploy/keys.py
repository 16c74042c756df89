"""A deployment's own certificate authority, its certificates, and the nodes' keys."""

import ipaddress
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Self, TypeVar, cast

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from base.errors import FedkinError
from fedkin.deploy.kits import AUTHORITY, CERTIFICATE, KEY, read_file

_AUTHORITY_DAYS = 3650
#: Apple's systems reject a server's certificate that is valid for longer.
_CERTIFICATE_DAYS = 825
_AUTHORITY_KEY = "ca.key"
_HOST = re.compile(r"(?!-)[a-z\d_-]{1,63}(\.(?!-)[a-z\d_-]{1,63})*", re.IGNORECASE | re.ASCII)
_OPENSSH = 'in OpenSSH\'s format. Make a pair with: ssh-keygen -t ecdsa -b 384 -N "" -f node.key'
_KINDS = ec.EllipticCurvePrivateKey, ec.EllipticCurvePublicKey, x509.Certificate
T = TypeVar("T")


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls) -> Self:
        key, name = _new_key(), _name(f"fedkin authority {secrets.token_hex(4)}")
        builder = _builder(name, name, key, _AUTHORITY_DAYS, authority=True)
        return cls(key, builder.sign(key, hashes.SHA384()))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(load_tls_key(folder / _AUTHORITY_KEY), load_certificate(folder / AUTHORITY))

    def save(self, folder: Path) -> None:
        _write_key(folder / _AUTHORITY_KEY, self.key)
        self.publish(folder)

    def publish(self, folder: Path) -> None:
        (folder / AUTHORITY).write_bytes(self.certificate.public_bytes(Encoding.PEM))

    def issue(self, folder: Path, hosts: Iterable[str]) -> None:
        """Write a server's key, and its certificate for these names and addresses."""
        key, issuer = _new_key(), self.certificate.subject
        ours = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        certificate = (
            _builder(_name(f"fedkin {folder.name}"), issuer, key, _CERTIFICATE_DAYS, False)
            .add_extension(x509.SubjectAlternativeName(map(host_name, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(ours, critical=False)
            .sign(self.key, hashes.SHA384())
        )
        _write_key(folder / KEY, key)
        (folder / CERTIFICATE).write_bytes(certificate.public_bytes(Encoding.PEM))


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if _HOST.fullmatch(host):
            return x509.DNSName(host.lower())
    raise FedkinError(
        f"{host!r} is neither a host name nor an IP address. Give one such as fl.example.org, "
        "with no https:// and no port."
    )


def new_node_key(path: Path) -> ec.EllipticCurvePublicKey:
    key = _new_key()
    _write_key(path, key, PrivateFormat.OpenSSH)
    return key.public_key()


def new_signing_key(path: Path) -> ed25519.Ed25519PublicKey:
    _write_key(path, key := ed25519.Ed25519PrivateKey.generate(), PrivateFormat.OpenSSH)
    return key.public_key()


def openssh(key: serialization.SSHPublicKeyTypes) -> bytes:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"


def as_registered(key: ec.EllipticCurvePublicKey) -> bytes:
    """Return a key in the form that a SuperLink holds it."""
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def load_node_key(path: Path) -> ec.EllipticCurvePrivateKey:
    read = partial(serialization.load_ssh_private_key, password=None)
    return _load(path, read, f"an ECDSA private key without a passphrase {_OPENSSH}")


def load_public_key(path: Path) -> ec.EllipticCurvePublicKey:
    return _load(path, serialization.load_ssh_public_key, f"an ECDSA public key {_OPENSSH}")


def load_tls_key(path: Path) -> ec.EllipticCurvePrivateKey:
    read = partial(serialization.load_pem_private_key, password=None)
    return _load(path, read, "the key that `fedkin deploy` wrote. Restore it.")


def load_certificate(path: Path) -> x509.Certificate:
    return _load(path, x509.load_pem_x509_certificate, "a certificate. Restore it.")


def write_secret(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)


def _load(path: Path, read: Callable[[bytes], T | object], wanted: str) -> T:
    with suppress(TypeError, UnsupportedAlgorithm, ValueError):
        if isinstance(found := read(read_file(path)), _KINDS):
            return cast(T, found)
    raise FedkinError(f"{path} is not {wanted}")


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _write_key(
    path: Path, key: serialization.SSHPrivateKeyTypes, form: PrivateFormat = PrivateFormat.PKCS8
) -> None:
    write_secret(path, key.private_bytes(Encoding.PEM, form, serialization.NoEncryption()))


def _name(text: str) -> x509.Name:
    return x509.Name.from_rfc4514_string(f"CN={text}")


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    days: int,
    authority: bool,
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)  # a site's clock may be behind
    usage = x509.KeyUsage(
        digital_signature=not authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + timedelta(days))
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
