"""The `Key=Value` records of `scontrol show`, each as its lines."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from spur.cli.views import facts
from spur.cli.views.facts import Viewer
from spur.conf import hostlist
from spur.conf.model import NodeConfig
from spur.conf.units import MAX_COUNT, UNLIMITED, format_duration
from spur.host.calls import NodeStatus
from spur.host.placement import Share, members
from spur.host.records import BATCH_STEP, Job, Partition, Step
from spur.host.sluid import format_sluid
from spur.version import SLURM_RELEASE

_NULL = "(null)"


def job_lines(job: Job, viewer: Viewer, details: Mapping[str, NodeConfig] | None) -> Iterator[str]:
    """`details` holds the job's nodes, and asks for what `-d` adds."""
    spec, asked, demand, moment = job.spec, job.spec.resources, job.demand, viewer.moment
    group = f"HetJobId={job.leader_id} HetJobOffset={job.group_offset} " if job.group else ""
    yield f"JobId={job.id} {group}JobName={spec.name}"
    if details is not None:
        yield f"SLUID={format_sluid(job.sluid)}"
    if job.group:
        yield f"HetJobIdSet={job.group_range}"
    user = job.user
    yield (
        f"UserId={user.name}({user.uid}) GroupId={viewer.group_name(user.gid)}({user.gid})"
        " MCS_label=N/A"
    )
    yield (
        f"Priority={facts.priority(job)} Nice={spec.nice} Account={spec.account or _NULL}"
        f" QOS={spec.qos or _NULL}" + f" WCKey={spec.wckey}" * bool(spec.wckey)
    )
    yield f"JobState={job.state} Reason={job.reason.replace(' ', '_')} Dependency={_NULL}"
    yield (
        f"Requeue={job.requeueable:d} Restarts={job.restarts} BatchFlag={job.is_batch:d} Reboot=0"
        f" ExitCode={facts.exit_pair(job.status)}"
    )
    if details is not None:
        yield f"DerivedExitCode={facts.exit_pair(job.steps_status)}"
    run_time = format_duration(viewer.seconds_run(job))
    yield f"RunTime={run_time} TimeLimit={facts.limit(job.time_limit_min)} TimeMin=N/A"
    yield f"SubmitTime={moment(job.submitted_at)} EligibleTime={moment(job.eligible_at)}"
    yield f"AccrueTime={moment(job.eligible_at)}"
    start, end = moment(facts.start_time(job, viewer.now)), moment(job.end_time)
    yield f"StartTime={start} EndTime={end} Deadline=N/A"
    last_evaluated = moment(job.started_at or job.submitted_at)
    yield f"SuspendTime=None SecsPreSuspend=0 LastSchedEval={last_evaluated} Scheduler=Main"
    yield f"Partition={job.partition} AllocNode:Sid={spec.submit_host}:{spec.submit_session}"
    yield f"ReqNodeList={asked.required_nodes or _NULL} ExcNodeList={asked.excluded_nodes or _NULL}"
    yield f"NodeList={job.node_list}"
    if job.allocation:
        yield f"BatchHost={job.batch_host}"
    has_range = not job.allocation and demand.max_nodes != MAX_COUNT and asked.max_nodes
    yield (
        f"NumNodes={facts.node_count(job)}{f'-{demand.max_nodes}' if has_range else ''}"
        f" NumCPUs={facts.cpu_count(job)} NumTasks={facts.task_count(job)}"
        f" CPUs/Task={demand.cpus_per_task}"
        f" ReqB:S:C:T=0:0:*:{1 if demand.one_thread_per_core else '*'}"
    )
    yield f"ReqTRES={viewer.tres(job, allocated=False)}"
    yield f"AllocTRES={viewer.tres(job, allocated=True) if job.allocation else _NULL}"
    spare = (
        f"ThreadSpec={asked.spare_threads}"
        if asked.spare_threads
        else f"CoreSpec={asked.spare_cores or '*'}"
    )
    yield f"Socks/Node=* NtasksPerN:B:S:C={asked.tasks_per_node or 0}:0:*:* {spare}"
    if details is not None and job.allocation:
        yield from _share_lines(job.allocation, details)
    per, mib = (
        ("CPU", demand.memory_per_cpu_mib)
        if demand.memory_per_cpu_mib
        else ("Node", demand.memory_per_node_mib)
    )
    yield (
        f"MinCPUsNode={job.demand.min_cpus_per_node}"
        f" MinMemory{per}={viewer.size(mib)} MinTmpDiskNode=0"
    )
    yield f"Features={asked.constraint or _NULL} DelayBoot=00:00:00"
    yield (
        f"OverSubscribe=NO Exclusive={'NODE' if demand.exclusive else 'NO'} Contiguous=0"
        f" Licenses={_NULL} LicensesAlloc={_NULL} Network={spec.network or _NULL}"
    )
    yield f"Command={spec.command or _NULL}"
    yield f"SubmitLine={spec.submit_line}"
    yield f"WorkDir={spec.work_dir}"
    yield from _if_set(
        AdminComment=spec.admin_comment,
        SystemComment=job.last_failure,
        Comment=spec.comment,
        Extra=spec.extra,
    )
    if job.is_batch:
        yield f"StdErr={facts.stdio_path(job, spec.script.stderr)}"
        yield f"StdIn={facts.stdio_path(job, spec.script.stdin)}"
        yield f"StdOut={facts.stdio_path(job, spec.script.stdout)}"
    yield from _if_set(
        TresPerJob=asked.tres_per_job,
        TresPerNode=asked.tres_per_node,
        TresPerTask=asked.cpus_per_task and f"cpu={asked.cpus_per_task}",
    )
    if spec.mail_events:
        yield f"MailUser={spec.mail_user or user.name} MailType={','.join(spec.mail_events)}"


