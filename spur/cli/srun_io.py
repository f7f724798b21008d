"""srun while its step runs: the tasks' stdio, exits and signals, straight from their supervisors.

No daemon is needed for any of it. The front only starts the step, and later says that the
controller has its end on record, which is how srun learns of a node that has died.

Output is written as it comes, and nothing is read meanwhile: a slow reader holds the tasks back.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import select
import time
from _operator import _compare_digest

from spur.cli.srun_streams import Streams
from spur.cli.thin import Command, catch_signals
from spur.frames import (
    MAX_GATHERED_BYTES,
    FrameReader,
    FromFront,
    FromSrun,
    ToFront,
    ToSrun,
    frame,
    pack,
    unpack,
)
from spur.status import exit_code

TYPE_CHECKING = False  # Importing `typing` would take longer than a step.
if TYPE_CHECKING:
    from spur.cli.srun_programs import SrunPrograms

_RECEIVE_BYTES = 256 << 10
_HELLO_BYTES = 512 << 10
_MAX_STRANGERS = 64
_REDIAL_S = 0.25
_RECORD_PATIENCE_S = 1
_FRONT_PATIENCE_S = 10
_SILENCE_S = 2
_OUT_OF_MEMORY = 253
_FORWARDED = (_signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM)
_ENDING = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGQUIT)


class _Supervisor:
    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(fileno=descriptor)
        self.reader = FrameReader(_HELLO_BYTES)
        self.node = b""
        self.index = 0
        self.ranks: set[int] = set()
        """Of its tasks that have not ended."""
        self.has_input = False
        self.sinks: dict[int, int] = {}

    def send(self, kind: int, body: bytes) -> None:
        try:
            self.socket.sendall(frame(kind, body))
        except OSError:
            pass  # Reading will tell.


class Relay:
    def __init__(self, command: Command, address: bytes, ports: bytes, settings: bytes) -> None:
        """Raises OSError if it cannot listen."""
        self._command = command
        self._settings = dict(word.partition(b"=")[::2] for word in settings.split())
        self._streams = Streams(self._settings)
        self._listener = _listen(address, *map(int, ports.split()))
        self._secret = posix.urandom(32)
        self._strangers: dict[int, _Supervisor] = {}
        self._supervisors: dict[int, _Supervisor] = {}
        self._step = b""
        self._nodes = self._tasks = self._tasks_connected = self._tasks_ended = self._code = 0
        self._gathered: dict[int, bytes] = {}
        self._finished_nodes: list[_Supervisor] = []
        self._ending_with = 0
        self._may_stall = self._knows_of_end = False
        self._interrupted_at = self._give_up_at = self._leave_at = 0.0
        self._last_word: list[bytes] | None = None
        """The front's EXIT."""
        self._programs: SrunPrograms | None = None

    def run(self) -> int:
        self._signals = self._catch_signals()
        self._introduce()
        try:
            while ready := self._wait():
                for descriptor in ready:
                    self._attend_to(descriptor)
                if self._listener.fileno() in ready:
                    self._accept()
        finally:
            self._streams.close()
        if self._may_leave():
            self._command.send(ToFront.LEAVE, b"")
        if self._programs and (problem := self._programs.run("epilog")):
            self._streams.say(b"error: " + problem.encode(errors="replace"))
        if self._is_complete():
            return self._code
        output, errors, code = self._last_word or (b"", b"", b"1")
        self._command.show(output, errors)
        return max(self._code, int(code))

    def _is_complete(self) -> bool:
        return 0 < self._tasks == self._tasks_ended

    def _may_leave(self) -> bool:
        """Within a job srun waits for the record, or the job could end before its step has."""
        has_all_messages = b" " in self._command.checkpoint  # It names the step.
        return self._is_complete() and b"own-job" in self._settings and has_all_messages

    def _awaits_front(self) -> bool:
        """A heterogeneous job of srun's own ends only when a front releases it."""
        if b"holds-job" not in self._settings:
            return False
        self._leave_at = self._leave_at or time.monotonic() + _FRONT_PATIENCE_S
        if is_too_late := time.monotonic() > self._leave_at:
            self._streams.say(b"error: no Spur daemon runs here, so release the job with scancel")
        return not is_too_late

    def _wait(self) -> list[int]:
        """What is ready; nothing once srun is done."""
        while True:
            front, patience_s = self._command.front, None
            if self._last_word:
                patience_s = _SILENCE_S if self._supervisors else 0
            elif not self._supervisors and (self._is_complete() or self._ending_with):
                patience_s = _RECORD_PATIENCE_S if front and not self._may_leave() else 0
                if not front and self._awaits_front():
                    patience_s = None
            watched = [self._signals, self._listener.fileno(), *self._strangers, *self._supervisors]
            if front:
                watched.append(front.fileno())
            # Nothing says when a shell brings srun to the foreground, so it has to keep looking.
            is_in_background = self._streams.is_in_background()
            if self._streams.source is not None and not is_in_background and self._wants_input():
                watched.append(self._streams.source)
            poll = select.poll()
            for descriptor in watched:
                poll.register(descriptor, select.POLLIN)
            timeout_s: float | None = patience_s
            if patience_s is None and (not front or self._give_up_at or is_in_background):
                timeout_s = _REDIAL_S
                self._stop_waiting_if_due()
            events = poll.poll(None if timeout_s is None else 1000 * timeout_s)
            if events or patience_s is not None:
                return [descriptor for descriptor, _ in events]
            if not front:
                self._command.connect()

    def _attend_to(self, descriptor: int) -> None:
        if descriptor in self._supervisors or descriptor in self._strangers:
            self._hear(descriptor)
        elif descriptor == self._signals:
            self._take_signals()
        elif descriptor == self._streams.source:
            self._forward_input()
        elif self._command.front and descriptor == self._command.front.fileno():
            self._hear_front()

    def _introduce(self) -> None:
        port = b"%d" % self._listener.getsockname()[1]
        self._command.send(ToFront.ANSWER, pack(port, self._secret))

    def _hear_front(self) -> None:
        for kind, fields in self._command.receive():
            if kind == FromFront.EXIT:
                self._last_word = fields
            elif kind == FromFront.CHECKPOINT:
                self._command.checkpoint = fields[2]
                self._streams.show_errors(fields[1])
            elif kind == FromFront.LISTEN:
                self._introduce()
                if self._ending_with and not self._tasks:
                    self._withdraw()
            elif kind == FromFront.READ:
                self._command.answer_read(*fields)

    def _accept(self) -> None:
        if len(self._strangers) >= max(_MAX_STRANGERS, self._nodes):
            self._strangers.pop(next(iter(self._strangers))).socket.close()
        try:
            descriptor = self._listener._accept()[0]  # type: ignore[attr-defined]
        except (BlockingIOError, ConnectionError):
            return
        self._strangers[descriptor] = _Supervisor(descriptor)

    def _hear(self, descriptor: int) -> None:
        peer = self._supervisors.get(descriptor) or self._strangers[descriptor]
        try:
            data = peer.socket.recv(_RECEIVE_BYTES)
            frames = peer.reader.feed(data)
            hello = unpack(frames.pop(0)[1]) if frames and not peer.node else None
            if hello is not None and not (hello and _compare_digest(hello[0], self._secret[:16])):
                raise ValueError("not one of this step's supervisors")
        except (OSError, ValueError):
            data, frames, hello = b"", [], None
        if hello:
            self._welcome(peer, *hello[1:])
        for kind, body in frames:
            self._take(peer, kind, body)
        if not data:
            (self._supervisors if peer.node else self._strangers).pop(descriptor).socket.close()
            if lost := len(peer.ranks):
                self._streams.say(b"error: %b: lost the connection to %d tasks" % (peer.node, lost))
                self._tasks_ended, self._code = self._tasks_ended + lost, self._code or 1
                self._end_step(_signal.SIGTERM)

    def _take(self, peer: _Supervisor, kind: int, body: bytes) -> None:
        if kind in peer.sinks:
            self._may_stall = True
            self._streams.write(peer.sinks[kind], body)
            self._may_stall = False
        elif kind == ToSrun.TASK_ENDED:
            self._task_ended(peer, *map(int, body.split()))
        elif kind == ToSrun.INPUT_TAKEN:
            peer.has_input = False
        elif kind == ToSrun.TERMINATING and not self._knows_of_end:
            self._knows_of_end = True
            wait = b"Waiting up to %d seconds for job step to finish." % int(body)
            self._inform(b"Job step aborted: " + wait)
        elif kind == ToSrun.GATHER:
            self._gathered[peer.index] = body
            self._share_gathered()
        elif kind == ToSrun.ABORT:
            self._abort(peer.node + b": " + body)

    def _welcome(self, peer: _Supervisor, facts: bytes, programs: bytes, *files: bytes) -> None:
        node, step, *numbers = facts.split()
        index, self._nodes, tasks, *ranks = map(int, numbers)
        try:
            if not self._tasks:
                self._prepare(programs)
            self._may_stall = True  # Opening a FIFO waits for its other end.
            peer.sinks = self._streams.open(*files)
            self._may_stall = False
        except OSError as error:
            why = str(error.strerror).encode(errors="replace")[:400]
            peer.send(FromSrun.WELCOME, pack(self._secret[16:], why, b"", b""))
            raise
        peer.node, peer.index, peer.ranks, peer.reader = node, index, set(ranks), FrameReader()
        self._step, self._tasks = step, tasks
        self._tasks_connected += len(ranks)
        self._supervisors[peer.socket.fileno()] = self._strangers.pop(peer.socket.fileno())
        peer.socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        terminal = self._streams.terminal
        looks = (terminal.modes, terminal.size()) if terminal else (b"", b"")
        peer.send(FromSrun.WELCOME, pack(self._secret[16:], b"", *looks))
        if self._ending_with:
            peer.send(FromSrun.SIGNAL, bytes([self._ending_with]))

    def _prepare(self, programs: bytes) -> None:
        """Before any task starts. Raises OSError."""
        if self._nodes > _MAX_STRANGERS:  # Each takes a descriptor.
            import resource

            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        if programs:
            from spur.cli.srun_programs import SrunPrograms

            self._programs = SrunPrograms(programs)
            if problem := self._programs.run("prolog"):
                raise OSError(0, f"{problem}. Aborting step.")

    def _task_ended(self, peer: _Supervisor, rank: int, status: int) -> None:
        peer.ranks.discard(rank)
        self._tasks_ended += 1
        self._code = max(self._code, 1 if status == _OUT_OF_MEMORY else exit_code(status))
        if status:
            self._streams.say(b"error: %b: task %d: %b" % (peer.node, rank, _described(status)))
        if self._is_complete() or self._knows_of_end:
            return
        if status and b"kill-on-bad-exit" in self._settings:
            self._terminate()
        elif self._tasks_ended == 1 and (wait_s := int(self._settings.get(b"wait", 0))):
            self._give_up_at = time.monotonic() + wait_s
        if not peer.ranks:
            self._finished_nodes.append(peer)
            self._share_gathered()

    def _stop_waiting_if_due(self) -> None:
        if 0 < self._give_up_at <= time.monotonic():
            self._give_up_at = 0
            if not self._ending_with and not self._is_complete():
                self._inform(b"First task exited %bs ago" % self._settings[b"wait"])
                self._report_tasks()
                self._terminate()

    def _share_gathered(self) -> None:
        parts = self._gathered
        if len(parts) == self._nodes:
            if len(whole := pack(*map(parts.pop, range(self._nodes)))) > MAX_GATHERED_BYTES:
                self._abort(
                    b"the tasks share over %d MiB to start MPI" % (MAX_GATHERED_BYTES >> 20)
                )
                return
            for peer in self._supervisors.values():
                peer.send(FromSrun.GATHERED, whole)
        elif parts and (gone := [p.node for p in self._finished_nodes if p.index not in parts]):
            self._abort(b"%b: its tasks have ended, and others wait for them in MPI" % gone[0])

    def _abort(self, why: bytes) -> None:
        if not self._ending_with and not self._knows_of_end:
            self._streams.say(b"error: " + why)
            self._code = self._code or 1
            self._end_step(_signal.SIGKILL)

    def _wants_input(self) -> bool:
        if not 0 < self._tasks == self._tasks_connected:
            return False
        peers = [peer for peer in self._supervisors.values() if peer.ranks]
        return bool(peers) and not any(peer.has_input for peer in peers)

    def _forward_input(self) -> None:
        if (data := self._streams.read()) is not None:
            for peer in self._supervisors.values():
                if peer.ranks:
                    peer.has_input = True
                    peer.send(FromSrun.INPUT, data)

    def _catch_signals(self) -> int:
        def interrupt_write(*_: object) -> None:
            # A reader that has stalled must not keep signals from the tasks. What is said of one
            # may stall too, so this may be entered again.
            if self._may_stall:
                self._take_signals()

        # In the background, reading the terminal then fails in place of stopping srun.
        _signal.signal(_signal.SIGTTIN, _signal.SIG_IGN)
        return catch_signals((*_FORWARDED, *_ENDING, _signal.SIGWINCH), interrupt_write)

    def _take_signals(self) -> None:
        try:
            numbers = posix.read(self._signals, 64)
        except BlockingIOError:
            return
        for number in numbers:
            if b"ignore-%d" % number not in self._settings:
                self._on_signal(number)

    def _on_signal(self, number: int) -> None:
        if number == _signal.SIGWINCH:
            if terminal := self._streams.terminal:
                for peer in self._supervisors.values():
                    peer.send(FromSrun.WINDOW, terminal.size())
        elif number in _FORWARDED:
            self._signal_tasks(number)
        elif self._ending_with and number in (_signal.SIGINT, _signal.SIGQUIT):
            raise KeyboardInterrupt  # Supervisors kill the tasks of an srun that has gone.
        elif not self._tasks:
            self._ending_with = _signal.SIGTERM
            self._withdraw()
        elif number == _signal.SIGINT and b"quit-on-interrupt" not in self._settings:
            self._on_interrupt()
        elif number != _signal.SIGTERM or not self._ending_with:
            self._end_step(_signal.SIGTERM if number == _signal.SIGTERM else _signal.SIGKILL)
            self._inform(b"forcing job termination")

    def _withdraw(self) -> None:
        if self._command.front:
            self._command.front.shutdown(_socket.SHUT_WR)  # The front withdraws the request.

    def _on_interrupt(self) -> None:
        now = time.monotonic()
        if b"disable-status" in self._settings:
            self._signal_tasks(_signal.SIGINT)
        elif now - self._interrupted_at > 1:
            self._interrupted_at = now
            self._streams.say(b"interrupt (one more within 1 sec to abort)")
            self._report_tasks()
        else:
            self._signal_tasks(_signal.SIGINT)
            self._end_step(_signal.SIGTERM)
            self._inform(b"sending Ctrl-C to StepId=" + self._step)

    def _report_tasks(self) -> None:
        from spur.conf.hostlist import compress_numbers

        running = {rank for peer in self._supervisors.values() for rank in peer.ranks}
        others = set(range(self._tasks)) - running
        rest = b"exited" if self._tasks_connected == self._tasks else b"exited or not started"
        for ranks, state in ((running, b"running"), (others, rest)):
            if ranks:
                which = f"task{'s' * (len(ranks) > 1)} {compress_numbers(sorted(ranks))}".encode()
                self._inform(b"StepId=%b %b: %b" % (self._step, which, state))

    def _inform(self, message: bytes) -> None:
        if b"quiet" not in self._settings:
            self._streams.say(message)

    def _terminate(self) -> None:
        self._inform(b"Terminating StepId=" + self._step)
        self._end_step(_signal.SIGTERM)

    def _end_step(self, number: int) -> None:
        self._ending_with, self._knows_of_end = number, True
        self._signal_tasks(number)

    def _signal_tasks(self, number: int) -> None:
        for peer in self._supervisors.values():
            peer.send(FromSrun.SIGNAL, bytes([number]))


def _described(status: int) -> bytes:
    if status == _OUT_OF_MEMORY:
        return b"Out Of Memory"
    if number := status & 127:
        return str(_signal.strsignal(number)).encode() + b" (core dumped)" * (status >> 7 & 1)
    return b"Exited with exit code %d" % (status >> 8)


def _listen(address: bytes, first_port: int, last_port: int) -> _socket.socket:
    listener = _socket.socket()
    listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    listener.setblocking(False)
    count = last_port - first_port + 1
    for attempt in range(count):
        try:
            # As bytes, since encoding a host name imports the IDNA codec.
            listener.bind((address, first_port + (posix.getpid() + attempt) % count))
        except OSError:
            if attempt == count - 1:
                raise
        else:
            break
    listener.listen(4096)
    return listener
