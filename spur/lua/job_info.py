"""A job as scripts see it, under Slurm's field names. What is None reads nil."""

from spur.api import UNLIMITED, JobView, format_mib, gres_totals
from spur.lua.constants import MEM_PER_CPU, NICE_OFFSET, NO_VAL, NO_VAL16, mail_type

_STATES = {"RUNNING": 1, "COMPLETED": 3, "CANCELLED": 4, "FAILED": 5, "TIMEOUT": 6, "NODE_FAIL": 7}
_CONFIGURING, _COMPLETING = 0x4000, 0x8000
_REASONS = {"NodeDown": 20, "NonZeroExitCode": 24, "TimeLimit": 25}
_OTHER_FAILURE = 22
_INFINITE16, _THREAD_SPEC = 0xFFFF, 0x8000


def _all(value: int, names: str) -> dict[str, int]:
    return dict.fromkeys(names.split(), value)


# Numbers that no option of Spur's sets, at what Slurm gives when they are not set.
UNSET_IN_INFO = {
    **_all(0, "array_max_tasks assoc_id boards_per_node max_cpus"),
    **_all(0, "ntasks_per_board pre_sus_time preempt_time"),
    **_all(0, "preemptable_time profile resize_time sockets_per_board start_protocol_ver"),
    **_all(0, "suspend_time"),
    **_all(NO_VAL, "cpu_freq_gov cpu_freq_max cpu_freq_min"),
}
UNSET_IN_BOTH = {
    **_all(0, "delay_boot reboot req_switch site_factor time_min wait4switch"),
}
UNSET_IN_RECORD = {
    **_all(0, "direct_set_prio resizing segment_size spank_job_env_size wait4switch_start"),
    "best_switch": 1,
    "max_cpus": NO_VAL,
}


def job_info(job: JobView, cluster_name: str) -> dict[str, object]:
    """switch.lua's `job`."""
    cpus, gres = _cpus(job), [share.gres or "" for share in job.shares]
    has_failed = job.reason and job.outcome and not job.will_requeue
    spare = job.spare_threads | _THREAD_SPEC if job.spare_threads else job.spare_cores
    return {
        **UNSET_IN_INFO,
        **_common(job),
        "accrue_time": int(job.eligible_at),
        "alloc_sid": job.origin.session_id,
        "batch_flag": int(job.origin.is_batch),
        "billable_tres": float(cpus),
        "cluster": cluster_name,
        "command": job.origin.command,
        "core_spec": NO_VAL16 if spare is None else spare,
        "cpus_per_task": job.cpus_per_task,
        "deadline": int(job.finish_by or 0),
        "eligible_time": int(job.eligible_at),
        "exc_nodes": job.excluded_nodes,
        "exclusive": int(bool(job.exclusive)),
        "gres_detail_cnt": len(gres) * any(gres),
        "gres_detail_str": gres if any(gres) else None,
        "gres_total": ",".join(f"{kind}:{n}" for kind, n in gres_totals(",".join(gres)).items())
        or None,
        "last_sched_eval": int(job.started_at or 0),
        "mail_type": mail_type(job.mail_events),
        "mail_user": job.mail_user,
        "network": job.network,
        "ntasks_per_node": job.tasks_per_node or 0,
        "num_cpus": cpus,
        "num_nodes": job.node_count,
        "num_tasks": job.tasks or job.node_count * (job.tasks_per_node or 1),
        "req_nodes": job.required_nodes,
        "requeue": int(bool(job.requeue)),
        "state_desc": job.reason if has_failed and job.reason not in _REASONS else None,
        "state_reason": _REASONS.get(job.reason or "", _OTHER_FAILURE) if has_failed else 0,
        "system_comment": job.last_failure,
        "threads_per_core": job.threads_per_core or NO_VAL16,
        "contiguous": int(bool(job.contiguous)),
        "cores_per_socket": job.cores_per_socket or NO_VAL16,
        "ntasks_per_core": job.tasks_per_core or _INFINITE16,
        "ntasks_per_socket": job.tasks_per_socket or _INFINITE16,
        "ntasks_per_tres": job.tasks_per_gpu or 0,
        "oversubscribe": int(bool(job.oversubscribe)),
        "pn_min_tmp_disk": job.tmp_disk_mib or 0,
        "sockets_per_node": job.sockets_per_node or NO_VAL16,
        "tres_alloc_str": _allocated(job),
        "tres_req_str": _requested(job),
    }


