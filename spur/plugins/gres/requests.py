"""What `--gres`, `--gpus-per-node` and `--gpus` ask for."""

from collections.abc import Collection

from spur.api import DeviceDemand, ErrorCode, GresCount, Refusal, Resources, parse_gres
from spur.plugins.gres.inventory import GPU

_MOST = 2**31 - 1


def gpu_demand(resources: Resources, known_names: Collection[str]) -> DeviceDemand:
    per_node = _gpus(resources.tres_per_node, known_names)
    per_job = _gpus(resources.tres_per_job, known_names)
    if not per_node.count and not per_job.count:
        return DeviceDemand()
    has_both = per_node.count and per_job.count
    if has_both and (per_node.type != per_job.type or per_job.count % per_node.count):
        raise _invalid("--gpus must be a multiple of the GPUs per node, and of the same type")
    if per_job.count and per_job.count < (resources.min_nodes or 1) * (per_node.count or 1):
        raise _invalid("--gpus is too few for the number of nodes")
    return DeviceDemand(GPU, per_node.type or per_job.type, per_node.count, per_job.count)


def _gpus(text: str, known_names: Collection[str]) -> GresCount:
    try:
        items = [] if text.lower().removeprefix("gres/") == "none" else parse_gres(text)
    except ValueError as error:
        raise _invalid(str(error)) from error
    for item in items:
        if item.name not in known_names:
            raise _invalid(f"GresTypes does not list {item.name}")
        if item.name != GPU and item.count:
            raise _invalid(f"Spur schedules whole GPUs only, not {item.name}")
        if item.count > _MOST:
            raise _invalid(f"{item.count} GPUs are too many")
    if len(asked := [item for item in items if item.count]) > 1:
        raise _invalid("ask for GPUs of one type, or of any")
    return asked[0] if asked else GresCount(GPU, None, 0)


def _invalid(detail: str) -> Refusal:
    return Refusal(ErrorCode.INVALID_GRES, detail)
