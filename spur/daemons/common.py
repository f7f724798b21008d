"""What every daemon does first: options, configuration, log, pid file, daemonising."""

import argparse
import contextlib
import logging.handlers
import os
import pwd
import resource
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from spur.cli import discovery
from spur.conf.load import Reading, read_config
from spur.conf.model import Severity
from spur.conf.settings import LOG_LEVELS
from spur.conf.text import printable
from spur.host.errors import CannotRun
from spur.host.hook_calls import VERBOSE
from spur.process.locks import hold_pid_file
from spur.version import SLURM_RELEASE

_PREFIXES = {logging.CRITICAL: "fatal: ", logging.ERROR: "error: ", logging.WARNING: "warning: "}
_log = logging.getLogger(__name__)


def option_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-D", dest="foreground", action="store_true", help="stay in the foreground")
    parser.add_argument("-f", "--conf-file", dest="config", metavar="FILE", help="the slurm.conf")
    parser.add_argument("-L", dest="log_file", metavar="FILE", help="log to this file")
    parser.add_argument("-v", dest="verbosity", action="count", default=0, help="log more")
    parser.add_argument("-V", "--version", action="version", version=f"slurm {SLURM_RELEASE}")
    return parser


def run(options: argparse.Namespace, serve: Callable[["Daemon"], None]) -> None:
    daemon = Daemon(options)
    try:
        daemon.start()
        serve(daemon)
    except CannotRun as error:
        _log.critical("%s", error)
        sys.exit(1)
    except Exception:
        _log.critical("stopping on a fault in Spur", exc_info=True)
        sys.exit(1)
    finally:
        daemon.remove_pid_file()


def find_user(name: str, key: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except KeyError:
        raise CannotRun(f"{key}={name} is not a user on this host") from None


class _Formatter(logging.Formatter):
    default_time_format = "%Y-%m-%dT%H:%M:%S"
    default_msec_format = "%s.%03d"

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        prefix = _PREFIXES.get(record.levelno, "")
        return f"[{self.formatTime(record)}] {prefix}{printable(record.message)}"


class _LogFile(logging.handlers.WatchedFileHandler):
    def reopenIfNeeded(self) -> None:  # noqa: N802
        """If the file is rotated away and cannot be made anew, the old one is kept."""
        with contextlib.suppress(OSError):
            if not (os.path.isfile(self.baseFilename) and os.access(self.baseFilename, os.W_OK)):
                open(self.baseFilename, "ab", opener=_open_private).close()
            super().reopenIfNeeded()


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Daemon:
    reading: Reading

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._console = logging.StreamHandler()
        self._log_file: logging.FileHandler | None = None
        self._pid_file: Path | None = None
        self._parent: int | None = None

    def start(self) -> None:
        self._console.setFormatter(_Formatter())
        self._console.setLevel(logging.NOTSET if self.options.foreground else logging.WARNING)
        logging.basicConfig(handlers=[self._console], level=logging.INFO)
        for noisy in ("grpclib", "asyncio", "hpack", "h2"):
            logging.getLogger(noisy).setLevel(logging.WARNING)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        path = Path(self.options.config or os.fsdecode(discovery.config_path())).absolute()
        self.reading = read_config(path.parent.resolve() / path.name)
        os.environ["SLURM_CONF"] = self.reading.config.path
        self._refuse_on({Severity.ERROR})
        if not self.options.foreground:
            self._fork()

    def open_log(self, configured: str, level: str) -> None:
        index = LOG_LEVELS.index(level) + self.options.verbosity
        levels = (logging.CRITICAL, logging.CRITICAL, logging.ERROR, logging.INFO, VERBOSE)
        logging.root.setLevel(levels[index] if index < len(levels) else logging.DEBUG)
        if path := self.options.log_file or configured:
            try:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).touch(mode=0o600)
                self._log_file = _LogFile(path, encoding="utf-8", errors="replace")
            except OSError as error:
                raise CannotRun(f"cannot open the log file {path}: {error.strerror}") from error
            self._log_file.setFormatter(_Formatter())
            logging.root.addHandler(self._log_file)
        elif not self.options.foreground and os.path.exists("/dev/log"):
            logging.root.addHandler(logging.handlers.SysLogHandler("/dev/log", "daemon"))

    def report_findings(self, plugin_keys: Collection[str]) -> None:
        """Log what is not honoured, and refuse to run if that would be unsafe."""
        self._refuse_on({Severity.UNSAFE}, plugin_keys)
        for finding in self.reading.findings(plugin_keys):
            _log.info("%s", finding)

    def become(self, user: pwd.struct_passwd, key: str, *owned: str) -> None:
        """Root first gives the user the log and the `owned` paths."""
        if os.geteuid() == user.pw_uid:
            return
        if os.geteuid() != 0:
            raise CannotRun(
                f"start this as {key}, which is {user.pw_name}, or set {key} to your name"
            )
        for path in (*owned, *([self._log_file.baseFilename] if self._log_file else [])):
            if os.path.isfile(path):
                os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)

    def announce(self, pid_file: str | None) -> None:
        """The daemon is serving: let whoever started it go on."""
        if pid_file:
            try:
                hold_pid_file(pid_file)
                self._pid_file = Path(pid_file)
            except OSError as error:
                _log.warning("cannot write the pid file %s: %s", pid_file, error.strerror)
        if self._parent is not None:
            logging.root.removeHandler(self._console)
            with open(os.devnull, "r+b") as null:
                for descriptor in (0, 1, 2):
                    os.dup2(null.fileno(), descriptor)
            with contextlib.suppress(BrokenPipeError), open(self._parent, "wb", 0) as parent:
                parent.write(b"ready")

    def remove_pid_file(self) -> None:
        with contextlib.suppress(OSError):
            if self._pid_file and int(self._pid_file.read_text() or 0) == os.getpid():
                self._pid_file.unlink()

    def _refuse_on(self, severities: set[Severity], plugin_keys: Collection[str] = ()) -> None:
        if faults := [f for f in self.reading.findings(plugin_keys) if f.severity in severities]:
            for fault in faults:
                _log.error("%s:%d: %s; %s", fault.file, fault.line, fault.message, fault.fix)
            raise CannotRun("cannot run with this configuration")

    def _fork(self) -> None:
        """The first process stays until the second is serving or has failed, and says which."""
        readable, self._parent = os.pipe()
        if os.fork():
            os.close(self._parent)
            os._exit(0 if os.read(readable, 5) else 1)
        os.close(readable)
        os.setsid()
