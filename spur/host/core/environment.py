"""The SLURM_* variables that describe a job and a step. Supervisors add each task's own."""

from collections.abc import Sequence
from functools import lru_cache

from spur.host.core.demands import with_implied_tasks
from spur.host.core.describe import run_lengths
from spur.host.core.layout import deal
from spur.host.core.world import World
from spur.host.placement import Demand
from spur.host.records import Job, Step
from spur.host.sluid import format_sluid
from spur.host.specs import Resources

Variables = dict[str, str | None]

_MPI_LAUNCHERS: Variables = {
    "HYDRA_BOOTSTRAP": "slurm",
    "HYDRA_LAUNCHER_EXTRA_ARGS": "--external-launcher",
    "I_MPI_HYDRA_BOOTSTRAP": "slurm",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": "--external-launcher",
    "OMPI_MCA_plm_slurm_args": "--external-launcher",
    "PRTE_MCA_plm_slurm_args": "--external-launcher",
}
_OF_STEPS = (
    "SLURM_STEP_NODELIST",
    "SLURM_STEP_NUM_NODES",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_STEP_TASKS_PER_NODE",
)
_OF_ARRAYS = (
    "SLURM_ARRAY_JOB_ID",
    *(f"SLURM_ARRAY_TASK_{name}" for name in ("ID", "COUNT", "MIN", "MAX", "STEP")),
)
_NO_ARRAY = (None,) * len(_OF_ARRAYS)
_OF_LEADERS_DEVICES = (
    *("SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK"),
    *("SLURM_CPUS_PER_GPU", "SLURM_MEM_PER_GPU", "SLURM_JOB_GPUS"),
)
_OF_BATCH: Variables = {
    **dict.fromkeys(_OF_STEPS),
    "ENVIRONMENT": "BATCH",
    "SLURM_STEPID": "-5",
    "SLURM_STEP_ID": "-5",
}


def batch_variables(world: World, job: Job) -> Variables:
    variables = allocation_variables(world, job)
    variables |= _OF_BATCH
    variables["HOSTNAME"] = job.batch_host
    variables["SLURM_RESTART_COUNT"] = str(job.restarts)
    return variables


def allocation_variables(world: World, job: Job) -> Variables:
    variables = _common(world, job)
    variables |= _shape(job)
    variables["SLURM_JOB_EXCLUSIVE"] = job.routes[0].exclusive
    variables["SLURM_JOB_OVERSUBSCRIBE"] = job.routes[0].oversubscribe
    variables["SLURM_HET_SIZE"] = str(len(job.group)) if job.group else None
    for offset, job_id in enumerate(job.group):
        component = _identity(world.state.jobs[job_id]) | _shape(world.state.jobs[job_id])
        variables |= {f"{name}_HET_GROUP_{offset}": value for name, value in component.items()}
    return variables


def step_variables(world: World, job: Job, step: Step) -> Variables:
    asked, whole = step.spec.resources, step.span or step
    nodes, tasks = str(len(whole.task_counts)), str(sum(whole.task_counts))
    counts = run_lengths(whole.task_counts)
    variables = _common(world, job)
    if job.group_offset:  # It has inherited the leader's variables.
        variables |= dict.fromkeys(_OF_LEADERS_DEVICES) | _shape(job)
        variables["SLURM_JOB_ID"] = variables["SLURM_JOBID"] = str(job.leader_id)
    variables |= zip(_OF_STEPS, (whole.node_list, nodes, tasks, counts), strict=True)
    variables |= {
        "SLURM_DISTRIBUTION": asked.distribution.over_nodes.lower() or "block",
        "SLURM_TRES_BIND": asked.binding or None,
        "SLURMD_TRES_BIND": asked.binding or None,
        "SLURM_NNODES": nodes,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS": tasks,
        "SLURM_STEPID": str(step.id),
        "SLURM_STEP_ID": str(step.id),
        "SLURM_TASKS_PER_NODE": counts,
    }
    if asked.tasks_per_node:
        variables["SLURM_NTASKS_PER_NODE"] = str(asked.tasks_per_node)
    if asked.cpus_per_task:
        variables["SLURM_CPUS_PER_TASK"] = str(asked.cpus_per_task)
    if asked.per_task:
        variables["SLURM_TRES_PER_TASK"] = asked.per_task
    return variables


