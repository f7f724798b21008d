"""A throw-away copy of this machine, made of Linux namespaces and overlays. It needs no root.

Inside, every file reads as it does outside, and every write lands in memory. There is no network,
no process or socket of the outside, and no device but the likes of /dev/null. A folder with a mount
below it cannot be overlaid, so it is rebuilt entry by entry.

bubblewrap would do this from version 0.11, which few distributions have.
"""

import contextlib
import ctypes
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from spur.process import family
from spur.tool.dry_run.stand_ins import write_programs

MAX_WRITTEN_MIB = 1024

_NEW_NAMESPACES = 0x10000000 | 0x20000 | 0x40000000 | 0x20000000 | 0x8000000 | 0x4000000
"""User, mount, network, process, IPC and host name."""
_READ_ONLY, _NO_SUID, _NO_DEV, _NO_EXEC, _REMOUNT, _BIND = 1, 2, 4, 8, 32, 4096
_RECURSIVE, _PRIVATE = 1 << 14, 1 << 18
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION = 4, 38, 0x20080522
_FILE_CAPABILITIES = 0b11011
"""CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER and CAP_FSETID: what makes files open to root."""
_DEVICES = ("null", "zero", "full", "random", "urandom")
_LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
_COPIED_BYTES = 64 << 10
# An overlay cannot change what lies in a folder of another user, so these are made the caller's.
_OFTEN_WRITTEN = ("/var/tmp", "/var/log", "/var/lib", "/var/spool", "/run/lock")
_STAGE = Path("/dev/shm")

_libc = ctypes.CDLL(None, use_errno=True)


class NoSandbox(Exception):
    """The kernel refuses one."""