def job_record(job: JobView) -> dict[str, object]:
    """job_submit.lua's `job_rec`, in which every number is a float."""
    per_cpu_mib, origin, fields = job.memory_per_cpu_mib, job.origin, _common(job)
    fields |= {
        **UNSET_IN_RECORD,
        **{f"pack{name[3:]}": value for name, value in fields.items() if name.startswith("het_")},
        "argv": [origin.command, *origin.arguments] if origin.command else [],
        "core_spec": job.spare_cores,
        "extra": job.extra,
        "gres": job.tres_per_node,
        "gres_req": _requested(job),
        "gres_used": _allocated(job),
        "min_cpus": job.min_cpus,
        "min_nodes": job.min_nodes or 1,
        "pn_min_memory": MEM_PER_CPU + per_cpu_mib if per_cpu_mib else job.memory_per_node_mib or 0,
        "thread_spec": job.spare_threads,
        "total_cpus": _cpus(job),
        "total_nodes": job.node_count,
        "tres_alloc_str": _allocated(job, by_id=True),
        "tres_fmt_alloc_str": _allocated(job),
        "tres_fmt_req_str": _requested(job),
        "tres_req_str": _requested(job, by_id=True),
    }
    return as_floats(fields)


def as_floats(fields: dict[str, object]) -> dict[str, object]:
    return {name: float(v) if type(v) is int else v for name, v in fields.items()}


def _common(job: JobView) -> dict[str, object]:
    ids, cpus = job.components, f"cpu={job.cpus_per_task}" * ((job.cpus_per_task or 1) > 1)
    return {
        **UNSET_IN_BOTH,
        "account": job.account,
        "admin_comment": job.admin_comment,
        "alloc_node": job.origin.host,
        "array_job_id": job.array_id or 0,
        "array_task_id": NO_VAL if job.array_task is None else job.array_task,
        "dependency": job.dependency,
        "batch_host": job.shares[0].node if job.shares else None,
        "comment": job.comment,
        "derived_ec": job.steps_status,
        "end_time": int(job.end_time or 0),
        "exit_code": job.status,
        "features": job.constraint,
        "group_id": job.user.gid,
        "het_job_id": ids[0] if ids else 0,
        "het_job_id_set": f"{ids[0]}-{ids[-1]}" if ids else None,
        "het_job_offset": job.origin.component or 0,
        "job_id": job.id,
        "job_state": _state(job),
        "max_nodes": job.max_nodes or 0,
        "min_mem_per_cpu": job.memory_per_cpu_mib,
        "min_mem_per_node": None if job.memory_per_cpu_mib else job.memory_per_node_mib or 0,
        "name": job.name,
        "nice": NICE_OFFSET + (job.nice or 0),
        "nodes": job.node_list,
        "partition": job.partition,
        "pn_min_cpus": job.min_cpus_per_node,
        "priority": 0 if job.hold else job.priority,
        "qos": job.qos,
        "restart_cnt": job.restarts,
        "sluid": job.sluid,
        "start_time": int(job.started_at or 0),
        "std_err": job.stderr,
        "std_in": job.stdin,
        "std_out": job.stdout,
        "submit_time": int(job.submitted_at),
        "time_limit": job.time_limit_min or UNLIMITED,
        "tres_per_job": job.tres_per_job,
        "tres_per_node": job.tres_per_node,
        "tres_per_socket": job.tres_per_socket,
        "tres_per_task": ",".join(filter(None, (cpus, job.tres_per_task))) or None,
        "tres_bind": job.tres_bind,
        "tres_freq": job.tres_freq,
        "cpus_per_tres": job.cpus_per_tres,
        "mem_per_tres": job.memory_per_tres,
        "user_id": job.user.uid,
        "user_name": job.user.name,
        "wckey": job.wckey,
        "work_dir": job.work_dir,
    }


def _state(job: JobView) -> int:
    if job.state == "CONFIGURING":
        return _STATES["RUNNING"] | _CONFIGURING
    base = 0 if job.will_requeue else _STATES.get(job.outcome or job.state, 0)
    return base | _COMPLETING * (job.state == "COMPLETING")


def _cpus(job: JobView) -> int:
    return sum([share.cpus for share in job.shares])


def _allocated(job: JobView, *, by_id: bool = False) -> str | None:
    memory_mib = sum([share.memory_mib for share in job.shares])
    return _tres(_cpus(job), memory_mib, job.node_count, by_id) if job.shares else None


def _requested(job: JobView, *, by_id: bool = False) -> str:
    cpus, nodes = job.min_cpus or 1, job.min_nodes or 1
    memory_mib = cpus * (job.memory_per_cpu_mib or 0) + nodes * (job.memory_per_node_mib or 0)
    return _tres(cpus, memory_mib, nodes, by_id)


def _tres(cpus: int, memory_mib: int, nodes: int, by_id: bool) -> str:
    if by_id:
        return f"1={cpus},2={memory_mib},4={nodes},5={cpus}"
    return f"cpu={cpus},mem={format_mib(memory_mib)},node={nodes},billing={cpus}"
