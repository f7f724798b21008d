"""Frames on the plain sockets: command to front, and srun to supervisor.

A frame is a kind byte, a four-byte length and a body. Commands load this before anything else, so
it imports nothing.
"""

HEADER_BYTES = 5
MAX_BODY_BYTES = 24 << 20
MAX_GATHERED_BYTES = 256 << 20


def frame(kind: int, body: bytes = b"") -> bytes:
    return (kind << 32 | len(body)).to_bytes(HEADER_BYTES) + body


def pack(*fields: bytes) -> bytes:
    return b"".join([frame(0, field) for field in fields])


def unpack(body: bytes) -> list[bytes]:
    return [field for _, field in FrameReader(len(body)).feed(body)]


class FrameReader:
    def __init__(self, max_body_bytes: int = MAX_BODY_BYTES) -> None:
        self.max_body_bytes = max_body_bytes
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The frames now whole. Raises ValueError at the start of one that is too long."""
        buffer, frames, start = self._buffer, [], 0
        buffer += data
        while len(buffer) - start >= HEADER_BYTES:
            body = start + HEADER_BYTES
            length = int.from_bytes(buffer[start + 1 : body])
            if length > self.max_body_bytes:
                raise ValueError(f"a message may be at most {self.max_body_bytes:,} bytes long")
            if body + length > len(buffer):
                break
            frames.append((buffer[start], bytes(buffer[body : body + length])))
            start = body + length
        del buffer[:start]
        return frames


class ToFront:
    RUN = 1
    """Command, working directory, numbers, token, checkpoint, environment, arguments.

    The numbers are the umask, session and pid, and for a job's sake the soft limits.
    """
    ANSWER = 2
    FAILURE = 3
    """The errno of what the front asked for."""
    CALLS = 16
    """In place of RUN, empty. Once the front has answered in kind, batches go both ways."""
    LEAVE = 4
    """srun's tasks have all ended, so its going withdraws nothing."""


class FromFront:
    CALLS = ToFront.CALLS
    EXIT = 1
    """Output, errors, exit code."""
    CHECKPOINT = 2
    """Output, errors, and what to tell the next front if this one dies."""
    READ = 3
    """A path, or none for standard input, and the most bytes to read."""
    LISTEN = 4
    """An address, a port range and srun's settings. The answer is a port and a secret."""
    STAND_BY = 5
    """salloc's process is to catch signals from now on, and stop talking if its user gives up."""
    START = 6
    """Environment, folder, `-K`, bell and arguments; none if it was sent before.

    The answer is the command's wait status.
    """
    WRITE = 7
    """A path, or none for standard output, and the bytes."""


class ToSrun:
    HELLO = 1
    """Half the secret, `NODE STEP INDEX NODES TASKS RANK...`, srun's programs, and three files."""
    OUTPUT = 2
    ERRORS = 3
    TASK_ENDED = 4
    """Rank and wait status."""
    INPUT_TAKEN = 5
    TERMINATING = 6
    """The seconds until SIGKILL."""
    GATHER = 7
    """This node's part of what MPI needs to start."""
    ABORT = 8
    """Why the step cannot go on."""


class FromSrun:
    WELCOME = 1
    """The other half of the secret, why no task may start, and a terminal's modes and size."""
    INPUT = 2
    """Empty at the end. The next comes only after INPUT_TAKEN."""
    SIGNAL = 3
    WINDOW = 4
    GATHERED = 5
    """Every node's part."""
