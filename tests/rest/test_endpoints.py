import json
import os

import pytest

from spur.host.shell.history.pages import MAX_RUNS
from tests.live.site import wait_until
from tests.rest.server import number, token_of

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root has tokens for other users")


def states(rest, ids):
    return [job["job_state"] for job in rest.ok("GET", f"jobs/state?job_id={ids}")["jobs"]]


def test_a_job_is_changed_released_signalled_requeued_and_cancelled(rest):
    script = "#!/bin/sh\ntrap 'echo got >got.txt' USR1\necho >up.txt\nwhile sleep .05; do :; done\n"
    job_id = rest.submit(hold=True, script=script)
    rest.ok("POST", f"job/{job_id}", {"name": "renamed", "time_limit": number(9), "hold": False})
    wait_until(lambda: rest.site.read("up.txt"))
    assert (rest.site.field(job_id, "Name"), rest.show(job_id)["time_limit"]) == (
        "renamed",
        number(9),
    )

    assert "argv" in rest("POST", f"job/{job_id}", {"argv": ["a"]}).error["description"]

    rest.ok("DELETE", f"job/{job_id}?signal=USR1&flags=BATCH_JOB")
    wait_until(lambda: rest.site.read("got.txt"))
    rest.ok("GET", f"job/{job_id}/requeue?Hold=true")
    wait_until(lambda: states(rest, job_id) == [["PENDING"]])
    assert (rest.show(job_id)["hold"], rest.show(job_id)["restart_cnt"]) == (True, 1)

    rest.ok("DELETE", f"job/{job_id}")
    assert states(rest, job_id) == [["CANCELLED"]]
    assert rest("DELETE", f"job/{job_id}").warnings == ["the job has already ended"]
    runs = rest.ok("GET", f"/slurmdb/v0.0.45/jobs?step={job_id}&show_duplicates=true")["jobs"]
    assert [run["restart_cnt"] for run in runs] == [0, 1]


def test_a_filter_cancels_only_what_it_matches(rest):
    ids = ",".join(str(rest.submit(hold=True, name=name)) for name in "aba")
    for unfit in ({}, {"job_name": "b", "reservation": "r"}, {"user_name": "no-such-user"}):
        assert rest("DELETE", "jobs", unfit).status == 422
    assert len(rest.ok("DELETE", "jobs", {"job_name": "a"})["status"]) == 2
    assert states(rest, ids) == [["CANCELLED"], ["PENDING"], ["CANCELLED"]]


def test_each_of_several_jobs_has_its_own_verdict(rest):
    rest.site.wait_for(job_id := rest.submit(), "RUNNING")
    reply = rest("POST", "jobs/requeue", {"jobs": [str(job_id), "99999"], "flags": ["Hold"]})
    assert [verdict["error_code"] for (verdict,) in reply.body["status"]] == [0, 2017]
    assert "job 99999" in reply.error["description"]


def test_nodes_are_read_and_drained(rest):
    assert rest("POST", "node/n1", {"state": ["DRAIN"]}).status == 422
    rest.ok("POST", "node/n1", {"state": ["DRAIN"], "reason": "fan"})
    shown = {
        node["name"]: (node["state"], node["reason"]) for node in rest.ok("GET", "nodes")["nodes"]
    }
    rest.ok("POST", "nodes/", {"name": ["n1"], "state": ["RESUME"]})
    assert (shown["n1"], shown["x1"]) == ((["IDLE", "DRAIN"], "fan"), (["IDLE", "EXTERNAL"], ""))
    assert rest.ok("GET", "node/n1")["nodes"][0]["state"] == ["IDLE"]


def test_versions_differ_as_slurms_do(rest):
    (old,), (new,) = (rest.ok("GET", f"/slurm/v0.0.{v}/ping/")["pings"] for v in (44, 46))
    assert (old["pinged"], new["status"], "pinged" in new) == ("UP", "UP", False)
    (old,), (new,) = (
        rest.ok("GET", f"/slurm/v0.0.{v}/partition/main")["partitions"] for v in (44, 46)
    )
    assert ("flags" in old, new["flags"], new["cpus"]["total"]) == (False, ["DEFAULT"], 8)
    assert rest("GET", "/slurm/v0.0.44/job/1/requeue").status == 404


