"""Tells decision plugins what has happened to jobs, and stores what they make of it."""

from collections import defaultdict

from spur.host.core.describe import job_view
from spur.host.core.world import World
from spur.host.errors import PluginFault
from spur.host.records import Job, PluginRow


class Notices:
    def __init__(self, world: World) -> None:
        self._world = world
        self._rows: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        world.state.plugin_rows.watch(self._follow_row)
        world.hooks.give_states(self._rows)
        self._listeners = world.hooks.implementers("job_ended")
        if self._listeners:
            world.state.jobs.watch(self._follow_job)

    def _follow_row(self, old: PluginRow | None, new: PluginRow | None) -> None:
        if new:
            self._rows[new.plugin][new.name] = new.value
        elif old:
            del self._rows[old.plugin][old.name]

    def _follow_job(self, old: Job | None, new: Job | None) -> None:
        if not (old and new and old.outcome is None and new.outcome):
            return
        view, table = job_view(new), self._world.state.plugin_rows
        for plugin in self._listeners:
            try:
                writes = self._world.hooks.job_ended(plugin, view)
            except PluginFault as fault:
                self._world.log("error", str(fault))
                continue
            for name, value in writes.items():
                if value is not None:
                    table[plugin, name] = PluginRow(plugin, name, value)
                elif table.get((plugin, name)):
                    del table[plugin, name]
