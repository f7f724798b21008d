"""Between the rows and what hooks see of them."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from msgspec.structs import fields, replace

from spur.conf import hostlist
from spur.conf.model import Value
from spur.conf.units import UNLIMITED
from spur.host import dependency_text
from spur.host.errors import ErrorCode, Refusal
from spur.host.placement import Share
from spur.host.records import Hold, Job, Node, Partition
from spur.host.sluid import format_sluid
from spur.host.specs import JobSpec, Resources, Script
from spur.host.views import Asked, JobView, NodeShare, Origin, PartitionView

Part = TypeVar("Part", bound=Value)

_UNSET: dict[type, dict[str, Any]] = {
    kind: {f.name: "" if f.required else f.default for f in fields(kind) if hasattr(Asked, f.name)}
    for kind in (JobSpec, Resources, Script)
}
_MEMORY = {"memory_per_node_mib": None, "memory_per_cpu_mib": None, "memory_per_tres": None}


def asked(spec: JobSpec) -> dict[str, Any]:
    """The fields of Asked that are set."""
    return {
        name: value
        for part in (spec, spec.resources, spec.script)
        for name, unset in _UNSET[type(part)].items()
        if (value := getattr(part, name)) != unset
    }


def with_changes(spec: JobSpec, changes: Mapping[str, Any]) -> JobSpec:
    """None unsets a field. Setting one form of memory unsets the others."""
    if memory := {name: changes[name] for name in _MEMORY if changes.get(name) is not None}:
        if len(memory) > 1:
            raise Refusal(ErrorCode.INVALID_TASK_MEMORY, "memory is set in more than one way")
        changes = {**changes, **_MEMORY, **memory}

    def changed(part: Part, **more: object) -> Part:
        unset = _UNSET[type(part)]
        own = {k: unset[k] if v is None else v for k, v in changes.items() if k in unset}
        return replace(part, **own, **more) if own or more else part

    return changed(spec, resources=changed(spec.resources), script=changed(spec.script))


def origin(spec: JobSpec, component: int | None) -> Origin:
    return Origin(
        spec.submit_host,
        spec.submit_session,
        spec.command or None,
        spec.script.arguments,
        spec.is_batch,
        component,
    )


def job_view(job: Job) -> JobView:
    demand, script = job.demand, job.spec.script
    in_force: dict[str, Any] = {
        "partition": job.partition,
        "time_limit_min": job.time_limit_min,
        "priority": job.priority,
        "dependency": dependency_text.show(job.awaits, job.awaits_any) or None,
        "hold": bool(job.hold),
        "admin_hold": job.hold is Hold.ADMIN,
        "requeue": job.requeueable,
        "cpus_per_task": demand.cpus_per_task,
        "min_cpus": demand.least_cpus,
        "min_cpus_per_node": demand.min_cpus_per_node,
        "memory_per_node_mib": demand.memory_per_node_mib or None,
        "memory_per_cpu_mib": demand.memory_per_cpu_mib or None,
        "exclusive": demand.exclusive,
        "isolation": None if job.routes[0].exclusive in ("NO", "NODE") else job.routes[0].exclusive,
        "oversubscribe": job.routes[0].jobs_per_core > 1,
        "stdin": script.stdin if job.is_batch else None,
        "stdout": script.stdout if job.is_batch else None,
    }
    return JobView(
        **asked(job.spec) | in_force,
        id=job.id,
        sluid=format_sluid(job.sluid),
        user=job.user,
        origin=origin(job.spec, job.group_offset if job.group else None),
        state=job.state,
        outcome=job.outcome.name if job.outcome else None,
        will_requeue=job.will_requeue,
        reason=None if job.reason == "None" else job.reason,
        last_failure=job.last_failure or None,
        components=job.group,
        array_id=job.array_id or None,
        array_task=job.array_task,
        restarts=job.restarts,
        submitted_at=job.submitted_at,
        eligible_at=job.eligible_at,
        started_at=job.started_at or None,
        ended_at=job.ended_at or None,
        status=job.status,
        steps_status=job.steps_status,
        node_list=job.node_list or None,
        node_count=len(job.allocation),
        cpus_per_node=run_lengths(share.cpus for share in job.allocation) or None,
        shares=tuple(map(_node_share, job.allocation)),
    )


def partition_view(partition: Partition, nodes: Mapping[str, Node]) -> PartitionView:
    config = partition.config
    return PartitionView(
        config.name,
        partition.state.value,
        config.default,
        config.hidden,
        hostlist.compress(config.nodes),
        len(config.nodes),
        sum(nodes[name].config.cpus for name in config.nodes),
        config.min_nodes,
        None if config.max_nodes == UNLIMITED else config.max_nodes,
        None if config.max_time_min == UNLIMITED else config.max_time_min,
        config.default_time_min,
        config.default_memory_per_cpu_mib,
        config.default_memory_per_node_mib,
        config.priority_tier,
    )


def run_lengths(counts: Iterable[int]) -> str:
    """`2(x3),1` for 2, 2, 2, 1."""
    if len(counts := list(counts)) == 1:
        return str(counts[0])
    runs = ((count, len(list(run))) for count, run in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def _node_share(share: Share) -> NodeShare:
    return NodeShare(share.node, share.cpus, share.memory_mib, share.gres or None, share.chosen)
