"""Callers who hold a token and no key, and the metrics that a token can open."""

import asyncio
import base64
import json
import time
import urllib.error
import urllib.request

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from prometheus_client.parser import text_string_to_metric_families

from spur.cli.bearer import open_client
from spur.conf.load import read_config
from spur.host import calls
from spur.host.errors import ErrorCode
from spur.testing.cluster import job_spec


def secret(data):
    return jwt.Key.from_secret(data, "HS256")


def token_of(site, options=""):
    return site.sh(f"scontrol token {options}").removeprefix("SLURM_JWT=")


def ask(site, *pairs):
    """The answer to each bearer's request, over one connection."""

    async def all_of_them():
        client = open_client(read_config(site.folder / "slurm.conf").config)
        return [await client.call(bearer, request) for bearer, request in pairs]

    return asyncio.run(all_of_them())


def names(site, *bearers):
    answers = ask(site, *((each, calls.WhoAmI()) for each in bearers))
    return [each.user.name if isinstance(each, calls.Identity) else each.detail for each in answers]


def test_the_controller_takes_only_its_own_tokens(new_site):
    site = new_site("AuthAltTypes=auth/jwt", nodes=1).start()
    own, nobodys = token_of(site), token_of(site, "username=nobody lifespan=infinite")
    key, soon = secret((site.folder / "state/jwt_hs256.key").read_bytes()), time.time() + 60
    faulty = {
        "expired": jwt.encode({"sun": "root", "exp": 1}, key),
        '"exp"': jwt.encode({"sun": "root"}, key),
        "not signed": jwt.encode({"sun": "root", "exp": soon}, None, "none"),
        "Signature": jwt.encode({"sun": "root", "exp": soon}, secret(b"x" * 32)),
        "no user": jwt.encode({"sun": ["root"], "exp": soon}, key),
        "segments": "nonsense",
        "ud800": base64.urlsafe_b64encode(rb'{"alg":"HS256","crit":["\ud800"]}').decode() + ".e30.",
        "characters long": "x" * 20_000,
    }
    for cause, answer in zip(faulty, names(site, *map(calls.Bearer, faulty.values())), strict=True):
        assert cause in answer
    acting = calls.Bearer(nobodys), calls.Bearer(own, "daemon"), calls.Bearer(nobodys, "root")
    *allowed, refused = names(site, *acting)
    assert (allowed, "only an administrator" in refused) == (["nobody", "daemon"], True)

    submit = calls.Submit((job_spec(hold=True),), b"#!/bin/sh", b"")
    submitted, denied, renewal = ask(
        site,
        (calls.Bearer(own), submit),
        (calls.Bearer(nobodys), calls.ShowScript(calls.JobRef(1))),
        (calls.Bearer(nobodys), calls.IssueToken()),
    )
    assert (submitted.job_id, denied.code) == (1, ErrorCode.ACCESS_DENIED)
    assert "IssueToken" in renewal.detail
    (huge,) = ask(site, (calls.Bearer(own), calls.Submit(submit.specs, bytes(24 << 20), b"")))
    assert huge.code == ErrorCode.TOO_LONG


def test_tokens_are_off_by_default(site):
    assert "lacks AuthAltTypes" in site.run("scontrol token").stderr
    assert "lacks AuthAltTypes" in names(site, calls.Bearer("any"))[0]


def test_an_identity_provider_signs_with_a_published_key(new_site):
    site = new_site("AuthAltTypes=auth/jwt AuthAltParameters=jwks=keys,userclaimfield=who", nodes=1)
    private = rsa.generate_private_key(65537, 2048)
    public = jwt.algorithms.RSAAlgorithm.to_jwk(private.public_key(), as_dict=True)
    site.write("keys", json.dumps({"keys": [public | {"kid": "one"}]}))
    claims = {"who": "nobody", "exp": time.time() + 60, "aud": "anyone"}
    tokens = [
        jwt.encode(claims, jwt.Key.load(private, "RS256"), "RS256", {"kid": kid})
        for kid in ("one", "two")
    ]
    tokens.append(jwt.encode(claims, secret(public["n"]), "HS256", {"kid": "one"}))
    good, *others = names(site.start(), *map(calls.Bearer, tokens))
    assert (good, ["not signed" in each for each in others]) == ("nobody", [True, True])
    assert "no jwt_key" in site.run("scontrol token").stderr


def metrics(site, page, token=""):
    url = f"http://127.0.0.1:{site.port}/metrics/{page}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers={"X-SLURM-USER-TOKEN": token})) as reply:
        families = text_string_to_metric_families(reply.read().decode())
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_metrics_and_sdiag_count_jobs_and_hooks(new_site):
    site = new_site("MetricsType=metrics/openmetrics EpilogSlurmctld=/bin/false").start()
    site.sh("""sbatch -W --wrap true; sbatch -H -A 'a"\\b' --wrap true""")
    site.wait_for(site.submit("-c3 --wrap 'sleep 600'"), "RUNNING")
    pages = ("jobs", "jobs-users-accts", "nodes", "partitions", "scheduler")
    found = {key: value for page in pages for key, value in metrics(site, page).items()}
    expected = {
        ("slurm_jobs",): 3,
        ("slurm_jobs_cpus_alloc",): 3,
        ("slurm_account_jobs_hold", 'a"\\b'): 1,
        ("slurm_nodes_mixed",): 1,
        ("slurm_node_memory_bytes", "n1"): 8000 << 20,
        ("slurm_partition_jobs_running", "main"): 1,
        ("spur_hook_failures_total", "controller_epilog"): 1,
    }
    assert {key: found[key] for key in expected} == expected
    assert "Jobs submitted: 3\nJobs started:   2\nJobs completed: 1" in site.sh("sdiag")
    assert "Jobs submitted: 0" in site.sh("sdiag --reset; sdiag")


def test_private_data_closes_the_metrics(new_site):
    settings = "MetricsType=metrics/openmetrics PrivateData=jobs AuthAltTypes=auth/jwt"
    site = new_site(settings, nodes=1).start()
    assert metrics(site, "nodes", token_of(site))["slurm_nodes",] == 1
    for token in ("", "nonsense", token_of(site, "username=nobody")):
        with pytest.raises(urllib.error.HTTPError, match="403") as refused:
            metrics(site, "nodes", token)
        refused.value.close()


def test_a_bearer_on_another_host_goes_through_its_front(new_site, monkeypatch):
    site = new_site("AuthAltTypes=auth/jwt", nodes=1).start()
    monkeypatch.setattr("spur.cli.bearer.DIRECT", b".absent")
    assert names(site, calls.Bearer(token_of(site, "username=nobody"))) == ["nobody"]
