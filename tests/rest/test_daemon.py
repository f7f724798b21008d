import datetime
import http.client
import re
import signal
import socket
import ssl

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from tests.rest.server import SPURRESTD, Server


def write_certificate(path):
    key, name = ed25519.Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(builder.sign(key, None).public_bytes(pem) + private)


def test_it_serves_tls_and_only_the_chosen_parts(own_site):
    write_certificate(own_site.folder / "tls.pem")
    rest = Server(own_site, "-a rest_auth/jwt -s slurmctld -d v0.0.45 --tls-cert tls.pem")
    trust = ssl.create_default_context(cafile=own_site.folder / "tls.pem")

    def get(path):
        return rest(
            "GET", path, over=http.client.HTTPSConnection("localhost", rest.port, context=trust)
        )

    assert get("/slurm/v0.0.45/ping").status == 200
    assert all(path.startswith("/slurm/v0.0.45/") for path in get("/openapi/v3").body["paths"])


def test_it_is_unprivileged_outlasts_the_controller_and_ends_on_sigint(own_site):
    own_site.configure("MessageTimeout=2")
    rest = Server(own_site, "unix:rest.sock")
    daemon, local = own_site.daemons["rest"], http.client.HTTPConnection("localhost")
    local.sock = socket.socket(socket.AF_UNIX)
    local.sock.connect(str(own_site.folder / "rest.sock"))
    retriable = ("POST", "job/submit", {"job": rest.job(hold=True)}, {"Idempotency-Key": "k"})
    job_id = rest.ok(*retriable, over=local)["job_id"]
    assert 0 not in psutil.Process(daemon.pid).uids()

    own_site.kill("controller")
    assert rest("GET", "jobs").status in (502, 504)
    own_site.start("controller")
    own_site.wait_for_nodes()
    assert (rest.ok(*retriable)["job_id"], rest.ids()) == (job_id, [job_id])

    daemon.send_signal(signal.SIGINT)
    assert daemon.wait() == 0
    assert "Traceback" not in own_site.read("rest.log")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-d v0.0.40 127.0.0.1:0", "v0.0.44,v0.0.45,v0.0.46"),
        ("-a local 127.0.0.1:0", "jwt"),
        ("nowhere", "HOST:PORT"),
        ("127.0.0.1:99999", "cannot listen"),
        ("unix:slurm.conf", "cannot listen"),
        ("--tls-cert slurm.conf 127.0.0.1:0", "certificate"),
        ("-u root 127.0.0.1:0", "as root"),
    ],
)
def test_it_says_why_it_does_not_start(rest, options, cause):
    done = rest.site.run(f"{SPURRESTD} {options}")
    assert done.returncode
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_spur_up_starts_it(rest, tmp_path):
    plain = f"env -u SLURM_CONF HOME={tmp_path}"
    try:
        port = re.search(r"http://127.0.0.1:(\d+)", rest.site.sh(f"{plain} spur up --gpus 0"))[1]
        token = rest.site.sh(f"{plain} scontrol token").removeprefix("SLURM_JWT=")
        there = http.client.HTTPConnection("127.0.0.1", int(port))
        reply = rest.ok("GET", "ping", None, {"X-SLURM-USER-TOKEN": token}, over=there)
    finally:
        rest.site.sh(f"{plain} spur down")
    assert reply["meta"]["slurm"]["cluster"] == "spur"
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", int(port)))
