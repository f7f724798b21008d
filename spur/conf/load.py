"""Reads slurm.conf and gres.conf into a Config, finding every fault in one go."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spur.conf import hostlist
from spur.conf.gres_conf import read_gres_conf
from spur.conf.lines import LineReader, Pair, Report
from spur.conf.model import Config, Finding, HookSettings, Severity
from spur.conf.nodes import DOWN_NODES, NODE, NODE_SET, NodeLines
from spur.conf.partitions import PARTITION, RIVALS, read_partitions
from spur.conf.schema import words
from spur.conf.settings import PARAMETER_LISTS, REPEATABLE, SETTINGS

_ENTITIES = ("nodename", "downnodes", "nodeset", "partitionname")
_UNHONOURED_ENTITIES = ("frontendname", "poweraction")
_LISTS = {name.lower(): schema for name, schema in PARAMETER_LISTS.items()}
_ALL_KEYS = frozenset(_LISTS).union(
    *(schema.spellings for schema in (SETTINGS, NODE, DOWN_NODES, NODE_SET, PARTITION))
)


@dataclass
class Reading:
    """A configuration and what was found in it. `config` is partial while there are errors."""

    config: Config
    report: Report
    settings: dict[str, Pair]
    """Where each cluster-wide key was last given, by its name in lower case."""

    def findings(self, plugin_keys: Collection[str] = ()) -> list[Finding]:
        """Everything to tell the administrator, given the keys that plugins have declared."""
        report = Report(list(self.report.findings))
        for name in self.config.plugin_settings.keys() - {key.lower() for key in plugin_keys}:
            SETTINGS.report_unknown(self.settings[name], report)
        return sorted(report.findings, key=lambda f: (f.file, f.line, f.message))


def read_config(path: Path) -> Reading:
    path, report = path.absolute(), Report()
    lines: defaultdict[str, list[list[Pair]]] = defaultdict(list)
    settings: list[Pair] = []
    reader = LineReader(path, _ALL_KEYS, report)
    for pairs in reader:
        first = pairs[0]
        if first.name in _ENTITIES:
            lines[first.name].append(pairs)
        elif first.name in _UNHONOURED_ENTITIES:
            report.add(Severity.NOTICE, first, f"{first.key} is not honoured", "remove the line")
        else:
            settings += pairs
            for pair in pairs:
                if pair.name == "clustername":
                    reader.cluster_name = pair.value.lower()

    fields = _read_settings(settings, report)
    if settings or not report.findings:
        for field, key in (("cluster_name", "ClusterName"), ("controller_host", "SlurmctldHost")):
            if not fields.get(field):
                report.error(Pair("", "", str(path), 0), f"{key} is missing", f"add {key}=NAME")

    nodes = NodeLines(report)
    for pairs in lines["nodename"]:
        nodes.add_nodes(pairs, fields.get("gres_types", ()))
    for pairs in lines["nodeset"]:
        nodes.add_set(pairs)
    for pairs in lines["downnodes"]:
        nodes.add_down_nodes(pairs)
    gres = read_gres_conf(path.with_name("gres.conf"), nodes.nodes.values(), report)
    config = Config(
        str(path),
        nodes=tuple(nodes.nodes[name] for name in sorted(nodes.nodes, key=hostlist.natural_order)),
        partitions=read_partitions(lines["partitionname"], nodes, report),
        gres_records=gres.records,
        auto_detect=gres.auto_detect,
        **fields,
    )
    is_read = config.tracks_by_cgroup or "task/cgroup" in config.task_plugins
    if not is_read and os.path.exists(cgroups := path.with_name("cgroup.conf")):
        fix = "set TaskPlugin=task/cgroup, or remove the file"
        report.add(Severity.NOTICE, Pair("", "", str(cgroups), 0), "it is not read", fix)
    return Reading(config, report, {pair.name: pair for pair in settings})


def _read_settings(pairs: list[Pair], report: Report) -> dict[str, Any]:
    controllers = [pair for pair in pairs if pair.name == "slurmctldhost"]
    last = {pair.name: pair for pair in pairs}
    if controllers:
        last["slurmctldhost"] = controllers[0]
    for name in last.keys() & REPEATABLE:
        values = (pair.value for pair in pairs if pair.name == name)
        last[name] = last[name]._replace(value="\n".join(values))
    for pair in pairs:
        if pair.name == "slurmctldhost" and (pair is not controllers[0] or "," in pair.value):
            message = "a second SlurmctldHost is not honoured"
            report.add(Severity.NOTICE, pair, message, "Spur runs no backup: remove it")
        elif pair.name not in REPEATABLE and pair.value != (winner := last[pair.name]).value:
            message = f"{pair} is not honoured, as {winner.file}:{winner.line} sets it again"
            report.add(Severity.NOTICE, pair, message, "remove one of them")

    known = [pair for pair in last.values() if pair.name in SETTINGS.spellings]
    fields = dict(SETTINGS.fields(known, report))
    for name in last.keys() & _LISTS.keys():
        fields.update(_LISTS[name].fields(_parameters(last[name], report), report))
    unknown = last.keys() - SETTINGS.spellings.keys() - _LISTS.keys()
    fields["plugin_settings"] = {name: last[name].value for name in unknown}
    of_hooks = fields.keys() & HookSettings.__struct_fields__
    fields["hooks"] = HookSettings(**{name: fields.pop(name) for name in of_hooks})

    host, _, address = fields.get("controller_host", "").rstrip(")").partition("(")
    fields["controller_host"] = host = host.partition(",")[0]
    fields["controller_address"] = address or fields.get("controller_address") or host
    for rivals in RIVALS:
        if len(given := [k for k in rivals if fields.get(SETTINGS.keys[k.lower()].field)]) > 1:
            message = f"{given[0]} and {given[1]} are both set"
            report.error(last[given[1].lower()], message, "remove one of them")
    return fields


def _parameters(pair: Pair, report: Report) -> Iterator[Pair]:
    """The honoured items of a parameter list. A bare word is a flag that is on."""
    others = []
    for item in words(pair.value):
        name, _, value = item.partition("=")
        if name.lower() in _LISTS[pair.name].keys:
            yield pair._replace(key=name, value=value or "yes")
        else:
            others.append(name)
    if others:
        message = f"{pair.key}={','.join(others)[:400]} is not honoured"
        report.add(Severity.NOTICE, pair, message, "remove it")
