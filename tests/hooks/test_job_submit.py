import re
from pathlib import Path

import pytest

from spur.api import UNLIMITED, ErrorCode, JobRequest, User
from spur.host import calls
from spur.host.calls import JobRef, Refused, Submitted
from spur.host.core.events import Called, Disconnected
from spur.host.records import Hold
from spur.host.shell.reload import UnusableHooks
from spur.host.specs import StepSpec
from spur.testing.cluster import ROOT, job_spec
from spur.testing.fakes import Connection
from tests.live.site import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
LUA = """function slurm_job_submit(job_desc, part_list, uid)
{}
end
function slurm_job_modify(job_desc, job_rec, part_list, uid)
{}
end"""


@pytest.fixture
def with_lua(open_lab):
    return lambda submit, modify="", more="": open_lab(
        f"JobSubmitPlugins=lua {more}", job_submit_lua=LUA.format(submit, modify)
    )


@pytest.fixture
def evaluate(with_lua):
    """Runs a statement on a job. The statement comes as its `extra`."""
    lab = with_lua(
        "return load('local j, p, uid = ...;' .. job_desc.extra)(job_desc, part_list, uid)"
    )

    def evaluate(statement, **fields):
        answer = lab.send(extra=statement, **{"hold": True, **fields})
        return answer, lab.job(answer.job_id) if isinstance(answer, Submitted) else None

    evaluate.lab = lab
    return evaluate


@pytest.mark.parametrize("language", ["lua", "py"])
def test_the_examples(open_lab, language):
    script = {f"job_submit_{language}": (EXAMPLES / f"job_submit.{language}").read_text()}
    lab = open_lab(f"JobSubmitPlugins={language.replace('py', 'python')}", **script)

    answer = lab.send(tres_per_job="gres/gpu:1", hold=True)
    assert answer.messages == ("No --time was given, so this job gets 60 minutes.",)
    assert (lab.job(1).partition, lab.job(1).spec.time_limit_min) == ("gpu", 60)
    too_long = lab.send(time_limit_min=600, step=StepSpec("task"))
    assert too_long == Refused(2051, messages=("Use sbatch for jobs of over 8 hours.",))

    move = calls.UpdateJobs((JobRef(1),), JobRequest(account="other"))
    assert (lab.ask(move)).refusals == (Refused(ErrorCode.ACCESS_DENIED),)
    assert (lab.ask(move, ROOT)).refusals == (None,)
    assert lab.job(1).spec.account == "other"


def test_fields_read_as_in_slurm(evaluate):
    cases = [
        (
            "j.time_limit, j.cpus_per_task, j.min_cpus, j.begin_time",
            {},
            "4294967294.0 65534.0 1.0 0.0",
        ),
        ("j.partition, j.min_mem_per_node, j.argv, j.no_such_field", {}, "nil nil nil nil"),
        ("j.pn_min_memory == slurm.NO_VAL64, j.std_in, j.std_out", {}, "true /dev/null nil"),
        ("uid, j.user_name, j.environment.A, j.environment.B", {}, "1000.0 owner 1 nil"),
        ("j.priority, j.shared, j.nice", {"exclusive": True, "nice": 5}, "0.0 0.0 2147483653.0"),
        (
            "j.min_cpus, j.pn_min_cpus, j.tres_per_task",
            {"tasks": 3, "cpus_per_task": 2},
            "6.0 2.0 cpu=2",
        ),
        (
            "j.min_mem_per_cpu, j.pn_min_memory >= slurm.MEM_PER_CPU",
            {"memory_per_cpu_mib": 9},
            "9.0 true",
        ),
        (
            "j.gres, j.argv[0], j.argc",
            {"tres_per_node": "gres/gpu:1", "command": "/a"},
            "gres/gpu:1 /a 1.0",
        ),
        (
            "j.script, j.environment.A, j.mail_type",
            {"step": StepSpec("t"), "mail_events": ("END", "FAIL")},
            "nil nil 6.0",
        ),
        (
            "#p, p.main.flag_default, p.gpu.max_time, p.gpu.default_time",
            {},
            "0 1.0 240.0 4294967294.0",
        ),
        ("slurm.ESLURM_INVALID_QOS, slurm.time_str2mins('1:00:00')", {}, "2066.0 60.0"),
        ("('%u %d'):format(j.user_id, j.group_id), next(slurm.reservations)", {}, "1000 1000 nil"),
    ]
    for values, fields, expected in cases:
        show = f"local t = table.pack({values}) for i = 1, t.n do t[i] = tostring(t[i]) end"
        answer, _ = evaluate(f"{show} slurm.user_msg(table.concat(t, ' '))", **fields)
        assert answer.messages == (expected,)


