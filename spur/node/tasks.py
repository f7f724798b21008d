"""Starting a step's tasks as their owner, with their files and environment."""

import contextlib
import errno
import os
import pathlib
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from spur.conf import filenames
from spur.conf.environment import unpack
from spur.conf.model import Value
from spur.host.node_messages import Launch
from spur.host.sluid import format_sluid
from spur.node.limits import make_room, take_limits

_FALLBACK_DIR = "/tmp"
_FIFO_HINT = "redirect in the script instead"


class NodeFacts(Value, frozen=True):
    name: str
    spool_dir: str
    config_path: str
    file_limit: int
    """The soft limit that spurd was started with, before it raised its own."""
    memory_mib: int = 0


class Wiring(NamedTuple):
    """How one task is started. Whoever starts it closes the descriptors."""

    argv: Sequence[bytes]
    stdio: Sequence[int]
    inherited: Sequence[int] = ()
    """More descriptors, which keep their numbers."""
    variables: Mapping[str, str] = {}
    has_terminal: bool = False
    """Its standard input is to be its controlling terminal."""


class CannotStart(Exception):
    """The message becomes the job's reason."""


def log_line(text: str) -> bytes:
    """An error as it appears in a job's output."""
    now = time.time()
    return f"[{timestamp(now)}.{int(now % 1 * 1000):03}] error: {text}\n".encode(errors="replace")


def timestamp(when: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(when))


class Launcher:
    def __init__(self, facts: NodeFacts, launch: Launch) -> None:
        self._facts, self._launch, self._user = facts, launch, launch.user
        self._groups: list[int] | None = None
        """The owner's groups, if they are someone other than this process."""
        if self._user.uid != os.geteuid() or (os.geteuid() == 0 and self._user.gid != os.getegid()):
            if os.geteuid() != 0:
                raise CannotStart(f"spurd is not root, and cannot run jobs as {self._user.name}")
            self._groups = os.getgrouplist(self._user.name, self._user.gid)
        self.variables: dict[str, str] = {}
        """More for the tasks' environment."""
        self.users_environment = {
            b"TMPDIR": b"/tmp",
            b"SLURM_PRIO_PROCESS": b"%d" % os.getpriority(os.PRIO_PROCESS, 0),
            **({} if launch.script else {b"SLURMD_DEBUG": b"2"}),
            **unpack(launch.environment),
        }
        make_room(facts.file_limit, len(launch.ranks))
        try:
            self.limits = take_limits(self.users_environment, facts.file_limit)
        except ValueError as error:
            raise CannotStart(f"{error} is neither a number nor -1") from error
        self._work_dir = "/"

    @property
    def changes_user(self) -> bool:
        return self._groups is not None

    @contextlib.contextmanager
    def as_owner(self) -> Iterator[None]:
        """The real uid stays root, so the owner still cannot signal or trace this process."""
        if self._groups is None:
            yield
            return
        gid = os.getegid()
        os.setgroups(self._groups)
        os.setegid(self._user.gid)
        os.seteuid(self._user.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)

    def site_file(self, name: str) -> str:
        """A relative name in slurm.conf starts at its folder."""
        return name and os.path.join(os.path.dirname(self._facts.config_path), name)

    def become_owner(self) -> None:
        """For good, in a child."""
        if self._groups is not None:
            os.setgroups(self._groups)
            os.setgid(self._user.gid)
            os.setuid(self._user.uid)

    def enter(self, work_dir: str, umask: int) -> bytes:
        """Returns a complaint for the job's output if it has to run elsewhere."""
        self._work_dir = self.variables["PWD"] = work_dir
        os.umask(umask)
        with self.as_owner():
            try:
                os.chdir(work_dir)
            except OSError as error:
                os.chdir(_FALLBACK_DIR)
                self.variables["PWD"] = _FALLBACK_DIR
                why = f"{error.strerror}: going to {_FALLBACK_DIR} instead"
                return log_line(f"couldn't chdir to `{work_dir}': {why}")
        return b""

    def file_name(self, pattern: str, rank: int | None) -> str:
        """With no rank, the patterns that differ from node to node stay as they are."""
        launch = self._launch
        sluid = format_sluid(launch.sluid)
        fields = filenames.job_fields(
            launch.job_id, sluid, launch.job_name, self._user.name, launch.array_place
        )
        if not launch.script:
            fields |= {"s": launch.step_id, "J": f"{launch.job_id}.{launch.step_id}"}
        if rank is not None:
            fields |= {"t": rank, "n": launch.node_index, "N": self._facts.name}
        return filenames.expand(pattern, fields)

    def open_input(self, pattern: str, rank: int) -> int:
        return self._open(self.file_name(pattern, rank), os.O_RDONLY)

    def open_output(self, pattern: str, rank: int, *, append: bool) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
        return self._open(self.file_name(pattern, rank), flags)

    def save_script(self, path: str) -> None:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o500), "wb") as file:
            os.fchmod(file.fileno(), 0o500)
            if self._groups is not None:
                os.fchown(file.fileno(), self._user.uid, self._user.gid)
            file.write(self._launch.program)

    def _open(self, name: str, flags: int) -> int:
        path = os.devnull if name.lower() == "none" else os.path.join(self._work_dir, name)
        with self.as_owner():
            try:
                if flags & os.O_CREAT and not os.path.isdir(folder := os.path.dirname(path)):
                    os.makedirs(folder, exist_ok=True)
                # A FIFO with nobody at its other end must not hang the supervisor.
                descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
            except OSError as error:
                is_unread = error.errno == errno.ENXIO and pathlib.Path(path).is_fifo()
                why = f"it is a FIFO with no reader; {_FIFO_HINT}" if is_unread else error.strerror
                raise CannotStart(f"cannot open {path[-300:]}: {why}") from error
        if flags == os.O_RDONLY and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            os.close(descriptor)  # Until a writer came, it would read as empty.
            raise CannotStart(f"cannot open {path[-300:]}: it is a FIFO; {_FIFO_HINT}")
        os.set_blocking(descriptor, True)
        return descriptor

    def environment(self, rank: int, more: Mapping[str, str | None]) -> dict[bytes, bytes]:
        launch, facts = self._launch, self._facts
        environment = self.users_environment.copy()
        own = {
            "SLURMD_NODENAME": facts.name,
            "SLURM_CONF": facts.config_path,
            "SPUR_CONF": facts.config_path,
            "SLURM_GTIDS": ",".join(map(str, launch.ranks)),
            "SLURM_LOCALID": str(launch.ranks.index(rank)),
            "SLURM_NODEID": str(launch.node_index),
            "SLURM_OOM_KILL_STEP": "0",
            "SLURM_PROCID": str(rank),
            "SLURM_TOPOLOGY_ADDR": facts.name,
            "SLURM_TOPOLOGY_ADDR_PATTERN": "node",
        }
        bound = launch.task_variables[launch.ranks.index(rank)] if launch.task_variables else {}
        for name, value in {**launch.variables, **bound, **self.variables, **more, **own}.items():
            if value is None:
                environment.pop(name.encode(), None)
            else:
                environment[name.encode()] = value.encode()
        return environment


def write_if_regular(descriptor: int, data: bytes) -> None:
    """A pipe or terminal could block, and the supervisor must not."""
    with contextlib.suppress(OSError):
        if data and stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.write(descriptor, data)
