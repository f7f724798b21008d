"""Loads the gates and actions of a configuration, at start and at `scontrol reconfigure`."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from spur.conf import hostlist, settings
from spur.conf.load import read_config
from spur.conf.model import Config, Severity
from spur.host.actions import HookPlan, plan_hooks
from spur.host.core.events import Reconfigured
from spur.host.errors import CannotRun, PluginFault
from spur.host.hook_calls import Ending, HookCall
from spur.host.hooks import Hooks
from spur.host.node_messages import Checked, Configure
from spur.host.plugins import Plugin, hook_plugins, load_plugins, picked_plugins
from spur.host.runner.runner import HookRunner

_BLOCKS = "switch_block_job_complete"
_MOST_PROBLEMS = 20

Node = Callable[[Configure], None]


class UnusableHooks(Exception):
    """Each problem starts with its plugin's name, or its file and line."""

    def __init__(self, problems: Collection[str]) -> None:
        self.problems = list(problems)[:_MOST_PROBLEMS]
        super().__init__("; ".join(self.problems))


async def load_hooks(plugins: Mapping[str, Plugin], runner: HookRunner) -> HookPlan:
    """Raises UnusableHooks."""
    config, hooks = runner.config, Hooks(plugins)
    scripted = [name for name, plugin in plugins.items() if plugin.script_name]
    if problems := hooks.check_config() + await runner.problems(scripted):
        raise UnusableHooks(problems)
    blocks = False
    for plugin in hooks.implementers(_BLOCKS):
        result = await runner.run(
            HookCall(plugin, _BLOCKS, timeout_s=config.hooks.switch_timeout_s)
        )
        if result.ending is not Ending.SUCCEEDED:
            raise UnusableHooks([f"{plugin}: {result.message}"])
        blocks |= bool(result.value and msgspec.msgpack.decode(result.value))
    return plan_hooks(config, hooks, teardown_blocks=blocks)


class Reloader:
    """All or nothing: the controller and every node in service try the new hooks first."""

    def __init__(self, runner: HookRunner) -> None:
        self._runner, self._turn = runner, trio.Lock()
        self._trials = itertools.count(1)
        self._trial, self._all_have_answered = 0, trio.Event()
        self._unanswered: set[str] = set()
        self._node_problems: dict[str, list[str]] = {}

    async def reconfigure(
        self, nodes: Mapping[str, Node], apply: Callable[[Reconfigured], None]
    ) -> list[str]:
        """Returns warnings. Raises UnusableHooks, and then nothing has changed."""
        async with self._turn:
            try:
                config, plugins, warnings = await trio.to_thread.run_sync(
                    _read, self._runner.config
                )
                with contextlib.ExitStack() as unless_taken:
                    candidate = HookRunner(config)
                    unless_taken.callback(candidate.close, wait=False)
                    plan = await load_hooks(plugins, candidate)
                    warnings += await self._try_on(nodes, plan.for_nodes)
                    unless_taken.pop_all()
            except (CannotRun, PluginFault) as error:
                raise UnusableHooks([str(error)]) from error
            self._runner.take_over(candidate)
            apply(Reconfigured(config, plan))
            return warnings

    def node_checked(self, name: str, report: Checked) -> None:
        if report.trial == self._trial and name in self._unanswered:
            for problem in report.problems:
                self._node_problems.setdefault(problem, []).append(name)
            self._unanswered.remove(name)
            if not self._unanswered:
                self._all_have_answered.set()

    async def _try_on(self, nodes: Mapping[str, Node], order: Configure) -> list[str]:
        self._trial, self._all_have_answered = next(self._trials), trio.Event()
        self._unanswered, self._node_problems = set(nodes), {}
        for send in nodes.values():
            send(replace(order, trial=self._trial))
        with trio.move_on_after(order.hooks.switch_timeout_s + 5 if nodes else 0):
            await self._all_have_answered.wait()
        if found := self._node_problems:
            raise UnusableHooks(
                [f"{_listed(names)}: {problem}" for problem, names in found.items()]
            )
        return [f"{_listed(self._unanswered)} did not answer"] if self._unanswered else []


def _read(old: Config) -> tuple[Config, dict[str, Plugin], list[str]]:
    """The old configuration with the file's hooks and devices; its plugins; what it leaves out."""
    reading = read_config(Path(old.path))
    new = reading.config
    gres = {node.name: node.gres for node in new.nodes}
    config = replace(
        old,
        hooks=new.hooks,
        plugin_settings=new.plugin_settings,
        gres_types=new.gres_types,
        gres_records=new.gres_records,
        nodes=tuple(replace(node, gres=gres.get(node.name, node.gres)) for node in old.nodes),
    )
    if errors := [str(each) for each in reading.findings() if each.severity is Severity.ERROR]:
        raise UnusableHooks(errors)
    plugins = load_plugins(config, picked_plugins(config))
    findings = reading.findings([key for plugin in plugins.values() for key in plugin.config_keys])
    if unsafe := [str(each) for each in findings if each.severity is Severity.UNSAFE]:
        raise UnusableHooks(unsafe)
    warnings = []
    if left_out := settings.differences(config, new):
        warnings.append(f"not applied until the daemons restart: {', '.join(left_out)}")
    changed = {key for key, _ in old.plugin_settings.items() ^ new.plugin_settings.items()}
    if changed:
        warnings.append(f"applied only to gates and actions: {', '.join(sorted(changed))}")
    return config, {name: plugins[name] for name in hook_plugins(config)}, warnings


def _listed(names: Collection[str]) -> str:
    return hostlist.compress(sorted(names, key=hostlist.natural_order))
