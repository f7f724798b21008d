"""A job as scripts see it, under Slurm's field names. Unset strings are left out, and read nil."""

from spur.api import Job, Phase, format_mib, format_sluid
from spur.lua.script import NO_VAL

_RUNNING, _CONFIGURING, _COMPLETING = 1, 0x4000, 0x8000
_NO_VAL16, _INFINITE16, _NICE_OFFSET = 0xFFFE, 0xFFFF, 1 << 31

# Numbers that no option of Spur's sets, at what Slurm gives when they are not set.
_UNSET = {
    **dict.fromkeys(
        """
        array_job_id array_max_tasks assoc_id boards_per_node contiguous deadline delay_boot
        mail_type max_cpus ntasks_per_board ntasks_per_tres pn_min_tmp_disk pre_sus_time
        preempt_time preemptable_time profile reboot req_switch resize_time site_factor
        sockets_per_board suspend_time time_min wait4switch
        """.split(),  # noqa: SIM905
        0,
    ),
    **dict.fromkeys(("array_task_id", "cpu_freq_gov", "cpu_freq_max", "cpu_freq_min"), NO_VAL),
    **dict.fromkeys(("core_spec", "cores_per_socket", "sockets_per_node"), _NO_VAL16),
    **dict.fromkeys(("ntasks_per_core", "ntasks_per_socket"), _INFINITE16),
}


def job_info(job: Job, cluster_name: str) -> dict[str, object]:
    spec, asked, demand = job.spec, job.spec.resources, job.demand
    cpus = sum(share.cpus for share in job.allocation)
    memory = format_mib(sum(share.memory_mib for share in job.allocation))
    strings = {
        "account": spec.account,
        "alloc_node": spec.submit_host,
        "batch_host": job.batch_host,
        "cluster": cluster_name,
        "command": spec.command,
        "comment": spec.comment,
        "exc_nodes": asked.excluded_nodes,
        "features": asked.constraint,
        "het_job_id_set": job.group_range,
        "name": spec.name,
        "network": spec.network,
        "nodes": job.node_list,
        "partition": job.partition,
        "qos": spec.qos,
        "req_nodes": asked.required_nodes,
        "sluid": format_sluid(job.sluid),
        "std_err": spec.script.stderr,
        "std_in": spec.script.stdin if job.is_batch else "",
        "std_out": spec.script.stdout if job.is_batch else "",
        "tres_alloc_str": f"cpu={cpus},mem={memory},node={len(job.allocation)},billing={cpus}",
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
        **_UNSET,
        "accrue_time": int(job.eligible_at),
        "billable_tres": float(cpus),
        "exclusive": int(demand.exclusive),
        "last_sched_eval": int(job.started_at),
        "max_nodes": asked.max_nodes or 0,
        "nice": _NICE_OFFSET + spec.nice,
        "oversubscribe": 0,
        "pn_min_cpus": demand.min_cpus_per_node,
        "threads_per_core": 1 if demand.one_thread_per_core else _NO_VAL16,
        "batch_flag": int(job.is_batch),
        "cpus_per_task": demand.cpus_per_task,
        "derived_ec": job.steps_status,
        "eligible_time": int(job.eligible_at),
        "end_time": int(job.end_time),
        "exit_code": job.status,
        "gres_detail_cnt": len(gres),
        "group_id": job.user.gid,
        "het_job_id": job.group[0] if job.group else 0,
        "het_job_offset": job.group_offset,
        "job_id": job.id,
        "job_state": _state(job),
        "ntasks_per_node": asked.tasks_per_node or 0,
        "num_cpus": cpus,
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
