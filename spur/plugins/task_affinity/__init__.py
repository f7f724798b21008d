from spur.api import Plugin, hookimpl


class Affinity(Plugin):
    @hookimpl
    def contain_step(self) -> None:
        return None
