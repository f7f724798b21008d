"""Starts a task's process, with the programs that run around it as the user.

Those are TaskProlog, TaskEpilog and srun's own `--task-prolog` and `--task-epilog`. A task is
forked first and runs its prologs itself, so that they know its pid.
"""

import contextlib
import fcntl
import os
import resource
import signal
import subprocess
import termios
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from spur.host.containment import Container
from spur.host.node_messages import Launch
from spur.host.srun_program import SrunProgram
from spur.node.tasks import CannotStart, Launcher, Wiring
from spur.process import family
from spur.process.programs import ProgramFailed, run_program
from spur.process.spawn import IGNORED_BY_PYTHON, try_spawn
from spur.process.zygote import close_all_but

_USER_EPILOG_TIMEOUT_S = 5
_COMPLAINT_BYTES = 600


class _Program(NamedTuple):
    key: str
    path: str
    timeout_s: float = 0


class TaskPrograms:
    def __init__(
        self,
        launcher: Launcher,
        launch: Launch,
        own: SrunProgram | None,
        containers: Sequence[Container],
    ) -> None:
        hooks = launch.hooks
        prologs = (
            _Program("TaskProlog", launcher.site_file(hooks.task_prolog)),
            _Program("--task-prolog", own.task_prolog if own else ""),
        )
        epilogs = (
            _Program("--task-epilog", own.task_epilog if own else "", _USER_EPILOG_TIMEOUT_S),
            _Program("TaskEpilog", launcher.site_file(hooks.task_epilog), hooks.epilog_limit_s),
        )
        self.prologs = [each for each in prologs if each.path]
        self.epilogs = [each for each in epilogs if each.path]
        self._launcher, self._containers = launcher, containers
        self._complaints: dict[int, int] = {}
        """The pipe through which each child says what has failed, by pid."""

    def start_task(self, wiring: Wiring, rank: int, explain: Callable[[OSError], bytes]) -> int:
        """The task's pid. Raises OSError."""
        more: dict[str, str | None] = dict(wiring.variables)
        for container in self._containers:
            more |= container.variables(rank)
        environment = self._launcher.environment(rank, more)
        if self._needs_no_setup(wiring) and (
            pid := try_spawn(wiring.argv, environment, b"SLURM_TASK_PID", wiring.stdio)
        ):
            return pid
        return self._fork(partial(self._run_task, wiring.argv, environment, explain), wiring, rank)

    def start_epilogs(self, rank: int, task_pid: int) -> int:
        with open(os.devnull, "r+b") as null:
            return self._fork(
                partial(self._run_epilogs, rank, task_pid), Wiring((), [null.fileno()] * 3), rank
            )

    def complaint_of(self, pid: int) -> str:
        """For a child that has exited."""
        if (pipe := self._complaints.pop(pid, None)) is None:
            return ""
        with open(pipe, "rb", 0) as file:
            return (file.read(_COMPLAINT_BYTES) or b"").decode(errors="replace")

    def _needs_no_setup(self, wiring: Wiring) -> bool:
        launcher = self._launcher
        return not (
            self.prologs
            or self._containers
            or launcher.changes_user
            or launcher.limits
            or wiring.inherited
            or wiring.has_terminal
        )

    def _run_task(
        self,
        argv: Sequence[bytes],
        environment: dict[bytes, bytes],
        explain: Callable[[OSError], bytes],
    ) -> int:
        environment[b"SLURM_TASK_PID"] = b"%d" % os.getpid()
        for prolog in self.prologs:
            context = {b"SLURM_SCRIPT_CONTEXT": b"prolog_task"}
            _run(prolog, environment | context, partial(_obey, environment), errors=2)
        for number in IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        for kind, limit in self._launcher.limits.items():
            resource.setrlimit(kind, limit)
        try:
            if b"/" not in argv[0]:  # As in Slurm, the working directory comes after PATH.
                with contextlib.suppress(FileNotFoundError):
                    os.execvpe(argv[0], list(argv), environment)
            os.execve(argv[0], list(argv), environment)
        except OSError as error:
            os.write(2, explain(error))
            return error.errno or 1

    def _run_epilogs(self, rank: int, task_pid: int) -> int:
        own = {b"SLURM_TASK_PID": b"%d" % task_pid, b"SLURM_SCRIPT_CONTEXT": b"epilog_task"}
        failures = []
        for epilog in self.epilogs:
            try:
                _run(epilog, self._launcher.environment(rank, {}) | own, lambda _: None)
            except CannotStart as failure:
                failures.append(str(failure))
        if failures:
            raise CannotStart("; ".join(failures))
        return 0

    def _fork(self, work: Callable[[], int], wiring: Wiring, rank: int) -> int:
        readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        if pid := os.fork():
            os.close(writable)
            self._complaints[pid] = readable
            return pid
        exit_code = 1
        try:
            os.setsid()
            family.stop_watching_children()
            for target, descriptor in enumerate(wiring.stdio):
                os.dup2(descriptor, target)
            if wiring.has_terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            for container in self._containers:
                container.enter(rank)
            close_all_but([writable, *wiring.inherited])
            for descriptor in wiring.inherited:
                os.set_inheritable(descriptor, True)
            self._launcher.become_owner()
            exit_code = work()
        except Exception as error:
            os.write(writable, str(error).encode(errors="replace")[:_COMPLAINT_BYTES])
        finally:
            os._exit(exit_code)


def _run(
    program: _Program,
    environment: dict[bytes, bytes],
    hear: Callable[[bytes], None],
    errors: int = subprocess.STDOUT,
) -> None:
    try:
        run_program([program.path], environment, hear, errors=errors, timeout_s=program.timeout_s)
    except ProgramFailed as failure:
        raise CannotStart(f"{program.key} failed status={failure.code}: {failure}") from failure


def _obey(environment: dict[bytes, bytes], line: bytes) -> None:
    verb, _, rest = line.lstrip().removesuffix(b"\r").partition(b" ")
    name, has_value, value = rest.lstrip().partition(b"=")
    if verb == b"export" and has_value and name.strip():
        environment[name.strip()] = value
    elif verb == b"unset":
        environment.pop(rest.strip(), None)
    elif verb == b"print":
        os.write(1, rest.lstrip() + b"\n")
