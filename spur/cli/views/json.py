"""`--json`, with the names and shapes of Slurm's REST API v0.0.46, for the facts that Spur has."""

import signal
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from spur.cli.session import Session
from spur.cli.views import facts, records
from spur.cli.views.facts import Viewer
from spur.conf import hostlist
from spur.conf.model import NodeConfig
from spur.conf.units import UNLIMITED
from spur.host.calls import Listing, NodeStatus
from spur.host.records import Job, Partition, Phase, Step
from spur.host.sluid import format_sluid
from spur.version import SLURM_RELEASE

Document = dict[str, Any]


def print_jobs(
    session: Session,
    listing: Listing,
    jobs: Sequence[Job],
    nodes: Mapping[str, NodeConfig] | None = None,
) -> None:
    """With the jobs' `nodes`, it also says which cores each has."""
    viewer = Viewer(session, listing.now)
    documents = [_job(job, viewer, listing.cluster) for job in jobs]
    for job, document in zip(jobs, documents, strict=True):
        if nodes and job.allocation:
            document["job_resources"] = _resources(job, nodes, session.config.select_parameters)
    _print(session, listing, "jobs", documents)


def print_steps(session: Session, listing: Listing, steps: Sequence[Step]) -> None:
    jobs = {job.id: job for job in listing.jobs}
    _print(session, listing, "steps", [_step(s, jobs[s.job_id], listing.cluster) for s in steps])


def print_nodes(session: Session, listing: Listing, partitions: Mapping[str, list[str]]) -> None:
    viewer = Viewer(session, listing.now)
    nodes = [_node(each, viewer, partitions.get(each.node.name, [])) for each in listing.nodes]
    _print(session, listing, "nodes", nodes)


def print_partitions(session: Session, listing: Listing, partitions: Sequence[Partition]) -> None:
    cpus = {status.node.name: status.node.config.cpus for status in listing.nodes}
    _print(session, listing, "partitions", [_partition(each, cpus) for each in partitions])


def _print(session: Session, listing: Listing, key: str, items: list[Document]) -> None:
    major, minor, micro = SLURM_RELEASE.partition("-")[0].split(".")
    document = {
        key: items,
        "last_update": _number(int(listing.now)),
        "meta": {
            "plugin": {"data_parser": "data_parser/v0.0.46"},
            "client": {"user": session.user.name},
            "command": [
                w.encode(errors="replace").decode() for w in (session.name, *session.arguments)
            ],
            "slurm": {
                "version": {"major": major, "micro": micro, "minor": minor},
                "release": SLURM_RELEASE,
                "cluster": listing.cluster,
            },
        },
        "errors": [],
        "warnings": [],
    }
    text = msgspec.json.encode(document)
    is_compact = session.environment.get("SLURM_JSON") == "compact"
    session.print((text if is_compact else msgspec.json.format(text)).decode())


@lru_cache(1024)
def _number(value: float | None) -> Document:
    is_set = value is not None and value != UNLIMITED
    return {
        "set": is_set,
        "infinite": value == UNLIMITED,
        "number": int(value or 0) if is_set else 0,
    }


@lru_cache(1024)
def _exit_code(status: int) -> Document:
    number = status & 127
    name = signal.Signals(number).name.removeprefix("SIG") if 0 < number < 32 else ""
    return {
        "status": ["SIGNALED" if number else "ERROR" if status else "SUCCESS"],
        "return_code": _number(None if number else status >> 8),
        "signal": {"id": _number(number or None), "name": name},
    }


def _job_state(job: Job) -> list[str]:
    if job.phase is Phase.CONFIGURING:
        return ["RUNNING", "CONFIGURING"]
    if job.phase is Phase.COMPLETING and job.outcome:
        return ["PENDING" if job.will_requeue else job.outcome.name, "COMPLETING"]
    base = {"STOPPED": "RUNNING", "SPECIAL_EXIT": "PENDING"}.get(job.state)
    return [base, job.state] if base else [job.state]


