"""spurd, also installed as slurmd."""

import asyncio
import gc
import os
import socket
import ssl
from pathlib import Path

import trio
import uvloop

from spur.conf.model import Config, NodeConfig
from spur.daemons import common, node_report
from spur.daemons.common import Daemon, find_user
from spur.daemons.guest import run_trio
from spur.daemons.stopping import until_stopped
from spur.host.errors import CannotRun
from spur.node import containers, step_plugins
from spur.node.agent import Agent
from spur.node.tasks import NodeFacts
from spur.process.locks import take_lock
from spur.rpc.identity import read_key, tls_context


def main() -> None:
    parser = common.option_parser("Spur's node daemon.")
    parser.add_argument("-N", dest="name", help="the NodeName to be, if not this host's")
    parser.add_argument("-C", dest="describe", action="store_true", help="print this node's line")
    parser.add_argument("-G", dest="list_gres", action="store_true", help="print its devices")
    options = parser.parse_args()
    if options.describe:
        print(*node_report.hardware_lines(), sep="\n")
    else:
        options.foreground |= options.list_gres
        common.run(options, _list_gres if options.list_gres else _serve)


def _list_gres(daemon: Daemon) -> None:
    config = daemon.reading.config
    daemon.report_findings(config.plugin_settings)
    for line in node_report.gres_lines(config, _find_node(config, daemon.options.name)):
        print(line, flush=True)


def _serve(daemon: Daemon) -> None:
    config = daemon.reading.config
    node = _find_node(config, daemon.options.name)
    log_file, spool_dir, pid_file = (
        path.replace("%n", node.name).replace("%h", node.hostname)
        for path in (config.node_log_file, config.spool_dir, config.node_pid_file)
    )
    daemon.open_log(log_file, config.node_log_level)
    daemon.report_findings(config.plugin_settings)  # Those are the controller's to judge.
    daemon.become(find_user(config.node_user, "SlurmdUser"), "SlurmdUser")
    tls = tls_context(read_key(config), server=False)
    _own_spool(spool := Path(spool_dir).absolute())
    facts = NodeFacts(node.name, str(spool), config.path, daemon.file_limit, node.memory_mib)
    step_plugins.load(config)
    containers.prepare(facts, node.cpus if config.task_plugins else 0)
    uvloop.run(_run(daemon, facts, tls, pid_file))


def _find_node(config: Config, name: str | None) -> NodeConfig:
    host = socket.gethostname()
    names = [name] if name else [host, host.partition(".")[0], "localhost"]
    for wanted in names:
        for node in config.nodes:
            if wanted == node.name or (not name and wanted == node.hostname):
                return node
    raise CannotRun(f"{config.path} has no node {names[0]}: add a NodeName line, or give -N")


def _own_spool(folder: Path) -> None:
    """Jobs run their scripts from there, so anyone may pass through it. Nobody else may write."""
    try:
        mask = os.umask(0o022)
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        os.umask(mask)
        if folder.stat().st_mode & 0o002:
            raise CannotRun(f"SlurmdSpoolDir {folder} is writable by all users")
        lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise CannotRun(f"cannot use SlurmdSpoolDir {folder}: {error.strerror}") from error
    if not take_lock(lock):
        raise CannotRun(f"another spurd is running on {folder}; put %n in SlurmdSpoolDir")


async def _run(daemon: Daemon, facts: NodeFacts, tls: ssl.SSLContext, pid_file: str) -> None:
    started: asyncio.Future[trio.Nursery] = asyncio.get_running_loop().create_future()

    async def host_hooks() -> None:
        async with trio.open_nursery() as tasks:
            started.set_result(tasks)
            await trio.sleep_forever()

    hooks = asyncio.create_task(run_trio(host_hooks))
    agent = Agent(daemon.reading.config, facts, tls, hook_tasks := await started)
    gc.freeze()
    try:
        await until_stopped(daemon, pid_file, asyncio.create_task(agent.run()), hooks)
    finally:
        hook_tasks.cancel_scope.cancel()
        await hooks
