"""What a Slurm command is in its user's process: it hands its arguments to the front, and obeys.

Importing anything but built-in modules would cost more than the whole command. If the front dies,
the command is run again by the next. It has the same token and the same files, so it takes effect
once, and a checkpoint lets one that has got further pick up from there.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys

from spur.cli import discovery
from spur.frames import FrameReader, FromFront, ToFront, frame, pack, unpack

_MAX_FRONTS = 20


class Command:
    def __init__(self, name: str, arguments: list[str]) -> None:
        self.name, self._arguments = name, arguments
        self.config = discovery.config_path()
        self.front: _socket.socket | None = None
        self.fronts_tried = 0
        self.checkpoint = b""
        self._token = posix.urandom(16)
        self._files: dict[bytes, bytes] = {}
        self._reader = FrameReader()
        self._unread: list[tuple[int, list[bytes]]] = []
        self._limits = _soft_limits() if name in ("sbatch", "srun") else b""

    @property
    def may_try_again(self) -> bool:
        """False if the command itself seems to kill fronts. One at a checkpoint only waits."""
        return self.fronts_tried < _MAX_FRONTS or bool(self.checkpoint)

    def greeting(self) -> bytes:
        try:
            folder = posix.getcwdb()
        except OSError:
            folder = b""
        # Python may have added LC_CTYPE to its own environment, and a job must not inherit that.
        with open("/proc/self/environ", "rb", 0) as file:
            environment = file.readall()
        posix.umask(umask := posix.umask(0o077))
        numbers = b"%d %d %d %b" % (umask, posix.getsid(0), posix.getpid(), self._limits)
        encoding = sys.getfilesystemencoding()
        arguments = [word.encode(encoding, "surrogateescape") for word in self._arguments]
        name = self.name.encode()
        return pack(name, folder, numbers, self._token, self.checkpoint, environment, *arguments)

    def connect(self) -> bool:
        self.front, self._reader = discovery.connect(self.config), FrameReader(1 << 32)
        if self.front:
            self.fronts_tried += 1
            self.send(ToFront.RUN, self.greeting())
        return self.front is not None

    def send(self, kind: int, body: bytes) -> None:
        try:
            if self.front:
                self.front.sendall(frame(kind, body))
        except OSError:
            pass  # Reading will tell.

    def receive(self) -> list[tuple[int, list[bytes]]]:
        """Clears `front` if it has gone."""
        assert self.front
        try:
            data = self.front.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            self.front.close()
            self.front = None
        return [(kind, unpack(body)) for kind, body in self._reader.feed(data)]

    def take_unread(self) -> list[tuple[int, list[bytes]]]:
        """What came together with the message that is being obeyed."""
        unread, self._unread = self._unread, []
        return unread

    def read_file(self, path: bytes, most: int) -> bytes:
        """Standard input if there is no path. Raises OSError."""
        if path not in self._files:
            with open(path or 0, "rb", closefd=bool(path)) as file:
                self._files[path] = file.read(most)
        return self._files[path]

    def answer_read(self, path: bytes, most: bytes) -> None:
        try:
            self.send(ToFront.ANSWER, self.read_file(path, int(most)))
        except OSError as error:
            self.send(ToFront.FAILURE, b"%d" % (error.errno or 0))

    def take_checkpoint(self, output: bytes, errors: bytes, checkpoint: bytes) -> None:
        self.checkpoint = checkpoint
        self.show(output, errors)

    def show(self, output: bytes, errors: bytes) -> None:
        write_all(2, errors)
        write_all(1, output)

    def run(self) -> int:
        while True:
            if not self.front and not (self.may_try_again and self.connect()):
                from spur.cli.local import run_without_front

                if (code := run_without_front(self)) is not None:
                    return code
            if self.name == "srun":
                __import__("spur.cli.srun_io")  # While the front reads the options.
            self._unread = self.receive()
            while self._unread:
                if (code := self._obey(*self._unread.pop(0))) is not None:
                    return code

    def _obey(self, kind: int, fields: list[bytes]) -> int | None:
        if kind == FromFront.EXIT:
            self.show(fields[0], fields[1])
            return int(fields[2])
        if kind == FromFront.CHECKPOINT:
            self.take_checkpoint(*fields)
            return None
        if kind == FromFront.STAND_BY:
            from spur.cli.salloc_command import Holder

            return Holder(self).run()
        if kind == FromFront.READ:
            self.answer_read(*fields)
            return None
        try:
            if kind == FromFront.WRITE:
                write_file(*fields)
                self.send(ToFront.ANSWER, b"")
                return None
            from spur.cli.srun_io import Relay

            relay = Relay(self, *fields)
        except OSError as error:
            self.send(ToFront.FAILURE, b"%d" % (error.errno or 0))
            return None
        return relay.run()


def _soft_limits() -> bytes:
    """In the kernel's order. The `resource` module is not built in, and would cost more."""
    with open("/proc/self/limits", "rb", 0) as file:
        heading, *lines = file.readall().splitlines()
    column = heading.index(b"Soft")
    return b" ".join([line[column:].split()[0] for line in lines]).replace(b"unlimited", b"-1")


def catch_signals(numbers: tuple[int, ...], handler: object = lambda *_: None) -> int:
    """A descriptor from which to read their numbers. Under nohup, SIGHUP stays ignored."""
    readable, writable = posix.pipe2(posix.O_NONBLOCK | posix.O_CLOEXEC)
    _signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    for number in numbers:
        if number != _signal.SIGHUP or _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, handler)
    return readable


def write_all(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[posix.write(descriptor, left) :]
        except BlockingIOError:
            import select

            select.select([], [descriptor], [])


def write_file(path: bytes, data: bytes) -> None:
    """Standard output if there is no path. Only its owner can read a new file."""
    if not path:
        write_all(1, data)
        return
    with open(
        posix.open(path, posix.O_WRONLY | posix.O_CREAT | posix.O_TRUNC, 0o600), "wb"
    ) as file:
        file.write(data)


def main(name: str) -> None:
    try:
        # A socket must not take the place of a standard stream that the caller has closed.
        while (spare := posix.open("/dev/null", posix.O_RDWR)) <= 2:
            pass
        posix.close(spare)
        code = Command(name, sys.argv[1:]).run()
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        code = 141
    except OSError as error:
        sys.stderr.write(f"{name}: error: {error.strerror}\n")
        code = 1
    posix._exit(code)
