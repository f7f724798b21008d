"""The environments of the programs that run for a job. None leaves a variable out."""

import grp

from spur.api import JobView

Variables = dict[str, object]


def on_controller(job: JobView, context: str | None) -> Variables:
    try:
        group = grp.getgrgid(job.user.gid).gr_name
    except KeyError:
        group = str(job.user.gid)
    own = {"SLURM_JOB_NAME": job.name, "SLURM_JOB_GROUP": group, "SLURM_WCKEY": job.wckey}
    return {**_common(job, context), **own}


def on_node(job: JobView, node: str, context: str) -> Variables:
    own = {"SLURMD_NODENAME": node, "SLURM_NODELIST": job.node_list, "SLURM_UID": job.user.uid}
    return {**_common(job, context), **own}


def _common(job: JobView, context: str | None) -> Variables:
    started_at = int(job.started_at or 0)
    of_job: Variables = {
        "ACCOUNT": job.account,
        "COMMENT": job.comment,
        "CONSTRAINTS": job.constraint,
        "CPUS_PER_NODE": job.cpus_per_node,
        "END_TIME": int(job.end_time or started_at + 365 * 86400),
        "EXCLUSIVE": job.isolation or ("NODE" if job.exclusive else "NO"),
        "EXTRA": job.extra,
        "GID": job.user.gid,
        "ID": job.id,
        "NODELIST": job.node_list,
        "NUM_NODES": job.node_count,
        "OVERSUBSCRIBE": "YES" if job.oversubscribe else "NO",
        "PARTITION": job.partition,
        "QOS": job.qos,
        "RESTART_COUNT": job.restarts,
        "SLUID": job.sluid,
        "START_TIME": started_at,
        "STDERR": job.stderr,
        "STDIN": job.stdin,
        "STDOUT": job.stdout,
        "UID": job.user.uid,
        "USER": job.user.name,
        "WORK_DIR": job.work_dir,
    }
    if job.outcome:
        of_job |= {
            "DERIVED_EC": job.steps_status,
            "EXIT_CODE": job.status,
            "EXIT_CODE2": f"{job.status >> 8}:{job.status & 127}",
        }
    return {
        **{f"SLURM_JOB_{name}": value for name, value in of_job.items()},
        "SLURM_ARRAY_JOB_ID": job.array_id,
        "SLURM_ARRAY_TASK_ID": job.array_task,
        "SLURM_JOBID": job.id,
        "SLURM_SCRIPT_CONTEXT": context,
    }
