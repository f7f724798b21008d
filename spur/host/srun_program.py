"""What srun tells the supervisors of its step."""

from spur.conf.model import Value


class SrunProgram(Value, frozen=True):
    """`Launch.program` of a step of srun. The controller passes it on unread."""

    argv: tuple[bytes, ...]
    host: str
    port: int
    secret: bytes
    """A supervisor proves itself with the first half, and srun with the second."""
    work_dir: str
    umask: int = 0o022
    stdin: str = "all"
    stdout: str = ""
    stderr: str = ""
    append: bool = False
    label: bool = False
    unbuffered: bool = False
    task_prolog: str = ""
    task_epilog: str = ""
    prolog: str | None = None
    """What srun runs in place of SrunProlog."""
    epilog: str | None = None