def test_diag_counts_and_reconfigure_answers(rest):
    before = rest.ok("GET", "diag")["statistics"]["jobs_submitted"]
    rest.submit(hold=True)
    assert rest.ok("GET", "diag")["statistics"]["jobs_submitted"] == before + 1
    assert rest.ok("GET", "reconfigure")["meta"]["slurm"]["cluster"] == "lab"


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("job/99999", 404, 2017),
        ("job/seven", 404, 2017),
        ("node/n9", 404, 2018),
        ("partition/none", 404, 2000),
        ("/slurmdb/v0.0.46/job/99999", 404, 2017),
        ("/slurmdb/v0.0.46/jobs?reservation=r", 422, 9001),
        ("/slurm/v0.0.43/jobs", 404, 9000),
        ("job/submit", 405, 9000),
    ],
)
def test_what_is_not_there(rest, path, status, code):
    reply = rest("GET", path)
    assert (reply.status, reply.error["error_number"]) == (status, code)


def test_only_a_future_update_time_has_nothing_new(rest):
    last = rest.ok("GET", "nodes")["last_update"]["number"]
    assert rest.ok("GET", f"nodes?update_time={last}")["nodes"]
    assert rest("GET", f"nodes?update_time={last + 999}")[:2] == (304, None)


@as_root
def test_a_user_has_only_a_users_rights(rest):
    job_id, own = (
        rest.submit(hold=True),
        {"X-SLURM-USER-TOKEN": token_of(rest.site, "username=nobody")},
    )
    for request in (("DELETE", f"job/{job_id}", None), ("POST", "node/n1", {"comment": "c"})):
        assert rest(*request, own).status == 403
    assert rest("GET", "jobs", None, own | {"X-SLURM-USER-NAME": "root"}).status == 401
    names = [each["name"] for each in rest.ok("GET", "partitions", None, own)["partitions"]]
    assert names == ["main", "outside"]

    for_other = {"X-SLURM-USER-NAME": "nobody"}
    job_id = rest.ok("POST", "job/submit", {"job": rest.job(hold=True)}, for_other)["job_id"]
    assert rest.show(job_id)["user_name"] == "nobody"
    rest.ok("DELETE", f"job/{job_id}", None, own)


def test_long_listings_come_in_parts_and_say_what_the_commands_say(rest):
    for _ in range(MAX_RUNS + 1):
        rest.submit(hold=True, name="many")

    listing = rest("GET", "jobs")
    assert listing.headers["Transfer-Encoding"] == "chunked"
    printed = json.loads(rest.site.sh("scontrol --json show jobs"))["jobs"]
    many = [job for job in listing.body["jobs"] if job["name"] == "many"]
    assert (len(many), many) == (MAX_RUNS + 1, [job for job in printed if job["name"] == "many"])

    def ids(history):
        return [run["job_id"] for run in history["jobs"]]

    rest.ok("DELETE", "jobs", {"job_name": "many"})
    served = ids(rest.ok("GET", "/slurmdb/v0.0.46/jobs?job_name=many"))
    assert sorted(served) == [job["job_id"] for job in many]
    for style in ("compact", "pretty"):
        assert (
            ids(json.loads(rest.site.sh(f"SLURM_JSON={style} sacct --json --name many"))) == served
        )


def test_sinfo_and_sdiag_print_json(rest):
    (line,) = json.loads(rest.site.sh("sinfo --json -p main -n n2"))["sinfo"]
    assert (line["nodes"]["nodes"], line["cpus"]["idle"]) == (["n2"], 4)
    assert line["partition"] == rest.ok("GET", "partition/main")["partitions"][0]
    printed = json.loads(rest.site.sh("sdiag --json"))["statistics"]
    assert printed["jobs_submitted"] == rest.ok("GET", "diag")["statistics"]["jobs_submitted"]
