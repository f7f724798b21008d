"""The options that say what a job or step needs and how it lies, shared by sbatch and srun."""

import re
from functools import partial

from msgspec.structs import replace

from spur.cli.options import Option, Values
from spur.cli.session import Failure, Session
from spur.conf import hostlist
from spur.conf.schema import choice, words
from spur.conf.units import MAX_COUNT, parse_count, parse_mib, parse_scaled
from spur.host.limits import MAX_HOST_LIST_LENGTH
from spur.host.specs import Distribution, Resources

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")

_ORDER = r"(?:\*|block|cyclic|fcyclic)"
_DISTRIBUTION = re.compile(
    rf"(?:(\*|block|cyclic|arbitrary)(?::({_ORDER})(?::{_ORDER})?)?|plane=([0-9]{{1,9}}))?,?(pack|nopack)?"
)
_FREQUENCY = re.compile(r"(?:memory=)?(?:low|medium|high|highm1|[0-9]+)|verbose")
_RIVALS = (
    ("cpus-per-task", "cpus-per-gpu"),
    ("exclusive", "oversubscribe"),
    ("core-spec", "thread-spec"),
)
_ECHOED = """
    cpus-per-gpu gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task mem-per-gpu
    ntasks-per-core ntasks-per-gpu ntasks-per-socket threads-per-core
""".split()  # noqa: SIM905


def _count(name: str, text: str) -> int:
    try:
        return parse_count(text, least=1)
    except ValueError:
        raise Failure(f'Invalid numeric value "{text[:64]}" for --{name}.') from None


def _counted(spelling: str, help_text: str, variable: str = "") -> Option:
    name = spelling.partition("--")[2].split()[0].partition("=")[0]
    return Option(spelling, help_text, partial(_count, name), variable)


def parse_node_range(text: str) -> tuple[int, int]:
    first, dash, last = text.partition("-")
    try:
        least, most = parse_scaled(first or "1" * len(dash)), parse_scaled(last if dash else first)
    except ValueError:
        least = most = 0
    if not least or most > MAX_COUNT:
        raise Failure(f'"{text[:64]}" is not a valid node count', 255)
    if most < least:
        raise Failure(f"Maximum node count {most} is less than minimum node count {least}", 255)
    return least, most


def _distribution(text: str) -> Distribution:
    """Jobs have whole cores, so the order of the threads within them changes nothing."""
    match = _DISTRIBUTION.fullmatch(text.lower())
    if not text or not match or (match[3] and not int(match[3])):
        raise ValueError("expected block, cyclic, plane=N or arbitrary, then :SOCKETS or ,Pack")
    nodes, sockets = ((each or "").strip("*").upper() for each in match.group(1, 2))
    pack = match[4] == "pack" if match[4] else None
    return Distribution(
        "PLANE" if match[3] else nodes or "BLOCK", sockets, int(match[3] or 0), pack
    )


def _node_shape(text: str) -> list[int | None]:
    if len(sizes := text.split(":")) > 3:
        raise ValueError("expected SOCKETS[:CORES[:THREADS]]")
    return [
        None if each == "*" else parse_count(each, least=1)
        for each in sizes + ["*"] * (3 - len(sizes))
    ]


def _frequency(text: str) -> str:
    if not all(_FREQUENCY.fullmatch(word) for word in text.lower().split(",")):
        raise ValueError("expected low, medium, high, highm1 or MHz, also after memory=")
    return text


