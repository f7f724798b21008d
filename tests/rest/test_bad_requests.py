import http.client
import time

import jwt
import pytest

from spur.rest.connection import MAX_HEAD_BYTES
from tests.live.site import wait_until
from tests.rest.server import token_of

DEEP = b"[" * 100_000 + b"]" * 100_000


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "truncated"),
        (b'{"job": {"name": "a",}}', 400, "malformed"),
        (b'{"\xff": 1}', 400, "UTF-8"),
        (b'{"job": {"name": "\xff"}}', 422, "job.name"),
        (b'{"job": {"name": "\\ud800"}}', 400, ""),
        pytest.param(b'{"job": {"unknown": %b}}' % DEEP, 400, "nested", id="deep"),
        (b"[1]", 422, "Expected `object"),
        (b'{"job": 1}', 422, "job: Expected `object"),
        (b'{"job": {"tasks": 1e999}}', 422, "job.tasks"),
        pytest.param(b'{"jobs": [%b0]}' % (b"0," * 500_000), 413, "commas", id="many values"),
        pytest.param(b'{"job": {"tasks": "%b"}}' % (b"," * 500_000), 422, "job.tasks", id="text"),
        pytest.param(b" " * (13 << 20), 413, "bytes long", id="huge"),
        pytest.param(iter([b" " * (1 << 20)] * 13), 413, "bytes long", id="huge in chunks"),
    ],
)
def test_a_bad_body(rest, body, status, cause):
    before, reply = rest.ids(), rest("POST", "job/submit", body)
    assert reply.status == status
    assert cause in reply.error["description"]
    assert rest.ids() == before


def test_another_media_type(rest):
    assert rest("POST", "job/submit", b"job: {}", {"Content-Type": "text/yaml"}).status == 415


def test_a_body_with_an_upgrade(rest):
    headers = {"Connection": "Upgrade", "Upgrade": "h2c"}
    with rest.connect() as connection:
        lines = headers | {"Host": "h", "X-SLURM-USER-TOKEN": rest.token, "Content-Length": 2}
        head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
        connection.sendall(f"POST /slurm/v0.0.46/job/submit HTTP/1.1\r\n{head}\r\n{{}}".encode())
        with http.client.HTTPResponse(connection) as reply:
            reply.begin()
            assert (reply.status, b"Upgrade header" in reply.read()) == (400, True)
    rest.ok("GET", "ping", None, headers)


def test_an_unclear_request_cancels_nothing(rest):
    job_id = rest.submit(hold=True, name="kept")
    for cause, request in {
        "Idempotency-Key": ("DELETE", "jobs", {"job_name": "kept"}, {"Idempotency-Key": "k"}),
        "is empty": ("DELETE", "jobs", {"jobs": [], "job_name": "kept"}),
        "no body": ("DELETE", f"job/{job_id}", {"signal": "CONT"}),
        "user": ("GET", "jobs/state?user=nobody"),
    }.items():
        reply = rest(*request)
        assert (reply.status, cause in reply.error["description"]) == (422, True)
    assert rest.show(job_id)["job_state"] == ["PENDING"]
    rest.ok("DELETE", f"job/{job_id}", {})


def test_bad_tokens(rest):
    claims = {"sun": "root", "exp": time.time() + 60}
    faulty = {
        "give a token": None,
        "not signed": jwt.encode(claims, None, "none"),
        "Signature": jwt.encode(claims, jwt.Key.from_secret(b"x" * 32, "HS256")),
        "segments": "nonsense",
    }
    before = rest.ids()
    for cause, token in faulty.items():
        reply = rest("POST", "job/submit", {"job": rest.job()}, {"X-SLURM-USER-TOKEN": token})
        assert (reply.status, reply.error["error_number"]) == (401, 1007)
        assert cause in reply.error["description"]
    assert rest.ids() == before


def test_a_token_that_has_worked_still_expires(rest):
    token = token_of(rest.site, "lifespan=2")
    headers = {"X-SLURM-USER-TOKEN": None, "Authorization": f"Bearer {token}"}
    rest.ok("GET", "jobs", None, headers)
    wait_until(lambda: rest("GET", "jobs", None, headers).status == 401)
    assert "expired" in rest("GET", "jobs", None, headers).error["description"]


def status_on(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status


def test_long_headers(rest):
    with rest.connect() as connection:
        connection.sendall(
            b"GET /openapi/v3 HTTP/1.1\r\nHost: h\r\nX: ".ljust(MAX_HEAD_BYTES, b"x")
        )
        assert status_on(connection) == 431


def test_slow_clients_are_sent_away_and_hold_nobody_up(rest):
    head = (
        f"POST /slurm/v0.0.46/job/submit HTTP/1.1\r\nX-SLURM-USER-TOKEN: {rest.token}\r\n"
        "Host: h\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n"
    )
    with rest.connect() as silent, rest.connect() as in_head, rest.connect() as in_body:
        in_head.sendall(head[:50].encode())
        in_body.sendall(head.encode() + b"{")
        rest.ok("GET", "ping")
        assert [status_on(each) for each in (silent, in_head, in_body)] == [408] * 3
