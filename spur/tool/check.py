"""spur config check."""

from collections import Counter
from pathlib import Path

import click
import msgspec

from spur.conf.gres import parse_gres
from spur.conf.load import Reading, read_config
from spur.conf.model import Finding, Severity
from spur.conf.text import printable
from spur.host.errors import CannotRun, PluginFault
from spur.host.hooks import Hooks
from spur.host.plugins import load_plugins, picked_plugins

_PICKING_KEYS = ("spurplugins", "switchtype", "selecttype", "statestoretype")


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
        click.echo(msgspec.json.format(msgspec.json.encode(summary)))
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
    config, keys, more = reading.config, list[str](), []
    for name in picked_plugins(config):
        pairs = (reading.settings.get(key) for key in _PICKING_KEYS)
        pair = next((p for p in pairs if p and name.rpartition("/")[2] in p.value.lower()), None)
        file, line = (pair.file, pair.line) if pair else (config.path, 0)
        try:
            plugins = load_plugins(config, [name])
            keys += plugins[name].config_keys
            problems = Hooks(plugins).check_config()
        except (CannotRun, PluginFault) as error:
            more.append(
                Finding(Severity.UNSAFE, file, line, str(error), "install it, or pick another")
            )
        else:
            more += [Finding(Severity.ERROR, file, line, text, "correct it") for text in problems]
    return reading.findings(keys) + more
