import pytest

from tests.live.site import wait_until
from tests.rest.server import number

EXTERNAL = {"flags": ["EXTERNAL_JOB"], "partition": "outside"}


def test_a_job_runs_with_its_arguments_and_environment_and_enters_the_history(rest):
    job_id = rest.submit(
        script='#!/bin/sh\necho "$1 $GREETING"; exit 3\n',
        argv=["hello.sh", "well,"],
        environment=["GREETING=grüß dich"],
        standard_output="said.txt",
    )
    rest.site.wait_for(job_id, "FAILED")
    assert rest.site.read("said.txt") == "well, grüß dich\n"
    (run,) = rest.ok("GET", f"/slurmdb/v0.0.46/job/{job_id}")["jobs"]
    assert (run["state"]["current"], run["exit_code"]["return_code"]) == (["FAILED"], number(3))
    assert [step["step"]["id"] for step in run["steps"]] == [f"{job_id}.batch"]
    assert {"type": "cpu", "name": "", "count": 1} in run["tres"]["allocated"]


def test_directives_apply_where_the_request_is_silent(rest):
    script = "#!/bin/sh\n#SBATCH -A physics -t 7 -J scripted -H\n#SBATCH --mem=1G --nice=5\ntrue\n"
    job = rest.show(
        rest.submit(script=script, name="posted", memory_per_cpu=100, hold=False, nice=0)
    )
    assert (job["account"], job["time_limit"]) == ("physics", number(7))
    assert (job["name"], job["hold"], job["nice"]) == ("posted", False, 0)
    assert (job["memory_per_cpu"], job["memory_per_node"]["set"]) == (number(100), False)


@pytest.mark.parametrize(
    ("line", "fields", "name", "count"),
    [
        ("-N2 -n1", {"tasks": 4}, "node_count", 2),
        ("-N1", {"minimum_nodes": 2}, "node_count", 2),
        ("-N1 -n1", {"minimum_nodes": 2}, "node_count", 2),
        ("-N2", {"maximum_nodes": 1}, "node_count", 1),
        ("--tres-per-task=cpu=2", {"cpus_per_task": 1}, "cpus_per_task", 1),
    ],
)
def test_the_request_beats_a_directive(rest, line, fields, name, count):
    job_id = rest.submit(script=f"#!/bin/sh\n#SBATCH {line}\ntrue\n", hold=True, **fields)
    assert rest.show(job_id)[name] == number(count)


@pytest.mark.parametrize("line", ["", "#SBATCH -n1"])
def test_a_component_in_the_request_inherits_no_field(rest, line):
    first = rest.job(script=f"#!/bin/sh\n{line}\ntrue\n", hold=True, account="a")
    leader = rest.ok("POST", "job/submit", {"jobs": [first, {"tasks": 1}]})["job_id"]
    assert [job["account"] for job in rest.ok("GET", f"job/{leader}")["jobs"]] == ["a", ""]


def test_fields_without_effect_are_named(rest):
    def named(path, job):
        reply = rest("POST", path, {"job": job | {"standard_output": "o", "hold": True}})
        assert reply.status == 200
        return [warning.split()[0] for warning in reply.warnings]

    job = {"argv": ["a"], "requeue": True}
    assert named("job/allocate", job) == ["standard_output", "argv", "requeue"]
    job = EXTERNAL | {"environment": ["A=1"]}
    assert named("job/submit", job) == ["environment", "standard_output"]
    assert named("job/submit", rest.job(time_limit={"number": 5})) == ["job.time_limit.number"]


def test_directives_can_give_the_directory_and_variables(rest):
    script = f"#!/bin/sh\n#SBATCH -D {rest.site.folder} -o d.txt --export=A,B=2\necho $A$B$C\n"
    job = {"script": script, "environment": ["A=1", "C=3"]}
    rest.site.wait_for(rest.ok("POST", "job/submit", {"job": job})["job_id"], "COMPLETED")
    assert rest.site.read("d.txt") == "12\n"


def test_directives_can_add_components_which_inherit_from_the_request(rest):
    script = "#!/bin/sh\n#SBATCH -n2\n#SBATCH hetjob\n#SBATCH -n3\ntrue\n"
    jobs = rest.ok("GET", f"job/{rest.submit(script=script, hold=True, account='a')}")["jobs"]
    assert [(job["tasks"]["number"], job["account"]) for job in jobs] == [(2, "a"), (3, "a")]


def test_components_start_together_beside_an_external_one(rest):
    leader = rest.ok("POST", "job/submit", {"jobs": [rest.job(), EXTERNAL]})["job_id"]
    wait_until(lambda: rest.show(f"{leader}+0")["job_state"] == ["RUNNING"])
    first, second = rest.ok("GET", f"job/{leader}")["jobs"]
    assert (second["nodes"], second["batch_flag"]) == ("x1", False)
    assert second["flags"] == ["EXTERNAL_JOB", "HETEROGENEOUS_JOB"]
    (share,) = first["job_resources"]["nodes"]["allocation"]
    cores = [core["status"] for socket in share["sockets"] for core in socket["cores"]]
    assert sorted(cores) == [["ALLOCATED"], *[["UNALLOCATED"]] * 3]


