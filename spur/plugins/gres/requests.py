"""What `--gres`, the `--gpus` family and their relatives ask for."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from spur.api import (
    SLICE_NAMES,
    Binding,
    Config,
    DeviceDemand,
    ErrorCode,
    GresCount,
    PartitionConfig,
    Refusal,
    Resources,
    parse_gres,
)
from spur.plugins.gres.binding import parse_binding
from spur.plugins.gres.matching import GPU

_MOST, _MOST_OF_A_RATE = 2**62, 2**31 - 1
_OPPOSITES = (
    ("enforce-binding", "disable-binding"),
    ("one-task-per-sharing", "multiple-tasks-per-sharing"),
)
# Tasks are not kept from each other's devices, so the last has nothing to lift.
_FLAGS = (*_OPPOSITES[0], *_OPPOSITES[1], "allow-task-sharing")


def demands(
    asked: Resources, partition: PartitionConfig | None, config: Config
) -> list[DeviceDemand]:
    """A step has no partition. Raises Refusal."""
    try:
        if strangers := parse_binding(asked.tres_bind).keys() - {
            GPU,
            *map(str.lower, config.gres_types),
        }:
            raise ValueError(f"the binding is for {min(strangers)[:40]}, which is not in GresTypes")
        rules = _rules(asked, config)
        wanted = list(_counted(asked, config, is_step=partition is None))
        _check_names(asked, wanted)
        wanted = _with_rates(wanted, asked, partition, config)
    except ValueError as error:
        raise Refusal(ErrorCode.INVALID_GRES, str(error)) from error
    return [replace(each, **rules) for each in wanted]


def _items(text: str, config: Config) -> Iterator[GresCount]:
    for item in () if text.lower().removeprefix("gres/") == "none" else parse_gres(text):
        if item.name not in config.gres_types:
            raise ValueError(f"GresTypes does not list {item.name[:64]}")
        if item.count >= _MOST or not item.is_consumed:
            raise ValueError(f"{item.name} cannot be asked for in that way or number")
        if item.count:
            yield item


def _counted(asked: Resources, config: Config, *, is_step: bool) -> Iterator[DeviceDemand]:
    counts: defaultdict[tuple[str, str | None], dict[str, int]] = defaultdict(dict)
    for per in ("per_node", "per_job", "per_socket", "per_task"):
        for item in _items(getattr(asked, f"tres_{per}"), config):
            if per in counts[item.name, item.type]:
                raise ValueError(f"{item.name} is asked for twice")
            counts[item.name, item.type][per] = item.count
    gpus = [own for (name, _), own in counts.items() if name == GPU]
    if sharing := asked.tasks_per_gpu:
        if GPU not in config.gres_types:
            raise ValueError("GresTypes does not list gpu")
        if len(gpus) > 1 or any("per_task" in own or "per_socket" in own for own in gpus):
            raise ValueError("--ntasks-per-gpu needs one type of GPU, counted for the job or node")
        if not is_step:
            _check_tasks_per_gpu(asked, sharing, has_count=bool(gpus))
        (gpus[0] if gpus else counts[GPU, None]).update(per_task=1, tasks_sharing=sharing)
    for (name, kind), own in counts.items():
        if per_socket := own.get("per_socket"):
            if not asked.sockets_per_node:
                raise ValueError(
                    "--gpus-per-socket option requires --sockets-per-node specification"
                )
            if own.setdefault("per_node", total := per_socket * asked.sockets_per_node) != total:
                raise ValueError("the counts for each socket and each node do not agree")
        wanted = DeviceDemand(name, kind, **own)  # type: ignore[arg-type]
        if not is_step:
            _check_counts(wanted, asked)
        yield wanted


def _check_tasks_per_gpu(asked: Resources, sharing: int, *, has_count: bool) -> None:
    if asked.tasks_per_node or asked.min_nodes != (asked.max_nodes or asked.min_nodes):
        raise ValueError("--ntasks-per-gpu cannot go with --ntasks-per-node or a range of nodes")
    if not asked.tasks and not has_count:
        raise ValueError("--ntasks-per-gpu needs --ntasks or a number of GPUs")
    if (asked.tasks or 0) % sharing:
        raise ValueError("-n/--ntasks has to be a multiple of --ntasks-per-gpu")


def _check_counts(wanted: DeviceDemand, asked: Resources) -> None:
    if wanted.per_job:
        if wanted.per_job % (wanted.per_node or 1) or wanted.per_job % (wanted.per_task or 1):
            raise ValueError("--gpus must be a multiple of the GPUs for each node and each task")
        if wanted.per_job < (asked.min_nodes or 1) * (wanted.per_node or 1):
            raise ValueError("Failed to validate job spec, --gpus < -N")
    if wanted.per_task:
        for count, tasks in (
            (wanted.per_job, asked.tasks),
            (wanted.per_node, asked.tasks_per_node),
        ):
            if (
                count % wanted.per_task
                or (count and tasks and wanted.on_a_node(tasks) != count)
                or (count and tasks and tasks * wanted.per_task < count * wanted.tasks_sharing)
            ):
                raise ValueError(f"the counts of {wanted.name} and of tasks do not agree")
        if not (
            asked.tasks
            or asked.tasks_per_node
            or asked.min_nodes
            or wanted.per_job
            or wanted.per_node
        ):
            raise ValueError(
                "--gpus-per-task or --tres-per-task used without either --gpus or -n/--ntasks"
                " is not allowed"
            )


def _check_names(asked: Resources, wanted: list[DeviceDemand]) -> None:
    names = {each.name for each in wanted}
    if len(rivals := sorted(names & {GPU, *SLICE_NAMES})) > 1:
        raise ValueError(f"a job cannot have both {rivals[0]} and {rivals[1]}")
    if asked.tres_freq and not names.isdisjoint(SLICE_NAMES):
        raise ValueError("--gpu-freq needs whole GPUs")
    for each in wanted:
        if each.type is None and sum(other.name == each.name for other in wanted) > 1:
            raise ValueError(f"ask for {each.name} with a type everywhere, or nowhere")


def _with_rates(
    wanted: list[DeviceDemand], asked: Resources, partition: PartitionConfig | None, config: Config
) -> list[DeviceDemand]:
    """With the CPUs and memory that come with each device."""
    has_memory = (asked.memory_per_node_mib, asked.memory_per_cpu_mib) != (None, None)
    if asked.cpus_per_tres and asked.cpus_per_task:
        raise ValueError("--cpus-per-task and --cpus-per-gpu are mutually exclusive")
    if asked.memory_per_tres and has_memory:
        raise ValueError("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive")
    cpus = memory = 0
    if partition and not asked.cpus_per_task:
        cpus = partition.default_cpus_per_gpu or config.default_cpus_per_gpu or 0
    if partition and not has_memory:
        has_own = partition.default_memory_per_cpu_mib or partition.default_memory_per_node_mib
        of_cluster = None if has_own else config.default_memory_per_gpu_mib
        memory = partition.default_memory_per_gpu_mib or of_cluster or 0
    for field, text, default in (
        ("cpus_each", asked.cpus_per_tres, cpus),
        ("memory_each_mib", asked.memory_per_tres, memory),
    ):
        given = {item.name: min(item.count, _MOST_OF_A_RATE) for item in _items(text, config)}
        for name in given.keys() - {each.name for each in wanted}:
            if partition:
                raise ValueError(f"CPUs or memory are asked for each {name}, and no {name} is")
            wanted = [*wanted, DeviceDemand(name)]
        rates = {GPU: default} | given
        wanted = [replace(each, **{field: rates.get(each.name, 0)}) for each in wanted]
    return wanted


def _rules(asked: Resources, config: Config) -> dict[str, object]:
    flags, modes = set(filter(None, asked.gres_flags.lower().split(","))), config.select_parameters
    if unknown := sorted(flags - set(_FLAGS)):
        raise ValueError(f"--gres-flags takes {', '.join(_FLAGS)}, not {unknown[0][:40]!r}")
    if clash := next((pair for pair in _OPPOSITES if flags.issuperset(pair)), None):
        raise ValueError(f"--gres-flags cannot be both {clash[0]} and {clash[1]}")
    may_split = "MULTIPLE_SHARING_GRES_PJ" in modes
    if "one-task-per-sharing" in flags and not may_split:
        raise ValueError("one-task-per-sharing needs SelectTypeParameters=MULTIPLE_SHARING_GRES_PJ")
    is_enforced = "enforce-binding" in flags or "ENFORCE_BINDING_GRES" in modes
    is_apart = "one-task-per-sharing" in flags or "ONE_TASK_PER_SHARING_GRES" in modes
    return {
        "binding": Binding.DISABLED if "disable-binding" in flags else Binding(is_enforced),
        "may_split": may_split,
        "one_task_each": may_split and is_apart and "multiple-tasks-per-sharing" not in flags,
        "least_loaded": "LL_SHARED_GRES" in modes,
    }
