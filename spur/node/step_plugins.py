"""The plugins that work inside supervisors. Their zygote loads them, so that no step has to."""

from importlib.metadata import entry_points

from msgspec.structs import replace

from spur.conf.model import Config
from spur.host.hooks import Hooks
from spur.host.plugins import ENTRY_POINT_GROUP, containment_plugins, load_plugins

_STEP_HOOKS = ("contain_step", "serve_mpi")
_BINDER = "task/affinity"
"""Always there, as a step may have a `--cpu-bind` whatever TaskPlugin says."""
_hooks = Hooks({})


def step_hooks() -> Hooks:
    return _hooks


def load(config: Config) -> None:
    """Raises CannotRun."""
    global _hooks
    plugins = {
        name: plugin
        for name, plugin in load_plugins(config, config.extra_plugins).items()
        if any(getattr(plugin, hook, None) for hook in _STEP_HOOKS)
    }
    installed = sorted(entry_points(group=ENTRY_POINT_GROUP).names)
    names = [
        # A cpuset widens the affinity of whoever joins it, so binding comes after.
        *(name for name in containment_plugins(config) if name != _BINDER),
        _BINDER,
        *(name for name in installed if name.startswith("mpi/")),
    ]
    plugins |= load_plugins(config, dict.fromkeys(names))
    _hooks = Hooks(plugins)
    for plugin in plugins.values():
        plugin.warm_up()


def for_zygote(config: Config, name: str) -> Config:
    """Without other nodes, or plugins that supervisors have no use for: each fork would pay."""
    wanted = {plugin for hook in _STEP_HOOKS for plugin in _hooks.implementers(hook)}
    return replace(
        config,
        nodes=tuple(node for node in config.nodes if node.name == name),
        partitions=(),
        gres_records={name: config.gres_records.get(name, ())},
        auto_detect={},
        extra_plugins=tuple(each for each in config.extra_plugins if each in wanted),
    )
