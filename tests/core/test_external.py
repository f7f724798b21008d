"""EXTERNAL nodes, the jobs that hold them, and heterogeneous jobs."""

import pytest

from spur.host import calls
from spur.host.errors import Refusal
from spur.host.specs import Resources, StepSpec
from spur.testing.cluster import OWNER, ROOT

SITE = """
NodeName=n[1-2] CPUs=2
NodeName=x[1-2] CPUs=2 State=EXTERNAL
PartitionName=main Nodes=n[1-2] Default=YES
PartitionName=outside Nodes=x[1-2]
"""


def external(cluster, options=""):
    done = cluster.run(f"sbatch --parsable --external -p outside {options}")
    return done.err or int(done.out)


def test_an_external_job_only_holds_its_nodes(site):
    cluster = site(f"SlurmdTimeout=0\n{SITE}")
    first, second = external(cluster, "-N2 -c2 -t10"), external(cluster)
    cluster.crash_and_recover()
    assert (cluster.states(first, second), cluster.state.steps.rows) == ("R P", {})
    assert cluster.node("x1").states == ("ALLOCATED", "EXTERNAL")
    with pytest.raises(Refusal, match="not supported"):
        cluster.srun(first)
    cluster.advance(601)
    assert cluster.states(first, second) == "T R"


def test_an_external_node_is_never_missed(site):
    cluster = site(SITE)
    cluster.call(calls.UpdateNodes("x1", "DOWN", "away"), ROOT)
    cluster.call(calls.UpdateNodes("x1", "RESUME"), ROOT)
    cluster.advance(3600)
    assert cluster.node("x1").states == ("IDLE", "EXTERNAL")


def test_what_cannot_be_external(site):
    cluster = site(SITE)
    assert "State=EXTERNAL rules out" in cluster.refusal("-p outside")
    assert "--wrap option not permitted" in cluster.refusal("--external")
    assert "1: non-external component cannot follow" in external(cluster, ": -n1")
    assert cluster.state.jobs.rows == {}


def test_a_script_leads_external_components(site):
    cluster = site(SITE)
    job = cluster.sbatch(": --external -p outside -N2")
    variables = cluster.launches(job)["n1"].variables
    assert variables["SLURM_JOB_NODELIST_HET_GROUP_1"] == "x[1-2]"
    cluster.end_step(job)
    assert [cluster.job(each).state for each in (job, job + 1)] == ["COMPLETED"] * 2


def test_components_share_a_dependency_and_an_id(site):
    cluster = site(SITE)
    cluster.sbatch("-H")
    script = b"#!/bin/sh\n#SBATCH -o hetjob/out -d afterok:1\n#SBATCH hetjob\n#SBATCH -n1\n"
    cluster.run("sbatch job", files={"job": script})
    listed = cluster.run("squeue -h -j 2 -S i -o '%i %r %E'").out.splitlines()
    assert listed == [f"2+{n} Dependency afterok:1(unfulfilled)" for n in (0, 1)]
    assert cluster.run("scontrol update JobId=2+1 Comment=second").code == 0
    assert "Comment=second" in cluster.run("scontrol show job 2+1").out
    cluster.run("scancel 2")
    assert cluster.states(2, 3) == "C C"


def test_a_step_over_components_has_one_id_and_one_series_of_ranks(site):
    cluster = site(SITE)
    job, task = cluster.sbatch("-w n1 -n2 : -w n2 -n2"), StepSpec("task", Resources(tasks=2))
    cluster.call(calls.CreateStep(calls.JobRef(job, 1), task, b"", b""), OWNER)
    both = calls.CreateStep(
        calls.JobRef(job), task, b"", b"", more=(calls.StepPiece(1, task, b"", b""),)
    )
    with pytest.raises(Refusal, match="busy"):
        cluster.call(both, OWNER)
    cluster.end_step(job + 1, 0)
    assert cluster.call(both, OWNER).step_id == 1
    launches = [*cluster.launches(job, 1).values(), *cluster.launches(job + 1, 1).values()]
    assert [(each.node_index, each.ranks, each.task_count) for each in launches] == [
        (0, (0, 1), 4),
        (1, (2, 3), 4),
    ]
    assert {each.variables["SLURM_JOB_ID"] for each in launches} == {str(job)}
    cluster.run(f"scancel {job}.1")
    assert [len(cluster.nodes[name].terminating) for name in ("n1", "n2")] == [1, 1]


def test_a_step_has_its_own_components_sizes(site):
    cluster = site(SITE)
    job = cluster.sbatch("-c2 --mem=300 : --mem=100")
    cluster.call(calls.CreateStep(calls.JobRef(job, 1), StepSpec("task"), b"", b""), OWNER)
    (launch,) = cluster.launches(job + 1, 0).values()
    sizes = [
        launch.variables[f"SLURM_{name}"] for name in ("CPUS_PER_TASK", "MEM_PER_NODE", "GPUS")
    ]
    assert sizes == [None, "100", None]
    cluster.run(f"scancel {job}+0.0")
    assert not any(node.terminating for node in cluster.nodes.values())


@pytest.mark.parametrize(("options", "nodes"), [(": -w n1", "n2 n1"), (": :", "n1 n1 n2")])
def test_components_share_a_node_only_if_they_must(site, options, nodes):
    cluster = site(SITE)
    cluster.sbatch(options)
    assert " ".join(job.node_list for job in cluster.state.jobs.rows.values()) == nodes


def test_a_new_run_was_submitted_when_the_job_was_requeued(site):
    cluster = site(SITE)
    cluster.run(f"scontrol requeue {cluster.sbatch()}")
    requeued_at = cluster.now
    cluster.advance(5)
    cluster.end_terminating()
    assert cluster.job(1).submitted_at == requeued_at
