"""The fields of job_submit.lua's `job_desc` that say how a job and its devices are placed."""

import pytest

from spur.host.calls import Refused

SCRIPT = """
function slurm_job_submit(job_desc)
    return load('local j = ...;' .. job_desc.extra)(job_desc)
end
function slurm_job_modify() end
"""
GPUS = {"tres_per_job": "gres/gpu:2"}

# The field, its value in Lua, the same as a request, and what else the request needs.
FIELDS = [
    ("cpus_per_tres", "'gres/gpu:2'", {"cpus_per_tres": "gres/gpu:2"}, GPUS),
    ("mem_per_tres", "'gres/gpu:64'", {"memory_per_tres": "gres/gpu:64"}, GPUS),
    ("tres_bind", "'gres/gpu:closest'", {"tres_bind": "gres/gpu:closest"}, GPUS),
    ("tres_freq", "'gpu:high'", {"tres_freq": "gpu:high"}, GPUS),
    ("tres_per_socket", "'gres/gpu:1'", {"tres_per_socket": "gres/gpu:1"}, {"sockets_per_node": 2}),
    (
        "tres_per_task",
        "'cpu=2,gres/gpu=1'",
        {"cpus_per_task": 2, "tres_per_task": "gres/gpu=1"},
        {"tasks": 2},
    ),
    ("ntasks_per_gpu", "2", {"tasks_per_gpu": 2}, GPUS),
    ("ntasks_per_tres", "2", {"tasks_per_gpu": 2}, GPUS),
    ("ntasks_per_socket", "2", {"tasks_per_socket": 2}, {"tasks": 4}),
    ("sockets_per_node", "2", {"sockets_per_node": 2}, {}),
    ("cores_per_socket", "4", {"cores_per_socket": 4}, {}),
    ("threads_per_core", "2", {"threads_per_core": 2}, {}),
    ("pn_min_tmp_disk", "100", {"tmp_disk_mib": 100}, {"partition": "disk"}),
    ("contiguous", "1", {"contiguous": True}, {}),
    ("prefer", "'v100'", {"prefer": "v100"}, {}),
    ("shared", "slurm.JOB_SHARED_OK", {"oversubscribe": True}, {}),
    ("oversubscribe", "slurm.JOB_SHARED_USER", {"isolation": "USER"}, {}),
    ("bitflags", "slurm.USE_MIN_NODES", {"use_min_nodes": True}, {}),
    (
        "bitflags",
        "slurm.GRES_ENFORCE_BIND + slurm.SPREAD_JOB",
        {"gres_flags": "enforce-binding", "spread": True},
        GPUS,
    ),
]


@pytest.fixture
def lab(open_lab):
    disk = "NodeName=n4 RealMemory=500 TmpDisk=100\nPartitionName=disk Nodes=n4"
    return open_lab(f"JobSubmitPlugins=lua\n{disk}", job_submit_lua=SCRIPT)


def test_each_field_reads_and_writes_what_its_option_does(lab):
    for name, value, fields, rest in FIELDS:
        tell = f"slurm.user_msg(tostring(j.{name} == {value}))"
        asked = lab.send(extra=tell, hold=True, **fields, **rest)
        written = lab.send(extra=f"{tell} j.{name} = {value}", hold=True, **rest)
        assert (asked.messages, written.messages) == (("true",), ("false",)), name
        by_option, by_script = lab.job(asked.job_id), lab.job(written.job_id)
        assert by_script.spec.resources == by_option.spec.resources, name
        assert by_script.demand == by_option.demand, name


def test_what_a_script_sets_decides_the_allocation(lab):
    statement = "j.cpus_per_tres = 'gres/gpu:3'; j.mem_per_tres = 'gres/gpu:64'; j.prefer = 'v100'"
    (share,) = lab.job(lab.send(extra=statement, **GPUS).job_id).allocation
    assert (share.node, share.cpus, share.memory_mib) == ("n2", 6, 128)


@pytest.mark.parametrize("name", ["min_mem_per_node", "pn_min_memory"])
def test_a_scripts_memory_replaces_the_memory_per_gpu(lab, name):
    answer = lab.send(extra=f"j.{name} = 32", memory_per_tres="gres/gpu:64", **GPUS)
    assert lab.job(answer.job_id).allocation[0].memory_mib == 32


def test_a_flag_that_spur_lacks_is_logged_and_the_others_are_kept(lab, caplog):
    answer = lab.send(extra="j.bitflags = slurm.SPREAD_JOB + slurm.KILL_INV_DEP")
    assert lab.job(answer.job_id).spec.resources.spread
    assert "job_desc.bitflags" in caplog.text


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("j.shared = 9", "Spur cannot honour job_desc.shared = 9"),
        ("j.tres_bind = 'gres/gpu:nearest'", "a binding is closest"),
        ("j.tres_per_task = 'license/x=1'", "license/x"),
        ("j.cpus_per_tres = 'lots'", "lots"),
    ],
)
def test_a_value_that_cannot_be_honoured_refuses_the_job(lab, statement, problem):
    answer = lab.send(extra=statement, **GPUS)
    assert isinstance(answer, Refused)
    assert problem in answer.detail
