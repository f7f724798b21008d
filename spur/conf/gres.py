"""Slurm's notations for generic resources."""

import re
from collections import Counter

from spur.conf.model import GresCount
from spur.conf.schema import words
from spur.conf.units import parse_scaled

SLICE_NAMES = ("shard", "mps")
ENVIRONMENT_FLAGS = ("nvidia_gpu_env", "amd_gpu_env", "intel_gpu_env", "opencl_env", "no_gpu_env")

_ITEM = re.compile(
    r"(?:gres[/:])?(?P<name>[a-z_][\w-]*)"
    r"(?::(?!no_consume|[0-9]+[kmgtp]?$)(?P<type>[\w.+-]+))?"
    r"(?P<no_consume>:no_consume)?(?:[:=](?P<count>[0-9]+[kmgtp]?))?"
)


def parse_gres(text: str) -> tuple[GresCount, ...]:
    """A list of `name[:type][:count]`, in lower case. Raises ValueError."""
    counts = []
    for item in words(text.lower()):
        if not (match := _ITEM.fullmatch(item)):
            raise ValueError(f"expected name[:type][:count], not {item[:40]!r}")
        count = parse_scaled(match["count"] or "1")
        counts.append(GresCount(match["name"], match["type"], count, not match["no_consume"]))
    return tuple(counts)


def gres_totals(text: str) -> Counter[str]:
    """By name and type, of a request such as `gres/gpu:a100:2` or a share's `gpu:2(IDX:0,3)`."""
    totals: Counter[str] = Counter()
    for item in _readable(re.sub(r"\([^()]*\)", "", re.sub(r"\(CNT(:[0-9]+)\)", r"\1", text))):
        totals[f"{item.name}:{item.type}" if item.type else item.name] += item.count
    return totals


def count_gpus(text: str) -> int:
    return sum(n for kind, n in gres_totals(text).items() if kind.partition(":")[0] == "gpu")


def implied_binding(given: str, per_task: str, tasks_per_gpu: int | None) -> str:
    """A `--tres-bind` that gives each task its own devices, where `given` is silent on them."""
    counts: Counter[str] = Counter()
    for item in _readable(per_task):
        counts[item.name] += item.count
    ways = {name: f"per_task:{count}" for name, count in counts.items() if count}
    ways |= {"gpu": f"single:{tasks_per_gpu}"} if tasks_per_gpu else {}
    implied = (
        f"gres/{name}:{way}" for name, way in ways.items() if f"/{name}:" not in given.lower()
    )
    return "+".join(filter(None, (given, *implied)))


def _readable(text: str) -> tuple[GresCount, ...]:
    try:
        return parse_gres(text)
    except ValueError:
        return ()  # Such a request is refused, and the message is not this module's to give.
