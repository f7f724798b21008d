"""spurrestd: serves the REST API. It holds no key, and does not run as root."""

import argparse
import contextlib
import errno
import gc
import logging
import os
import re
import socket
import stat
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import uvicorn
import uvloop
from msgspec.structs import replace

from spur.cli.bearer import open_client
from spur.cli.views.json.model import VERSIONS, version_name
from spur.conf.model import Config
from spur.daemons import common
from spur.daemons.common import Daemon
from spur.host.errors import CannotRun
from spur.rest.app import App
from spur.rest.connection import Connection

Meaning = TypeVar("Meaning")

_AUTHENTICATION = {"jwt": "jwt"}
_APIS = {"slurmctld": "slurm", "slurmdbd": "slurmdb", "util": "util"}
_VERSIONS = {version_name(version): version for version in VERSIONS}
_BACKLOG = 2048
_IDLE_S = 60
_log = logging.getLogger(__name__)


def main() -> None:
    parser = common.option_parser("Serves Spur's REST API, which is Slurm's.")
    parser.add_argument("addresses", nargs="+", metavar="HOST:PORT|unix:PATH")
    for flag, name, prefix, known, default in (
        ("-a", "authentication", "rest_auth/", _AUTHENTICATION, "jwt"),
        ("-s", "apis", "openapi/", _APIS, "slurmctld,slurmdbd"),
        ("-d", "versions", "data_parser/", _VERSIONS, ",".join(_VERSIONS)),
    ):
        chosen = _chooser(prefix, known)
        parser.add_argument(flag, dest=name, type=chosen, default=default, help=f"of {default}")
    parser.add_argument("-u", dest="user", help="become this user; root has to")
    parser.add_argument("--tls-cert", metavar="FILE", help="serve HTTPS with this PEM chain")
    parser.add_argument("--tls-key", metavar="FILE", help="its key, unless that file has it too")
    parser.add_argument("--detach", metavar="PID_FILE", help="run in the background")
    options = parser.parse_args()
    if options.tls_key and not options.tls_cert:
        parser.error("--tls-key needs --tls-cert")
    options.foreground = not options.detach
    common.run(options, _serve)


def _chooser(prefix: str, known: Mapping[str, Meaning]) -> Callable[[str], set[Meaning]]:
    def choose(text: str) -> set[Meaning]:
        names = {name.removeprefix(prefix) for name in text.split(",")}
        if not names <= known.keys():
            raise argparse.ArgumentTypeError(f"expected some of {','.join(known)}")
        return {known[name] for name in names}

    return choose


def _serve(daemon: Daemon) -> None:
    options, config = daemon.options, daemon.reading.config
    daemon.open_log("", "info")
    user = common.find_user(options.user, "-u") if options.user else None
    if (user.pw_uid if user else os.geteuid()) == 0:
        raise CannotRun("spurrestd does not run as root: start it as another user, or give -u")
    if not config.accepts_tokens:
        raise CannotRun("the REST API needs AuthAltTypes=auth/jwt in slurm.conf")
    if "util" in options.apis:
        _log.warning("-s util is not served by this version of Spur")
    settings = uvicorn.Config(
        App(
            config,
            open_client(_in_reach(config) if user else config),
            options.apis,
            options.versions,
        ),
        http=Connection,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_IDLE_S,
        timeout_graceful_shutdown=2,
        ssl_certfile=options.tls_cert,
        ssl_keyfile=options.tls_key,
    )
    try:
        settings.load()
    except OSError as error:
        raise CannotRun(f"cannot use the certificate {options.tls_cert}: {error}") from error
    listeners = [_listen(address) for address in options.addresses]
    daemon.announce(options.detach)
    if user:
        time.strptime("", "")  # It imports on first use, and that user may not reach the library.
        daemon.become(user, "-u")
    gc.freeze()
    gc.set_threshold(100_000)  # Requests make many objects, and hardly any cycles.
    _log.info("serving on %s", " and ".join(options.addresses))
    # uvicorn raises the signal that has stopped it once more, when it is done.
    with contextlib.suppress(KeyboardInterrupt):
        uvloop.run(uvicorn.Server(settings).serve(listeners))


def _in_reach(config: Config) -> Config:
    """The front is found by slurm.conf's folder, to which the new user may have no path."""
    folder, name = os.path.split(config.path)
    return replace(config, path=f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{name}")


def _listen(address: str) -> socket.socket:
    try:
        if address.startswith("unix:"):
            return _listen_on_file(address.removeprefix("unix:"))
        if not (match := re.fullmatch(r"(?:\[(.+)]|([^:]+)):([0-9]{1,5})", address)):
            raise CannotRun(f"expected HOST:PORT, [IPV6]:PORT or unix:PATH, not {address}")
        family = socket.AF_INET6 if match[1] else socket.AF_INET
        place = match[1] or match[2], int(match[3])
        return socket.create_server(place, family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise CannotRun(f"cannot listen on {address}: {error}") from error


def _listen_on_file(path: str) -> socket.socket:
    """One that an earlier server has left is replaced, and one that is in use is not."""
    if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == errno.ECONNREFUSED:
                os.unlink(path)
    listener = socket.create_server(path, family=socket.AF_UNIX, backlog=_BACKLOG)
    os.chmod(path, 0o666)  # As on a port, it is the token that lets a caller in.
    return listener
