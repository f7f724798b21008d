"""A supervisor's connection to srun, which carries the tasks' stdio, exits, signals and MPI keys.

Nothing here blocks once srun has answered. When srun falls behind, the tasks wait too.
"""

import contextlib
import hmac
import os
import select
import signal
import socket
from collections.abc import Callable

from spur import frames
from spur.frames import FromSrun, ToSrun
from spur.host.node_messages import Launch
from spur.host.srun_program import SrunProgram
from spur.node.srun_mpi import StepMpi
from spur.node.srun_pipes import TaskPipes
from spur.node.stdio import Interests
from spur.node.tasks import CannotStart, Launcher, Wiring

_CONNECT_TIMEOUT_S = 60
_WELCOME_BYTES = 1024
_RECEIVE_BYTES = 128 << 10
_BACKLOG_BYTES = 256 << 10


class SrunLink:
    def __init__(
        self,
        launcher: Launcher,
        launch: Launch,
        program: SrunProgram,
        node: str,
        obey: Callable[[int], None],
        orders: int,
        is_given_up: Callable[[], bool],
    ) -> None:
        """`obey` gets a signal for the tasks, where SIGTERM means terminating the step.

        `is_given_up` is asked whenever `orders` turns readable before srun has answered.
        """
        self._launcher, self._launch, self._program, self._obey = launcher, launch, program, obey
        self._pipes = TaskPipes(launcher, launch, program, self._send)
        self._outbox = bytearray()
        self._reader = frames.FrameReader(frames.MAX_GATHERED_BYTES)
        self._socket: socket.socket | None = self._connect(node, orders, is_given_up)
        self._mpi = StepMpi(program.mpi, launch, self._send) if program.mpi else None

    def open_for(self, rank: int) -> Wiring:
        if problem := self._program.routing_problem(self._launch.task_count):
            raise CannotStart(problem)
        if not (argv := self._program.argv_of(rank)):
            raise CannotStart(f"No executable program specified for task {rank}")
        inherited, variables = self._mpi.open_for(rank) if self._mpi else ((), {})
        if not self._terminal_modes:
            return Wiring(argv, self._pipes.open_for(rank), inherited, variables)
        stdio = self._pipes.open_terminal_for(rank, self._terminal_modes, self._terminal_size)
        return Wiring(argv, stdio, inherited, variables, has_terminal=rank == 0)

    def complain(self, line: bytes) -> None:
        self._send(ToSrun.ERRORS, line)

    def task_ended(self, rank: int, status: int) -> None:
        self._pipes.read_last_words(rank)
        if self._mpi:
            self._mpi.task_ended(rank, status)
        self._send(ToSrun.TASK_ENDED, b"%d %d" % (rank, status))

    def terminating(self) -> None:
        self._send(ToSrun.TERMINATING, b"%d" % self._launch.kill_wait_s)

    def interests(self) -> Interests:
        wanted = self._pipes.interests(has_room=self._has_room())
        if self._mpi:
            wanted |= self._mpi.interests()
        if self._socket:
            events = select.POLLIN | (select.POLLOUT if self._outbox else 0)
            wanted[self._socket.fileno()] = events, self._talk
        return wanted

    def is_flushed(self) -> bool:
        """Closing with input unread would reset the connection and lose output, so srun closes."""
        if self._pipes.drain(self._has_room) and self._socket and not self._outbox:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        return not self._socket

    def _has_room(self) -> bool:
        return len(self._outbox) < _BACKLOG_BYTES

    def _connect(self, node: str, orders: int, is_given_up: Callable[[], bool]) -> socket.socket:
        launch, program = self._launch, self._program
        half, programs = len(program.secret) // 2, self._srun_programs()
        numbers = (launch.node_index, len(launch.task_counts), launch.task_count, *launch.ranks)
        facts = f"{node} {launch.job_id}.{launch.step_id} {' '.join(map(str, numbers))}".encode()
        files = map(os.fsencode, self._pipes.shared_files())
        hello = frames.pack(program.secret[:half], facts, programs, *files)
        host = "127.0.0.1" if program.host == socket.gethostname() else program.host
        with contextlib.ExitStack() as unless_welcome:
            try:
                address = host.encode(), program.port  # As text it would import the IDNA codec.
                link = socket.create_connection(address, _CONNECT_TIMEOUT_S)  # type: ignore[arg-type]
                unless_welcome.enter_context(link)
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
                link.sendall(frames.frame(ToSrun.HELLO, hello))
                srun_address = link.getpeername()[0]
                answer = _welcome(link, orders, is_given_up)
            except (OSError, ValueError) as error:
                raise CannotStart(f"cannot reach srun at {host}:{program.port}: {error}") from error
            if len(answer) != 4 or not hmac.compare_digest(answer[0], program.secret[half:]):
                raise CannotStart(f"srun at {host}:{program.port} has gone")
            _, problem, self._terminal_modes, self._terminal_size = answer
            if problem:
                raise CannotStart(problem.decode(errors="replace"))
            unless_welcome.pop_all()
        link.setblocking(False)
        self._launcher.variables |= {
            **program.variables,
            "SLURM_LAUNCH_NODE_IPADDR": srun_address,
            "SLURM_SRUN_COMM_HOST": srun_address,
            "SLURM_SRUN_COMM_PORT": str(program.port),
            "SLURM_STEP_LAUNCHER_PORT": str(program.port),
            "SLURM_UMASK": f"{program.umask:04o}",
        }
        return link

    def _srun_programs(self) -> bytes:
        program, hooks = self._program, self._launch.hooks
        prolog, epilog = (
            self._launcher.site_file(of_site) if own is None else own
            for own, of_site in (
                (program.prolog, hooks.srun_prolog),
                (program.epilog, hooks.srun_epilog),
            )
        )
        if not prolog and not epilog:
            return b""
        pairs = self._launch.variables.items()
        variables = "\0".join(
            f"{k}={v}" for k, v in pairs if k.startswith("SLURM") and v is not None
        )
        word_count = str(program.last_words or len(program.argv))
        return frames.pack(*map(str.encode, (prolog, epilog, word_count, variables)))

    def _send(self, kind: int, body: bytes) -> None:
        if self._socket:
            self._outbox += frames.frame(kind, body)
            with contextlib.suppress(OSError):  # Polling will tell.
                del self._outbox[: self._socket.send(self._outbox)]

    def _talk(self) -> None:
        assert self._socket
        try:
            with contextlib.suppress(BlockingIOError):
                del self._outbox[: self._socket.send(self._outbox) if self._outbox else 0]
            if not (data := self._socket.recv(_RECEIVE_BYTES)):
                raise ConnectionResetError
            received = self._reader.feed(data)
        except BlockingIOError:
            return
        except (OSError, ValueError):
            self._socket.close()
            self._socket, self._outbox = None, bytearray()
            self._obey(signal.SIGKILL)
            return
        for kind, body in received:
            self._take(kind, body)

    def _take(self, kind: int, body: bytes) -> None:
        if kind == FromSrun.SIGNAL and len(body) == 1 and body[0] < signal.NSIG:
            self._obey(body[0])
        elif kind == FromSrun.INPUT:
            self._pipes.take_input(body)
        elif kind == FromSrun.WINDOW and len(body) == len(self._terminal_size):
            self._pipes.resize(body)
        elif kind == FromSrun.GATHERED and self._mpi:
            self._mpi.gathered(body)


def _welcome(link: socket.socket, orders: int, is_given_up: Callable[[], bool]) -> list[bytes]:
    """srun's first frame. It may be long in coming: after a prolog, or behind a slow reader."""
    poll = select.poll()
    for descriptor in (link.fileno(), orders):
        poll.register(descriptor, select.POLLIN)
    while link.fileno() not in dict(poll.poll()):
        if is_given_up():
            raise CannotStart("it was ended before srun had answered")
    length = int.from_bytes(link.recv(frames.HEADER_BYTES, socket.MSG_WAITALL)[1:])
    return frames.unpack(link.recv(min(length, _WELCOME_BYTES), socket.MSG_WAITALL))