def test_fields_are_written_as_in_slurm(evaluate):
    cases = [
        (
            "j.partition = 'gpu'; j.time_limit = '7.9'",
            {},
            lambda j: (j.partition, j.time_limit_min) == ("gpu", 7),
        ),
        (
            "j.account = ''; j.comment = 5",
            {"account": "a"},
            lambda j: (j.spec.account, j.spec.comment) == ("", "5"),
        ),
        ("j.time_limit = slurm.NO_VAL", {"time_limit_min": 5}, lambda j: j.time_limit_min == 60),
        ("j.gres = 'gpu:2'", {}, lambda j: j.demand.devices[0].per_node == 2),
        ("j.shared = 0; j.requeue = 0", {}, lambda j: j.demand.exclusive and not j.requeueable),
        (
            "j.min_mem_per_node = 64",
            {"memory_per_cpu_mib": 9},
            lambda j: j.demand.memory_per_cpu_mib == 0,
        ),
        (
            "j.pn_min_memory = j.pn_min_memory",
            {"memory_per_cpu_mib": 9},
            lambda j: j.demand.memory_per_cpu_mib == 9,
        ),
        ("j.pn_min_cpus = 3", {"hold": False}, lambda j: j.allocation[0].cpus >= 3),
        ("j.min_cpus = 10", {"hold": False}, lambda j: sum(s.cpus for s in j.allocation) >= 10),
        ("j.priority = 0", {"hold": False}, lambda j: j.hold is Hold.ADMIN),
        ("j.priority = 0", {"hold": True}, lambda j: j.hold is Hold.ADMIN),
        ("j.tres_per_task = 'cpu=3'", {}, lambda j: j.demand.cpus_per_task == 3),
        ("j.comment = j.begin_time", {"begin_at": -9.0}, lambda j: j.spec.comment == "-9.0"),
        ("j.nice = slurm.NICE_OFFSET - 3", {}, lambda j: j.spec.nice == -3),
        ("j.mail_type = slurm.MAIL_JOB_END", {}, lambda j: j.spec.mail_events == ("END",)),
        (
            "j.user_id = 0; j.nope = 1; j.req_switch = 1; j.licenses = ''",
            {},
            lambda j: j.user.uid == 1000,
        ),
    ]
    for statement, fields, holds in cases:
        answer, job = evaluate(statement, **fields)
        assert job, (statement, answer)
        assert holds(job), statement

    _, job = evaluate("j.environment.B = 2; j.script = j.script .. '\\nid'")
    blobs = evaluate.lab.state.blobs
    assert (blobs[job.program], blobs[job.environment]) == (b"#!/bin/sh\nid", b"A=1\0B=2")


def test_what_cannot_be_done_is_named(evaluate, caplog):
    cases = {
        "j.account = nil": "job_desc.account takes a string, not nil",
        "j.num_tasks = 'many'": "job_desc.num_tasks takes a number",
        "j.licenses = 'matlab'": "Spur cannot honour job_desc.licenses = 'matlab'",
        "j.num_tasks = -1": r"job_submit.lua:1: .*>= 1.*tasks",
        "j.comment = '\\0'": "comment",
        "j.script = 'id'": "script must be",
        "for _ in pairs(slurm.jobs) do end": "Spur has no slurm.jobs",
        "j.mail_user = '|id'": "is not a mail address",
        "j.partition = 'nope'": "invalid partition specified",
    }
    for statement, problem in cases.items():
        answer, _ = evaluate(statement)
        assert re.search(problem, answer.detail)
    evaluate("j.user_id = 0; j.req_switch = 1; j.req_switch = 2")
    assert "lua: unrecognized field: user_id" in caplog.messages
    assert caplog.text.count("job_desc.req_switch is not honoured") == 1


def test_what_a_script_returns(evaluate):
    tell = "slurm.log_user('one\\ntwo') "
    for statement, code in {"return 2048": 2048, "return -1": -1, "return '9999'": 9999}.items():
        assert (evaluate(tell + statement))[0] == Refused(code, messages=("one", "two"))
    for statement in ("", "return 'no'", "return false"):
        assert (evaluate(tell + statement))[0].messages == ("one", "two")
    answer, _ = evaluate(tell + "slurm.log_info('%s', j.account .. '')")
    assert (answer.code, answer.messages) == (ErrorCode.LUA_ERROR, ())


def test_modify_sees_only_the_changes_and_the_record(with_lua):
    modify = """
        slurm.log_user("%s %s %s %s %s", job_rec.job_id, job_rec.name, job_desc.name,
          job_desc.time_limit, job_desc.priority)
        job_desc.admin_comment = "seen"
        return job_rec.name == "fixed" and slurm.ERROR or 0
    """
    lab = with_lua("", modify)
    lab.send(hold=True, time_limit_min=9)
    lab.send(hold=True, name="fixed")
    shorter = lab.ask(calls.UpdateJobs((JobRef(1), JobRef(2), JobRef(3)), JobRequest(), -2))
    assert shorter.messages[0] == "1.0 job nil 7.0 4294967294.0"
    assert [each and each.code for each in shorter.refusals] == [None, -1, ErrorCode.INVALID_JOB]
    assert (lab.job(1).time_limit_min, lab.job(1).spec.admin_comment) == (7, "seen")

    released = lab.ask(calls.Release((JobRef(1), JobRef(2))))
    assert released.messages[0].endswith(f" {UNLIMITED}.0")
    assert [lab.job(each).state for each in (1, 2)] == ["RUNNING", "PENDING"]
    stranger = lab.ask(calls.HoldJobs((JobRef(2),)), User(5, 5, "stranger"))
    assert stranger == calls.Verdicts((Refused(ErrorCode.ACCESS_DENIED),))


