"""How a daemon comes to stop."""

import asyncio
import logging
import signal
from collections.abc import Callable

from spur.daemons.common import Daemon
from spur.daemons.keeper import Keeper

_log = logging.getLogger(__name__)


def stop_on_signals(stop: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    loop.add_signal_handler(
        signal.SIGHUP, _log.warning, "SIGHUP is ignored: use scontrol reconfigure"
    )


async def until_stopped(daemon: Daemon, pid_file: str | None, *work: asyncio.Task[None]) -> None:
    """Keep a front running until a signal comes or some of the `work` ends."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    stop_on_signals(stop.set)
    keeper = loop.create_task(Keeper(daemon.reading.config).run())
    daemon.announce(pid_file)
    tasks = (keeper, loop.create_task(stop.wait()), *work)
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()
    _log.info("stopped")
