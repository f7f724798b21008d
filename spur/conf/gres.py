"""`Gres=` lists and gres.conf."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from spur.conf import hostlist
from spur.conf.lines import LineReader, Report
from spur.conf.model import GresCount, GresRecord, NodeConfig, Severity
from spur.conf.schema import Key, Schema, Unsupported, ignored, words
from spur.conf.units import parse_scaled

MAX_FILES_PER_LINE = 1024
ENVIRONMENT_FLAGS = ("nvidia_gpu_env", "amd_gpu_env", "intel_gpu_env", "opencl_env", "no_gpu_env")

_ITEM = re.compile(
    r"(?:gres[/:])?(?P<name>[a-z_][\w-]*)"
    r"(?::(?!no_consume|[0-9]+[kmgtp]?$)(?P<type>[\w.+-]+))?"
    r"(?::no_consume)?(?:[:=](?P<count>[0-9]+[kmgtp]?))?"
)


def parse_gres(text: str) -> tuple[GresCount, ...]:
    """A list of `name[:type][:count]`, in lower case. Raises ValueError."""
    counts = []
    for item in words(text.lower()):
        if not (match := _ITEM.fullmatch(item)):
            raise ValueError(f"expected name[:type][:count], not {item[:40]!r}")
        counts.append(GresCount(match["name"], match["type"], parse_scaled(match["count"] or "1")))
    return tuple(counts)


def count_gpus(text: str) -> int:
    """In a request such as `gres/gpu:a100:2`, or a share such as `gpu:2(IDX:0,3)`."""
    try:
        items = parse_gres(re.sub(r"\([^()]*\)", "", text))
    except ValueError:
        return 0  # Such a request is refused, and the message is not this function's to give.
    return sum(item.count for item in items if item.name == "gpu")


def _files(text: str) -> tuple[str, ...]:
    if len(files := hostlist.expand(text)) > MAX_FILES_PER_LINE:
        raise ValueError(f"expected at most {MAX_FILES_PER_LINE} files")
    return tuple(files)


def _name(text: str) -> str:
    if text.lower() == "gpu":
        return "gpu"
    if not re.fullmatch(r"[\w-]+", text, re.ASCII):
        raise ValueError("expected a name such as gpu")
    raise Unsupported(Severity.NOTICE, "Spur schedules whole GPUs only: remove the line")


def _flags(text: str) -> tuple[str, ...]:
    given = words(text.lower())
    known = tuple(flag for flag in given if flag in ENVIRONMENT_FLAGS)
    if known != given:
        raise Unsupported(Severity.NOTICE, f"Spur takes {', '.join(ENVIRONMENT_FLAGS)}", known)
    return known


_RECORD = Schema(
    [
        Key("NodeName", "nodes", hostlist.expand),
        Key("Name", "name", _name),
        Key("Type", "type", lambda text: text.lower() or None),
        Key("File", "files", _files),
        Key("Count", "count", parse_scaled),
        Key("Cores", "cores", lambda text: tuple(hostlist.expand_numbers(text))),
        Key("Flags", "flags", _flags),
    ],
    [
        ignored("AutoDetect", "GPUs are taken from Gres= and File=, not detected"),
        ignored("CPUs", "its numbering is ambiguous, and Cores= replaces it"),
        ignored("Links MultipleFiles"),
    ],
)


def read_gres_conf(
    path: Path, nodes: Iterable[NodeConfig], report: Report
) -> dict[str, tuple[GresRecord, ...]]:
    """The records that apply to each node. The file is optional."""
    if not path.exists():
        return {}
    by_name = {node.name: node for node in nodes}
    records: defaultdict[str, list[GresRecord]] = defaultdict(list)
    for pairs in LineReader(path, _RECORD.spellings, report):
        fields = dict(_RECORD.fields(pairs, report))
        names = [name for name in fields.pop("nodes", by_name) if name in by_name]
        if "name" not in fields:
            if fields and not any(pair.name == "name" for pair in pairs):
                report.error(pairs[0], "the line has no Name", "add Name=gpu")
            continue
        record = GresRecord(**fields)
        if record.files and record.count not in (None, len(record.files)):
            message = f"Count={record.count} is not the number of files, {len(record.files)}"
            report.error(pairs[0], message, "correct or remove Count")
        last_core = max(record.cores, default=0)
        if small := next((name for name in names if by_name[name].cores <= last_core), None):
            message = f"Cores names core {last_core}, and {small} has {by_name[small].cores} cores"
            report.error(pairs[0], message, "count cores, not threads, from 0")
        if names and not any(_has_use_for(by_name[name].gres, record.type) for name in names):
            message = f"the line is not honoured, as no Gres= of {names[0]} has such a GPU"
            report.add(Severity.NOTICE, pairs[0], message, "make the two files agree")
        for name in names:
            records[name].append(record)
    return {name: tuple(applying) for name, applying in records.items()}


def _has_use_for(gres: str, kind: str | None) -> bool:
    kinds = {each.type for each in parse_gres(gres) if each.name == "gpu" and each.count}
    return bool(kinds) and (kind is None or not kinds.isdisjoint((kind, None)))
