from spur.api import Plugin, hookimpl


class Cgroups(Plugin):
    @hookimpl
    def contain_step(self) -> None:
        return None
