"""Finding the cluster's front on this host. Commands load this first, so it imports nothing slow.

The front listens on an abstract socket named after the folder of slurm.conf. Anyone can bind such
a name, so a client checks who is listening, and a front whose name is taken adds a suffix.
"""

import _socket
import posix
import sys

SYSTEM_CONFIG = b"/etc/slurm/slurm.conf"


def personal_cluster_link() -> bytes:
    """Points to the folder of the cluster that `spur up` started, while it is up."""
    if not (home := posix.environ.get(b"HOME")):
        import pwd

        try:
            home = pwd.getpwuid(posix.getuid()).pw_dir.encode()
        except KeyError:
            home = b"/nonexistent"
    return home + b"/.local/state/spur/current"


def config_path() -> bytes:
    # Jobs have both, for the sake of tools that remove every SLURM_* variable before srun.
    if given := posix.environ.get(b"SLURM_CONF") or posix.environ.get(b"SPUR_CONF"):
        return given
    personal = personal_cluster_link() + b"/slurm.conf"
    return personal if posix.access(personal, posix.F_OK) else SYSTEM_CONFIG


def socket_name(config: bytes) -> bytes:
    """Raises OSError if the folder is not there."""
    folder, slash, name = config.rpartition(b"/")
    found = posix.stat(folder + slash or b".")
    return b"\0spur.%x.%x.%b" % (found.st_dev, found.st_ino, name[:24].hex().encode())


def peer_credentials(connection: _socket.socket) -> tuple[int, int, int]:
    """Pid, uid and gid, as the kernel vouches for them."""
    raw = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    pid, uid, gid = (int.from_bytes(raw[at : at + 4], sys.byteorder) for at in (0, 4, 8))
    return pid, uid, gid


def connect(config: bytes, suffix: bytes = b"") -> _socket.socket | None:
    try:
        name = socket_name(config) + suffix
        if front := _connect_if_trusted(name, config):
            return front
        with open("/proc/net/unix", "rb") as sockets:
            names = {line.split()[-1] for line in sockets if b" @" + name[1:] + b"+" in line}
    except OSError:
        return None
    return next(filter(None, (_connect_if_trusted(b"\0" + n[1:], config) for n in names)), None)


def _connect_if_trusted(name: bytes, config: bytes) -> _socket.socket | None:
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
    try:
        connection.connect(name)
        connection.setblocking(True)
        uid = peer_credentials(connection)[1]
        folder, slash, _ = config.rpartition(b"/")
        if uid in (0, posix.geteuid()) or uid == posix.stat(folder + slash + b"slurm.key").st_uid:
            return connection
    except OSError:
        pass
    connection.close()
    return None