def _common(world: World, job: Job) -> Variables:
    numbers: Sequence[int | None] = _NO_ARRAY
    if job.array_id:
        array = world.state.arrays[job.array_id]
        numbers = array.id, job.array_task, array.count, array.first, array.last, array.stride
    return {
        **_MPI_LAUNCHERS,
        **{
            name: None if n is None else str(n) for name, n in zip(_OF_ARRAYS, numbers, strict=True)
        },
        **_identity(job),
        "SLURM_CLUSTER_NAME": world.config.cluster_name,
        "SLURM_JOBID": str(job.id),
        "SLURM_JOB_END_TIME": str(int(job.deadline or job.started_at + 365 * 86400)),
        "SLURM_JOB_GID": str(job.user.gid),
        "SLURM_JOB_SLUID": format_sluid(job.sluid),
        "SLURM_JOB_START_TIME": str(int(job.started_at)),
        "SLURM_JOB_UID": str(job.user.uid),
        "SLURM_JOB_USER": job.user.name,
        "SLURM_NETWORK": job.spec.network or None,
        "SLURM_NODELIST": job.node_list,
        "SLURM_SUBMIT_DIR": job.spec.submit_dir,
        "SLURM_SUBMIT_HOST": job.spec.submit_host,
    }


def _identity(job: Job) -> Variables:
    return {
        "SLURM_JOB_ACCOUNT": job.spec.account or None,
        "SLURM_JOB_CPUS_PER_NODE": run_lengths([share.cpus for share in job.allocation]),
        "SLURM_JOB_ID": str(job.id),
        "SLURM_JOB_NAME": job.spec.name,
        "SLURM_JOB_NODELIST": job.node_list,
        "SLURM_JOB_NUM_NODES": str(len(job.allocation)),
        "SLURM_JOB_PARTITION": job.partition,
        "SLURM_JOB_QOS": job.spec.qos or None,
    }


def _shape(job: Job) -> Variables:
    sizes = tuple([(share.tasks, share.cpus) for share in job.allocation])
    return _shape_of(job.spec.resources, job.demand, sizes)


@lru_cache(4096)
def _shape_of(asked: Resources, demand: Demand, sizes: Sequence[tuple[int, int]]) -> Variables:
    """What srun takes as its defaults. Tools go by the absence of these too."""
    asked, nodes = with_implied_tasks(asked, demand.devices), len(sizes)
    room, cpus = zip(*sizes, strict=True)
    tasks = asked.tasks or nodes * (asked.tasks_per_node or 0)
    if not tasks and any(each.per_task for each in demand.devices):
        counts = list(room)
    elif not tasks:
        counts = [each // demand.cpus_per_task for each in cpus]
    elif asked.overcommit:
        counts = [tasks // nodes + (index < tasks % nodes) for index in range(nodes)]
    elif sum(room) > tasks:  # It has room for more.
        counts = list(map(len, deal(tasks, room)))
    else:
        counts = list(room)
    numbers = {
        "SLURM_CPUS_PER_TASK": asked.cpus_per_task,
        "SLURM_MEM_PER_CPU": demand.memory_per_cpu_mib,
        "SLURM_MEM_PER_NODE": demand.memory_per_node_mib,
        "SLURM_NNODES": nodes,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS": tasks,
        "SLURM_NTASKS_PER_NODE": asked.tasks_per_node,
        "SLURM_OVERCOMMIT": int(asked.overcommit),
    }
    return {name: str(number) if number else None for name, number in numbers.items()} | {
        "SLURM_TASKS_PER_NODE": run_lengths(counts),
        "SLURM_TRES_PER_TASK": asked.per_task or None,
        "SLURM_TRES_BIND": asked.binding or None,
    }