def step_lines(step: Step, job: Job, viewer: Viewer) -> Iterator[str]:
    is_batch, spec, nodes = step.id == BATCH_STEP, step.spec, len(step.task_counts)
    yield (
        f"StepId={facts.step_id(step)} UserId={job.user.uid}"
        f" StartTime={viewer.moment(step.started_at)}"
        f" TimeLimit={facts.limit(spec.time_limit_min or UNLIMITED)}"
    )
    state = "COMPLETING" if step.cause else "RUNNING"
    yield f"State={state} Partition={job.partition} NodeList={step.node_list}"
    cpus = 0 if is_batch else step.cpus
    yield (
        f"Nodes={nodes} CPUs={cpus} Tasks={sum(step.task_counts)} Name={spec.name} Network={_NULL}"
    )
    yield f"TRES={_NULL if is_batch else f'cpu={cpus},node={nodes}'}"
    yield f"ResvPorts={_NULL}"
    yield "CPUFreqReq=Default" + (
        "" if is_batch else f" Dist={'Cyclic' if spec.cyclic else 'Block'}"
    )
    yield f"SrunHost:Pid={spec.srun_host or _NULL}:{spec.srun_pid}"
    yield from _if_set(
        TresPerNode=spec.resources.tres_per_node,
        TresPerTask=spec.resources.cpus_per_task and f"cpu={spec.resources.cpus_per_task}",
    )


def node_lines(
    status: NodeStatus, partitions: Sequence[str], viewer: Viewer, *, details: bool
) -> Iterator[str]:
    node, config, host, vitals = status.node, status.node.config, status.host, status.vitals
    architecture = f"Arch={host.architecture} " if host else ""
    yield f"NodeName={config.name} {architecture}CoresPerSocket={config.cores_per_socket} "
    load = vitals.load if vitals else 0
    yield (
        f"CPUAlloc={status.cpus_in_use} CPUEfctv={config.cpus} CPUTot={config.cpus}"
        f" CPULoad={load:.2f}"
    )
    yield f"AvailableFeatures={','.join(config.features) or _NULL}"
    yield f"ActiveFeatures={','.join(config.features) or _NULL}"
    yield f"Gres={status.gres or _NULL}"
    if details:
        yield "GresDrain=N/A"
        yield f"GresUsed={status.gres_in_use or _NULL}"
    port = f"Port={config.port} " if config.port != NodeConfig("").port else ""
    version = f"Version={SLURM_RELEASE}" if host else ""
    yield f"NodeAddr={config.address} NodeHostName={config.hostname} {port}{version}"
    if host:
        yield f"OS={host.system} "
    yield (
        f"RealMemory={config.memory_mib} AllocMem={status.memory_in_use_mib}"
        f" FreeMem={vitals.free_memory_mib if vitals else 'N/A'} Sockets={config.sockets} Boards=1"
    )
    yield (
        f"State={'+'.join(status.states)} ThreadsPerCore={config.threads_per_core}"
        f" TmpDisk={config.tmp_disk_mib} Weight={config.weight} Owner=N/A MCS_label=N/A"
    )
    if partitions:
        yield f"Partitions={','.join(partitions)} "
    booted, started = (host.booted_at, host.started_at) if host else (0, 0)
    yield (
        f"BootTime={viewer.moment(booted, 'None')} SlurmdStartTime={viewer.moment(started, 'None')}"
    )
    yield "LastBusyTime=Unknown ResumeAfterTime=None SuspendTime=INFINITE"
    yield f"CfgTRES={node_tres(status, viewer)}"
    yield f"AllocTRES={node_tres_in_use(status, viewer)}"
    yield "CurrentWatts=0 AveWatts=0"
    if node.reason:
        yield f"Reason={node.reason} [{node.reason_user}@{viewer.moment(node.reason_at)}]"
    yield from _if_set(Comment=node.comment)


