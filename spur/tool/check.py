"""spur config check."""

from collections import Counter
from pathlib import Path

import click

from spur.conf.gres import parse_gres
from spur.conf.lines import Pair
from spur.conf.load import Reading, read_config
from spur.conf.model import Finding, Severity
from spur.conf.text import printable
from spur.host.errors import CannotRun, PluginFault
from spur.host.hook_calls import ScriptError
from spur.host.hooks import Hooks
from spur.host.plugins import (
    NOT_THERE,
    Plugin,
    containment_plugins,
    load_plugins,
    picked_plugins,
    read_script,
)
from spur.tool.output import print_json

_PICKING_KEYS = (
    *("spurplugins", "jobsubmitplugins", "switchtype", "selecttype", "statestoretype"),
    *("accountingstoragetype", "taskplugin"),
)


def check_config(path: Path, *, as_json: bool) -> int:
    reading = read_config(path)
    config, findings = reading.config, _findings(reading)
    gpus = sum(
        nodes * item.count
        for gres, nodes in Counter(node.gres for node in config.nodes).items()
        for item in parse_gres(gres)
        if item.name == "gpu"
    )
    counts = Counter(finding.severity for finding in findings)
    if as_json:
        summary = {
            "node_count": len(config.nodes),
            "partitions": {each.name: len(each.nodes) for each in config.partitions},
            "default_partition": config.default_partition,
            "total_gpus": gpus,
            "findings": findings,
        }
        print_json(summary)
    else:
        for finding in findings:
            click.echo(printable(str(finding)))
        found = ", ".join(f"{counts[each]} {each.value}" for each in Severity if counts[each])
        will_run = not counts[Severity.ERROR] and not counts[Severity.UNSAFE]
        click.echo(
            f"Nodes: {len(config.nodes)}, partitions: {len(config.partitions)}, GPUs: {gpus}."
            f" Findings: {found or 'none'}. The daemons {'accept' if will_run else 'refuse'} it."
        )
    return 1 if counts[Severity.ERROR] else 0


def _findings(reading: Reading) -> list[Finding]:
    config, keys, more = reading.config, list[str](), list[Finding]()

    def add(severity: Severity, plugin: str, problem: str, fix: str) -> None:
        pairs = reading.settings.values()
        naming = (p for p in pairs if p.value and f"{config.beside(p.value)}:" in f"{problem}:")
        picking = (p for p in pairs if p.name in _PICKING_KEYS and _picks(p, plugin))
        pair = next(naming, None) or next(picking, None)
        place = (pair.file, pair.line) if pair else (config.path, 0)
        more.append(Finding(severity, *place, problem, fix))

    for name in dict.fromkeys((*picked_plugins(config), *containment_plugins(config))):
        try:
            plugin = load_plugins(config, [name])[name]
            keys += plugin.config_keys
            hooks = Hooks({name: plugin})
            problems = [*hooks.check_config(), *_script_problems(name, plugin)]
            for problem in hooks.check_node():
                add(Severity.NOTICE, name, problem, "every node needs it")
        except (CannotRun, PluginFault) as error:
            add(Severity.UNSAFE, name, str(error), "install it, or pick another")
            continue
        for problem in problems:
            if NOT_THERE in problem:
                add(Severity.UNSAFE, name, problem, "the controller needs it")
            else:
                add(Severity.ERROR, name, problem, "correct it")
    return reading.findings(keys) + more


def _picks(pair: Pair, plugin: str) -> bool:
    kind, _, name = plugin.rpartition("/")
    is_of_kind = pair.name == "spurplugins" or kind.replace("_", "") in pair.name
    return is_of_kind and name in pair.value.lower()


def _script_problems(name: str, plugin: Plugin) -> list[str]:
    try:
        if plugin.script_name:
            path = plugin.script_path
            plugin.check_script(read_script(path), path)
    except ScriptError as error:
        return [f"{name}: {error}"]
    return []
