"""A job as scripts see it, under Slurm's field names. What is unset is left out, and reads nil."""

from spur.api import Job, Phase, format_sluid
from spur.lua.script import NO_VAL

_RUNNING, _CONFIGURING, _COMPLETING = 1, 0x4000, 0x8000


def job_info(job: Job, cluster_name: str) -> dict[str, object]:
    spec, asked, demand = job.spec, job.spec.resources, job.demand
    strings = {
        "account": spec.account,
        "alloc_node": spec.submit_host,
        "batch_host": job.allocation[0].node if job.allocation else "",
        "cluster": cluster_name,
        "command": spec.command,
        "comment": spec.comment,
        "exc_nodes": asked.excluded_nodes,
        "features": asked.constraint,
        "het_job_id_set": f"{job.group[0]}-{job.group[-1]}" if job.group else "",
        "name": spec.name,
        "network": spec.network,
        "nodes": job.node_list,
        "partition": job.partition,
        "qos": spec.qos,
        "req_nodes": asked.required_nodes,
        "sluid": format_sluid(job.sluid),
        "tres_per_job": asked.tres_per_job,
        "tres_per_node": asked.tres_per_node,
        "user_name": job.user.name,
        "wckey": spec.wckey,
        "work_dir": spec.work_dir,
    }
    gres = [share.gres for share in job.allocation] if any(s.gres for s in job.allocation) else []
    optional = {
        "gres_detail_str": gres,
        "min_mem_per_cpu": demand.memory_per_cpu_mib,
        "min_mem_per_node": demand.memory_per_node_mib,
    }
    return {name: value for name, value in (strings | optional).items() if value} | {
        "alloc_sid": spec.submit_session,
        "array_job_id": 0,
        "array_task_id": NO_VAL,
        "batch_flag": int(job.is_batch),
        "cpus_per_task": demand.cpus_per_task,
        "derived_ec": job.steps_status,
        "eligible_time": int(job.eligible_at),
        "end_time": int(job.ended_at or job.deadline or 0),
        "exit_code": job.status,
        "gres_detail_cnt": len(gres),
        "group_id": job.user.gid,
        "het_job_id": job.group[0] if job.group else 0,
        "het_job_offset": job.id - job.leader_id,
        "job_id": job.id,
        "job_state": _state(job),
        "ntasks_per_node": asked.tasks_per_node or 0,
        "num_cpus": sum(share.cpus for share in job.allocation),
        "num_nodes": len(job.allocation),
        "num_tasks": asked.tasks or sum(share.tasks for share in job.allocation),
        "priority": job.priority,
        "requeue": int(job.requeueable),
        "restart_cnt": job.restarts,
        "start_time": int(job.started_at),
        "submit_time": int(job.submitted_at),
        "time_limit": job.time_limit_min,
        "user_id": job.user.uid,
    }


def _state(job: Job) -> int:
    if job.phase is Phase.CONFIGURING:
        return _RUNNING | _CONFIGURING
    base = 0 if job.will_requeue else job.outcome or int(job.phase is Phase.RUNNING)
    return int(base) | _COMPLETING * (job.phase is Phase.COMPLETING)