def _step(step: Step, job: Job, cluster: str) -> Document:
    return {
        "array": {"job_id": job.array_id, "task_id": job.array_task or 0},
        "cluster": cluster,
        "id": facts.step_id(step, job),
        "name": step.spec.name,
        "nodes": step.node_list,
        "number_cpus": step.cpus,
        "number_tasks": sum(step.task_counts),
        "partition": job.partition,
        "sluid": format_sluid(step.sluid),
        "srun_host": step.spec.srun_host,
        "srun_pid": step.spec.srun_pid,
        "start_time": _number(step.started_at),
        "state": ["RUNNING", "COMPLETING"] if step.cause else ["RUNNING"],
        "time_limit": _number(step.spec.time_limit_min or UNLIMITED),
        "user": job.user.name,
    }


def _job(job: Job, viewer: Viewer, cluster: str) -> Document:
    spec, asked, demand, script = job.spec, job.spec.resources, job.demand, job.spec.script
    return {
        "account": spec.account,
        "allocating_node": spec.submit_host,
        "array_job_id": _number(job.array_id),
        "array_max_tasks": _number(job.array_throttle),
        "array_task_id": _number(job.array_task),
        "array_task_string": facts.shown_tasks(job) if job.array_tasks else "",
        "deadline": _number(spec.finish_by),
        "dependency": facts.dependency(job),
        "suspend_time": _number(job.suspended_at),
        "batch_flag": job.is_batch,
        "batch_host": job.batch_host,
        "cluster": cluster,
        "command": spec.command,
        "comment": spec.comment,
        "cpus": _number(facts.cpu_count(job)),
        "contiguous": asked.contiguous,
        "cpus_per_task": _number(demand.cpus_per_task),
        "cpus_per_tres": asked.cpus_per_tres,
        "current_working_directory": spec.work_dir,
        "derived_exit_code": _exit_code(job.steps_status),
        "eligible_time": _number(job.eligible_at),
        "end_time": _number(job.end_time),
        "excluded_nodes": asked.excluded_nodes,
        "exit_code": _exit_code(job.status),
        "features": asked.constraint,
        "gres_detail": [share.gres for share in job.allocation if share.gres],
        "group_id": job.user.gid,
        "group_name": viewer.group_name(job.user.gid),
        "het_job_id": _number(job.leader_id if job.group else 0),
        "het_job_id_set": job.group_range,
        "het_job_offset": _number(job.group_offset),
        "hold": bool(job.hold),
        "job_id": job.id,
        "job_state": _job_state(job),
        "memory_per_cpu": _number(demand.memory_per_cpu_mib or None),
        "memory_per_node": _number(
            None if demand.memory_per_cpu_mib else demand.memory_per_node_mib
        ),
        "memory_per_tres": asked.memory_per_tres,
        "minimum_cpus_per_node": _number(job.demand.min_cpus_per_node),
        "name": spec.name,
        "network": spec.network,
        "nice": spec.nice,
        "node_count": _number(facts.node_count(job)),
        "nodes": job.node_list,
        "partition": job.partition,
        "prefer": asked.prefer,
        "priority": _number(facts.priority(job)),
        "qos": spec.qos,
        "requeue": job.requeueable,
        "required_nodes": asked.required_nodes,
        "restart_cnt": job.restarts,
        "scheduled_nodes": job.expected_nodes,
        "standard_error": script.stderr,
        "standard_input": script.stdin if job.is_batch else "",
        "standard_output": script.stdout if job.is_batch else "",
        "start_time": _number(facts.start_time(job, viewer.now)),
        "state_reason": job.reason,
        "stderr_expanded": facts.stdio_path(job, script.stderr),
        "stdin_expanded": facts.stdio_path(job, script.stdin),
        "stdout_expanded": facts.stdio_path(job, script.stdout),
        "step_id": {
            "sluid": format_sluid(job.sluid),
            "job_id": _number(job.id),
            "step_id": "entire",
        },
        "submit_line": spec.submit_line,
        "submit_time": _number(job.submitted_at),
        "tasks": _number(facts.task_count(job)),
        "tasks_per_node": _number(asked.tasks_per_node or 0),
        "time_limit": _number(job.time_limit_min),
        "tres_alloc_str": viewer.tres(job, allocated=True) if job.allocation else "",
        "tres_bind": asked.binding,
        "tres_freq": asked.tres_freq,
        "tres_per_job": asked.tres_per_job,
        "tres_per_node": asked.tres_per_node,
        "tres_per_socket": asked.tres_per_socket,
        "tres_per_task": asked.per_task,
        "tres_req_str": viewer.tres(job, allocated=False),
        "user_id": job.user.uid,
        "user_name": job.user.name,
        "wckey": spec.wckey,
    }


