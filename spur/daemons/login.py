"""sackd: serves the commands on a host that runs no other daemon."""

import asyncio
import logging
import signal

import uvloop

from spur.daemons import common
from spur.daemons.common import Daemon
from spur.daemons.keeper import Keeper
from spur.rpc.identity import read_key

_log = logging.getLogger(__name__)


def main() -> None:
    common.run(common.option_parser("Serves Spur's commands on a login node.").parse_args(), _serve)


def _serve(daemon: Daemon) -> None:
    daemon.open_log("", "info")
    read_key(daemon.reading.config)
    uvloop.run(until_stopped(daemon, None))


async def until_stopped(daemon: Daemon, pid_file: str | None, *work: asyncio.Task[None]) -> None:
    """Keep a front running until a signal comes or some of the `work` ends."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, _log.warning, "to apply slurm.conf, restart the daemons")
    keeper = loop.create_task(Keeper(daemon.reading.config).run())
    daemon.announce(pid_file)
    tasks = (keeper, loop.create_task(stop.wait()), *work)
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()
    _log.info("stopped")
