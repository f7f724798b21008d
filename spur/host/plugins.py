"""Finds the plugins that slurm.conf picks, and imports only those."""

import logging
from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import ClassVar

from spur.conf.model import Config
from spur.host.errors import CannotRun

ENTRY_POINT_GROUP = "spur.plugins"


class Plugin:
    """The base of what a `spur.plugins` entry point names.

    It is made in the controller and again for hook processes, so making it must do nothing else.
    """

    config_keys: ClassVar[tuple[str, ...]] = ()
    """Its own keys in slurm.conf. Their values are in `config.plugin_settings`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.log = logging.getLogger("spur.plugins")


def picked_plugins(config: Config) -> list[str]:
    """In calling order: a site's own plugins come first, so that they can overrule."""
    gres = ("gres",) if config.gres_types else ()
    built_in = (config.store_type, config.select_type, *gres, *config.switch_types)
    return list(dict.fromkeys((*config.extra_plugins, *built_in)))


def load_plugins(config: Config, names: Iterable[str]) -> dict[str, Plugin]:
    installed = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    plugins = {}
    for name in names:
        if name not in installed:
            known = ", ".join(sorted(installed))
            raise CannotRun(f"Can't find plugin for {name} (installed: {known})")
        try:
            plugins[name] = installed[name].load()(config)
        except Exception as error:
            raise CannotRun(f"plugin {name} does not load: {error!r}") from error
    return plugins