PLACEMENT_OPTIONS = [
    Option("-C --constraint=FEATURES", "use only nodes with these", variable="SBATCH_CONSTRAINT"),
    Option("--contiguous", "use nodes that follow one another"),
    Option(
        "-S --core-spec=N",
        "take whole nodes, less this many cores",
        parse_count,
        "SBATCH_CORE_SPEC",
    ),
    _counted("--cores-per-socket=N", "use only nodes with at least so many"),
    _counted("--cpus-per-gpu=N", "CPUs for each GPU", "SBATCH_CPUS_PER_GPU"),
    _counted("-c --cpus-per-task=N", "CPUs for each task"),
    Option(
        "-m --distribution=ORDER",
        "block, cyclic, plane=N or arbitrary",
        _distribution,
        "SBATCH_DISTRIBUTION",
    ),
    Option("-x --exclude=HOSTS", "keep off these nodes"),
    Option(
        "--exclusive[=user]",
        "share no node with another job, or user",
        choice("USER", "MCS", "TOPO", "EXCLUSIVE", "OVERSUBSCRIBE"),
        "SBATCH_EXCLUSIVE",
        bare="EXCLUSIVE",
    ),
    Option("-B --extra-node-info=S[:C[:T]]", "least sockets, cores and threads", _node_shape),
    Option(
        "--gpu-bind=HOW",
        "give each task its own: closest, map:LIST, ...",
        variable="SBATCH_GPU_BIND",
    ),
    Option(
        "--gpu-freq=CLOCKS",
        "record clocks with the job; none is set",
        _frequency,
        "SBATCH_GPU_FREQ",
    ),
    Option("-G --gpus=n", "GPUs for the whole job, or TYPE:n", variable="SBATCH_GPUS"),
    Option("--gpus-per-node=[TYPE:]N", "GPUs on each node", variable="SBATCH_GPUS_PER_NODE"),
    Option("--gpus-per-socket=[TYPE:]N", "GPUs on each of --sockets-per-node"),
    Option("--gpus-per-task=[TYPE:]N", "GPUs for each task", variable="SBATCH_GPUS_PER_TASK"),
    Option(
        "--gres=NAME[:TYPE][:N]", "devices on each node; `help` lists them", variable="SBATCH_GRES"
    ),
    Option(
        "--gres-flags=FLAGS",
        "enforce-binding: only cores near the devices",
        variable="SBATCH_GRES_FLAGS",
    ),
    Option(
        "--hint=HINT",
        "nomultithread: count a core as one CPU",
        choice("NOMULTITHREAD", "MULTITHREAD"),
        "SBATCH_HINT",
    ),
    Option("--mem=SIZE", "memory on each node; 0 for all", parse_mib, "SBATCH_MEM_PER_NODE"),
    Option("--mem-per-cpu=SIZE", "memory for each CPU", parse_mib, "SBATCH_MEM_PER_CPU"),
    Option("--mem-per-gpu=SIZE", "memory for each GPU", parse_mib, "SBATCH_MEM_PER_GPU"),
    _counted("--mincpus=n", "CPUs on each node, at least"),
    Option("-F --nodefile=FILE", "use the nodes that this file lists"),
    Option("-w --nodelist=HOSTS", "use these nodes"),
    Option("-N --nodes=N[-MAX]", "how many nodes", parse_node_range),
    _counted("-n --ntasks=N", "how many tasks"),
    _counted("--ntasks-per-core=N", "tasks on each core, at most"),
    _counted("--ntasks-per-gpu=N", "tasks for each GPU"),
    _counted("--ntasks-per-node --tasks-per-node=N", "tasks on each node"),
    _counted("--ntasks-per-socket=N", "tasks on each socket, at most"),
    Option("-O --overcommit", "let tasks share CPUs", variable="SBATCH_OVERCOMMIT"),
    Option("-s --oversubscribe", "share cores with other jobs, where that is allowed"),
    Option("--prefer=FEATURES", "use nodes with these if they are free"),
    _counted("--sockets-per-node=N", "use only nodes with at least so many"),
    Option("--spread-job", "use as many nodes as there are tasks", variable="SBATCH_SPREAD_JOB"),
    Option("--thread-spec=N", "take whole nodes, less this many threads", parse_count),
    _counted("--threads-per-core=N", "use so many threads of each core", "SBATCH_THREADS_PER_CORE"),
    Option("--tmp=SIZE", "use only nodes with so much TmpDisk", parse_mib),
    Option(
        "--tres-bind=gres/NAME:HOW", "as --gpu-bind, for any device", variable="SBATCH_TRES_BIND"
    ),
    Option("--tres-per-task=LIST", "such as cpu=4,gres/gpu=1", variable="SBATCH_TRES_PER_TASK"),
    Option("--use-min-nodes", "take the least of a range of nodes"),
]


def print_gres_help(session: Session, values: Values) -> bool:
    if is_asked := values.get("gres", "").lower() in ("help", "list"):
        names = (f"{name}[[:type]:count]" for name in session.config.gres_types)
        session.print("\n".join(("Valid gres options are:", *names)))
    return is_asked