def _resources(job: Job, nodes: Mapping[str, NodeConfig], modes: Sequence[str]) -> Document:
    allocation = [
        {
            "index": index,
            "name": share.node,
            "cpus": {"count": share.cpus},
            "memory": {"allocated": share.memory_mib},
            "sockets": _sockets(nodes[share.node], share.core_set) if share.node in nodes else [],
        }
        for index, share in enumerate(job.allocation)
    ]
    listed = {"count": len(allocation), "list": job.node_list, "whole": job.demand.exclusive}
    return {
        "select_type": modes,
        "nodes": listed | {"allocation": allocation},
        "cpus": facts.cpu_count(job),
    }


def _sockets(node: NodeConfig, cores: int) -> list[Document]:
    def core(socket: int, index: int) -> Document:
        is_held = cores >> socket * node.cores_per_socket + index & 1
        return {"index": index, "status": ["ALLOCATED" if is_held else "UNALLOCATED"]}

    return [
        {"index": socket, "cores": [core(socket, index) for index in range(node.cores_per_socket)]}
        for socket in range(node.sockets)
    ]


def _node(status: NodeStatus, viewer: Viewer, partitions: list[str]) -> Document:
    node, config, host, vitals = status.node, status.node.config, status.host, status.vitals
    return {
        "active_features": config.features,
        "address": config.address,
        "alloc_cpus": status.cpus_in_use,
        "alloc_idle_cpus": config.cpus - status.cpus_in_use,
        "alloc_memory": status.memory_in_use_mib,
        "architecture": host.architecture if host else "",
        "boards": 1,
        "boot_time": _number(host.booted_at if host else 0),
        "comment": node.comment,
        "cores": config.cores_per_socket,
        "cpu_load": round(100 * vitals.load) if vitals else 0,
        "cpus": config.cpus,
        "effective_cpus": config.cpus,
        "features": config.features,
        "free_mem": _number(vitals.free_memory_mib if vitals else None),
        "gres": status.gres,
        "gres_used": status.gres_in_use,
        "hostname": config.hostname,
        "instance_id": "",
        "instance_type": "",
        "name": config.name,
        "operating_system": host.system if host else "",
        "partitions": partitions,
        "port": config.port,
        "real_memory": config.memory_mib,
        "reason": node.reason,
        "reason_changed_at": _number(node.reason_at),
        "reason_set_by_user": node.reason_user,
        "slurmd_start_time": _number(host.started_at if host else 0),
        "sockets": config.sockets,
        "state": status.states,
        "temporary_disk": config.tmp_disk_mib,
        "threads": config.threads_per_core,
        "topology": "",
        "tres": records.node_tres(status, viewer),
        "tres_used": records.node_tres_in_use(status, viewer),
        "version": SLURM_RELEASE if host else "",
        "weight": config.weight,
    }


def _partition(partition: Partition, cpus: Mapping[str, int]) -> Document:
    config = partition.config
    flags = {"DEFAULT": config.default, "HIDDEN": config.hidden}
    return {
        "name": config.name,
        "nodes": {"configured": hostlist.compress(config.nodes), "total": len(config.nodes)},
        "cpus": {"total": sum(cpus[name] for name in config.nodes)},
        "defaults": {
            "partition_memory_per_cpu": _number(config.default_memory_per_cpu_mib),
            "partition_memory_per_node": _number(config.default_memory_per_node_mib or 0),
            "time": _number(config.default_time_min),
        },
        "flags": [name for name, is_set in flags.items() if is_set],
        "partition": {
            "exclusive": config.exclusive,
            "oversubscribe": facts.oversubscribe(config),
            "state": [partition.state],
        },
        "maximums": {"nodes": _number(config.max_nodes), "time": _number(config.max_time_min)},
        "minimums": {"nodes": config.min_nodes},
        "priority": {"job_factor": 1, "tier": config.priority_tier},
    }