class Sandbox:
    def __init__(self, writable: Iterable[Path], files: Mapping[Path, bytes]) -> None:
        """`files` are programs to put in, each at its path."""
        self._writable = [*map(Path, _OFTEN_WRITTEN), Path(tempfile.gettempdir()), *writable]
        self._files = files
        self._mounts: list[str] = []

    def enter(self) -> None:
        """Returns inside, as process 1, whose end kills all there. The caller stays out."""
        folder = os.getcwd()
        try:
            _unshare()
            if pid := os.fork():
                os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            family.die_with_parent()
            self._build()
            os.chroot(_STAGE / "root")
            os.chdir(folder if os.path.isdir(folder) else "/")
            _drop_privileges()
        except OSError as error:
            raise NoSandbox(f"{error.filename or 'it'}: {error.strerror}") from error
        self._before = dict(self._written())

    def touched(self) -> dict[str, bool]:
        """The paths that have been written, each with whether it is still there."""
        changed = (item for item in self._written() if self._before.get(item[0]) != item[1])
        return {path: bool(stamp) for path, stamp in sorted(changed)}

    def _build(self) -> None:
        lines = Path("/proc/self/mounts").read_bytes().splitlines()
        escaped = (line.split()[1] for line in lines)
        self._mounts = [
            os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), each))
            for each in escaped
        ]
        _mount("none", Path("/"), flags=_RECURSIVE | _PRIVATE)
        shared = os.open(_STAGE, os.O_PATH)  # The stage is about to hide it.
        _mount("tmpfs", _STAGE, "tmpfs", options=f"size={MAX_WRITTEN_MIB}m")
        for name in ("layer", "root", "work"):
            (_STAGE / name).mkdir()
        self._layer = os.open(_STAGE / "layer", os.O_RDONLY)
        for folder in filter(os.path.isdir, self._writable):
            _in("layer", folder.resolve()).mkdir(parents=True, exist_ok=True)
        write_programs({_in("layer", place): content for place, content in self._files.items()})
        _mount(str(_STAGE / "layer"), _STAGE / "root", flags=_BIND)
        self._rebuild(Path("/"))
        self._add_kernel_folders(f"/proc/self/fd/{shared}")
        os.close(shared)

    def _rebuild(self, folder: Path) -> None:
        for path in folder.iterdir():
            if str(path) in ("/dev", "/proc", "/sys") or path in self._files:
                continue
            with contextlib.suppress(PermissionError, FileNotFoundError, ConnectionError):
                found, own = path.lstat(), _in("layer", path)
                if stat.S_ISLNK(found.st_mode):
                    own.symlink_to(path.readlink())
                elif stat.S_ISREG(found.st_mode) and found.st_size <= _COPIED_BYTES:
                    shutil.copy2(path, own)
                elif stat.S_ISREG(found.st_mode):
                    own.touch()
                    _bind(path)
                elif stat.S_ISDIR(found.st_mode):
                    own.mkdir(exist_ok=True)
                    if any(mount.startswith(f"{path}/") for mount in self._mounts):
                        self._rebuild(path)
                    else:
                        self._overlay(path, str(path))

    def _overlay(self, folder: Path, lower: str) -> None:
        """One that the kernel will not overlay, such as a FUSE mount, stays empty."""
        layers = (lower, _in("layer", folder), tempfile.mkdtemp(dir=_STAGE / "work"))
        escaped = [re.sub(r"[\\,:]", r"\\\g<0>", str(layer)) for layer in layers]
        options = "lowerdir={},upperdir={},workdir={},userxattr".format(*escaped)
        try:
            _mount("overlay", _in("root", folder), "overlay", options=options)
        except OSError:
            if folder == Path("/usr"):
                raise

    def _add_kernel_folders(self, shared: str) -> None:
        for name in ("dev/shm", "proc", "sys"):
            (_STAGE / "layer" / name).mkdir(parents=True, exist_ok=True)
        self._overlay(_STAGE, shared)
        for name in _DEVICES:
            _in("layer", device := Path("/dev", name)).touch()
            _bind(device)
        for name, end in _LINKS.items():
            _in("layer", Path("/dev", name)).symlink_to(f"/proc/self/fd{end}")
        flags = _READ_ONLY | _NO_SUID | _NO_DEV | _NO_EXEC
        _mount("proc", _in("root", Path("/proc")), "proc", flags)
        with contextlib.suppress(OSError):
            _mount("sysfs", _in("root", Path("/sys")), "sysfs", flags)

    def _written(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """A removed file has an empty stamp. Of folders, only empty ones are worth a mention."""
        for folder, folders, files, descriptor in os.fwalk(".", dir_fd=self._layer):
            if "__pycache__" in folders:
                folders.remove("__pycache__")
            elif not folders and not files and not os.path.ismount(folder[1:]):
                yield from [(f"{folder[1:]}/", (1,))] * (Path(folder[1:]) not in self._writable)
            for name in files:
                found = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                is_removed = stat.S_ISCHR(found.st_mode)
                yield (
                    f"{folder[1:]}/{name}",
                    () if is_removed else (found.st_ino, found.st_ctime_ns),
                )


def _in(part: str, path: Path) -> Path:
    return _STAGE / part / path.relative_to("/")


def _unshare() -> None:
    """Root keeps every id, which only a process that stays outside can arrange."""
    own, uid, gid = Path("/proc", os.readlink("/proc/self")), os.geteuid(), os.getegid()
    with _all_ids_mapped(own) if uid == 0 else contextlib.nullcontext():
        _check(_libc.unshare(_NEW_NAMESPACES), "unshare")
    for name, number in (("uid_map", uid), ("gid_map", gid)):
        if not (own / name).read_text():
            if name == "gid_map":
                (own / "setgroups").write_text("deny")
            (own / name).write_text(f"{number} {number} 1")


@contextlib.contextmanager
def _all_ids_mapped(process: Path) -> Iterator[None]:
    """On leaving, if this root is allowed to. In a container it may have only some ids."""
    readable, writable = os.pipe()
    if not (helper := os.fork()):
        try:
            os.close(writable)
            os.read(readable, 1)
            for name in ("uid_map", "gid_map"):
                ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
                (process / name).write_text("\n".join(f"{at} {at} {n}" for at, _, n in ranges))
        finally:
            os._exit(0)
    os.close(readable)
    try:
        yield
    finally:
        os.close(writable)
        os.waitpid(helper, 0)


def _bind(path: Path) -> None:
    """Read-only. A device can still be written to, but keeps its owner and mode."""
    _mount(str(path), _in("root", path), flags=_BIND)
    # The kernel refuses to lift any limit that the original has.
    limits = os.statvfs(path).f_flag & (_NO_SUID | _NO_DEV | _NO_EXEC)
    try:
        _mount("none", _in("root", path), flags=_REMOUNT | _BIND | _READ_ONLY | limits)
    except OSError as error:
        raise NoSandbox(f"{path} cannot be made read-only: {error.strerror}") from error


def _mount(source: str, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    words = [os.fsencode(word) or None for word in (source, target, kind, options)]
    _check(_libc.mount(*words[:3], ctypes.c_ulong(flags), words[3]), f"mount -t {kind or 'none'}")


def _drop_privileges() -> None:
    for option, value in ((_PR_SET_NO_NEW_PRIVS, 1), (_PR_SET_DUMPABLE, 0)):
        _check(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))), "prctl")
    kept = _FILE_CAPABILITIES * (os.geteuid() == 0)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    _check(_libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)), "capset")


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
