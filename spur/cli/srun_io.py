"""srun while its step runs: the tasks' stdio, exits and signals, straight from their supervisors.

No daemon is needed for any of it. The front only starts the step, and later says that the
controller has its end on record, which is how srun learns of a node that has died.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import resource
import select
import time
from _operator import _compare_digest

from spur.cli.thin import Command, write_all
from spur.frames import FrameReader, FromFront, FromSrun, ToFront, ToSrun, frame, pack, unpack
from spur.status import exit_code

TYPE_CHECKING = False  # Importing `typing` would take longer than a step.
if TYPE_CHECKING:
    from spur.cli.srun_programs import SrunPrograms

_CHUNK_BYTES = 64 << 10
_HELLO_BYTES = 128 << 10
_MAX_STRANGERS = 256
_REDIAL_S = 0.25
_RECORD_PATIENCE_S = 1
_SILENCE_S = 2
_FORWARDED = (_signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM)
_ENDING = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGQUIT)


class _Supervisor:
    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(fileno=descriptor)
        self.reader = FrameReader(_HELLO_BYTES)
        self.node = b""
        self.tasks_left = 0
        self.has_input = False

    def send(self, kind: int, body: bytes) -> None:
        try:
            self.socket.sendall(frame(kind, body))
        except OSError:
            pass  # Reading will tell.


class Relay:
    def __init__(self, command: Command, address: bytes, ports: bytes, flags: bytes) -> None:
        """Raises OSError if it cannot listen."""
        self._command, self._flags = command, flags.split()
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # One for each node.
        self._most_strangers = min(_MAX_STRANGERS, most_files // 4)
        self._listener = _listen(address.decode(), *map(int, ports.split()))
        self._secret = posix.urandom(32)
        self._strangers: dict[int, _Supervisor] = {}
        self._supervisors: dict[int, _Supervisor] = {}
        self._files: dict[bytes, int] = {}
        self._sinks = {ToSrun.OUTPUT: 1, ToSrun.ERRORS: 2}
        self._tasks = self._tasks_connected = self._tasks_ended = self._code = 0
        self._reads_input = b"input" in self._flags
        self._ending_with = 0
        self._interrupted_at = 0.0
        self._last_word: list[bytes] | None = None
        """The front's EXIT."""
        self._programs: SrunPrograms | None = None

    def run(self) -> int:
        signals = self._catch_signals()
        self._introduce()
        while ready := self._wait(signals):
            for descriptor in ready:
                if descriptor == signals:
                    for number in posix.read(signals, 64):
                        self._on_signal(number)
                elif descriptor == 0:
                    self._forward_input()
                elif descriptor in self._supervisors or descriptor in self._strangers:
                    self._hear(descriptor)
                elif self._command.front and descriptor == self._command.front.fileno():
                    self._hear_front()
            if self._listener.fileno() in ready:
                self._accept()
        if self._programs and (problem := self._programs.run("epilog")):
            _say(b"error: " + problem.encode(errors="replace"))
        if self._is_complete():
            return self._code
        output, errors, code = self._last_word or (b"", b"", b"1")
        self._command.show(output, errors)
        return max(self._code, int(code))

    def _is_complete(self) -> bool:
        return 0 < self._tasks == self._tasks_ended

    def _wait(self, signals: int) -> list[int]:
        """What is ready; nothing once srun is done."""
        while True:
            front, patience_s = self._command.front, None
            if self._last_word:
                patience_s = _SILENCE_S if self._supervisors else 0
            elif not self._supervisors and (self._is_complete() or self._ending_with):
                patience_s = _RECORD_PATIENCE_S if front else 0
            watched = [signals, self._listener.fileno(), *self._strangers, *self._supervisors]
            if front:
                watched.append(front.fileno())
            if self._wants_input():
                watched.append(0)
            poll = select.poll()
            for descriptor in watched:
                poll.register(descriptor, select.POLLIN)
            timeout_s = _REDIAL_S if patience_s is None and not front else patience_s
            events = poll.poll(None if timeout_s is None else 1000 * timeout_s)
            if events or patience_s is not None:
                return [descriptor for descriptor, _ in events]
            self._command.connect()

    def _catch_signals(self) -> int:
        readable, writable = posix.pipe2(posix.O_NONBLOCK | posix.O_CLOEXEC)
        _signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        for number in (*_FORWARDED, *_ENDING):
            if number != _signal.SIGHUP or _signal.getsignal(number) != _signal.SIG_IGN:
                _signal.signal(number, lambda *_: None)
        # In the background, reading the terminal then fails in place of stopping srun.
        _signal.signal(_signal.SIGTTIN, _signal.SIG_IGN)
        return readable

    def _introduce(self) -> None:
        port = b"%d" % self._listener.getsockname()[1]
        self._command.send(ToFront.ANSWER, pack(port, self._secret))

    def _hear_front(self) -> None:
        for kind, fields in self._command.receive():
            if kind == FromFront.EXIT:
                self._last_word = fields
            elif kind == FromFront.CHECKPOINT:
                self._command.take_checkpoint(*fields)
            elif kind == FromFront.LISTEN:
                self._introduce()
            elif kind == FromFront.READ:
                self._command.answer_read(*fields)

    def _accept(self) -> None:
        if len(self._strangers) >= self._most_strangers:
            self._strangers.pop(next(iter(self._strangers))).socket.close()
        try:
            descriptor = self._listener._accept()[0]  # type: ignore[attr-defined]
        except (BlockingIOError, ConnectionError):
            return
        self._strangers[descriptor] = _Supervisor(descriptor)

    def _hear(self, descriptor: int) -> None:
        peer = self._supervisors.get(descriptor) or self._strangers[descriptor]
        try:
            data = peer.socket.recv(4 * _CHUNK_BYTES)
            frames = peer.reader.feed(data)
            if frames and not peer.node:
                self._welcome(peer, *unpack(frames.pop(0)[1]))
        except (ConnectionError, TimeoutError, TypeError, ValueError):
            data, frames = b"", []
        for kind, body in frames:
            if kind in self._sinks:
                write_all(self._sinks[kind], body)
            elif kind == ToSrun.TASK_ENDED:
                self._task_ended(peer, *map(int, body.split()))
            elif kind == ToSrun.INPUT_TAKEN:
                peer.has_input = False
        if not data:
            (self._supervisors if peer.node else self._strangers).pop(descriptor).socket.close()
            if peer.tasks_left:
                _say(b"error: %b: lost the connection to %d tasks" % (peer.node, peer.tasks_left))
                self._tasks_ended, self._code = self._tasks_ended + peer.tasks_left, self._code or 1
                self._end_step(_signal.SIGTERM)

    def _welcome(
        self, peer: _Supervisor, proof: bytes, facts: bytes, programs: bytes, *files: bytes
    ) -> None:
        half = len(self._secret) // 2
        if not _compare_digest(proof, self._secret[:half]):
            raise ValueError("not one of this step's supervisors")
        if programs and not self._programs:
            from spur.cli.srun_programs import SrunPrograms

            self._programs = SrunPrograms(programs)
            if problem := self._programs.run("prolog"):
                peer.send(FromSrun.WELCOME, self._secret[half:] + problem.encode(errors="replace"))
                raise OSError(0, f"{problem}. Aborting step.")
        node, its_tasks, tasks = facts.split()
        for kind, path in zip((ToSrun.OUTPUT, ToSrun.ERRORS), files, strict=True):
            if path:
                self._sinks[kind] = self._files.get(path) or self._open(path)
        peer.node, peer.tasks_left, peer.reader = node, int(its_tasks), FrameReader()
        self._tasks, self._tasks_connected = int(tasks), self._tasks_connected + peer.tasks_left
        self._supervisors[peer.socket.fileno()] = self._strangers.pop(peer.socket.fileno())
        peer.socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        peer.send(FromSrun.WELCOME, self._secret[half:])
        if self._ending_with:
            peer.send(FromSrun.SIGNAL, bytes([self._ending_with]))

    def _open(self, path: bytes) -> int:
        import os

        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = os.open(path, flags | (b"append" not in self._flags) * os.O_TRUNC, 0o666)
        except OSError as error:
            raise OSError(0, f"cannot open {os.fsdecode(path)}: {error.strerror}") from error
        return self._files.setdefault(path, descriptor)

    def _task_ended(self, peer: _Supervisor, rank: int, status: int) -> None:
        peer.tasks_left -= 1
        self._tasks_ended += 1
        self._code = max(self._code, exit_code(status))
        if status:
            number = status & 127
            how = _signal.strsignal(number) if number else f"Exited with exit code {status >> 8}"
            _say(b"error: %b: task %d: %b" % (peer.node, rank, how.encode()))
            if b"kill-on-bad-exit" in self._flags and not self._is_complete():
                self._end_step(_signal.SIGTERM)

    def _wants_input(self) -> bool:
        if not self._reads_input or not 0 < self._tasks == self._tasks_connected:
            return False
        peers = [peer for peer in self._supervisors.values() if peer.tasks_left]
        return bool(peers) and not any(peer.has_input for peer in peers)

    def _forward_input(self) -> None:
        try:
            data = posix.read(0, _CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._reads_input = bool(data)
        for peer in self._supervisors.values():
            if peer.tasks_left:
                peer.has_input = True
                peer.send(FromSrun.INPUT, data)

    def _on_signal(self, number: int) -> None:
        now = time.monotonic()
        if number in _FORWARDED:
            self._signal_tasks(number)
        elif not self._tasks:
            self._ending_with = _signal.SIGTERM
            if self._command.front:
                self._command.front.shutdown(_socket.SHUT_WR)  # The front withdraws the request.
        elif number != _signal.SIGINT or b"quit-on-interrupt" in self._flags:
            _say(b"forcing job termination")
            self._end_step(_signal.SIGTERM)
        elif now - self._interrupted_at > 1:
            _say(b"interrupt (one more within 1 sec to abort)")
            self._interrupted_at = now
        else:
            _say(b"sending Ctrl-C to the tasks")
            self._signal_tasks(_signal.SIGINT)
            self._end_step(_signal.SIGKILL if self._ending_with else _signal.SIGTERM)

    def _end_step(self, number: int) -> None:
        self._ending_with = number
        self._signal_tasks(number)

    def _signal_tasks(self, number: int) -> None:
        for peer in self._supervisors.values():
            peer.send(FromSrun.SIGNAL, bytes([number]))


def _listen(address: str, first_port: int, last_port: int) -> _socket.socket:
    listener = _socket.socket()
    listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    listener.setblocking(False)
    count = last_port - first_port + 1
    for attempt in range(count):
        try:
            # As bytes, since encoding a host name imports the IDNA codec.
            listener.bind((address.encode(), first_port + (posix.getpid() + attempt) % count))
        except OSError:
            if attempt == count - 1:
                raise
        else:
            break
    listener.listen(4096)
    return listener


def _say(message: bytes) -> None:
    write_all(2, b"srun: " + message + b"\n")
