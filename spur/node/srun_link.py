"""A supervisor's connection to srun, which carries the tasks' stdio, exits and srun's signals.

Nothing here blocks. When srun falls behind, the tasks' pipes are left unread, so they wait too.
"""

import contextlib
import hmac
import os
import select
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from spur import frames
from spur.frames import FromSrun, ToSrun
from spur.host.node_messages import Launch
from spur.host.srun_program import SrunProgram
from spur.node.stdio import Interests
from spur.node.tasks import CannotStart, Launcher, Wiring, write_if_regular

_CONNECT_TIMEOUT_S = 60
_WELCOME_BYTES = 400
_CHUNK_BYTES = 64 << 10
_BACKLOG_BYTES = 256 << 10


@dataclass
class _Pipe:
    """One task's stdout or stderr."""

    rank: int
    deliver: Callable[[bytes], None]
    unfinished_line: bytearray = field(default_factory=bytearray)


class SrunLink:
    def __init__(
        self,
        launcher: Launcher,
        launch: Launch,
        program: SrunProgram,
        node: str,
        obey: Callable[[int], None],
        orders: int,
    ) -> None:
        """`obey` gets a signal for the tasks, where SIGTERM means terminating the step.

        If `orders` turns readable before srun has answered, the step is given up.
        """
        self._launcher, self._launch, self._program, self._obey = launcher, launch, program, obey
        self._outputs: dict[int, _Pipe] = {}
        self._inputs: dict[int, memoryview] = {}
        """What each task has still to take of the last chunk."""
        self._input_is_due = False
        self._outbox = bytearray()
        self._reader = frames.FrameReader()
        self._socket: socket.socket | None = self._connect(node, orders)

    def open_for(self, rank: int) -> Wiring:
        return Wiring(self._program.argv, self._stdio_for(rank))

    def _stdio_for(self, rank: int) -> list[int]:
        program = self._program
        stdin = self._open_input(rank)
        stdout = self._open_output(rank, program.stdout, ToSrun.OUTPUT)
        if program.stdout and program.stderr in ("", program.stdout):
            return [stdin, stdout, os.dup(stdout)]
        return [stdin, stdout, self._open_output(rank, program.stderr, ToSrun.ERRORS)]

    def complain(self, line: bytes) -> None:
        self._send(ToSrun.ERRORS, line)

    def task_ended(self, rank: int, status: int) -> None:
        for descriptor in [d for d, pipe in self._outputs.items() if pipe.rank == rank]:
            self._read_output(descriptor)
        self._send(ToSrun.TASK_ENDED, b"%d %d" % (rank, status))

    def terminating(self) -> None:
        self._send(ToSrun.TERMINATING, b"%d" % self._launch.kill_wait_s)

    def interests(self) -> Interests:
        wanted: Interests = {}
        if len(self._outbox) < _BACKLOG_BYTES:
            wanted |= {d: (select.POLLIN, partial(self._read_output, d)) for d in self._outputs}
        for descriptor, left in self._inputs.items():
            if left:
                wanted[descriptor] = select.POLLOUT, partial(self._write_input, descriptor)
        if self._socket:
            events = select.POLLIN | (select.POLLOUT if self._outbox else 0)
            wanted[self._socket.fileno()] = events, self._talk
        return wanted

    def is_flushed(self) -> bool:
        """Closing with input unread would reset the connection and lose output, so srun closes."""
        for descriptor in list(self._outputs):
            while len(self._outbox) < _BACKLOG_BYTES and self._read_output(descriptor):
                pass
            if len(self._outbox) < _BACKLOG_BYTES:
                self._close_output(descriptor)
        if self._socket and not self._outputs and not self._outbox:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        return not self._socket

    def _connect(self, node: str, orders: int) -> socket.socket:
        launch, program = self._launch, self._program
        half = len(program.secret) // 2
        stderr = program.stderr or program.stdout
        files = [self._shared_file(pattern) for pattern in (program.stdout, stderr)]
        facts = f"{node} {len(launch.ranks)} {launch.task_count}".encode()
        programs = self._srun_programs()
        hello = frames.pack(program.secret[:half], facts, programs, *map(os.fsencode, files))
        host = "127.0.0.1" if program.host == socket.gethostname() else program.host
        try:
            link = socket.create_connection((host.encode(), program.port), _CONNECT_TIMEOUT_S)  # type: ignore[arg-type]
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            link.sendall(frames.frame(ToSrun.HELLO, hello))
            answer = _welcome(link, orders, None if programs else _CONNECT_TIMEOUT_S)
        except OSError as error:
            raise CannotStart(f"cannot reach srun at {host}:{program.port}: {error}") from error
        if not hmac.compare_digest(answer[:half], program.secret[half:]):
            raise CannotStart(f"srun at {host}:{program.port} has gone")
        if problem := answer[half:]:
            raise CannotStart(problem.decode(errors="replace"))
        link.setblocking(False)
        self._launcher.variables |= {
            "SLURM_LAUNCH_NODE_IPADDR": link.getpeername()[0],
            "SLURM_SRUN_COMM_HOST": link.getpeername()[0],
            "SLURM_SRUN_COMM_PORT": str(program.port),
            "SLURM_UMASK": f"{program.umask:04o}",
        }
        return link

    def _srun_programs(self) -> bytes:
        program, hooks = self._program, self._launch.hooks
        prolog = (
            self._launcher.site_file(hooks.srun_prolog)
            if program.prolog is None
            else program.prolog
        )
        epilog = (
            self._launcher.site_file(hooks.srun_epilog)
            if program.epilog is None
            else program.epilog
        )
        if not prolog and not epilog:
            return b""
        pairs = self._launch.variables.items()
        variables = "\0".join(
            f"{k}={v}" for k, v in pairs if k.startswith("SLURM") and v is not None
        )
        return frames.pack(*map(str.encode, (prolog, epilog, str(len(program.argv)), variables)))

    def _is_own_file(self, pattern: str) -> bool:
        """Whether it differs from task to task or node to node, and so is opened here."""
        name = self._launcher.file_name
        return pattern.lower() == "none" or name(pattern, None) != name(pattern, 0)

    def _shared_file(self, pattern: str) -> str:
        if not pattern or self._is_own_file(pattern):
            return ""
        return os.path.join(self._program.work_dir, self._launcher.file_name(pattern, None))

    def _new_pipe(self) -> tuple[int, int]:
        with self._launcher.as_owner():  # Or the task could not open /dev/stdout.
            return os.pipe()

    def _open_input(self, rank: int) -> int:
        source = self._program.stdin
        if source != "all" and not source.isdecimal():
            return self._launcher.open_input(source, rank)
        if source not in ("all", str(rank)):
            return self._launcher.open_input(os.devnull, rank)
        theirs, ours = self._new_pipe()
        os.set_blocking(ours, False)
        self._inputs[ours] = memoryview(b"")
        return theirs

    def _open_output(self, rank: int, pattern: str, kind: int) -> int:
        deliver = partial(self._send, kind)
        if pattern and self._is_own_file(pattern):
            file = self._launcher.open_output(pattern, rank, append=self._program.append)
            if not self._program.label:
                return file
            deliver = partial(write_if_regular, file)
        ours, theirs = self._new_pipe()
        os.set_blocking(ours, False)
        self._outputs[ours] = _Pipe(rank, deliver)
        return theirs

    def _read_output(self, descriptor: int) -> bool:
        """Whether there was any. Lines go out whole, so that tasks' lines do not mix."""
        try:
            data = os.read(descriptor, _CHUNK_BYTES) if descriptor in self._outputs else b""
        except BlockingIOError:
            return False
        if not data:
            self._close_output(descriptor)
            return False
        pipe, program = self._outputs[descriptor], self._program
        pipe.unfinished_line += data
        is_raw = not program.label and (program.unbuffered or self._launch.task_count == 1)
        end = pipe.unfinished_line.rfind(b"\n") + 1
        if is_raw or len(pipe.unfinished_line) - end >= _CHUNK_BYTES:
            end = len(pipe.unfinished_line)
        self._pass_on(pipe, end)
        return True

    def _close_output(self, descriptor: int) -> None:
        if pipe := self._outputs.pop(descriptor, None):
            os.close(descriptor)
            self._pass_on(pipe, len(pipe.unfinished_line))

    def _pass_on(self, pipe: _Pipe, end: int) -> None:
        if text := bytes(pipe.unfinished_line[:end]):
            del pipe.unfinished_line[:end]
            if self._program.label:
                label = b"%*d: " % (len(str(self._launch.task_count - 1)), pipe.rank)
                text = label + text.removesuffix(b"\n").replace(b"\n", b"\n" + label) + b"\n"
            pipe.deliver(text)

    def _write_input(self, descriptor: int) -> None:
        try:
            left = self._inputs[descriptor]
            self._inputs[descriptor] = left[os.write(descriptor, left) :]
        except BrokenPipeError:
            del self._inputs[descriptor]
            os.close(descriptor)
        except (BlockingIOError, KeyError):
            pass
        self._ask_for_input()

    def _ask_for_input(self) -> None:
        if self._input_is_due and not any(self._inputs.values()):
            self._input_is_due = False
            self._send(ToSrun.INPUT_TAKEN, b"")

    def _send(self, kind: int, body: bytes) -> None:
        if self._socket:
            self._outbox += frames.frame(kind, body)

    def _talk(self) -> None:
        assert self._socket
        try:
            with contextlib.suppress(BlockingIOError):
                del self._outbox[: self._socket.send(self._outbox) if self._outbox else 0]
            if not (data := self._socket.recv(_CHUNK_BYTES)):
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
        elif kind == FromSrun.INPUT and body:
            self._inputs, self._input_is_due = dict.fromkeys(self._inputs, memoryview(body)), True
            self._ask_for_input()
        elif kind == FromSrun.INPUT:
            while self._inputs:
                os.close(self._inputs.popitem()[0])


def _welcome(link: socket.socket, orders: int, timeout_s: float | None) -> bytes:
    """The body of srun's first frame, which comes only after its prolog. Raises OSError."""
    poll = select.poll()
    for descriptor in (link.fileno(), orders):
        poll.register(descriptor, select.POLLIN)
    ready = dict(poll.poll(timeout_s and 1000 * timeout_s))
    if not ready:
        raise TimeoutError("it does not answer")
    if link.fileno() not in ready and timeout_s is None:
        raise CannotStart("it was ended during srun's prolog")
    length = int.from_bytes(link.recv(frames.HEADER_BYTES, socket.MSG_WAITALL)[1:])
    return link.recv(min(length, _WELCOME_BYTES), socket.MSG_WAITALL)
