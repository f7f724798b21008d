"""What the plugins that run a Lua script have in common."""

from functools import cached_property

from spur.api import Plugin
from spur.lua.script import Script


class LuaPlugin(Plugin):
    memory_limit_mib = None  # Lua keeps its own, and the programs that it starts must have none.

    @cached_property
    def script(self) -> Script:
        return self.new_script()

    def new_script(self) -> Script:
        return Script(self.config, self.log)

    def warm_up(self) -> None:
        _ = self.script

    def check_script(self, source: bytes, path: str) -> None:
        self.new_script().compile(source, path)

    def whereabouts(self) -> str:
        return self.script.whereabouts()
