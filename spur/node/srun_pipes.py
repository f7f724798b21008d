"""The stdio of an srun's tasks on one node: pipes, files and terminals, as its options say.

Nothing here blocks. Whoever cannot take more output leaves the pipes unread, so the tasks wait.
"""

import contextlib
import fcntl
import os
import select
import stat
import termios
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from spur.frames import ToSrun
from spur.host.node_messages import Launch
from spur.host.srun_program import SrunProgram, is_rank
from spur.node.stdio import Interests
from spur.node.tasks import CannotStart, Launcher

_CHUNK_BYTES = 64 << 10
_OUTPUT_FLAGS = 1


@dataclass
class _Pipe:
    """One task's stdout or stderr."""

    rank: int
    deliver: Callable[[bytes], None]
    is_raw: bool
    """Else lines go out whole, so that tasks' lines do not mix."""
    unfinished_line: bytearray = field(default_factory=bytearray)


class TaskPipes:
    def __init__(
        self,
        launcher: Launcher,
        launch: Launch,
        program: SrunProgram,
        send: Callable[[int, bytes], None],
    ) -> None:
        self._launcher, self._launch, self._program, self._send = launcher, launch, program, send
        self._routes = program.stdin, program.stdout, program.stderr or program.stdout
        self._outputs: dict[int, _Pipe] = {}
        self._inputs: dict[int, memoryview] = {}
        """What each task has still to take of the last chunk."""
        self._input_is_due = False
        self._terminal: int | None = None

    def shared_files(self) -> list[str]:
        """For each of the three streams, the file that srun is to open for all tasks, if any."""
        return [
            os.path.join(self._program.work_dir, self._launcher.file_name(route, None))
            if route != "all" and not is_rank(route) and not self._is_own_file(route)
            else ""
            for route in self._routes
        ]

    def open_for(self, rank: int) -> list[int]:
        """Raises CannotStart."""
        source, output, errors = self._routes
        stdin = self._open_input(rank, source)
        stdout = self._open_output(rank, output, ToSrun.OUTPUT)
        if errors == output and errors != "all" and not is_rank(errors):
            return [stdin, stdout, os.dup(stdout)]
        return [stdin, stdout, self._open_output(rank, errors, ToSrun.ERRORS)]

    def open_terminal_for(self, rank: int, modes: bytes, size: bytes) -> list[int]:
        """Only task 0 gets it. Raises CannotStart."""
        if rank:
            theirs = os.open(os.devnull, os.O_RDWR)
        else:
            self._terminal, theirs = self._new_terminal()
            fcntl.ioctl(theirs, termios.TCSETS, modes)
            self._outputs[self._terminal] = _Pipe(rank, partial(self._send, ToSrun.OUTPUT), True)
            self._inputs[os.dup(self._terminal)] = memoryview(b"")
            os.set_blocking(self._terminal, False)
            self.resize(size)
        return [theirs, os.dup(theirs), os.dup(theirs)]

    def resize(self, size: bytes) -> None:
        if self._terminal is not None and self._terminal in self._outputs:
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, size)

    def interests(self, *, has_room: bool) -> Interests:
        wanted: Interests = {}
        if has_room:
            wanted |= {d: (select.POLLIN, partial(self._read_output, d)) for d in self._outputs}
        for descriptor, left in self._inputs.items():
            if left:
                wanted[descriptor] = select.POLLOUT, partial(self._write_input, descriptor)
        return wanted

    def take_input(self, chunk: bytes) -> None:
        """Empty at the end."""
        if chunk:
            self._inputs, self._input_is_due = dict.fromkeys(self._inputs, memoryview(chunk)), True
            self._ask_for_input()
        while not chunk and self._inputs:
            os.close(self._inputs.popitem()[0])

    def read_last_words(self, rank: int) -> None:
        """So that they come before the news of the task's end."""
        for descriptor in [d for d, pipe in self._outputs.items() if pipe.rank == rank]:
            self._read_output(descriptor)

    def drain(self, has_room: Callable[[], bool]) -> bool:
        """Whether all output has been passed on. Asked once no process is left."""
        for descriptor in list(self._outputs):
            while has_room() and self._read_output(descriptor):
                pass
            if has_room():
                self._close_output(descriptor)
        return not self._outputs

    def _is_own_file(self, route: str) -> bool:
        """Whether it differs from task to task or node to node, and so is opened here."""
        name = self._launcher.file_name
        return route == "none" or name(route, None) != name(route, 0)

    def _new_pipe(self) -> tuple[int, int]:
        with self._launcher.as_owner():  # Or the task could not open /dev/stdout.
            return os.pipe()

    def _new_terminal(self) -> tuple[int, int]:
        try:
            with self._launcher.as_owner():
                return os.openpty()
        except OSError as error:
            raise CannotStart(f"cannot open a pseudo-terminal: {error.strerror}") from error

    def _open_input(self, rank: int, route: str) -> int:
        if self._is_own_file(route):
            return self._launcher.open_input(route, rank)
        if is_rank(route) and int(route) != rank:
            return self._launcher.open_input(os.devnull, rank)
        theirs, ours = self._new_pipe()
        os.set_blocking(ours, False)
        self._inputs[ours] = memoryview(b"")
        return theirs

    def _open_output(self, rank: int, route: str, kind: int) -> int:
        program, deliver = self._program, partial(self._send, kind)
        if is_rank(route) and int(route) != rank:
            route = "none"
        if self._is_own_file(route):
            file = self._launcher.open_output(route, rank, append=program.append)
            if not program.label or route == "none":
                return file
            if not stat.S_ISREG(os.fstat(file).st_mode):  # Writing to it could block.
                raise CannotStart(f"--label needs {route[-300:]} to name regular files")
            deliver = partial(self._write_file, file)
        if program.unbuffered and kind == ToSrun.OUTPUT:
            # Programs buffer their output unless it goes to a terminal.
            ours, theirs = self._new_terminal()
            modes = termios.tcgetattr(theirs)
            modes[_OUTPUT_FLAGS] &= ~termios.OPOST
            termios.tcsetattr(theirs, termios.TCSANOW, modes)
        else:
            ours, theirs = self._new_pipe()
        os.set_blocking(ours, False)
        is_raw = not program.label and (program.unbuffered or self._launch.task_count == 1)
        self._outputs[ours] = _Pipe(rank, deliver, is_raw)
        return theirs

    def _read_output(self, descriptor: int) -> bool:
        """Whether there was any."""
        try:
            data = os.read(descriptor, _CHUNK_BYTES) if descriptor in self._outputs else b""
        except BlockingIOError:
            return False
        except OSError:  # That is how a terminal ends.
            data = b""
        if not data:
            self._close_output(descriptor)
        elif (pipe := self._outputs[descriptor]).is_raw:
            pipe.deliver(data)
        else:
            pipe.unfinished_line += data
            end = pipe.unfinished_line.rfind(b"\n") + 1
            is_endless = len(pipe.unfinished_line) - end >= _CHUNK_BYTES
            self._pass_on(pipe, len(pipe.unfinished_line) if is_endless else end)
        return bool(data)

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

    def _write_file(self, file: int, text: bytes) -> None:
        try:
            while text:
                text = text[os.write(file, text) :]
        except OSError as error:
            self._send(ToSrun.ABORT, f"cannot write a task's output: {error.strerror}".encode())

    def _write_input(self, descriptor: int) -> None:
        try:
            with contextlib.suppress(BlockingIOError, KeyError):
                left = self._inputs[descriptor]
                self._inputs[descriptor] = left[os.write(descriptor, left) :]
        except OSError:  # The task has closed its end.
            del self._inputs[descriptor]
            os.close(descriptor)
        self._ask_for_input()

    def _ask_for_input(self) -> None:
        if self._input_is_due and not any(self._inputs.values()):
            self._input_is_due = False
            self._send(ToSrun.INPUT_TAKEN, b"")
