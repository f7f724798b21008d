"""Finds the plugins that slurm.conf picks, and imports only those."""

import logging
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from typing import ClassVar

from spur.conf.model import Config
from spur.host.errors import CannotRun
from spur.host.guide import ScriptGuide
from spur.host.hook_calls import ScriptError
from spur.host.plugin_state import PluginState

ENTRY_POINT_GROUP = "spur.plugins"
MAX_SCRIPT_BYTES = 16 << 20
NOT_THERE = "Unable to stat"
"""How a problem says that a file is missing, which may be so only on this host."""


class Plugin:
    """The base of what a `spur.plugins` entry point names.

    It is made in the controller and again for hook processes, so making it must do nothing else.
    """

    config_keys: ClassVar[tuple[str, ...]] = ()
    """Its own keys in slurm.conf. Their values are in `config.plugin_settings`."""
    script_name: ClassVar[str | None] = None
    """A site's script beside slurm.conf. The host reads it, and keeps the last that loaded."""
    log_prefix: ClassVar[str] = "{plugin}: {hook}{job}: "
    """What the daemon's log has before each line of a gate or action."""
    memory_limit_mib: ClassVar[int | None] = 2048
    """A soft limit on the data of a gate's or action's process, which its children inherit."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.log = logging.getLogger("spur.plugins")
        self.state = PluginState()

    def warm_up(self) -> None:
        """Prepare what each hook process will need. Called once, before any is forked."""

    def check_script(self, source: bytes, path: str) -> None:
        """Raise ScriptError if it does not compile. Run none of it."""

    def load_script(self, source: bytes, path: str) -> Mapping[str, int]:
        """Run the script's top level, in a hook's process. Returns its hooks, with their lines."""
        raise NotImplementedError

    def whereabouts(self) -> str | None:
        """Where a call has got to, if Python's stack would not tell. Asked as its process dies."""
        return None

    def remark(self, mistake: str, level: int = logging.ERROR) -> None:
        """Log a script's mistake that does not fail its call. `spur hook check` reports these."""
        self.log.log(level, "%s", mistake, extra={"place": self.whereabouts() or ""})

    def script_guide(self) -> ScriptGuide:
        """What a script may define and use, for `spur hook check` and for editors."""
        raise NotImplementedError

    @property
    def script_path(self) -> str:
        name = self.script_name or ""
        return self.config.script_paths.get(name) or self.config.beside(name)

    def withdraw(self, *hooks: str) -> None:
        """Call this in `__init__` for hooks that the configuration gives nothing to do."""
        for hook in hooks:
            setattr(self, hook, None)


def read_script(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            source = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise ScriptError(f"{NOT_THERE} {path}: {error.strerror}") from error
    if len(source) > MAX_SCRIPT_BYTES:
        raise ScriptError(f"{path} is over {MAX_SCRIPT_BYTES:,} bytes long")
    return source


def picked_plugins(config: Config) -> list[str]:
    """In calling order: a site's own plugins come first, so that they can overrule."""
    built_in = (
        config.store_type,
        config.select_type,
        config.scheduler_type,
        "gres",
        config.history_type,
    )
    return list(dict.fromkeys((*hook_plugins(config), *built_in)))


def containment_plugins(config: Config) -> list[str]:
    """Only nodes load them."""
    return [*config.task_plugins, *["task/cgroup"] * config.tracks_by_cgroup]


def hook_plugins(config: Config) -> list[str]:
    """Those that may have gates or actions."""
    picked = (*config.extra_plugins, *config.hooks.job_submit_plugins, *config.switch_types)
    return list(dict.fromkeys((*picked, "prep/script")))


def load_plugins(config: Config, names: Iterable[str]) -> dict[str, Plugin]:
    installed = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    plugins = {}
    for name in names:
        if name not in installed:
            known = ", ".join(sorted(installed))
            raise CannotRun(f"Can't find plugin for {name} (installed: {known})")
        try:
            plugins[name] = installed[name].load()(config)
        except (Exception, SystemExit) as error:
            raise CannotRun(f"plugin {name} does not load: {error!r}") from error
        if not isinstance(plugins[name], Plugin):
            raise CannotRun(f"plugin {name} does not load: it is not a subclass of spur.api.Plugin")
    return plugins