async def with_listed_hosts(session: Session, values: Values) -> Values:
    """Reads `--nodefile`, and the SLURM_HOSTFILE of an arbitrary distribution."""
    is_arbitrary = values.get("distribution", Distribution()).over_nodes == "ARBITRARY"
    path = values.get("nodefile")
    if is_arbitrary and not path and "nodelist" not in values:
        path = session.environment.get("SLURM_HOSTFILE")
        if not path:
            return values | {"distribution": replace(values["distribution"], over_nodes="BLOCK")}
    if path:
        try:
            text = (await session.read_file(path, MAX_HOST_LIST_LENGTH + 1)).decode("utf-8-sig")
        except (OSError, UnicodeError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise Failure(f"cannot read {path}: {why}") from None
        if not (hosts := ",".join(re.sub("#.*", "", text).replace(",", " ").split())):
            raise Failure(f"{path} names no node")
        if len(text) > MAX_HOST_LIST_LENGTH:
            raise Failure(f"{path} is over {MAX_HOST_LIST_LENGTH:,} bytes long")
        values = values | {"nodelist": hosts}
    try:
        return (
            {"ntasks": len(hostlist.expand(values["nodelist"]))} | values
            if is_arbitrary
            else values
        )
    except ValueError as error:
        raise Failure(f"Invalid --nodelist specification: {error}") from None


def resources(session: Session, values: Values) -> Resources:
    least, most = values.get("nodes", (None, None))
    if least and least > (tasks := values.get("ntasks", least)):
        session.warn(f"can't run {tasks} processes on {least} nodes, setting nnodes to {tasks}")
        least = most = tasks
    cpus_per_task, tres_per_task = _per_task(values)
    values = values | ({"cpus-per-task": cpus_per_task} if cpus_per_task else {})
    for first, second in _RIVALS:
        if first in values and second in values:
            raise Failure(f"--{first} and --{second} are mutually exclusive")
    sockets, cores, threads = values.get("extra-node-info", (None, None, None))
    one_thread = 1 if values.get("hint") == "NOMULTITHREAD" else None
    sharing, gpu_bind = values.get("exclusive"), values.get("gpu-bind")
    return Resources(
        min_nodes=least,
        max_nodes=most,
        tasks=values.get("ntasks"),
        tasks_per_node=values.get("ntasks-per-node"),
        tasks_per_socket=values.get("ntasks-per-socket"),
        tasks_per_core=values.get("ntasks-per-core"),
        tasks_per_gpu=values.get("ntasks-per-gpu"),
        cpus_per_task=cpus_per_task,
        memory_per_node_mib=values.get("mem"),
        memory_per_cpu_mib=values.get("mem-per-cpu"),
        tres_per_node=as_tres([*words(values.get("gres", "")), *_gpus(values, "gpus-per-node")]),
        tres_per_job=as_tres(_gpus(values, "gpus")),
        tres_per_socket=as_tres(_gpus(values, "gpus-per-socket")),
        tres_per_task=tres_per_task,
        cpus_per_tres=as_tres(_gpus(values, "cpus-per-gpu")),
        memory_per_tres=as_tres(_gpus(values, "mem-per-gpu")),
        tres_bind="+".join(
            filter(None, (values.get("tres-bind"), gpu_bind and f"gres/gpu:{gpu_bind}"))
        ),
        tres_freq=f"gpu:{values['gpu-freq']}" if "gpu-freq" in values else "",
        gres_flags=values.get("gres-flags", ""),
        required_nodes=values.get("nodelist", ""),
        excluded_nodes=values.get("exclude", ""),
        constraint=values.get("constraint", ""),
        prefer=values.get("prefer", ""),
        exclusive=sharing == "EXCLUSIVE",
        isolation=sharing if sharing in ("USER", "MCS", "TOPO") else "",
        oversubscribe=sharing == "OVERSUBSCRIBE" or "oversubscribe" in values,
        overcommit="overcommit" in values,
        contiguous="contiguous" in values,
        is_external="external" in values,
        spread="spread-job" in values,
        use_min_nodes="use-min-nodes" in values,
        distribution=values.get("distribution", Distribution()),
        sockets_per_node=values.get("sockets-per-node", sockets),
        cores_per_socket=values.get("cores-per-socket", cores),
        threads_per_core=values.get("threads-per-core", threads or one_thread),
        tmp_disk_mib=values.get("tmp"),
        min_cpus_per_node=values.get("mincpus"),
        spare_cores=values.get("core-spec"),
        spare_threads=values.get("thread-spec"),
    )


def echoed(values: Values) -> dict[str, str]:
    """The options that Slurm repeats in a job's environment."""
    given = (name for name in _ECHOED if name in values)
    variables = {f"SLURM_{name.upper().replace('-', '_')}": str(values[name]) for name in given}
    if how := values.get("distribution"):
        variables["SLURM_DISTRIBUTION"] = ":".join(
            filter(None, (how.over_nodes, how.over_sockets))
        ).lower()
        variables |= {"SLURM_DIST_PLANESIZE": str(how.plane)} if how.plane else {}
    return variables


def as_tres(items: list[str]) -> str:
    return ",".join("gres/" + re.sub("^gres[/:]", "", item) for item in items)


def _gpus(values: Values, option: str) -> list[str]:
    return [f"gpu:{item}" for item in words(str(values.get(option, "")))]


def _per_task(values: Values) -> tuple[int | None, str]:
    """The CPUs, and the devices."""
    cpus, devices = values.get("cpus-per-task"), _gpus(values, "gpus-per-task")
    for item in words(values.get("tres-per-task", "")):
        if match := re.fullmatch("cpu[=:](.*)", item, re.IGNORECASE):
            if cpus not in (None, cpus := _count("tres-per-task", match[1])):
                raise Failure("--cpus-per-task and --tres-per-task give different numbers of CPUs")
        elif item.lower().startswith(("gres/", "gres:")):
            devices.append(item)
        else:
            raise Failure(f"--tres-per-task takes cpu=N and gres/NAME=N, not {item[:64]!r}")
    return cpus, as_tres([re.sub(r":([0-9]+[kmgtpKMGTP]?)$", r"=\1", item) for item in devices])
