"""The zygote of step supervisors. It outlives spurd for as long as any of them runs."""

import signal
from collections.abc import Callable

import msgspec

from spur.conf.model import Config
from spur.host.node_messages import Launch
from spur.node import hardware, step_plugins
from spur.node.supervisor import supervise
from spur.node.tasks import NodeFacts
from spur.process import family
from spur.process.reuse import ReusingZygote
from spur.process.zygote import read_whole


class StepZygote(ReusingZygote):
    def __init__(self) -> None:
        super().__init__()
        self._facts, config = msgspec.msgpack.decode(
            self.read_setup(), type=tuple[NodeFacts, Config]
        )
        step_plugins.load(config)
        hardware.usable_cores()
        self._decode = msgspec.msgpack.Decoder(Launch).decode
        family.adopt_orphans()
        # Tasks must not inherit what nohup or a shell's `&` made spurd ignore.
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)

    def run_task(self, task: int, leash: int) -> Callable[[], None] | None:
        return supervise(self._facts, self._decode(read_whole(task)), orders=leash)

    def clear_up(self, pid: int, exit_code: int) -> None:
        """A supervisor that was killed has left its tasks here. None may outlive the step."""
        killed: set[int] = set()
        while exit_code and not killed.issuperset(orphans := family.descendants(self.leashes)):
            family.kill(orphans)
            killed.update(orphans)


if __name__ == "__main__":
    StepZygote().serve()
