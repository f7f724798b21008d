"""The server keeps to the OpenAPI document that it publishes."""

import random
import re
from collections import Counter

import jsonschema_rs
import pytest

from tests.live.site import PATIENCE_S, wait_until
from tests.rest.server import Server, number

ODD_JOBS = 2000

# Some fields exclude others, so it takes two jobs to send them all.
ONE = {
    "argv": ["job.sh", "1"],
    **dict.fromkeys(("name", "account", "qos", "wckey", "comment", "extra", "network"), "text"),
    **dict.fromkeys(("standard_input", "standard_output", "standard_error"), "/dev/null"),
    **dict.fromkeys(("hold", "requeue", "contiguous", "overcommit"), True),
    **dict.fromkeys(("minimum_nodes", "maximum_nodes", "tasks", "tasks_per_node"), 1),
    **dict.fromkeys(("tasks_per_socket", "tasks_per_core", "cpus_per_task", "minimum_cpus"), 1),
    **dict.fromkeys(("minimum_cpus_per_node", "sockets_per_node", "cores_per_socket"), 1),
    **dict.fromkeys(("threads_per_core", "nice", "core_specification"), 1),
    **dict.fromkeys(("time_limit", "priority", "memory_per_node", "begin_time"), number(10)),
    **dict.fromkeys(("tres_per_node", "tres_per_job", "tres_per_socket"), "gres/gpu:1"),
    **dict.fromkeys(("constraints", "prefer"), "fast"),
    "tres_per_task": "cpu=1,gres/gpu=1",
    "tres_bind": "gres/gpu:closest",
    "flags": ["KILL_INVALID_DEPENDENCY", "GRES_BINDING_ENFORCED"],
    "partition": "main",
    "deadline": 1 << 32,
    "array": "1",
    "dependency": "singleton",
    "temporary_disk_per_node": 0,
    "required_nodes": ["n1"],
    "excluded_nodes": ["n2"],
    "shared": ["none"],
    "distribution": "block",
    "open_mode": ["APPEND"],
    "mail_type": ["TIME=90%"],
    "mail_user": "someone@example.org",
    "kill_warning_signal": "USR1",
    "kill_warning_delay": number(30),
    "kill_warning_flags": ["BATCH_JOB"],
}
OTHERS = [
    {"memory_per_cpu": number(100), "nodes": "1-2", "thread_specification": 1},
    {"tres_per_job": "gres/gpu:1", "cpus_per_tres": "gres/gpu:2", "memory_per_tres": "gres/gpu:9"},
    {"tres_per_job": "gres/gpu:1", "ntasks_per_tres": 2},
]


def check(document, schema, value):
    whole = schema | {"components": document["components"]}
    jsonschema_rs.Draft4Validator(whole).validate(value)


def json_schema(part):
    return part["content"]["application/json"]["schema"]


def closed(document):
    """So that a field that the document does not list fails too."""
    for schema in document["components"]["schemas"].values():
        schema["additionalProperties"] = False
    return document


@pytest.mark.parametrize("version", ["v0.0.44", "v0.0.45", "v0.0.46"])
def test_every_listed_field_is_taken_and_every_reply_is_as_listed(rest, version):
    document = closed(rest("GET", "//openapi/v3").body)
    listed = document["components"]["schemas"][f"{version}_job_desc_msg"]["properties"]
    own = {"user_id": rest.site.sh("id -un"), "group_id": rest.site.sh("id -g"), "hold": True}
    jobs = [rest.job(**own | fields) for fields in (ONE, *OTHERS)]
    jobs = [{name: value for name, value in job.items() if name in listed} for job in jobs]
    assert set().union(*jobs) == set(listed)

    operation = document["paths"][path := f"/slurm/{version}/job/submit"]["post"]
    for job in jobs:
        check(document, json_schema(operation["requestBody"]), {"job": job})
        reply = rest.ok("POST", path, {"job": job})
        check(document, json_schema(operation["responses"]["200"]), reply)
        assert not [each for each in reply["warnings"] if "job." in each["description"]]

    names = {"job_id": rest.submit(tres_per_node="gres/gpu:1"), "node_name": "n1"}
    wait_until(lambda: rest.show(names["job_id"])["job_state"] == ["RUNNING"])
    for path, operations in document["paths"].items():
        if version in path and "get" in operations:
            reply = rest.ok("GET", path.format(partition_name="main", **names))
            check(document, json_schema(operations["get"]["responses"]["200"]), reply)


def test_odd_values_in_a_sound_job_break_nothing(own_site):
    """Generated requests seldom get as far as the controller."""
    rest, chance = Server(own_site), random.Random(1)
    listed = rest("GET", "/openapi/v3").body["components"]["schemas"]["v0.0.46_job_desc_msg"]
    texts = ["", "0", "2", "1-2", "n[1-", "n1", "a,b", "é\n%j%", "gres/gpu:0", "gpu:2", "cpu=0"]
    texts += ["arbitrary", "plane=3", "afterok:1", "outside", "[a*2&b]", "9" * 30]
    numbers, held = [0, 1, 2, 3, 4, 65535, (1 << 31) - 1, (1 << 32) - 1], rest.submit(hold=True)

    def odd(name):
        match schema := listed["properties"][name]:
            case {"type": "array"}:
                return [chance.choice(schema["items"].get("enum", texts))]
            case {"type": "boolean"}:
                return chance.random() < 0.5
        return chance.choice(texts if schema.get("type") == "string" else numbers)

    statuses = Counter()
    for _ in range(ODD_JOBS):
        names = chance.sample(sorted(listed["properties"]), chance.randint(1, 4))
        fields = {name: odd(name) for name in names}
        statuses[rest("POST", "job/submit", {"job": rest.job(**fields)}).status] += 1
        statuses[rest("POST", f"job/{held}", fields | {"hold": True}).status] += 1
    assert statuses.keys() - {403} == {200, 422}
    assert len(rest.ok("GET", "jobs")["jobs"]) > ODD_JOBS / 10
    assert rest.ok("GET", "/slurmdb/v0.0.46/jobs")["jobs"]
    assert "Traceback" not in own_site.read("rest.log") + own_site.read("controller.log")


def test_generated_requests_break_nothing(own_site):
    rest = Server(own_site, "-d v0.0.46")
    rest.submit(hold=True)
    line = f"""
        schemathesis run http://127.0.0.1:{rest.port}/openapi/v3 --seed 1 --max-examples 15
        -H 'X-SLURM-USER-TOKEN: {rest.token}' --phases fuzzing --generation-database none
        --checks not_a_server_error,status_code_conformance,content_type_conformance
        --checks response_schema_conformance --exclude-path-regex reconfigure --no-color
    """
    with own_site.popen(" ".join(line.split())) as process:
        report = "".join(process.communicate(timeout=10 * PATIENCE_S))
    assert process.returncode == 0, report
    assert int(re.search(r"(\d+) generated", report)[1]) > 200
    assert "Traceback" not in own_site.read("rest.log") + own_site.read("controller.log")
