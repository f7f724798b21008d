"""gres.conf."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.gres import ENVIRONMENT_FLAGS, SLICE_NAMES, parse_gres
from spur.conf.lines import LineReader, Pair, Report
from spur.conf.model import GresRecord, NodeConfig, Severity
from spur.conf.schema import Key, Schema, ignored, words
from spur.conf.units import parse_count, parse_scaled

MAX_FILES_PER_LINE = 1024

_FLAGS = (*ENVIRONMENT_FLAGS, "countonly", "env_uuid", "explicit", "one_sharing", "all_sharing")


class GresConf(NamedTuple):
    records: Mapping[str, tuple[GresRecord, ...]]
    auto_detect: Mapping[str, str]
    """Both by node."""


def _files(text: str) -> tuple[str, ...]:
    if len(files := hostlist.expand(text)) > MAX_FILES_PER_LINE:
        raise ValueError(f"expected at most {MAX_FILES_PER_LINE} files")
    if not files or not all(file.startswith("/") for file in files):
        raise ValueError("expected absolute paths, such as /dev/nvidia[0-3]")
    return tuple(files)


def _cores(text: str) -> tuple[int, ...]:
    try:
        return tuple(hostlist.expand_numbers(text))
    except ValueError:
        raise ValueError("expected numbers of cores, such as 0-7,16-23") from None


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w-]+", text, re.ASCII):
        raise ValueError("expected one word")
    return text.lower()


def _flags(text: str) -> tuple[str, ...]:
    given = words(text.lower())
    if not set(given) <= set(_FLAGS):
        raise ValueError(f"expected some of {', '.join(_FLAGS)}")
    if {"one_sharing", "all_sharing"} <= set(given):
        raise ValueError("give one_sharing or all_sharing, not both")
    if "no_gpu_env" in given and len(set(given) & set(ENVIRONMENT_FLAGS)) > 1:
        raise ValueError("no_gpu_env cannot go with another *_env flag")
    return given


def _links(text: str) -> tuple[int, ...]:
    links = tuple(parse_count(word, -1, 255) for word in words(text))
    if links.count(-1) != 1:
        raise ValueError("expected a count for each device, with -1 for this one")
    return links


RECORD = Schema(
    [
        Key("NodeName", "nodes", hostlist.expand),
        Key("AutoDetect", "auto_detect", _word),
        Key("Name", "name", _word),
        Key("Type", "type", lambda text: text.lower() or None),
        Key("File", "files", _files),
        Key("MultipleFiles", "files_of_one", _files),
        Key("Count", "count", parse_scaled),
        Key("Cores", "cores", _cores),
        Key("Links", "links", _links),
        Key("Flags", "flags", _flags),
    ],
    [ignored("CPUs", "its numbering is ambiguous, and Cores= replaces it")],
)


def read_gres_conf(path: Path, nodes: Iterable[NodeConfig], report: Report) -> GresConf:
    """The file is optional."""
    if not path.exists():
        return GresConf({}, {})
    by_name = {node.name: node for node in nodes}
    records: defaultdict[str, list[GresRecord]] = defaultdict(list)
    first_lines: dict[tuple[str, str], Pair] = {}
    default_method, methods = "", dict[str, str]()
    for pairs in LineReader(path, RECORD.spellings, report):
        fields, where = dict(RECORD.fields(pairs, report)), pairs[0]
        is_for_all = "nodes" not in fields
        names = [name for name in fields.pop("nodes", by_name) if name in by_name]
        if not names and not is_for_all:
            message = "the line is not honoured, as slurm.conf has none of its nodes"
            report.add(Severity.NOTICE, where, message, "correct NodeName, or remove the line")
        if method := fields.pop("auto_detect", None):
            if is_for_all:
                if default_method not in ("", method):
                    message = f"AutoDetect is both {default_method} and {method} for all nodes"
                    report.error(where, message, "remove one, or give it a NodeName")
                default_method = method
            elif any(methods.setdefault(name, method) != method for name in names):
                report.error(where, "a node has two AutoDetect methods", "remove one")
        if "name" not in fields:
            if fields and not any(pair.name == "name" for pair in pairs):
                report.error(where, "the line has no Name", "add one, such as Name=gpu")
            continue
        record = _record(fields, where, report)
        users = _check_use(record, [by_name[name] for name in names], where, report)
        for name in users:
            records[name].append(_with_inherited_flags(record, records[name]))
            first_lines.setdefault((name, record.name), where)
    found = {name: tuple(applying) for name, applying in records.items()}
    default_method = default_method or "off"
    methods = {name: m for name in by_name if (m := methods.get(name, default_method)) != "off"}
    _check_counts(
        {k: v for k, v in first_lines.items() if k[0] not in methods}, found, by_name, report
    )
    return GresConf(found, methods)


def _record(fields: dict[str, Any], where: Pair, report: Report) -> GresRecord:
    if files := fields.pop("files_of_one", None):
        if "files" in fields:
            report.error(where, "the line has File and MultipleFiles", "remove one")
        fields |= {"files": files, "is_one_device": True}
    record = GresRecord(**fields)
    count = 1 if record.is_one_device else len(record.files)
    if record.files and record.name not in SLICE_NAMES and record.count not in (None, count):
        message = f"Count={record.count} is not the number of devices, {count}"
        report.error(where, message, "correct or remove Count")
    if record.links and count > 1:
        report.error(where, f"Links is for one device, and File has {count}", "split the line")
    return record


def _with_inherited_flags(record: GresRecord, earlier: Sequence[GresRecord]) -> GresRecord:
    """A line with no *_env flag has those of the line above, if that is for the same kind."""
    if not earlier or (earlier[-1].name, earlier[-1].type) != (record.name, record.type):
        return record
    flags = tuple(flag for flag in earlier[-1].flags if flag in ENVIRONMENT_FLAGS)
    has_own = not set(record.flags).isdisjoint(ENVIRONMENT_FLAGS)
    return record if has_own or not flags else replace(record, flags=record.flags + flags)


def _check_use(
    record: GresRecord, nodes: Sequence[NodeConfig], where: Pair, report: Report
) -> list[str]:
    """Returns the nodes whose `Gres=` has the record's name."""
    types = {
        gres: {each.type for each in parse_gres(gres) if each.name == record.name and each.count}
        for gres in {node.gres for node in nodes}
    }
    users, last_core = [node for node in nodes if types[node.gres]], max(record.cores, default=0)
    if small := next((node for node in users if node.cores <= last_core), None):
        message = f"Cores names core {last_core}, and {small.name} has {small.cores} cores"
        report.error(where, message, "count cores, not threads, from 0")
    elif record.cores:
        shapes = {node.cores_per_socket: node for node in users}
        for size, node in shapes.items():
            if len({core // size for core in record.cores}) * size != len(set(record.cores)):
                message = f"Cores is not whole sockets of {size} cores, so {node.name} will drain"
                report.add(Severity.NOTICE, where, message, "name all the cores of each socket")
    is_usable = record.type is None or record.name in SLICE_NAMES
    if nodes and not any(is_usable or types[node.gres] & {record.type, None} for node in users):
        kind = ":".join(filter(None, (record.name, record.type)))
        message = f"the line is not honoured, as the Gres= of {nodes[0].name} has no {kind}"
        report.add(Severity.NOTICE, where, message, "make the two files agree")
    return [node.name for node in users]


def _check_counts(
    lines: Mapping[tuple[str, str], Pair],
    records: Mapping[str, tuple[GresRecord, ...]],
    nodes: Mapping[str, NodeConfig],
    report: Report,
) -> None:
    """Once for each line and kind of node."""
    alike = {
        (where, nodes[node].gres, records[node]): (node, name)
        for (node, name), where in lines.items()
    }
    for (where, gres, its_records), (node, name) in alike.items():
        own = [each for each in its_records if each.name == name]
        if not any(each.files or each.count for each in own):
            continue
        files = Counter(file for each in own if not each.is_one_device for file in each.files)
        if twice := next((file for file, count in files.items() if count > 1), None):
            message = f"{twice} is listed twice as a {name}, so two jobs may be given it"
            report.add(Severity.NOTICE, where, message, "list each device once")
        listed = sum(
            1 if r.is_one_device and not r.count else r.count or len(r.files) or 1 for r in own
        )
        configured = sum(each.count for each in parse_gres(gres) if each.name == name)
        if listed != configured:
            fate = "the node will drain" if listed < configured else "the rest is not used"
            message = f"{node} has {listed} {name} here and {configured} in its Gres=, so {fate}"
            report.add(Severity.NOTICE, where, message, "make the two files agree")
