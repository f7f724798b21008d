"""spurctld, also installed as slurmctld."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import ssl
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio
import uvloop

from spur.cli.bearer import serve_directly
from spur.cli.users import user_of
from spur.conf.model import Config, TokenSettings
from spur.daemons import common
from spur.daemons.common import Daemon, find_user
from spur.daemons.guest import run_trio
from spur.daemons.keeper import Keeper
from spur.daemons.stopping import stop_on_signals
from spur.host.calls import Call, Reconfigure
from spur.host.core.events import Called
from spur.host.core.world import Setup
from spur.host.errors import CannotRun, PluginFault
from spur.host.history import History
from spur.host.hooks import Hooks
from spur.host.plugins import Plugin, load_plugins, picked_plugins
from spur.host.runner.runner import HookRunner
from spur.host.shell.controller import Controller, calm_garbage_collector
from spur.host.shell.history.archiver import write_off
from spur.host.shell.reload import UnusableHooks, load_hooks
from spur.host.shell.saved_state import SavedState
from spur.rpc.callers import BearerCall
from spur.rpc.identity import read_key, tls_context
from spur.rpc.server import Server, listen
from spur.rpc.tokens import Tokens

_log = logging.getLogger(__name__)


def main() -> None:
    parser = common.option_parser("Spur's controller.")
    parser.add_argument("-c", dest="discard", action="store_true", help="set the saved state aside")
    parser.add_argument("-i", dest="ignore", action="store_true", help="the same, if it is damaged")
    common.run(parser.parse_args(), _serve)


def _serve(daemon: Daemon) -> None:
    config = daemon.reading.config
    daemon.open_log(config.controller_log_file, config.controller_log_level)
    user = find_user(config.slurm_user, "SlurmUser")
    if os.geteuid() == 0 != user.pw_uid:
        _prepare_for(config, user.pw_uid, user.pw_gid)
    daemon.become(user, "SlurmUser", config.controller_pid_file)
    try:
        plugins = load_plugins(config, picked_plugins(config))
        daemon.report_findings([key for plugin in plugins.values() for key in plugin.config_keys])
        hooks = Hooks(plugins)
        tls = tls_context(read_key(config), server=True)
        saved = SavedState(Path(config.state_dir), hooks)
        with contextlib.closing(saved), listen(config) as listener:
            uvloop.run(_run(daemon, plugins, hooks, saved, listener, tls))
    except PluginFault as fault:
        raise CannotRun(str(fault)) from fault
    _log.info("stopped")


def _prepare_for(config: Config, uid: int, gid: int) -> None:
    """Make what SlurmUser may not be allowed to."""
    with contextlib.suppress(OSError):
        Path(config.state_dir).mkdir(mode=0o700, parents=True)
        os.chown(config.state_dir, uid, gid)
    with contextlib.suppress(OSError):
        Path(config.controller_pid_file).touch()


async def _run(
    daemon: Daemon,
    plugins: dict[str, Plugin],
    hooks: Hooks,
    saved: SavedState,
    listener: socket.socket,
    tls: ssl.SSLContext,
) -> None:
    config, loop = daemon.reading.config, asyncio.get_running_loop()
    keeper = loop.create_task(Keeper(config).run())
    servers: list[Server] = []
    running = trio.CancelScope()
    stop_on_signals(running.cancel)

    async def lead() -> None:
        with running, contextlib.ExitStack() as opened:
            runner = opened.enter_context(contextlib.closing(HookRunner(config)))
            setup = await _setup(plugins, hooks, runner)
            if history := hooks.open_history():
                opened.callback(history.close)
                _prepare_history(history, saved, discard=daemon.options.discard)
            rows = saved.load(discard=daemon.options.discard, ignore_damage=daemon.options.ignore)
            setup = setup._replace(first_job_id=max(config.first_job_id, saved.next_job_id))
            controller = Controller(setup, saved, rows, runner, history)
            _log.info("serving cluster %s with %d jobs", config.cluster_name, len(rows.jobs))
            del rows
            calm_garbage_collector()
            tokens = (
                Tokens(config, config.tokens, setup.operators) if config.accepts_tokens else None
            )
            http = _metrics(config, controller, setup, tokens) if config.serves_metrics else None
            servers.append(Server(config, controller.post, listener, tls, tokens, http))
            if tokens:
                serve = partial(servers[0].serve_caller, BearerCall)
                opened.callback(loop.create_task(serve_directly(config, serve)).cancel)
            hangup = Call(0, user_of(os.geteuid(), os.getegid()), Reconfigure())
            loop.add_signal_handler(signal.SIGHUP, controller.post, Called(_Hangup(), hangup))
            daemon.announce(config.controller_pid_file)
            await controller.run()

    await run_trio(lead)
    for server in servers:
        await server.flush()
    keeper.cancel()


def _metrics(
    config: Config, controller: Controller, setup: Setup, tokens: Tokens | None
) -> Callable[[socket.socket], None]:
    from spur.daemons.metrics import MetricsServer

    if config.metrics_tokens != TokenSettings():
        tokens = Tokens(config, config.metrics_tokens, setup.operators)
    return MetricsServer(config, controller.post, tokens, setup.operators).serve


def _prepare_history(history: History, saved: SavedState, *, discard: bool) -> None:
    """A history that fails is no reason not to run jobs."""
    try:
        if discard:
            with contextlib.suppress(CannotRun):  # A damaged state has nothing to tell.
                write_off(history, saved.load(), time.time())
        saved.next_job_id = max(saved.next_job_id, history.last_job_id() + 1)
    except Exception as error:
        _log.error("cannot use the history: %s", error)


async def _setup(plugins: dict[str, Plugin], hooks: Hooks, runner: HookRunner) -> Setup:
    try:
        plan = await load_hooks(plugins, runner)
    except UnusableHooks as error:
        for problem in error.problems:
            _log.error("%s", problem)
        raise CannotRun(f"Can't find plugin for {error.problems[0].partition(': ')[0]}") from None
    node_uid = find_user(runner.config.node_user, "SlurmdUser").pw_uid
    return Setup(runner.config, hooks, plan, frozenset({0, os.geteuid()}), node_uid or None)


class _Hangup:
    """Stands for whoever has sent SIGHUP. What comes of it is in the log."""

    def send(self, reply: object) -> None:
        pass