def test_globals_last_until_a_good_edit(with_lua, tmp_path):
    lab = with_lua("n = (n or 0) + 1; slurm.log_user('%d', n)")
    path = tmp_path / "job_submit.lua"
    whole, counts = path.read_text(), []
    for text in (None, None, whole[:-3], whole.partition("function slurm_job_modify")[0], whole):
        if text:
            path.write_text(text)
        counts += (lab.send()).messages
    assert counts == ["1", "2", "3", "4", "1"]


@pytest.mark.parametrize(
    ("file", "script"),
    [
        ("lua", LUA.format("load(job_desc.comment or '')()", "")),
        ("py", "import ctypes, sys\ndef job_submit(request):\n  exec(request.comment or '')"),
    ],
)
def test_a_bad_call_fails_alone_among_many(open_lab, file, script):
    bad = {
        "lua": [
            "while true do end",
            "os.exit()",
            "x = {} while true do x[#x + 1] = ('x'):rep(1e6) .. #x end",
            "os.execute('kill -SEGV $PPID')",
            "nope()",
        ],
        "py": [
            "while True: pass",
            "sys.exit()",
            "bytearray(1 << 40)",
            "ctypes.string_at(0)",
            "request.partiton = 'x'",
        ],
    }[file]
    settings = (
        f"JobSubmitPlugins={file.replace('py', 'python')} SlurmctldParameters=job_submit_timeout=1"
    )
    lab = open_lab(settings, **{f"job_submit_{file}": script})
    for statement in bad:
        for comment in ("", statement, ""):
            assert (
                lab.call(calls.Submit((job_spec(comment=comment, hold=True),), b"#!", b"")) is None
            )
    assert lab.call(calls.ListJobs()).jobs == []
    lab.settle()

    answers = [reply.answer for reply in lab.client.from_controller][1:]
    assert [type(each) for each in answers] == [Submitted, Refused, Submitted] * len(bad)
    assert all(
        re.search(rf"job_submit\.{file}:[123]: |string.*:1: ", each.detail)
        for each in answers[1::3]
    )


def test_plugins_chain_in_order_for_each_component(open_lab):
    python = """
        import trio
        async def job_submit(request):
            await trio.sleep(0)
            request.comment += f" python {request.origin.component} {request.gpus}"
            request.setenv("B", request.variables["A"])
    """
    lua = LUA.format("job_desc.comment = 'lua ' .. job_desc.het_job_offset", "")
    lab = open_lab("JobSubmitPlugins=lua,python", job_submit_lua=lua, job_submit_py=python)
    specs = job_spec(hold=True), job_spec(min_nodes=2, tres_per_node="gres/gpu:2")
    lab.ask(calls.Submit(specs, b"#!", b"A=1"))
    assert [lab.job(n).spec.comment for n in (1, 2)] == ["lua 0.0 python 0 0", "lua 1.0 python 1 4"]
    assert lab.state.blobs[lab.job(1).environment] == b"A=1\0B=1"
    assert [record.call.job_id for record in lab.recorded_calls] == [1, 1, 2, 2]


def test_python_is_told_of_a_wrong_type_or_a_return_code(open_lab):
    script = "def job_submit(request):\n  exec(request.comment)\n  return request.tasks"
    lab = open_lab("JobSubmitPlugins=python", job_submit_py=script)
    assert (
        "Expected `int | null`, got `str`" in (lab.send(comment="request.min_nodes = '2'")).detail
    )
    assert "it must return nothing" in (lab.send(comment="pass", tasks=1)).detail


def test_both_lua_functions_are_required(open_lab):
    with pytest.raises(UnusableHooks) as refusal:
        open_lab("JobSubmitPlugins=lua", job_submit_lua="function slurm_job_submit() end")
    assert refusal.value.problems[0].endswith("does not define slurm_job_modify")


def test_requests_that_are_given_up_behind_a_slow_call_are_not_made(with_lua, tmp_path):
    lab = with_lua(f"os.execute('echo >> {tmp_path}/calls; sleep 0.2')")
    gone = Connection()
    submit = calls.Submit((job_spec(),), b"#!", b"")
    lab.step([Called(gone, calls.Call(number, ROOT, submit)) for number in range(20)])
    wait_until((tmp_path / "calls").exists)
    lab.step([Disconnected(gone)])
    assert (lab.send()).job_id == 1
    assert len((tmp_path / "calls").read_text()) < 10