def node_tres(status: NodeStatus, viewer: Viewer) -> str:
    config = status.node.config
    return f"cpu={config.cpus},mem={viewer.size(config.memory_mib)},billing={config.cpus}"


def node_tres_in_use(status: NodeStatus, viewer: Viewer) -> str:
    cpus = status.cpus_in_use
    return f"cpu={cpus},mem={viewer.size(status.memory_in_use_mib)}" if cpus else ""


def partition_lines(
    partition: Partition, nodes: Sequence[NodeConfig], viewer: Viewer
) -> Iterator[str]:
    config, cpus = partition.config, sum(node.cpus for node in nodes)
    default_time = (
        "NONE" if config.default_time_min is None else facts.limit(config.default_time_min)
    )
    yield f"PartitionName={config.name}"
    yield "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL"
    yield f"AllocNodes=ALL Default={_yes(config.default)} QoS=N/A"
    yield (
        f"DefaultTime={default_time} DisableRootJobs=NO Exclusive=NO GraceTime=0"
        f" Hidden={_yes(config.hidden)}"
    )
    yield (
        f"MaxNodes={'UNLIMITED' if config.max_nodes == UNLIMITED else config.max_nodes}"
        f" MaxTime={facts.limit(config.max_time_min)} MinNodes={config.min_nodes} LLN=NO"
        " MaxCPUsPerNode=UNLIMITED MaxCPUsPerSocket=UNLIMITED"
    )
    yield f"Nodes={hostlist.compress(config.nodes) or _NULL}"
    yield (
        f"PriorityJobFactor=1 PriorityTier={config.priority_tier} RootOnly=NO ReqResv=NO"
        " OverSubscribe=NO"
    )
    yield "OverTimeLimit=NONE PreemptMode=OFF"
    yield (
        f"State={partition.state} TotalCPUs={cpus} TotalNodes={len(nodes)}"
        " SelectTypeParameters=NONE"
    )
    yield f"JobDefaults={_NULL}"
    if config.default_memory_per_cpu_mib:
        yield f"DefMemPerCPU={config.default_memory_per_cpu_mib} MaxMemPerNode=UNLIMITED"
    else:
        yield (
            f"DefMemPerNode={config.default_memory_per_node_mib or 'UNLIMITED'}"
            " MaxMemPerNode=UNLIMITED"
        )
    memory = viewer.size(sum(node.memory_mib for node in nodes))
    yield f"TRES={f'cpu={cpus},mem={memory},node={len(nodes)},billing={cpus}' if nodes else _NULL}"


def _share_lines(shares: Sequence[Share], nodes: Mapping[str, NodeConfig]) -> Iterator[str]:
    def described(share: Share) -> str:
        threads = nodes[share.node].cpus_per_core if share.node in nodes else 1
        cpus = (
            core * threads + each for core in members(share.core_set) for each in range(threads)
        )
        return f"CPU_IDs={hostlist.compress_numbers(cpus)} Mem={share.memory_mib} GRES={share.gres}"

    yield f"JOB_GRES={_total_gres(share.gres for share in shares) or _NULL}"
    for text, alike in itertools.groupby(shares, key=described):
        yield f"  Nodes={hostlist.compress(share.node for share in alike)} {text}"


def _total_gres(texts: Iterable[str]) -> str:
    totals: dict[str, int] = {}
    for text in texts:
        for kind, count in re.findall(r"([^,(]+):([0-9]+)(?:\([^)]*\))?", text):
            totals[kind] = totals.get(kind, 0) + int(count)
    return ",".join(f"{kind}:{count}" for kind, count in totals.items())


def _if_set(**values: object) -> Iterator[str]:
    return (f"{key}={value}" for key, value in values.items() if value)


def _yes(flag: bool) -> str:
    return "YES" if flag else "NO"