def test_an_allocation_takes_steps(rest):
    job_id = rest.ok("POST", "job/allocate", {"job": {"required_nodes": ["n2"]}})["job_id"]
    rest.site.wait_for(job_id, "RUNNING")
    assert rest.site.sh(f"srun --jobid {job_id} printenv SLURMD_NODENAME") == "n2"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (5, number(5)),
        ("5", number(5)),
        ({"set": True, "number": 5}, number(5)),
        ({"number": 5}, number(60)),
        (None, number(60)),
        (
            {"infinite": True, "set": True, "number": 5},
            {**number(0), "set": False, "infinite": True},
        ),
    ],
)
def test_the_forms_of_a_number(rest, given, shown):
    assert rest.show(rest.submit(time_limit=given, hold=True))["time_limit"] == shown


def test_what_is_not_honoured_is_named(rest):
    job = rest.job(hold=True, cores_per_socket=1, x11=["FIRST_NODE"], licenses="")
    reply = rest("POST", "/slurm/v0.0.44/job/submit", {"job": job})
    assert reply.status == 200
    names = [warning.split()[0] for warning in reply.warnings]
    assert names == ["job.cores_per_socket", "job.x11", "job.licenses"]


def test_a_key_makes_a_submit_safe_to_retry(rest):
    def submit(key, name="same"):
        body = {"job": rest.job(hold=True, name=name)}
        return rest.ok("POST", "job/submit", body, {"Idempotency-Key": key})["job_id"]

    first = submit("a")
    assert submit("a") == first
    assert [submit("b"), submit("a", name="other")] == [first + 1, first + 2]


SUBMIT, GROUP = "slurm_submit_batch_job()", "slurm_submit_batch_het_job()"


@pytest.mark.parametrize(
    ("body", "code", "source", "cause"),
    [
        (lambda job: {}, 9000, "_job_post", "exactly one"),
        (lambda job: {"job": job(), "jobs": [job()]}, 9000, "_job_post", "exactly one"),
        (lambda job: {"job": job(script=None)}, 9000, "_job_post", "no script"),
        (
            lambda job: {"jobs": [job(script=None), EXTERNAL]},
            2009,
            "_job_post_het_submit",
            "script",
        ),
        (lambda job: {"jobs": [EXTERNAL, {"tasks": 1}]}, 2189, GROUP, "external"),
        (lambda job: {"jobs": [job(), job(partition="none")]}, 2000, GROUP, "partition"),
        (lambda job: {"job": job(**EXTERNAL)}, 2189, SUBMIT, "external"),
        (lambda job: {"job": job(environment=None)}, 2127, SUBMIT, "environment"),
        (lambda job: {"job": job(current_working_directory="")}, 2063, SUBMIT, "directory"),
        (lambda job: {"job": job(current_working_directory="here")}, 2063, SUBMIT, "absolute"),
        (lambda job: {"job": job(memory_per_node=99999)}, 2014, SUBMIT, ""),
        (lambda job: {"job": job(minimum_nodes=2, maximum_nodes=1)}, 2006, SUBMIT, "at most 1"),
        (lambda job: {"job": job(name="x" * 5000)}, 2012, SUBMIT, "name"),
        (lambda job: {"job": job(script="true")}, 9000, SUBMIT, "#!"),
        (lambda job: {"job": job(script="#!/bin/sh\n#SBATCH -t x")}, 9000, SUBMIT, "--time"),
        (lambda job: {"job": job(script="#!/bin/sh\n#SBATCH -F hosts")}, 9000, SUBMIT, "be read"),
        (lambda job: {"job": job(script="#!/bin/sh\n#SBATCH --test-only")}, 9000, SUBMIT, "test"),
        (lambda job: {"job": job(nodes="2", minimum_nodes=1)}, 9000, "_job_post", "contradicts"),
        (lambda job: {"job": job(user_id="daemon")}, 9000, "_job_post", "user_id"),
        (lambda job: {"job": job(licenses="matlab")}, 9001, "_job_post", "job.licenses"),
        (lambda job: {"job": job(rlimits={"cpu": number(1)})}, 9001, "_job_post", "job.rlimits"),
        (lambda job: {"job": job(tasks="two")}, 9001, "_job_post", "job.tasks"),
        (lambda job: {"job": job(tasks=1 << 70)}, 9001, "_job_post", "job.tasks"),
        (lambda job: {"job": job(time_limit=-1)}, 9001, "_job_post", "job.time_limit"),
        (lambda job: {"jobs": [job(), {"name": 5}]}, 9001, "_job_post", "jobs[1].name"),
        (lambda job: {"jobs": [{}] * 129}, 9001, "_job_post", "limit is 128"),
        (lambda job: {"job": job(name="a\0b")}, 9001, "_job_post", "NUL"),
        (lambda job: {"job": job(environment=["A=1\0B=2"])}, 9001, "_job_post", "NUL"),
        (lambda job: {"job": job(flags=["TEST_NOW_ONLY"])}, 9001, "_job_post", "TEST_NOW_ONLY"),
        (lambda job: {"job": job(shared=["none", "user"])}, 9001, "_job_post", "contradicts"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_no_job(rest, body, code, source, cause):
    before = rest.ids()
    reply = rest("POST", "job/submit", body(rest.job))
    assert (reply.status, reply.error["error_number"], reply.error["source"]) == (422, code, source)
    assert cause in reply.error["description"]
    assert "job_id" not in reply.body
    assert rest.ids() == before
