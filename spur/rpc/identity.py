"""Mutual TLS from the cluster key. All holders derive one certificate, and trust only it."""

import datetime
import os
import secrets
import ssl
import stat
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from spur.conf.model import Config
from spur.host.errors import CannotRun
from spur.process.zygote import memory_file

KEY_FILE = "slurm.key"
MIN_KEY_BYTES = 16
MAX_KEY_BYTES = 1 << 20


def create_key(path: Path) -> None:
    """Raises FileExistsError: replacing a key would lock the running daemons out."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(secrets.token_bytes(1024))


def read_key(config: Config) -> bytes:
    path = config.beside(KEY_FILE)
    try:
        with open(path, "rb") as file:
            found, key = os.fstat(file.fileno()), file.read(MAX_KEY_BYTES + 1)
    except OSError as error:
        fix = "make one with `spur key new`, and give every host and SlurmUser the same"
        raise CannotRun(f"cannot read the cluster key {path}: {error.strerror}; {fix}") from error
    if os.geteuid() not in (0, found.st_uid):  # Commands trust only root and the key's owner.
        raise CannotRun(f"the cluster key {path} must be this user's; chown {os.geteuid()} it")
    if found.st_mode & stat.S_IRWXO:
        raise CannotRun(f"the cluster key {path} is open to all users; chmod 600 it")
    if not MIN_KEY_BYTES <= len(key) <= MAX_KEY_BYTES:
        raise CannotRun(f"the cluster key {path} must be {MIN_KEY_BYTES} bytes to 1 MiB long")
    return key


def tls_context(key: bytes, *, server: bool) -> ssl.SSLContext:
    private = Ed25519PrivateKey.from_private_bytes(
        HKDF(hashes.SHA256(), 32, salt=None, info=b"spur tls identity").derive(key)
    )
    certificate = _certificate(private).public_bytes(serialization.Encoding.PEM)
    private_pem = private.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # The key is the identity, whatever the host is called.
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    context.load_verify_locations(cadata=certificate.decode())
    # The ssl module reads private keys only from files, and this one must not touch a disk.
    with open(memory_file(certificate + private_pem), "rb") as chain:
        context.load_cert_chain(f"/proc/self/fd/{chain.fileno()}")
    return context


def _certificate(private: Ed25519PrivateKey) -> x509.Certificate:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "spur cluster")])
    return (
        x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=private.public_key(),
            serial_number=1,
            not_valid_before=datetime.datetime(1970, 1, 1),
            not_valid_after=datetime.datetime(9999, 12, 31),
        )
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(private, None)
    )
