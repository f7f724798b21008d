"""The `Key=Value` records of `scontrol show`, each as its lines."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from spur.cli.views import facts
from spur.cli.views.facts import Viewer
from spur.conf import hostlist
from spur.conf.gres import gres_totals
from spur.conf.model import NodeConfig
from spur.conf.units import MAX_COUNT, UNLIMITED, format_duration
from spur.host.calls import NodeStatus
from spur.host.devices import Binding, members
from spur.host.placement import Share
from spur.host.records import BATCH_STEP, Job, Partition, Step
from spur.host.sluid import format_sluid
from spur.host.specs import Resources
from spur.version import SLURM_RELEASE

_NULL = "(null)"


def job_lines(job: Job, viewer: Viewer, details: Mapping[str, NodeConfig] | None) -> Iterator[str]:
    """`details` holds the job's nodes, and asks for what `-d` adds."""
    spec, asked, demand, moment = job.spec, job.spec.resources, job.demand, viewer.moment
    group = f"HetJobId={job.leader_id} HetJobOffset={job.group_offset} " if job.group else ""
    if job.array_id:
        group = f"ArrayJobId={job.array_id} ArrayTaskId={facts.shown_tasks(job)} "
        group += f"ArrayTaskThrottle={job.array_throttle} " * bool(job.array_throttle)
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
    reason, dependency = job.reason.replace(" ", "_"), facts.dependency(job) or _NULL
    yield f"JobState={job.state} Reason={reason} Dependency={dependency}"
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
    yield f"StartTime={start} EndTime={end} Deadline={moment(spec.finish_by, 'N/A')}"
    last_evaluated = moment(job.started_at or job.submitted_at)
    before_s = job.seconds_run(job.suspended_at) if job.suspended_at else 0
    yield (
        f"SuspendTime={moment(job.suspended_at, 'None')} SecsPreSuspend={before_s}"
        f" LastSchedEval={last_evaluated} Scheduler=Main"
    )
    yield f"Partition={job.partition} AllocNode:Sid={spec.submit_host}:{spec.submit_session}"
    yield f"ReqNodeList={asked.required_nodes or _NULL} ExcNodeList={asked.excluded_nodes or _NULL}"
    yield f"NodeList={job.node_list}" + f" SchedNodeList={job.expected_nodes}" * bool(
        job.expected_nodes
    )
    if job.allocation:
        yield f"BatchHost={job.batch_host}"
    has_range = not job.allocation and demand.max_nodes != MAX_COUNT and asked.max_nodes
    yield (
        f"NumNodes={facts.node_count(job)}{f'-{demand.max_nodes}' if has_range else ''}"
        f" NumCPUs={facts.cpu_count(job)} NumTasks={facts.task_count(job)}"
        f" CPUs/Task={demand.cpus_per_task}"
        f" ReqB:S:C:T=0:0:{asked.cores_per_socket or '*'}:{asked.threads_per_core or '*'}"
    )
    yield f"ReqTRES={viewer.tres(job, allocated=False)}"
    yield f"AllocTRES={viewer.tres(job, allocated=True) if job.allocation else _NULL}"
    spare = (
        f"ThreadSpec={asked.spare_threads}"
        if asked.spare_threads
        else f"CoreSpec={asked.spare_cores or '*'}"
    )
    yield (
        f"Socks/Node={asked.sockets_per_node or '*'} NtasksPerN:B:S:C={asked.tasks_per_node or 0}:0"
        f":{asked.tasks_per_socket or '*'}:{demand.max_tasks_per_core or '*'} {spare}"
    )
    if details is not None and job.allocation:
        yield from _share_lines(job, details)
    sizes = {
        "TRES": max([each.memory_each_mib for each in demand.devices], default=0),
        "CPU": demand.memory_per_cpu_mib,
    }
    per, mib = next(
        (each for each in sizes.items() if each[1]), ("Node", demand.memory_per_node_mib)
    )
    yield (
        f"MinCPUsNode={job.demand.min_cpus_per_node}"
        f" MinMemory{per}={viewer.size(mib)}"
        f" MinTmpDiskNode={viewer.size(asked.tmp_disk_mib) if asked.tmp_disk_mib else 0}"
    )
    yield f"Features={asked.constraint or _NULL} DelayBoot=00:00:00"
    yield from _if_set(Prefer=asked.prefer)
    yield (
        f"OverSubscribe={job.routes[0].oversubscribe} Exclusive={job.routes[0].exclusive}"
        f" Contiguous={asked.contiguous:d}"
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
    bindings = {each.binding for each in demand.devices}
    yield from _if_set(
        GresEnforceBind="Yes"
        if Binding.ENFORCED in bindings
        else "No" * (Binding.DISABLED in bindings),
        SpreadJob="Yes" * asked.spread,
    )
    yield from _tres_lines(asked)
    if spec.mail_events:
        yield f"MailUser={spec.mail_user or user.name} MailType={','.join(spec.mail_events)}"


def step_lines(step: Step, job: Job, viewer: Viewer) -> Iterator[str]:
    is_batch, spec, nodes = step.id == BATCH_STEP, step.spec, len(step.task_counts)
    yield (
        f"StepId={facts.step_id(step, job)} UserId={job.user.uid}"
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
        "" if is_batch else f" Dist={spec.resources.distribution.over_nodes.title() or 'Block'}"
    )
    yield f"SrunHost:Pid={spec.srun_host or _NULL}:{spec.srun_pid}"
    yield from _tres_lines(spec.resources)


def _tres_lines(asked: Resources) -> Iterator[str]:
    return _if_set(
        CpusPerTres=asked.cpus_per_tres,
        MemPerTres=asked.memory_per_tres,
        TresBind=asked.binding,
        TresFreq=asked.tres_freq,
        TresPerJob=asked.tres_per_job,
        TresPerNode=asked.tres_per_node,
        TresPerSocket=asked.tres_per_socket,
        TresPerTask=asked.per_task,
        NtasksPerTRES=asked.tasks_per_gpu,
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
    if config.reserved_cores_per_gpu:
        size = config.cores_per_socket
        cores = (
            at * size + n for at, count in enumerate(status.reserved_cores) for n in range(count)
        )
        listed = hostlist.compress_numbers(cores)
        yield f"RestrictedCoresPerGPU={config.reserved_cores_per_gpu}({listed}) "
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
    devices = viewer.accounted(gres_totals(status.gres))
    return f"cpu={config.cpus},mem={viewer.size(config.memory_mib)},billing={config.cpus}{devices}"


def node_tres_in_use(status: NodeStatus, viewer: Viewer) -> str:
    cpus, devices = status.cpus_in_use, viewer.accounted(gres_totals(status.gres_in_use))
    return f"cpu={cpus},mem={viewer.size(status.memory_in_use_mib)}{devices}" if cpus else ""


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
        f"DefaultTime={default_time} DisableRootJobs=NO Exclusive={config.exclusive} GraceTime=0"
        f" Hidden={_yes(config.hidden)}"
    )
    yield (
        f"MaxNodes={facts.most(config.max_nodes)}"
        f" MaxTime={facts.limit(config.max_time_min)} MinNodes={config.min_nodes}"
        f" LLN={_yes(config.least_loaded)} MaxCPUsPerNode={facts.most(config.max_cpus_per_node)}"
        f" MaxCPUsPerSocket={facts.most(config.max_cpus_per_socket)}"
    )
    yield f"Nodes={hostlist.compress(config.nodes) or _NULL}"
    yield (
        f"PriorityJobFactor=1 PriorityTier={config.priority_tier} RootOnly=NO ReqResv=NO"
        f" OverSubscribe={facts.oversubscribe(config)}"
    )
    yield "OverTimeLimit=NONE PreemptMode=OFF"
    yield (
        f"State={partition.state} TotalCPUs={cpus} TotalNodes={len(nodes)}"
        " SelectTypeParameters=NONE"
    )
    for_gpus = _if_set(
        DefCpuPerGPU=config.default_cpus_per_gpu, DefMemPerGPU=config.default_memory_per_gpu_mib
    )
    yield f"JobDefaults={','.join(for_gpus) or _NULL}"
    default = _memory(config.default_memory_per_cpu_mib, config.default_memory_per_node_mib)
    most = _memory(config.max_memory_per_cpu_mib, config.max_memory_per_node_mib)
    yield f"Def{default} Max{most}"
    memory = viewer.size(sum(node.memory_mib for node in nodes))
    yield f"TRES={f'cpu={cpus},mem={memory},node={len(nodes)},billing={cpus}' if nodes else _NULL}"


def _memory(per_cpu: int | None, per_node: int | None) -> str:
    return f"MemPerCPU={per_cpu}" if per_cpu else f"MemPerNode={per_node or 'UNLIMITED'}"


def _share_lines(job: Job, nodes: Mapping[str, NodeConfig]) -> Iterator[str]:
    def described(share: Share) -> str:
        threads = nodes[share.node].cpus_per_core if share.node in nodes else 1
        cpus = (
            core * threads + each for core in members(share.core_set) for each in range(threads)
        )
        return f"CPU_IDs={hostlist.compress_numbers(cpus)} Mem={share.memory_mib} GRES={share.gres}"

    totals = ",".join(f"{kind}:{count}" for kind, count in facts.held_gres(job).items())
    yield f"JOB_GRES={totals or _NULL}"
    for text, alike in itertools.groupby(job.allocation, key=described):
        yield f"  Nodes={hostlist.compress(share.node for share in alike)} {text}"


def _if_set(**values: object) -> Iterator[str]:
    return (f"{key}={value}" for key, value in values.items() if value)


def _yes(flag: bool) -> str:
    return "YES" if flag else "NO"
