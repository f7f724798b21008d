"""sackd: serves the commands on a host that runs no other daemon."""

import uvloop

from spur.daemons import common
from spur.daemons.common import Daemon
from spur.daemons.stopping import until_stopped
from spur.rpc.identity import read_key


def main() -> None:
    common.run(common.option_parser("Serves Spur's commands on a login node.").parse_args(), _serve)


def _serve(daemon: Daemon) -> None:
    daemon.open_log("", "info")
    read_key(daemon.reading.config)
    uvloop.run(until_stopped(daemon, None))
