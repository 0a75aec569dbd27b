"""A certificate authority that can vouch only for provider hosts."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ..common.settings import BadOption
from ..system import write_private
from .hosts import PROVIDERS

KEY_FILE = "mitmproxy-ca.pem"  # The name under which mitmproxy looks for it.
CERTIFICATE_FILE = "mitmproxy-ca-cert.pem"

_EVERY_ADDRESS = [x509.IPAddress(ip_network(network)) for network in ("0.0.0.0/0", "::/0")]
_NOTICE = timedelta(days=30)
_LOOPBACK = x509.IPAddress(ip_network("127.0.0.1"))

Subtree = x509.DNSName | x509.IPAddress


def _subtree(host: str) -> Subtree:
    """A constraint covers all below a name, so a glob needs the domain after its wildcard."""
    try:
        return x509.IPAddress(ip_network(host))
    except ValueError:
        domain = re.sub(r".*[*?][^.]*\.?", "", host)
    if not domain or not domain.isascii():
        raise BadOption(f"a CA cannot be limited to {host!r}; give an ASCII name, or a glob such as *.example.com")
    return x509.DNSName(domain)


def create(folder: Path, own_hosts: Iterable[str], days: int) -> None:
    permitted = list(dict.fromkeys(map(_subtree, (*PROVIDERS, *own_hosts))))
    has_addresses = any(isinstance(subtree, x509.IPAddress) for subtree in permitted)
    if has_addresses and _LOOPBACK not in permitted:
        permitted.append(_LOOPBACK)  # mitmproxy adds this for a client that sends no name.
    key = rsa.generate_private_key(65537, 2048)
    serial = x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"toolrepair CA {serial % 0xFFFFFF:06x}")])
    now = datetime.now(UTC)
    may_sign = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # Certificates and CRLs.
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - timedelta(days=2))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(may_sign, critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.NameConstraints(permitted, None if has_addresses else _EVERY_ADDRESS), critical=True)
        .sign(key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    write_private(folder / KEY_FILE, secret + certificate)
    write_private(folder / CERTIFICATE_FILE, certificate)


class Unusable(Exception):
    pass


def _read(path: Path) -> x509.Certificate:
    pem = path.read_bytes()
    try:
        certificate = x509.load_pem_x509_certificate(pem)
    except ValueError:
        raise Unusable(f"{path} holds no certificate") from None
    try:
        key = load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError):
        raise Unusable(f"{path} holds no private key that can be read") from None
    if key.public_key() != certificate.public_key():
        raise Unusable(f"the key in {path} is not that of its certificate")
    return certificate


class Authority:
    """Holds the CA in a folder. Raises FileNotFoundError if there is none."""

    def __init__(self, folder: Path) -> None:
        self.certificate = _read(folder / KEY_FILE)
        limits = [each.value for each in self.certificate.extensions if isinstance(each.value, x509.NameConstraints)]
        self._permitted = list(limits[0].permitted_subtrees or []) if limits else []

    @property
    def is_constrained(self) -> bool:
        return bool(self._permitted)

    @property
    def time_left(self) -> timedelta:
        return self.certificate.not_valid_after_utc - datetime.now(UTC)

    @property
    def expiry_warning(self) -> str:
        """This is empty while the end is far off."""
        if self.time_left > _NOTICE:
            return ""
        verb = "expires" if self.time_left > timedelta() else "expired"
        return f"the CA {verb} on {self.certificate.not_valid_after_utc:%Y-%m-%d}; replace it"

    def covers(self, host: str) -> bool:
        wanted = _subtree(host.lower().rstrip("."))
        return not self._permitted or any(
            subtree == wanted or (isinstance(subtree, x509.DNSName) and str(wanted.value).endswith(f".{subtree.value}"))
            for subtree in self._permitted
        )
